//! A task as the body of a record: a [`Header`], then the task's encoding, called the payload.

mod header;
mod schema;
mod shape;
#[cfg(test)]
mod tests;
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

const OTHER_SHAPE: &str = "it was stored from a type with other fields or variants; raise \
                           `Spill::schema`, add a migration from the old type, and requeue it";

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
    /// they are an `Option` or have `#[serde(default)]`. It holds any type that JSON does.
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
            to_message_pack(&mut length, task).ok()?;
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

/// The body of a record, unless the task does not read back from it. `length` is what [`measure`]
/// gave.
pub(super) fn encode<T: Serialize + DeserializeOwned>(
    task: &T,
    options: Options,
    length: usize,
    schema: u32,
    encoding: Encoding,
) -> Result<Vec<u8>, String> {
    let (mut body, shape) = round_trip(task, length, encoding).map_err(|cause| {
        let cure = if encoding == Encoding::Postcard
            && round_trip(task, length, Encoding::MessagePack).is_ok()
        {
            "postcard cannot hold it, so set `Spill::encoding(Encoding::MessagePack)`"
        } else {
            "make its `Deserialize` accept what its `Serialize` writes"
        };
        let name = std::any::type_name::<T>();
        format!("a {name} does not read back from its encoding ({cause}); {cure}")
    })?;
    Header::new(options, schema, encoding, shape).write(&mut body);
    Ok(body)
}

/// Encodes the task after room for a header, and reads it back.
fn round_trip<T: Serialize + DeserializeOwned>(
    task: &T,
    length: usize,
    encoding: Encoding,
) -> Result<(Vec<u8>, Shape), String> {
    let mut body = Vec::with_capacity(HEADER + length);
    body.resize(HEADER, 0);
    let shape = Cell::default();
    let tried = contain(|| {
        if encoding == Encoding::MessagePack {
            to_message_pack(&mut body, task)?;
            let copy = from_message_pack::<T>(&body[HEADER..], false)?;
            drop(contain(|| drop(copy)));
        } else {
            let traced = Traced(task, Path::root(&shape));
            body = postcard::to_extend(&traced, body).map_err(|error| error.to_string())?;
            if !has_shape::<T>(shape.get(), &body[HEADER..])? {
                return Err("it comes back with other fields or variants".to_owned());
            }
        }
        Ok((body, shape.get()))
    });
    tried.flatten()
}

/// Decodes a payload, unless it was written from a type of another shape.
pub(super) fn decode<T: Serialize + DeserializeOwned>(
    header: &Header,
    payload: &[u8],
) -> Result<T, String> {
    let decoded = contain(|| match header.encoding {
        Encoding::Postcard => {
            if let Some(shape) = header.shape
                && !has_shape::<T>(shape, payload)?
            {
                return Err(OTHER_SHAPE.to_owned());
            }
            from_postcard(payload)
        }
        Encoding::MessagePack => from_message_pack(payload, header.is_compact),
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
fn has_shape<T: Serialize + DeserializeOwned>(
    stored: Shape,
    payload: &[u8],
) -> Result<bool, String> {
    let (trial, shape) = (from_postcard::<T>(payload)?, Cell::default());
    let traced = Traced(&trial, Path::root(&shape));
    let length = postcard::serialize_with_flavor(&traced, Size::default());
    drop(contain(|| drop(trial)));
    Ok(length.is_ok_and(|length| stored.matches(shape.get(), length == payload.len())))
}

/// Values take their human-readable forms. Inside a flattened or untagged type serde asks for those
/// whatever the format, so an `IpAddr` there would not read back from its compact one.
#[inline]
fn to_message_pack<T: Serialize>(to: impl io::Write, task: &T) -> Result<(), String> {
    let mut to = rmp_serde::Serializer::new(to)
        .with_struct_map()
        .with_human_readable();
    task.serialize(&mut to).map_err(|error| error.to_string())
}

fn from_message_pack<T: DeserializeOwned>(payload: &[u8], is_compact: bool) -> Result<T, String> {
    let mut from = rmp_serde::Deserializer::from_read_ref(payload);
    let task = if is_compact {
        T::deserialize(&mut from)
    } else {
        T::deserialize(&mut from.with_human_readable())
    };
    task.map_err(|error| error.to_string())
}
