//! A stored record, as it is shown to whoever is on call.

use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::{self, Encoding, Header};
use super::store::Record;
use super::{Error, ErrorKind};

/// A pending record or a dead letter, from [`Handle::list_pending`](super::Handle::list_pending)
/// or [`Handle::list_dead`](super::Handle::list_dead).
///
/// A time is `None` if it does not apply, or if the store did not record it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The key, the body and the priority.
    pub record: Record,
    /// How many attempts have failed.
    pub attempts: u32,
    /// The last failure, or why it waits.
    pub error: Option<String>,
    /// When it was stored, or last requeued.
    pub stored_at: Option<SystemTime>,
    /// When its delay or back-off ends.
    pub due_at: Option<SystemTime>,
    /// When it became a dead letter.
    pub dead_at: Option<SystemTime>,
    /// The store's own mark for where the next page starts.
    pub position: u128,
}

impl Entry {
    /// Makes an entry, for a [`Store`](super::store::Store) of your own. Set the other fields that
    /// it knows.
    pub fn new(record: Record, attempts: u32) -> Self {
        Self {
            record,
            attempts,
            error: None,
            stored_at: None,
            due_at: None,
            dead_at: None,
            position: 0,
        }
    }

    fn read(&self) -> Result<(Header, &[u8]), Error> {
        Header::read(&self.record.body).map_err(|cause| Error::new(ErrorKind::Invalid, cause))
    }

    /// The [schema](super::Spill::schema) that it was stored with. `None` if the body is damaged.
    pub fn schema(&self) -> Option<u32> {
        Some(self.read().ok()?.0.schema)
    }

    /// How its payload is encoded. `None` if the body is damaged.
    pub fn encoding(&self) -> Option<Encoding> {
        Some(self.read().ok()?.0.encoding)
    }

    /// The encoded task, or the whole body if that is damaged.
    pub fn payload(&self) -> &[u8] {
        self.read()
            .map_or(&self.record.body, |(_, payload)| payload)
    }

    /// The task. No migration is applied, so `T` must be the type of its [`schema`](Self::schema).
    pub fn decode<T: Serialize + DeserializeOwned>(&self) -> Result<T, Error> {
        let (header, payload) = self.read()?;
        codec::decode(&header, payload).map_err(|cause| Error::new(ErrorKind::Invalid, cause))
    }
}
