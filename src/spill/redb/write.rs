//! Every change that is made to the tables.

use std::ops::Bound;

use redb::{ReadableTable, ReadableTableMetadata, Table, WriteTransaction};

use super::fault::Fault;
use super::keys::{Index, Shards, hash};
use super::layout::{
    AGES, DEAD, DEATHS, Dead, EXPIRY, History, META, PACKS, PENDING, Pending, Place, id, join,
    join_into, number, priority_of, sequence_of, split, time_of,
};
use super::pack::{self, MEMBER_OVERHEAD, PACK_BYTES};
use crate::spill::store::{Arrival, Outcome, Record, Settlement};
use crate::spill::{FORMAT_VERSION, time};

/// The outcome that leaves nothing of a record.
pub(super) const FORGOTTEN: Outcome = Outcome::Done {
    remember: std::time::Duration::ZERO,
};

/// The tables, open for writing.
pub(super) struct Tables<'t> {
    meta: Table<'t, &'static str, u64>,
    pending: Table<'t, u128, &'static [u8]>,
    dead: Table<'t, &'static [u8], &'static [u8]>,
    keys: Index<'t>,
    packs: Table<'t, &'static [u8], u128>,
    expiry: Table<'t, u128, &'static [u8]>,
    ages: Table<'t, (u64, u64), ()>,
    deaths: Table<'t, &'static [u8], (u64, u64)>,
    version: u64,
    upgraded: u64,
    next: u64,
    bytes: u64,
    /// How many more pending records there are than rows.
    packed: u64,
    now: u64,
}

impl<'t> Tables<'t> {
    pub(super) fn open(write: &'t WriteTransaction, shards: &'t mut Shards) -> Result<Self, Fault> {
        let meta = write.open_table(META)?;
        Ok(Self {
            pending: write.open_table(PENDING)?,
            dead: write.open_table(DEAD)?,
            keys: Index::open(write, shards)?,
            packs: write.open_table(PACKS)?,
            expiry: write.open_table(EXPIRY)?,
            ages: write.open_table(AGES)?,
            deaths: write.open_table(DEATHS)?,
            version: number(&meta, "version")?,
            upgraded: number(&meta, "upgraded")?,
            next: number(&meta, "next")?,
            bytes: number(&meta, "bytes")?,
            packed: number(&meta, "packed")?,
            now: time::now(),
            meta,
        })
    }

    pub(super) fn close(mut self) -> Result<(), Fault> {
        let (shard, shard_keys) = self.keys.numbers();
        for (name, value) in [
            ("next", self.next),
            ("bytes", self.bytes),
            ("packed", self.packed),
            ("shard", shard),
            ("shard_keys", shard_keys),
        ] {
            if number(&self.meta, name)? != value {
                self.meta.insert(name, value)?;
            }
        }
        Ok(())
    }

    /// Brings a new store, or one of an older format, to today's format. It is part of one commit, so a
    /// kill leaves the old format or the new.
    pub(super) fn upgrade(&mut self) -> Result<(), Fault> {
        if self.version == 1 {
            self.upgraded = self.now;
            self.meta.insert("upgraded", self.now)?;
            for row in self.pending.range(id(0, 1, 0)..)? {
                self.ages
                    .insert((self.now, sequence_of(row?.0.value())), ())?;
            }
        }
        if self.version < FORMAT_VERSION.into() {
            self.version = FORMAT_VERSION.into();
            self.meta.insert("version", self.version)?;
        }
        Ok(())
    }

