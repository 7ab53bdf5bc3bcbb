//! Every question that is asked of the tables. Each also works on a store of an older format.

use std::ops::{Bound, Range};
use std::time::{Duration, SystemTime};

use redb::{
    Key, ReadOnlyTable, ReadTransaction, ReadableTable, ReadableTableMetadata, TableDefinition,
    TableError, Value,
};

use super::claims::Claims;
use super::fault::Fault;
use super::keys::Shards;
use super::layout::{
    AGES, DEAD, DEATHS, Dead, END_OF_TIME, META, PACKS, PENDING, Pending, Place, id, number,
    priority_of, split, time_of,
};
use super::pack::{self, Row};
use crate::spill::store::{Claim, Delivery, Record};
use crate::spill::{
    DeadLetter, Entry, Error, FORMAT_VERSION, KeyState, PAGE_BYTES, Status, Usage, time,
};

type PendingTable = ReadOnlyTable<u128, &'static [u8]>;

pub(super) fn version(read: &ReadTransaction) -> Result<u64, Fault> {
    match number(&read.open_table(META)?, "version")? {
        0 => Err(Fault::invalid("it has no format version")),
        found if found > FORMAT_VERSION.into() => Err(Fault(Error::newer_format(found))),
        found => Ok(found),
    }
}

/// Opens a table that an older format lacks.
pub(super) fn open_if_there<K: Key + 'static, V: Value + 'static>(
    read: &ReadTransaction,
    table: TableDefinition<K, V>,
) -> Result<Option<ReadOnlyTable<K, V>>, Fault> {
    match read.open_table(table) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        table => Ok(Some(table?)),
    }
}

/// The priorities that have rows, highest first.
fn levels(pending: &PendingTable) -> Result<Vec<u8>, Fault> {
    let (mut levels, mut end) = (Vec::new(), u128::MAX);
    while let Some(row) = pending.range(..end)?.next_back() {
        let level = priority_of(row?.0.value());
        levels.push(level);
        end = id(level, 0, 0);
    }
    Ok(levels)
}

fn ids(level: u8, times: Range<u64>) -> Range<u128> {
    id(level, times.start, 0)..id(level, times.end, 0)
}

fn record(id: u128, key: &str, body: &[u8]) -> Record {
    Record {
        priority: priority_of(id),
        ..Record::new(key, body)
    }
}

/// Makes something of each record in these ranges of ids, unless `make` passes it over.
fn records<'a, R: 'a>(
    pending: &'a PendingTable,
    ranges: impl IntoIterator<Item = Range<u128>>,
    make: impl Fn(Row) -> Option<R> + 'a,
) -> Result<impl Iterator<Item = Result<R, Fault>>, Fault> {
    let rows = |ids: Range<u128>| {
        let start = ids.start;
        Ok(pending.range(ids)?.map(move |row| (start, row)))
    };
    let rows = ranges
        .into_iter()
        .map(rows)
        .collect::<Result<Vec<_>, Fault>>()?;
    Ok(rows.into_iter().flatten().flat_map(move |(start, row)| {
        let mut made = Vec::new();
        let read = row.map_err(Fault::from).and_then(|(id, value)| {
            pack::each_record(id.value(), value.value(), |row| {
                made.extend((row.0 >= start).then(|| make(row)).flatten());
                true
            })
        });
        made.into_iter().map(Ok).chain(read.err().map(Err))
    }))
}

/// Reads the records of these ranges that are not held.
fn unheld<'a>(
    pending: &'a PendingTable,
    ranges: impl IntoIterator<Item = Range<u128>>,
    claims: &'a Claims,
    (now, upgraded): (u64, u64),
) -> Result<impl Iterator<Item = Result<Delivery, Fault>>, Fault> {
    records(pending, ranges, move |(id, head, body)| {
        (!claims.holds(id)).then(|| Delivery {
            id,
            record: record(id, head.key, body),
            attempts: head.attempts,
            requeued: head.history.requeued(),
            interrupted: claims.was_interrupted(id),
            age: Some(Duration::from_millis(
                now.saturating_sub(head.history.stored_at(upgraded)),
            )),
        })
    })
}

