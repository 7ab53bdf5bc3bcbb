//! The tables and their rows. `docs/spill-format.md` describes the same layout.

use redb::{ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};

use super::fault::Fault;

/// Numbers by name, as `docs/spill-format.md` lists them.
pub(super) const META: TableDefinition<&str, u64> = TableDefinition::new("ringpool-meta");
/// [`id`] to [`Pending`].
pub(super) const PENDING: TableDefinition<u128, &[u8]> = TableDefinition::new("pending");
/// Key to [`Dead`].
pub(super) const DEAD: TableDefinition<&[u8], &[u8]> = TableDefinition::new("dead");
/// Key to [`Place`], for the first shard of the index.
pub(super) const KEYS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("keys");
/// The other shards: a shard's number, then a key, to [`Place`]. Since format 3.
pub(super) const MORE_KEYS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("more-keys");
/// A pack's key to its [`id`]. Since format 3.
pub(super) const PACKS: TableDefinition<&[u8], u128> = TableDefinition::new("packs");
/// The [`id`] of an expiry time to the done key that expires then.
pub(super) const EXPIRY: TableDefinition<u128, &[u8]> = TableDefinition::new("expiry");
/// When each pending row with a due time was stored, and its sequence number. The other rows are in
/// order of age already. Not in format 1.
pub(super) const AGES: TableDefinition<(u64, u64), ()> = TableDefinition::new("ages");
/// A dead letter's key to when it was stored and when it died. Not in format 1.
pub(super) const DEATHS: TableDefinition<&[u8], (u64, u64)> = TableDefinition::new("deaths");

pub(super) const END_OF_TIME: u64 = (1 << 56) - 1;

/// Orders rows by priority, time and sequence number. A row that is due at once has time 0.
pub(super) fn id(priority: u8, time: u64, sequence: u64) -> u128 {
    (u128::from(priority) << 120) | (u128::from(time) << 64) | u128::from(sequence)
}

pub(super) fn priority_of(id: u128) -> u8 {
    (id >> 120) as u8
}

pub(super) fn time_of(id: u128) -> u64 {
    (id >> 64) as u64 & END_OF_TIME
}

pub(super) fn sequence_of(id: u128) -> u64 {
    id as u64
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Pending<'a> {
    pub(super) key: &'a str,
    pub(super) attempts: u32,
    #[serde(borrow)]
    pub(super) history: History<'a>,
}

/// Format 1 had the flag `requeued` here. Its two values read as the first two variants, so its
/// rows are never rewritten.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum History<'a> {
    Format1,
    Format1Requeued,
    Format2 {
        requeued: bool,
        stored_at: u64,
        error: Option<&'a str>,
    },
    /// The row is a [pack](super::pack), and its key is that of the last record that it had.
    Pack {
        stored_at: u64,
    },
}

impl<'a> History<'a> {
    pub(super) fn requeued(self) -> bool {
        matches!(
            self,
            Self::Format1Requeued | Self::Format2 { requeued: true, .. }
        )
    }

    /// A row of format 1 counts as stored when the store was `upgraded`.
    pub(super) fn stored_at(self, upgraded: u64) -> u64 {
        match self {
            Self::Format2 { stored_at, .. } | Self::Pack { stored_at } => stored_at,
            Self::Format1 | Self::Format1Requeued => upgraded,
        }
    }

    pub(super) fn error(self) -> Option<&'a str> {
        match self {
            Self::Format2 { error, .. } => error,
            Self::Format1 | Self::Format1Requeued | Self::Pack { .. } => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Dead<'a> {
    pub(super) attempts: u32,
    pub(super) error: &'a str,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Place {
    Pending { id: u128 },
    Done { until: u64 },
    Dead,
}

impl Place {
    pub(super) fn expired(&self, now: u64) -> bool {
        matches!(*self, Self::Done { until } if until <= now)
    }
}

/// A value is a postcard head, then the task's body if it has one.
pub(super) fn join(head: &impl Serialize, body: &[u8]) -> Vec<u8> {
    let mut value = Vec::with_capacity(96 + body.len());
    join_into(&mut value, head, body);
    value
}

pub(super) fn join_into(value: &mut Vec<u8>, head: &impl Serialize, body: &[u8]) {
    value.clear();
    postcard::to_io(head, &mut *value).expect("plain data always encodes");
    value.extend_from_slice(body);
}

pub(super) fn split<'a, H: Deserialize<'a>>(value: &'a [u8]) -> Result<(H, &'a [u8]), Fault> {
    postcard::take_from_bytes(value).map_err(Fault::invalid)
}

/// 0 if it is not there.
pub(super) fn number(
    meta: &impl ReadableTable<&'static str, u64>,
    name: &str,
) -> Result<u64, Fault> {
    Ok(meta.get(name)?.map_or(0, |value| value.value()))
}