    pub(super) fn append(&mut self, records: &[Record]) -> Result<Vec<bool>, Fault> {
        self.upgrade()?;
        let Some(last) = records
            .last()
            .filter(|_| records.iter().all(|record| record.serial))
        else {
            return self.append_rows(records);
        };
        let mark = hash(last.key.as_bytes());
        if (self.meta.insert("last_serial", mark)?).is_some_and(|last| last.value() == mark) {
            return Ok(vec![false; records.len()]);
        }
        let (mut rest, mut value) = (records, Vec::new());
        while let [first, ..] = rest {
            let mut bytes = first.key.len();
            let fits = |record: &&Record| {
                bytes += MEMBER_OVERHEAD + record.key.len() + record.body.len();
                let is_alike =
                    record.priority == first.priority && record.arrival == Arrival::Ready;
                is_alike && bytes <= PACK_BYTES
            };
            let together;
            (together, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            match together {
                [_] => drop(self.append_rows(together)?),
                _ => self.append_pack(together, &mut value)?,
            }
        }
        Ok(vec![true; records.len()])
    }

    fn append_pack(&mut self, records: &[Record], value: &mut Vec<u8>) -> Result<(), Fault> {
        let (others, last) = (records.len() as u64 - 1, &records[records.len() - 1]);
        let row = id(last.priority, 0, self.next + others);
        let head = Pending {
            key: &last.key,
            attempts: 0,
            history: History::Pack {
                stored_at: self.now,
            },
        };
        join_into(value, &head, &[]);
        for record in records {
            let id = self.new_id(last.priority, 0);
            pack::push(value, row, id, &record.key, &record.body);
            self.bytes += record.body.len() as u64;
        }
        self.packed += others;
        self.pending.insert(row, &**value)?;
        self.packs.insert(last.key.as_bytes(), row)?;
        Ok(())
    }

    /// Takes the pack that would hold `id` out of the tables, and returns its id and value.
    fn take_pack(&mut self, id: u128) -> Result<Option<(u128, Vec<u8>)>, Fault> {
        let Some((row, value)) =
            self.pending
                .range(id..)?
                .next()
                .transpose()?
                .and_then(|(row, value)| {
                    let is_pack = pack::is_pack(value.value()).is_ok_and(|is_pack| is_pack);
                    is_pack.then(|| (row.value(), value.value().to_vec()))
                })
        else {
            return Ok(None);
        };
        self.pending.remove(row)?;
        self.packs
            .remove(split::<Pending>(&value)?.0.key.as_bytes())?;
        // The caller takes one off for each of its records.
        self.packed += 1;
        Ok(Some((row, value)))
    }

    /// Gives each record of the pack that would hold `id` a row of its own.
    fn unpack(&mut self, id: u128) -> Result<(), Fault> {
        let Some((row, value)) = self.take_pack(id)? else {
            return Ok(());
        };
        let mut records = Vec::new();
        pack::each_record(row, &value, |record| {
            records.push(record);
            true
        })?;
        for (id, head, body) in records {
            self.packed -= 1;
            self.insert_pending(id, &head, body)?;
            self.set_place(head.key, &Place::Pending { id })?;
        }
        Ok(())
    }

    fn append_rows<'r>(&mut self, records: &'r [Record]) -> Result<Vec<bool>, Fault> {
        let row = |record: &'r Record| {
            let due = match record.arrival {
                Arrival::After(delay) => self.now + time::millis(delay),
                _ => 0,
            };
            (&*record.key, self.new_id(record.priority, due))
        };
        let rows = Vec::from_iter(records.iter().map(row));
        let added = self.keys.add(&rows, self.now)?;

