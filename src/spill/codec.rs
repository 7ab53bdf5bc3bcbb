//! A task as the body of a record: a fixed header with its options, then its postcard encoding.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::contain::contain;
use super::{FORMAT_VERSION, time};
use crate::Options;

/// Version, priority, deadline, start time.
pub(super) const HEADER: usize = 1 + 1 + 8 + 8;

/// The length of the task's encoding, found without allocating. `None` if it has none.
#[inline]
pub(super) fn measure<T: Serialize>(task: &T) -> Option<usize> {
    contain(|| postcard::serialize_with_flavor(task, postcard::ser_flavors::Size::default()).ok())
        .ok()?
}

pub(super) fn encode<T: Serialize>(task: &T, options: Options, length: usize) -> Option<Vec<u8>> {
    let mut body = Vec::with_capacity(HEADER + length);
    body.extend([FORMAT_VERSION, options.get_priority()]);
    body.extend(to_wall_clock(options.get_deadline()).to_le_bytes());
    let at = options.get_at().filter(|&at| at > Instant::now());
    body.extend(to_wall_clock(at).to_le_bytes());
    contain(|| postcard::to_extend(task, body).ok()).ok()?
}

/// How long until the record's start time, if that is still to come.
pub(super) fn starts_in(body: &[u8], requeued: bool) -> Option<Duration> {
    let (version, _, _, at, _) = split(body)?;
    // The clock is rounded up, so the start time has surely come only once it reads past it.
    let wait = at.saturating_add(1).saturating_sub(time::now());
    (version == FORMAT_VERSION && !requeued && wait > 0).then(|| Duration::from_millis(wait))
}

/// A `requeued` task loses its options: they may be what made it a dead letter.
pub(super) fn decode<T: DeserializeOwned>(
    body: &[u8],
    requeued: bool,
) -> Result<(T, Options), String> {
    let (version, priority, deadline, _, encoding) = split(body).ok_or_else(|| {
        format!(
            "the record has {} bytes, too few for its header",
            body.len()
        )
    })?;
    if version != FORMAT_VERSION {
        return Err(format!(
            "the record has format version {version}, and this release reads {FORMAT_VERSION}"
        ));
    }
    let options = if requeued {
        Options::new()
    } else {
        restore(priority, deadline)?
    };
    let decoded = contain(|| match postcard::take_from_bytes(encoding) {
        Ok((task, [])) => Ok(task),
        Ok((_, rest)) => Err(format!("{} bytes are left over", rest.len())),
        Err(error) => Err(error.to_string()),
    });
    match decoded.flatten() {
        Ok(task) => Ok((task, options)),
        Err(cause) => Err(format!(
            "the record does not decode as {}: {cause}",
            std::any::type_name::<T>()
        )),
    }
}

fn restore(priority: u8, deadline: u64) -> Result<Options, String> {
    let mut options = Options::new().priority(priority);
    if deadline != 0 {
        if deadline <= time::now() {
            return Err("its deadline passed before it could run".to_owned());
        }
        options = from_wall_clock(deadline).map_or(options, |deadline| options.deadline(deadline));
    }
    Ok(options)
}

fn split(body: &[u8]) -> Option<(u8, u8, u64, u64, &[u8])> {
    let (&[version, priority], rest) = body.split_first_chunk()?;
    let (&deadline, rest) = rest.split_first_chunk()?;
    let (&at, encoding) = rest.split_first_chunk()?;
    Some((
        version,
        priority,
        u64::from_le_bytes(deadline),
        u64::from_le_bytes(at),
        encoding,
    ))
}

/// 0 stands for none.
fn to_wall_clock(instant: Option<Instant>) -> u64 {
    instant.map_or(0, |at| {
        time::now() + time::millis(at.saturating_duration_since(Instant::now()))
    })
}

fn from_wall_clock(stamp: u64) -> Option<Instant> {
    Instant::now().checked_add(Duration::from_millis(stamp.saturating_sub(time::now())))
}
