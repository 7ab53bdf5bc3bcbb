//! The tables and every operation on them. `docs/spill.md` describes the same layout.

use std::collections::HashSet;
use std::ops::Bound;
use std::time::Duration;

use redb::{
    ReadTransaction, ReadableTable, ReadableTableMetadata, Table, TableDefinition, WriteTransaction,
};
use serde::{Deserialize, Serialize};

use super::fault::Fault;
use crate::spill::store::{Claim, Delivery, Outcome, Record, Settlement};
use crate::spill::{DeadLetter, Error, FORMAT_VERSION, KeyState, Usage, time};

/// `version`, `next` (the next sequence number) and `bytes` (see [`Usage::bytes`]).
const META: TableDefinition<&str, u64> = TableDefinition::new("ringpool-meta");
/// [`id`] to [`Pending`].
const PENDING: TableDefinition<u128, &[u8]> = TableDefinition::new("pending");
/// Key to [`Dead`].
const DEAD: TableDefinition<&[u8], &[u8]> = TableDefinition::new("dead");
/// Key to [`Place`].
const KEYS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("keys");
/// The [`id`] of an expiry time to the done key that expires then.
const EXPIRY: TableDefinition<u128, &[u8]> = TableDefinition::new("expiry");

/// Orders rows by time, then by sequence number. A first attempt has time 0.
fn id(time: u64, sequence: u64) -> u128 {
    (u128::from(time) << 64) | u128::from(sequence)
}

fn time_of(id: u128) -> u64 {
    (id >> 64) as u64
}

#[derive(Serialize, Deserialize)]
struct Pending<'a> {
    key: &'a str,
    attempts: u32,
    requeued: bool,
}

#[derive(Serialize, Deserialize)]
struct Dead<'a> {
    attempts: u32,
    error: &'a str,
}

#[derive(Serialize, Deserialize)]
enum Place {
    Pending { id: u128 },
    Done { until: u64 },
    Dead,
}

impl Place {
    fn expired(&self, now: u64) -> bool {
        matches!(*self, Self::Done { until } if until <= now)
    }
}

/// A value is a postcard head, then the task's body if it has one.
fn join(head: &impl Serialize, body: &[u8]) -> Vec<u8> {
    let buffer = Vec::with_capacity(64 + body.len());
    let mut value = postcard::to_extend(head, buffer).expect("plain data always encodes");
    value.extend_from_slice(body);
    value
}

fn split<'a, H: Deserialize<'a>>(value: &'a [u8]) -> Result<(H, &'a [u8]), Fault> {
    postcard::take_from_bytes(value).map_err(Fault::invalid)
}

fn place(
    keys: &impl ReadableTable<&'static [u8], &'static [u8]>,
    key: &[u8],
) -> Result<Option<Place>, Fault> {
    keys.get(key)?
        .map(|value| Ok(split(value.value())?.0))
        .transpose()
}

fn number(meta: &impl ReadableTable<&'static str, u64>, name: &str) -> Result<u64, Fault> {
    Ok(meta.get(name)?.map_or(0, |value| value.value()))
}

pub(super) fn check_version(read: &ReadTransaction) -> Result<(), Fault> {
    match number(&read.open_table(META)?, "version")? {
        0 => Err(Fault::invalid("it has no format version")),
        found if found > FORMAT_VERSION.into() => Err(Fault(Error::newer_format(found))),
        _ => Ok(()),
    }
}

/// Up to `max` rows that are not `held`: retries whose time has come, then first attempts.
pub(super) fn due(
    read: &ReadTransaction,
    held: &HashSet<u128>,
    max: usize,
) -> Result<Claim, Fault> {
    let pending = read.open_table(PENDING)?;
    let now = time::now();
    let (retries, later) = (id(1, 0), id(now + 1, 0));
    let mut claim = Claim::default();
    for row in pending
        .range(retries..later)?
        .chain(pending.range(..retries)?)
    {
        if claim.deliveries.len() == max {
            break;
        }
        let (id, value) = row?;
        if !held.contains(&id.value()) {
            let (
                Pending {
                    key,
                    attempts,
                    requeued,
                },
                body,
            ) = split(value.value())?;
            let record = Record {
                key: key.to_owned(),
                body: body.to_vec(),
            };
            claim.deliveries.push(Delivery {
                id: id.value(),
                record,
                attempts,
                requeued,
            });
        }
    }
    if let Some(row) = pending.range(later..)?.next() {
        claim.again_in = Some(Duration::from_millis(time_of(row?.0.value()) - now));
    }
    Ok(claim)
}

pub(super) fn state(read: &ReadTransaction, key: &str) -> Result<KeyState, Fault> {
    let missing = || Fault::invalid(format_args!("key {key:?} has no record"));
    Ok(match place(&read.open_table(KEYS)?, key.as_bytes())? {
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
            KeyState::Dead(letter(key.as_bytes(), value.value())?)
        }
    })
}

fn letter(key: &[u8], value: &[u8]) -> Result<DeadLetter, Fault> {
    let (Dead { attempts, error }, _) = split(value)?;
    Ok(DeadLetter::new(
        String::from_utf8_lossy(key),
        attempts,
        error,
    ))
}

pub(super) fn usage(read: &ReadTransaction) -> Result<Usage, Fault> {
    Ok(Usage {
        pending: read.open_table(PENDING)?.len()?,
        dead: read.open_table(DEAD)?.len()?,
        bytes: number(&read.open_table(META)?, "bytes")?,
    })
}