        let mut ready = Vec::with_capacity(records.len());
        for ((record, (key, id)), _) in records.iter().zip(rows).zip(&added).filter(|new| *new.1) {
            self.bytes += record.body.len() as u64;
            match record.arrival {
                Arrival::Ready => ready.push((id, self.fresh(key, false), &record.body)),
                Arrival::After(_) => {
                    self.insert_pending(id, &self.fresh(key, false), &record.body)?
                }
                Arrival::Dead {
                    attempts,
                    ref error,
                } => self.insert_dead(key, &Dead { attempts, error }, &record.body, self.now)?,
            }
        }
        // The ready rows of one priority follow each other, so they take one descent.
        ready.sort_by_key(|&(id, ..)| id);
        let mut value = Vec::new();
        for level in ready.chunk_by(|a, b| priority_of(a.0) == priority_of(b.0)) {
            let mut cursor = self.pending.lower_bound_mut(Bound::Included(level[0].0))?;
            for (id, head, body) in level {
                join_into(&mut value, head, body);
                cursor.insert_before(id, &*value)?;
            }
            cursor.close()?;
        }
        Ok(added)
    }

    /// Deletes records that are done, and forgets their keys. Each is named by its id and its key's
    /// hash.
    pub(super) fn delete(&mut self, done: &[(u128, u64)]) -> Result<(), Fault> {
        let mut done = done.to_vec();
        done.sort_unstable();
        let mut rest = &done[..];
        while let [(id, key_hash), ..] = *rest {
            let Some((row, value)) = self.take_pack(id)? else {
                self.delete_row(id, key_hash)?;
                rest = &rest[1..];
                continue;
            };
            let here;
            (here, rest) = rest.split_at(rest.partition_point(|&(id, _)| id <= row));
            let (head, _) = split::<Pending>(&value)?;
            let (mut left, mut count) = (join(&head, &[]), 0);
            pack::each_record(row, &value, |(id, Pending { key, .. }, body)| {
                if here.binary_search(&(id, hash(key.as_bytes()))).is_ok() {
                    self.bytes -= body.len() as u64;
                    self.packed -= 1;
                } else {
                    pack::push(&mut left, row, id, key, body);
                    count += 1;
                }
                true
            })?;
            if count > 0 {
                self.packed -= 1;
                self.pending.insert(row, &*left)?;
                self.packs.insert(head.key.as_bytes(), row)?;
            }
        }
        Ok(())
    }

    fn delete_row(&mut self, id: u128, key_hash: u64) -> Result<(), Fault> {
        let key = match self.pending.get(id)? {
            Some(value) => split::<Pending>(value.value())?.0.key.to_owned(),
            None => return Ok(()),
        };
        if hash(key.as_bytes()) != key_hash {
            return Ok(());
        }
        self.settle(&Settlement {
            id,
            key,
            outcome: FORGOTTEN,
            error: None,
        })
    }

    /// Makes a dead letter of a pending row, and returns the id that it had.
    pub(super) fn bury(&mut self, key: &str, error: &str) -> Result<Option<u128>, Fault> {
        if let Some(id) = pack::find_key(&self.packs, &self.pending, key)? {
            self.unpack(id)?;
        }
        let Some(Place::Pending { id }) = self.keys.get(key.as_bytes())? else {
            return Ok(None);
        };
        let attempts = match self.pending.get(id)? {
            Some(value) => split::<Pending>(value.value())?.0.attempts,
            None => return Ok(None),
        };
        let (key, error) = (key.to_owned(), error.to_owned());
        self.settle(&Settlement {
            id,
            key,
            outcome: Outcome::Dead { attempts, error },
            error: None,
        })?;
        Ok(Some(id))
    }

    pub(super) fn settle(&mut self, settlement: &Settlement) -> Result<(), Fault> {
        let Settlement { id, outcome, .. } = settlement;
        if *outcome == Outcome::Release {
            return Ok(());
        }
        if !self.packs.is_empty()? {
            self.unpack(*id)?;
        }
        let Some(value) = self.pending.remove(id)?.map(|value| value.value().to_vec()) else {
            return Ok(());
        };
        let (head, body) = split::<Pending>(&value)?;
        let stored_at = head.history.stored_at(self.upgraded);
        if time_of(*id) > 0 {
            self.ages.remove((stored_at, sequence_of(*id)))?;
        }
        match *outcome {
            Outcome::Done { remember } => {
                self.bytes -= body.len() as u64;
                if remember.is_zero() {
                    return self.keys.remove(head.key.as_bytes());
                }
                let until = self.now + time::millis(remember);
                let id = self.new_id(0, until);
                self.expiry.insert(id, head.key.as_bytes())?;
                self.set_place(head.key, &Place::Done { until })
            }
            Outcome::Retry { attempts, after } => {
                let history = History::Format2 {
                    requeued: head.history.requeued(),
                    stored_at,
                    error: settlement.error.as_deref().or(head.history.error()),
                };
                let head = Pending {
                    attempts,
                    history,
                    ..head
                };
                let id = self.new_id(priority_of(*id), self.now + time::millis(after));
                self.insert_pending(id, &head, body)?;
                self.set_place(head.key, &Place::Pending { id })
            }
            Outcome::Dead {
                attempts,
                ref error,
            } => self.insert_dead(head.key, &Dead { attempts, error }, body, stored_at),
            Outcome::Started { attempts } => {
                self.insert_pending(*id, &Pending { attempts, ..head }, body)
            }
            Outcome::Release => unreachable!("returned above"),
        }
    }

    /// Says how many expiries it passed.
    pub(super) fn forget_expired(&mut self, at_most: usize) -> Result<usize, Fault> {
        let mut passed = 0;
        for row in self
            .expiry
            .extract_if(..id(0, self.now + 1, 0), |_, _| true)?
            .take(at_most)
        {
            let (_, key) = row?;
            // The key may have been appended again since.
            if self
                .keys
                .get(key.value())?
                .is_some_and(|place| place.expired(self.now))
            {
                self.keys.remove(key.value())?;
            }
            passed += 1;
        }
        Ok(passed)
    }

    pub(super) fn requeue(&mut self, key: &str) -> Result<bool, Fault> {
        let Some(body) = self.take_dead(key)? else {
            return Ok(false);
        };
        let id = self.new_id(0, 0);
        self.insert_pending(id, &self.fresh(key, true), &body)?;
        self.set_place(key, &Place::Pending { id })?;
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

    /// The head of a row that has had no attempt.
    fn fresh<'k>(&self, key: &'k str, requeued: bool) -> Pending<'k> {
        let history = match self.version {
            // Only a requeue leaves a store in format 1.
            1 => History::Format1Requeued,
            _ => History::Format2 {
                requeued,
                stored_at: self.now,
                error: None,
            },
        };
        Pending {
            key,
            attempts: 0,
            history,
        }
    }

    fn insert_pending(&mut self, id: u128, head: &Pending, body: &[u8]) -> Result<(), Fault> {
        self.pending.insert(id, &*join(head, body))?;
        if time_of(id) > 0 {
            let stored_at = head.history.stored_at(self.upgraded);
            self.ages.insert((stored_at, sequence_of(id)), ())?;
        }
        Ok(())
    }

    fn insert_dead(
        &mut self,
        key: &str,
        head: &Dead,
        body: &[u8],
        stored_at: u64,
    ) -> Result<(), Fault> {
        self.dead.insert(key.as_bytes(), &*join(head, body))?;
        self.deaths.insert(key.as_bytes(), (stored_at, self.now))?;
        self.set_place(key, &Place::Dead)
    }

    fn take_dead(&mut self, key: &str) -> Result<Option<Vec<u8>>, Fault> {
        self.deaths.remove(key.as_bytes())?;
        let value = self.dead.remove(key.as_bytes())?;
        value
            .map(|value| Ok(split::<Dead>(value.value())?.1.to_vec()))
            .transpose()
    }

    fn set_place(&mut self, key: &str, place: &Place) -> Result<(), Fault> {
        self.keys.set(key.as_bytes(), place).map(drop)
    }

    fn new_id(&mut self, priority: u8, time: u64) -> u128 {
        self.next += 1;
        id(priority, time, self.next - 1)
    }
}