fn take(
    max: usize,
    mut bytes: usize,
    mut next: impl FnMut() -> Option<Result<Delivery, Fault>>,
) -> Result<Vec<Delivery>, Fault> {
    let mut deliveries = Vec::new();
    while deliveries.len() < max
        && bytes > 0
        && let Some(delivery) = next().transpose()?
    {
        bytes = bytes.saturating_sub(delivery.record.body.len());
        deliveries.push(delivery);
    }
    Ok(deliveries)
}

fn times(read: &ReadTransaction) -> Result<(u64, u64), Fault> {
    Ok((time::now(), number(&read.open_table(META)?, "upgraded")?))
}

/// The oldest rows that are not held, of the lowest priority from `level` up that has any.
pub(super) fn oldest(
    read: &ReadTransaction,
    claims: &Claims,
    level: u8,
    max: usize,
    bytes: usize,
) -> Result<Vec<Delivery>, Fault> {
    let (pending, times) = (read.open_table(PENDING)?, times(read)?);
    for level in levels(&pending)?.into_iter().rev().filter(|&l| l >= level) {
        let rows = |ids| unheld(&pending, [ids], claims, times).map(Iterator::peekable);
        let mut ready = rows(claims.first_unheld(level)..id(level, 1, 0))?;
        let mut timed = rows(ids(level, 1..END_OF_TIME))?;
        let age =
            |row: &Result<Delivery, _>| row.as_ref().map_or(Some(Duration::MAX), |row| row.age);
        let deliveries = take(max, bytes, || {
            let limit = ready.peek().map(age);
            (timed.next_if(|row| Some(age(row)) >= limit)).or_else(|| ready.next())
        })?;
        if !deliveries.is_empty() {
            return Ok(deliveries);
        }
    }
    Ok(Vec::new())
}

/// Rows that are due and not held. Retries and first attempts take turns, each by priority.
pub(super) fn due(
    read: &ReadTransaction,
    claims: &mut Claims,
    max: usize,
    bytes: usize,
) -> Result<Claim, Fault> {
    let (pending, times @ (now, _)) = (read.open_table(PENDING)?, times(read)?);
    let (levels, mut turn) = (levels(&pending)?, claims.turn);
    let retries = Vec::from_iter(levels.iter().map(|&level| ids(level, 1..now + 1)));
    let first = |&level: &u8| claims.first_unheld(level)..id(level, 1, 0);
    let mut kinds = [
        unheld(&pending, retries, claims, times)?.fuse(),
        unheld(
            &pending,
            Vec::from_iter(levels.iter().map(first)),
            claims,
            times,
        )?
        .fuse(),
    ];
    let deliveries = take(max, bytes, || {
        (0..2).find_map(|_| {
            turn = 1 - turn;
            kinds[1 - turn].next()
        })
    })?;
    drop(kinds);
    claims.turn = turn;
    let mut claim = Claim::new(deliveries, None);
    for &level in &levels {
        if let Some(row) = pending.range(ids(level, now + 1..END_OF_TIME))?.next() {
            let wait = Duration::from_millis(time_of(row?.0.value()) - now);
            claim.again_in = Some(claim.again_in.map_or(wait, |other| other.min(wait)));
        }
    }
    Ok(claim)
}

pub(super) fn state(read: &ReadTransaction, shards: &Shards, key: &str) -> Result<KeyState, Fault> {
    let missing = || Fault::invalid(format_args!("key {key:?} has no record"));
    Ok(match shards.get(read, key)? {
        None if is_packed(read, key)? => KeyState::Pending { attempts: 0 },
        None => KeyState::Unknown,
        Some(place) if place.expired(time::now()) => KeyState::Unknown,
        Some(Place::Done { .. }) => KeyState::Done,
        Some(Place::Pending { id }) => {
            let pending = read.open_table(PENDING)?;
            let value = pending.get(id)?.ok_or_else(missing)?;
            KeyState::Pending {
                attempts: split::<Pending>(value.value())?.0.attempts,
            }
        }
        Some(Place::Dead) => {
            let dead = read.open_table(DEAD)?;
            let value = dead.get(key.as_bytes())?.ok_or_else(missing)?;
            KeyState::Dead(letter(key.as_bytes(), value.value())?.0)
        }
    })
}

