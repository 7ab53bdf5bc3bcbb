//! Where events lie. A ring is only memory: the inlet and the cursors say who may touch which part.

mod records;
mod slots;

pub(super) use self::records::Records;
pub(super) use self::slots::Slots;
use crate::error::BuildError;

/// The most slots, or bytes, in a ring.
const LARGEST: usize = 1 << 31;

/// What stages can be shown: any `Send + Sync + 'static` type, or `[u8]`. It is the bound for code
/// that serves both kinds of ring, and has no other implementations.
///
/// ```
/// use ringpool::{Event, Stage};
///
/// fn meter<T: Event + ?Sized>() -> Stage<T> {
///     Stage::new("meter", |event: &T| println!("{} bytes", size_of_val(event)))
/// }
/// let (for_slots, for_records) = (meter::<u64>(), meter::<[u8]>());
/// ```
#[expect(private_bounds, reason = "it seals the trait, and hides the ring")]
pub trait Event: InRing {}

impl<T: Send + Sync + 'static> Event for T {}
impl Event for [u8] {}

pub(crate) trait InRing: 'static {
    type Ring: Ring<Event = Self>;
}

impl<T: Send + Sync + 'static> InRing for T {
    type Ring = Slots<T>;
}

impl InRing for [u8] {
    type Ring = Records;
}

/// A place in a ring, which is measured in units: slots, or words of 8 bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    /// The units before it, since the build.
    pub(super) position: u64,
    /// `position` modulo the ring's units.
    pub(super) index: usize,
}

impl Place {
    /// Moves on by `units`, which are at most a `lap`.
    #[inline(always)]
    pub(super) fn advance(&mut self, units: usize, lap: usize) {
        self.position += units as u64;
        self.index += units;
        if self.index >= lap {
            self.index -= lap;
        }
    }
}

/// Consecutive events for a stage to handle. A ring may end it early, and the batch with it.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    /// At least 1.
    pub(super) events: usize,
    /// It ends with the record that reaches this position. For slots, `events` allows for that.
    pub(super) stop_at: u64,
    /// Whether the stage's batch ends where `events` do.
    pub(super) ends_batch: bool,
}

pub(crate) trait Ring: Send + Sync + 'static {
    type Event: ?Sized;

    /// The units that an event is taken to have, for pacing.
    const USUAL_UNITS: usize;

    /// Its size. Every event takes at least one unit.
    fn units(&self) -> usize;

    /// Hints that the event at `place` will soon be read.
    fn prefetch(&self, place: Place);

    /// Calls `each` with the events of `span` and whether each ends the batch, and moves `place`.
    ///
    /// # Safety
    ///
    /// `place` must be that of an event, and the span's events must be committed and not freed.
    /// Nobody may write to them meanwhile, nor read them if `EDITS`. Only if `EDITS` may `each`
    /// write through its pointer.
    #[allow(unsafe_code)]
    unsafe fn visit<const EDITS: bool>(
        &self,
        place: &mut Place,
        span: Span,
        each: impl FnMut(*mut Self::Event, bool),
    );
}

fn check_size(setting: &str, size: usize, least: usize) -> Result<(), BuildError> {
    if (least..=LARGEST).contains(&size) {
        return Ok(());
    }
    let problem = format!("it must be from {least} to {LARGEST}");
    Err(BuildError::new(setting, size, problem))
}

pub(super) fn no_memory(setting: &str, size: usize) -> BuildError {
    BuildError::new(setting, size, "there is not enough memory for it")
}

/// A table that goes with a ring, or `None` if there is no memory for it.
pub(super) fn try_table<T: Default>(len: usize) -> Option<Box<[T]>> {
    let mut table = Vec::new();
    table.try_reserve_exact(len).ok()?;
    table.resize_with(len, T::default);
    Some(table.into())
}