pub(super) fn dead_letters(
    read: &ReadTransaction,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<DeadLetter>, Fault> {
    let start = after.map_or(Bound::Unbounded, |key| Bound::Excluded(key.as_bytes()));
    let dead = read.open_table(DEAD)?;
    let rows = dead.range((start, Bound::Unbounded))?.take(limit);
    rows.map(|row| {
        let (key, value) = row?;
        letter(key.value(), value.value())
    })
    .collect()
}

/// The tables, open for writing.
pub(super) struct Tables<'t> {
    meta: Table<'t, &'static str, u64>,
    pending: Table<'t, u128, &'static [u8]>,
    dead: Table<'t, &'static [u8], &'static [u8]>,
    keys: Table<'t, &'static [u8], &'static [u8]>,
    expiry: Table<'t, u128, &'static [u8]>,
    next: u64,
    bytes: u64,
    now: u64,
}

impl<'t> Tables<'t> {
    pub(super) fn open(write: &'t WriteTransaction) -> Result<Self, Fault> {
        let meta = write.open_table(META)?;
        Ok(Self {
            pending: write.open_table(PENDING)?,
            dead: write.open_table(DEAD)?,
            keys: write.open_table(KEYS)?,
            expiry: write.open_table(EXPIRY)?,
            next: number(&meta, "next")?,
            bytes: number(&meta, "bytes")?,
            now: time::now(),
            meta,
        })
    }

    pub(super) fn close(mut self) -> Result<(), Fault> {
        self.meta.insert("version", u64::from(FORMAT_VERSION))?;
        self.meta.insert("next", self.next)?;
        self.meta.insert("bytes", self.bytes)?;
        Ok(())
    }

    pub(super) fn append(&mut self, records: &[Record]) -> Result<Vec<bool>, Fault> {
        let ids: Vec<u128> = records.iter().map(|_| self.new_id(0)).collect();
        let mut added = vec![false; records.len()];

        // In key order, each page of a large index is read and written once. The sort is stable, so
        // the first of two equal keys is the one that is added.
        let mut by_key: Vec<usize> = (0..records.len()).collect();
        by_key.sort_by_key(|&at| &records[at].key);
        for at in by_key {
            let key = &records[at].key;
            if place(&self.keys, key.as_bytes())?.is_none_or(|place| place.expired(self.now)) {
                self.set_place(key, &Place::Pending { id: ids[at] })?;
                added[at] = true;
            }
        }

        for ((Record { key, body }, id), &added) in records.iter().zip(ids).zip(&added) {
            if added {
                let head = Pending {
                    key,
                    attempts: 0,
                    requeued: false,
                };
                self.pending.insert(id, &*join(&head, body))?;
                self.bytes += body.len() as u64;
            }
        }
        Ok(added)
    }

    pub(super) fn settle(&mut self, settlement: &Settlement) -> Result<(), Fault> {
        if settlement.outcome == Outcome::Release {
            return Ok(());
        }
        let Some(value) = self
            .pending
            .remove(settlement.id)?
            .map(|value| value.value().to_vec())
        else {
            return Ok(());
        };
        let (head, body) = split::<Pending>(&value)?;
        match settlement.outcome {
            Outcome::Done { remember } => {
                let until = self.now + time::millis(remember);
                let id = self.new_id(until);
                self.expiry.insert(id, head.key.as_bytes())?;
                self.bytes -= body.len() as u64;
                self.set_place(head.key, &Place::Done { until })
            }
            Outcome::Retry { attempts, after } => self.enqueue(
                self.now + time::millis(after),
                &Pending { attempts, ..head },
                body,
            ),
            Outcome::Dead {
                attempts,
                ref error,
            } => {
                self.dead
                    .insert(head.key.as_bytes(), &*join(&Dead { attempts, error }, body))?;
                self.set_place(head.key, &Place::Dead)
            }
            Outcome::Release => unreachable!("returned above"),
        }
    }

    pub(super) fn forget_expired(&mut self, at_most: usize) -> Result<(), Fault> {
        for row in self
            .expiry
            .extract_if(..id(self.now + 1, 0), |_, _| true)?
            .take(at_most)
        {
            let (_, key) = row?;
            // The key may have been appended again since.
            if place(&self.keys, key.value())?.is_some_and(|place| place.expired(self.now)) {
                self.keys.remove(key.value())?;
            }
        }
        Ok(())
    }

    pub(super) fn requeue(&mut self, key: &str) -> Result<bool, Fault> {
        let Some(body) = self.take_dead(key)? else {
            return Ok(false);
        };
        self.enqueue(
            0,
            &Pending {
                key,
                attempts: 0,
                requeued: true,
            },
            &body,
        )?;
        Ok(true)
    }

    pub(super) fn remove_dead_letter(&mut self, key: &str) -> Result<bool, Fault> {
        let Some(body) = self.take_dead(key)? else {
            return Ok(false);
        };
        self.keys.remove(key.as_bytes())?;
        self.bytes -= body.len() as u64;
        Ok(true)
    }

    fn take_dead(&mut self, key: &str) -> Result<Option<Vec<u8>>, Fault> {
        let value = self.dead.remove(key.as_bytes())?;
        value
            .map(|value| Ok(split::<Dead>(value.value())?.1.to_vec()))
            .transpose()
    }

    fn enqueue(&mut self, due: u64, head: &Pending, body: &[u8]) -> Result<(), Fault> {
        let id = self.new_id(due);
        self.pending.insert(id, &*join(head, body))?;
        self.set_place(head.key, &Place::Pending { id })
    }

    fn set_place(&mut self, key: &str, place: &Place) -> Result<(), Fault> {
        self.keys.insert(key.as_bytes(), &*join(place, &[]))?;
        Ok(())
    }

    fn new_id(&mut self, time: u64) -> u128 {
        self.next += 1;
        id(time, self.next - 1)
    }
}
