//! What precedes the task in the body of a record. `docs/spill-format.md` gives the layout.

use std::time::{Duration, Instant};

use super::Encoding;
use super::shape::Shape;
use crate::Options;
use crate::spill::{FORMAT_VERSION, time};

/// The length of a header that this release writes.
pub(in crate::spill) const HEADER: usize = 1 + 1 + 8 + 8 + 4 + 1 + 8 + 8;

pub(in crate::spill) struct Header {
    priority: u8,
    /// On the wall clock; 0 for none.
    deadline: u64,
    /// Likewise.
    start: u64,
    pub(in crate::spill) schema: u32,
    pub(in crate::spill) encoding: Encoding,
    /// Whether MessagePack has the forms that types keep for binary formats, as it did in format 2.
    pub(super) is_compact: bool,
    /// On the wall clock; 0 if it was not recorded.
    submitted: u64,
    /// Only postcard needs one, and format 1 did not record it.
    pub(super) shape: Option<Shape>,
}

impl Header {
    pub(super) fn new(options: Options, schema: u32, encoding: Encoding, shape: Shape) -> Self {
        Self {
            priority: options.get_priority(),
            deadline: to_wall_clock(options.get_deadline()),
            start: to_wall_clock(options.get_at().filter(|&at| at > Instant::now())),
            schema,
            encoding,
            is_compact: false,
            submitted: (options.get_submitted()).map_or(0, |at| {
                time::now().saturating_sub(at.elapsed().as_millis() as u64)
            }),
            shape: Some(shape),
        }
    }

    pub(super) fn write(&self, mut to: &mut [u8]) {
        let encoding = match self.encoding {
            Encoding::Postcard => 0,
            Encoding::MessagePack => 2,
        };
        for field in [
            &[FORMAT_VERSION, self.priority][..],
            &self.deadline.to_le_bytes(),
            &self.start.to_le_bytes(),
            &self.schema.to_le_bytes(),
            &[encoding],
            &self.shape.unwrap_or_default().to_bytes(),
            &self.submitted.to_le_bytes(),
        ] {
            let place;
            (place, to) = to.split_at_mut(field.len());
            place.copy_from_slice(field);
        }
    }

    /// The header of a body, and the payload that follows it.
    pub(in crate::spill) fn read(body: &[u8]) -> Result<(Self, &[u8]), String> {
        let mut fields = Fields { body, rest: body };
        let [version, priority] = fields.next()?;
        if !(1..=FORMAT_VERSION).contains(&version) {
            return Err(format!(
                "the record has format version {version}, and this release reads up to \
                 {FORMAT_VERSION}"
            ));
        }
        let mut header = Self {
            priority,
            deadline: u64::from_le_bytes(fields.next()?),
            start: u64::from_le_bytes(fields.next()?),
            schema: 0,
            encoding: Encoding::Postcard,
            is_compact: false,
            submitted: 0,
            shape: None,
        };
        if version > 1 {
            header.schema = u32::from_le_bytes(fields.next()?);
            let ([encoding], shape) = (fields.next()?, fields.next()?);
            match encoding {
                0 => header.shape = Some(Shape::from_bytes(shape)),
                1 | 2 => header.encoding = Encoding::MessagePack,
                other => return Err(format!("the record has the unknown encoding {other}")),
            }
            header.is_compact = encoding == 1;
        }
        if version > 2 {
            header.submitted = u64::from_le_bytes(fields.next()?);
        }
        Ok((header, fields.rest))
    }

    /// How long until the start time, if that is still to come.
    pub(in crate::spill) fn starts_in(&self) -> Option<Duration> {
        if self.start == 0 {
            return None;
        }
        // The clock is rounded up, so the start time has surely come only once it reads past it.
        let wait = self.start.saturating_add(1).saturating_sub(time::now());
        (wait > 0).then(|| Duration::from_millis(wait))
    }

    /// The priority and the deadline.
    pub(in crate::spill) fn options(&self) -> Options {
        let options = Options::new().priority(self.priority);
        if self.deadline == 0 {
            return options;
        }
        let deadline = match self.deadline.saturating_sub(time::now()) {
            0 => Instant::now().checked_sub(Duration::from_millis(1)),
            left => Instant::now().checked_add(Duration::from_millis(left)),
        };
        deadline.map_or(options, |deadline| options.deadline(deadline))
    }

    /// How long it is since the task was submitted, or since its delay ended.
    pub(in crate::spill) fn age(&self, stored_for: Duration) -> Duration {
        match self.submitted.max(self.start) {
            0 => stored_for,
            since => Duration::from_millis(time::now().saturating_sub(since)),
        }
    }
}

struct Fields<'a> {
    body: &'a [u8],
    rest: &'a [u8],
}

impl Fields<'_> {
    fn next<const N: usize>(&mut self) -> Result<[u8; N], String> {
        let Some((&field, rest)) = self.rest.split_first_chunk() else {
            let length = self.body.len();
            return Err(format!(
                "the record has {length} bytes, too few for its header"
            ));
        };
        self.rest = rest;
        Ok(field)
    }
}

fn to_wall_clock(instant: Option<Instant>) -> u64 {
    instant.map_or(0, |at| {
        time::now() + time::millis(at.saturating_duration_since(Instant::now()))
    })
}
