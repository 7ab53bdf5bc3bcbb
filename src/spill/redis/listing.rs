//! Pages of pending records and of dead letters.

use super::session::Session;
use super::{EntryId, PAGE};
use crate::spill::store::Record;
use crate::spill::{Entry, Error, PAGE_BYTES, time};

/// A record that is backing off has no stream entry. Its position is this plus its rank.
const WAITING: u128 = u128::MAX << 64;

/// Priority, id, key, body, attempts, error, when it was stored, when it is due.
type PendingRow = (
    u8,
    String,
    String,
    Vec<u8>,
    u32,
    Option<String>,
    Option<u64>,
    Option<u64>,
);
/// Key, body, attempts, error, when it was stored, when it died.
type DeadRow = (String, Vec<u8>, u32, String, Option<u64>, Option<u64>);

pub(super) fn pending(
    session: &mut Session,
    after: Option<&Entry>,
    limit: usize,
) -> Result<Vec<Entry>, Error> {
    let (level, start) = match after.map(|entry| entry.position) {
        None => (i16::from(u8::MAX), "-".to_owned()),
        Some(position @ WAITING..) => (-1, (position - WAITING + 1).to_string()),
        Some(position) => (
            EntryId(position).level().into(),
            format!("({}", EntryId(position)),
        ),
    };
    if limit == 0 {
        return Ok(Vec::new());
    }
    let rows: Vec<PendingRow> = session.call("list_pending", |call| {
        call.arg(level)
            .arg(start)
            .arg(limit.min(PAGE))
            .arg(PAGE_BYTES);
    })?;
    let entry = |(priority, id, key, body, attempts, error, stored_at, due_at): PendingRow| {
        let EntryId(id) = EntryId::parse(priority, &id, session)?;
        let record = Record {
            priority,
            ..Record::new(key, body)
        };
        Ok(Entry {
            error,
            stored_at: stored_at.map(time::from_stamp),
            due_at: due_at.map(time::from_stamp),
            position: if due_at.is_some() { WAITING | id } else { id },
            ..Entry::new(record, attempts)
        })
    };
    rows.into_iter().map(entry).collect()
}

pub(super) fn dead(
    session: &mut Session,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<Entry>, Error> {
    let start = after.map_or_else(|| "-".to_owned(), |key| format!("({key}"));
    let rows: Vec<DeadRow> = session.call("dead_letters", |call| {
        call.arg(start).arg(limit.min(PAGE)).arg(PAGE_BYTES);
    })?;
    let entry = |(key, body, attempts, error, stored_at, dead_at): DeadRow| Entry {
        error: Some(error),
        stored_at: stored_at.map(time::from_stamp),
        dead_at: dead_at.map(time::from_stamp),
        ..Entry::new(Record::new(key, body), attempts)
    };
    Ok(rows.into_iter().map(entry).collect())
}
