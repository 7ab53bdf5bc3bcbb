//! Many records in one row of `pending`.
//!
//! A row and its entry in the index cost far more than a log line's bytes do. So records with serial
//! keys that arrive together are packed into a row, under the id of the last. They have had no
//! attempt. Those that are done are taken out of it, and for anything else it is unpacked into rows.

use redb::ReadableTable;
use serde::{Deserialize, Serialize};

use super::fault::Fault;
use super::layout::{History, Pending, split};

/// redb rounds a large row up to a power of two, so this is a little under one.
pub(super) const PACK_BYTES: usize = (32 << 10) - 256;
/// The most that a member takes besides its key and body.
pub(super) const MEMBER_OVERHEAD: usize = 9;

/// What precedes a record's body in a pack.
#[derive(Serialize, Deserialize)]
struct Member<'a> {
    /// How far its id is below the row's.
    offset: u32,
    key: &'a str,
    length: usize,
}

/// A pending record: its id, its head and its body.
pub(super) type Row<'a> = (u128, Pending<'a>, &'a [u8]);

/// Appends a record to the value of the row `pack`.
pub(super) fn push(value: &mut Vec<u8>, pack: u128, id: u128, key: &str, body: &[u8]) {
    let member = Member {
        offset: (pack - id) as u32,
        key,
        length: body.len(),
    };
    postcard::to_io(&member, &mut *value).expect("plain data always encodes");
    value.extend_from_slice(body);
}

pub(super) fn is_pack(value: &[u8]) -> Result<bool, Fault> {
    Ok(matches!(
        split::<Pending>(value)?.0.history,
        History::Pack { .. }
    ))
}

/// Shows `visit` the records of a row, packed or not, for as long as it returns `true`.
pub(super) fn each_record<'a>(
    id: u128,
    value: &'a [u8],
    mut visit: impl FnMut(Row<'a>) -> bool,
) -> Result<(), Fault> {
    let (head, mut rest) = split::<Pending>(value)?;
    let History::Pack { stored_at } = head.history else {
        visit((id, head, rest));
        return Ok(());
    };
    let history = History::Format2 {
        requeued: false,
        stored_at,
        error: None,
    };
    while !rest.is_empty() {
        let (
            Member {
                offset,
                key,
                length,
            },
            after,
        ) = split(rest)?;
        let body;
        (body, rest) =
            (after.split_at_checked(length)).ok_or_else(|| Fault::invalid("a short row"))?;
        if !visit((
            id - u128::from(offset),
            Pending {
                key,
                history,
                ..head
            },
            body,
        )) {
            break;
        }
    }
    Ok(())
}

/// The id of the record in a row that is `wanted`.
pub(super) fn find(
    id: u128,
    value: &[u8],
    wanted: impl Fn(&Row) -> bool,
) -> Result<Option<u128>, Fault> {
    let mut found = None;
    each_record(id, value, |row| {
        found = wanted(&row).then_some(row.0);
        found.is_none()
    })?;
    Ok(found)
}

pub(super) fn has_record(
    pending: &impl ReadableTable<u128, &'static [u8]>,
    id: u128,
) -> Result<bool, Fault> {
    let Some((last, value)) = pending.range(id..)?.next().transpose()? else {
        return Ok(false);
    };
    Ok(find(last.value(), value.value(), |row| row.0 == id)?.is_some())
}

/// The id of the packed record that has this key.
pub(super) fn find_key(
    packs: &impl ReadableTable<&'static [u8], u128>,
    pending: &impl ReadableTable<u128, &'static [u8]>,
    key: &str,
) -> Result<Option<u128>, Fault> {
    let Some((_, id)) = packs.range(key.as_bytes()..)?.next().transpose()? else {
        return Ok(None);
    };
    let value = pending.get(id.value())?;
    let value = value.ok_or_else(|| Fault::invalid("a pack has no row"))?;
    find(id.value(), value.value(), |row| row.1.key == key)
}