fn is_packed(read: &ReadTransaction, key: &str) -> Result<bool, Fault> {
    let Some(packs) = open_if_there(read, PACKS)? else {
        return Ok(false);
    };
    Ok(pack::find_key(&packs, &read.open_table(PENDING)?, key)?.is_some())
}

/// With its body.
fn letter<'a>(key: &[u8], value: &'a [u8]) -> Result<(DeadLetter, &'a [u8]), Fault> {
    let (Dead { attempts, error }, body) = split(value)?;
    let key = String::from_utf8_lossy(key);
    Ok((DeadLetter::new(key, attempts, error), body))
}

pub(super) fn status(read: &ReadTransaction) -> Result<Status, Fault> {
    let (meta, pending) = (read.open_table(META)?, read.open_table(PENDING)?);
    let upgraded = number(&meta, "upgraded")?;
    let mut times = Vec::new();
    for level in levels(&pending)? {
        if let Some(row) = pending.range(ids(level, 0..1))?.next() {
            let (_, value) = row?;
            let (head, _) = split::<Pending>(value.value())?;
            times.push(head.history.stored_at(upgraded));
        }
    }
    if let Some(ages) = open_if_there(read, AGES)? {
        times.extend(ages.first()?.map(|(age, _)| age.value().0));
    }
    let oldest = times.into_iter().filter(|&time| time > 0).min();
    Ok(Status {
        oldest: oldest.map(|time| Duration::from_millis(time::now().saturating_sub(time))),
        ..Status::new(Usage {
            pending: pending.len()? + number(&meta, "packed")?,
            dead: read.open_table(DEAD)?.len()?,
            bytes: number(&meta, "bytes")?,
        })
    })
}

fn past<K>(after: Option<K>) -> (Bound<K>, Bound<K>) {
    let start = after.map_or(Bound::Unbounded, Bound::Excluded);
    (start, Bound::Unbounded)
}

fn known(stamp: u64) -> Option<SystemTime> {
    (stamp > 0).then(|| time::from_stamp(stamp))
}

fn page(entries: impl Iterator<Item = Result<Entry, Fault>>) -> Result<Vec<Entry>, Fault> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for entry in entries {
        let entry = entry?;
        bytes += entry.record.body.len();
        page.push(entry);
        if bytes >= PAGE_BYTES {
            break;
        }
    }
    Ok(page)
}

pub(super) fn list_pending(
    read: &ReadTransaction,
    after: Option<u128>,
    limit: usize,
) -> Result<Vec<Entry>, Fault> {
    let upgraded = number(&read.open_table(META)?, "upgraded")?;
    let pending = read.open_table(PENDING)?;
    let ids = after.map_or(0, |id| id.saturating_add(1))..u128::MAX;
    let entries = records(&pending, [ids], |(id, head, body)| {
        Some(Entry {
            error: head.history.error().map(str::to_owned),
            stored_at: known(head.history.stored_at(upgraded)),
            due_at: known(time_of(id)),
            position: id,
            ..Entry::new(record(id, head.key, body), head.attempts)
        })
    });
    page(entries?.take(limit))
}

pub(super) fn list_dead(
    read: &ReadTransaction,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<Entry>, Fault> {
    let (dead, deaths) = (read.open_table(DEAD)?, open_if_there(read, DEATHS)?);
    let rows = dead.range(past(after.map(str::as_bytes)))?.take(limit);
    page(rows.map(|row| {
        let (key, value) = row?;
        let (letter, body) = letter(key.value(), value.value())?;
        let times = deaths.as_ref().map(|deaths| deaths.get(key.value()));
        let (stored_at, dead_at) = times.transpose()?.flatten().map_or((0, 0), |at| at.value());
        Ok(Entry {
            error: Some(letter.error),
            stored_at: known(stored_at),
            dead_at: known(dead_at),
            ..Entry::new(Record::new(letter.key, body), letter.attempts)
        })
    }))
}
