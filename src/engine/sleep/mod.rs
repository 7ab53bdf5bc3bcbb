//! How idle workers go to sleep, and are woken.
//!
//! A worker counts itself as a sleeper, marks its [`Mailbox`] asleep, looks once more at all that
//! could give it work, and only then parks. Whoever makes work writes it first, and then looks for
//! sleepers. All four steps are `SeqCst`, so at least one of the two sees the other.
//!
//! Only one sleeper, the timekeeper, sets an alarm for the next delayed task. It gives the role up
//! when it wakes. And nobody is woken for a task while as many are waking as there are CPUs. So a worker that was woken, and then does anything but sleep again, must wake
//! another if tasks are ready, or if there are timers and no timekeeper.

mod mailbox;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;

pub(crate) use self::mailbox::{Claim, Mailbox, Receiver, Reservation, Sleeper};
use crate::engine::settings::Settings;
use crate::sys::sync::{AtomicUsize, most_waking};
use crate::sys::wake::Wake;

const NOBODY: usize = usize::MAX;
/// One worker that has been woken and has not noticed. Above this bit, the count is signed: a
/// worker may notice before it is counted.
const WAKING: usize = 1 << 16;

pub(crate) struct Sleepers {
    /// How many workers are parked or about to be, and have not been woken; plus [`WAKING`]s.
    count: CachePadded<AtomicUsize>,
    most_waking: isize,
    /// The index of the timekeeper's slot.
    timekeeper: AtomicUsize,
}

/// A worker that has announced its sleep. It must pass this to [`Sleepers::wake_up`].
#[must_use]
pub(crate) struct Asleep {
    keeps_time: bool,
}

impl Sleepers {
    pub(super) fn new(settings: &Settings) -> Self {
        // A driver's workers need no CPU.
        let cpus = Some(settings.cpus).filter(|_| !settings.runtime.is_driven());
        Self {
            most_waking: cpus.map_or(isize::MAX, |cpus| most_waking(cpus) as isize),
            count: CachePadded::default(),
            timekeeper: AtomicUsize::new(NOBODY),
        }
    }

    #[inline(always)]
    pub(crate) fn any(&self) -> bool {
        // SeqCst: pairs with the increment in `announce`.
        self.count.load(SeqCst) & (WAKING - 1) != 0
    }

    /// Whether a task that is ready needs one more worker woken.
    #[inline]
    pub(crate) fn are_needed(&self) -> bool {
        // SeqCst: pairs with `wake_up`, so that a worker that is still counted will see the task.
        let count = self.count.load(SeqCst);
        count & (WAKING - 1) != 0 && (count as isize >> WAKING.ilog2()) < self.most_waking
    }

    /// Announces a sleep, unless another thread is using the mailbox. Look for work next.
    pub(crate) fn announce<T>(&self, mailbox: &mut Receiver<'_, T>, wake: &Wake) -> Option<Asleep> {
        self.count.fetch_add(1, SeqCst);
        if mailbox.doze(wake) {
            return Some(Asleep { keeps_time: false });
        }
        self.count.fetch_sub(1, Relaxed);
        None
    }

    /// Makes the sleeper in slot `index` the timekeeper, if there is none. Read the timers next.
    pub(crate) fn keep_time(&self, asleep: &mut Asleep, index: usize) -> bool {
        // SeqCst: pairs with the load in `timekeeper`, by a submitter that has set a timer.
        let won = (self.timekeeper).compare_exchange(NOBODY, index, SeqCst, SeqCst);
        asleep.keeps_time = won.is_ok();
        asleep.keeps_time
    }

    pub(crate) fn timekeeper(&self) -> Option<usize> {
        Some(self.timekeeper.load(SeqCst)).filter(|&index| index != NOBODY)
    }

    /// Ends a sleep, whether or not another thread has.
    pub(crate) fn wake_up<T>(&self, mailbox: &mut Receiver<'_, T>, asleep: Asleep) {
        self.count
            .fetch_sub(if mailbox.rouse() { 1 } else { WAKING }, SeqCst);
        if asleep.keeps_time {
            // SeqCst: a submitter that still sees this worker here has set its timer already.
            self.timekeeper.store(NOBODY, SeqCst);
        }
    }

    /// Wakes a worker that was asleep, and takes it off the count at once. It may wait long for a
    /// CPU, and until then every submit would search the slots for it.
    #[inline(always)]
    pub(crate) fn wake(&self, sleeper: Sleeper) {
        if let Some(wake) = sleeper.0 {
            self.count.fetch_add(WAKING - 1, Relaxed);
            wake.wake();
        }
    }

    /// Wakes the mailbox's worker if it is asleep, and says whether this call did it.
    pub(crate) fn wake_at<T>(&self, mailbox: &Mailbox<T>) -> bool {
        mailbox.interrupt().map(|s| self.wake(s)).is_some()
    }
}
