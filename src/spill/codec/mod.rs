//! A task as the body of a record: a [`Header`], then the task's encoding, called the payload.

mod header;
mod schema;
mod shape;
mod traced;

use std::cell::Cell;
use std::io;

use postcard::ser_flavors::Size;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::header::{HEADER, Header};
pub(super) use self::schema::Schema;
use self::shape::{Path, Shape};
use self::traced::Traced;
use super::contain::contain;
use crate::Options;

/// How a task becomes bytes. Each record names its own, so it can change while records are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// [postcard](https://docs.rs/postcard): small and fast. It stores no names, so a change to the
    /// type needs a [migration](super::Spill::migrate).
    #[default]
    Postcard,
    /// MessagePack with the names of fields and variants, by
    /// [rmp-serde](https://docs.rs/rmp-serde). Fields can be reordered or removed, and added if
    /// they are an `Option` or have `#[serde(default)]`.
    MessagePack,
}

/// The length of the task's payload. `None` if it has none that could be read back.
#[inline]
pub(super) fn measure<T: Serialize>(task: &T, encoding: Encoding) -> Option<usize> {
    contain(|| match encoding {
        Encoding::Postcard => {
            postcard::serialize_with_flavor(&Traced(task, ()), Size::default()).ok()
        }
        Encoding::MessagePack => {
            let mut length = Length(0);
            rmp_serde::encode::write_named(&mut length, task).ok()?;
            Some(length.0)
        }
    })
    .ok()?
}

struct Length(usize);

impl io::Write for Length {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `length` is what [`measure`] gave.
pub(super) fn encode<T: Serialize>(
    task: &T,
    options: Options,
    length: usize,
    schema: u32,
    encoding: Encoding,
) -> Option<Vec<u8>> {
    let mut body = Vec::with_capacity(HEADER + length);
    body.resize(HEADER, 0);
    let shape = Cell::default();
    let mut body = contain(|| match encoding {
        Encoding::Postcard => postcard::to_extend(&Traced(task, Path::root(&shape)), body).ok(),
        Encoding::MessagePack => {
            rmp_serde::encode::write_named(&mut body, task).ok()?;
            Some(body)
        }
    })
    .ok()??;
    Header::new(options, schema, encoding, shape.get()).write(&mut body);
    Some(body)
}

/// Decodes a payload, unless it was written from a type of another shape.
pub(super) fn decode<T: Serialize + DeserializeOwned>(
    header: &Header,
    payload: &[u8],
) -> Result<T, String> {
    let decoded = contain(|| match header.encoding {
        Encoding::Postcard => {
            if let Some(shape) = header.shape {
                check_shape::<T>(shape, payload)?;
            }
            from_postcard(payload)
        }
        Encoding::MessagePack => rmp_serde::from_slice(payload).map_err(|error| error.to_string()),
    });
    decoded.flatten().map_err(|cause| {
        let name = std::any::type_name::<T>();
        format!("the record does not decode as {name}: {cause}")
    })
}

fn from_postcard<T: DeserializeOwned>(payload: &[u8]) -> Result<T, String> {
    match postcard::take_from_bytes(payload) {
        Ok((task, [])) => Ok(task),
        Ok((_, rest)) => Err(format!("{} bytes are left over", rest.len())),
        Err(error) => Err(error.to_string()),
    }
}

/// Serialises a trial copy, so that the handler gets a task which only its `Deserialize` has seen.
///
/// Both shapes come from `Serialize`. What `Deserialize` asks for may rightly differ, by aliases or
/// by reading a sequence as bytes.
fn check_shape<T: Serialize + DeserializeOwned>(
    stored: Shape,
    payload: &[u8],
) -> Result<(), String> {
    let (trial, shape) = (from_postcard::<T>(payload)?, Cell::default());
    let traced = Traced(&trial, Path::root(&shape));
    let length = postcard::serialize_with_flavor(&traced, Size::default());
    drop(contain(|| drop(trial)));
    if length.is_ok_and(|length| stored.matches(shape.get(), length == payload.len())) {
        return Ok(());
    }
    Err(
        "it was stored from a type with other fields or variants; raise `Spill::schema`, add a \
         migration from the old type, and requeue it"
            .to_owned(),
    )
}
