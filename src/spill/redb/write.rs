//! Every change that is made to the tables.

use redb::{ReadableTable, Table, WriteTransaction};

use super::fault::Fault;
use super::layout::{
    AGES, DEAD, DEATHS, Dead, EXPIRY, History, KEYS, META, PENDING, Pending, Place, id, join,
    number, place, priority_of, sequence_of, split, time_of,
};
use crate::spill::store::{Arrival, Outcome, Record, Settlement};
use crate::spill::{FORMAT_VERSION, time};

/// The tables, open for writing.
pub(super) struct Tables<'t> {
    meta: Table<'t, &'static str, u64>,
    pending: Table<'t, u128, &'static [u8]>,
    dead: Table<'t, &'static [u8], &'static [u8]>,
    keys: Table<'t, &'static [u8], &'static [u8]>,
    expiry: Table<'t, u128, &'static [u8]>,
    ages: Table<'t, (u64, u64), ()>,
    deaths: Table<'t, &'static [u8], (u64, u64)>,
    version: u64,
    upgraded: u64,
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
            ages: write.open_table(AGES)?,
            deaths: write.open_table(DEATHS)?,
            version: number(&meta, "version")?,
            upgraded: number(&meta, "upgraded")?,
            next: number(&meta, "next")?,
            bytes: number(&meta, "bytes")?,
            now: time::now(),
            meta,
        })
    }

    pub(super) fn close(mut self) -> Result<(), Fault> {
        self.meta.insert("next", self.next)?;
        self.meta.insert("bytes", self.bytes)?;
        Ok(())
    }

    /// Brings a new store, or one of format 1, to today's format. It is part of one commit, so a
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
        let ids: Vec<u128> = records
            .iter()
            .map(|record| match record.arrival {
                Arrival::After(delay) => {
                    self.new_id(record.priority, self.now + time::millis(delay))
                }
                _ => self.new_id(record.priority, 0),
            })
            .collect();
        let mut added = vec![false; records.len()];

        // In key order, each page of a large index is read and written once. The sort is stable, so
        // the first of two equal keys is the one that is added.
        let mut by_key: Vec<usize> = (0..records.len()).collect();
        by_key.sort_by_key(|&at| &records[at].key);
        for at in by_key {
            added[at] = self.take_key(&records[at].key, ids[at])?;
        }

        for ((record, id), &added) in records.iter().zip(ids).zip(&added) {
            if !added {
                continue;
            }
            let Record { key, body, .. } = record;
            self.bytes += body.len() as u64;
            if let Arrival::Dead {
                attempts,
                ref error,
            } = record.arrival
            {
                self.insert_dead(key, &Dead { attempts, error }, body, self.now)?;
            } else {
                self.insert_pending(id, &self.fresh(key, false), body)?;
            }
        }
        Ok(added)
    }

    /// Points the key at a pending row, unless the key is known. A new key, which is the usual case,
    /// takes one descent of the index.
    fn take_key(&mut self, key: &str, id: u128) -> Result<bool, Fault> {
        let value = join(&Place::Pending { id }, &[]);
        let old = self.keys.insert(key.as_bytes(), &*value)?;
        let old = old.map(|old| split::<Place>(old.value()).map(|(place, _)| place));
        match old.transpose()? {
            Some(known) if !known.expired(self.now) => self.set_place(key, &known).map(|()| false),
            _ => Ok(true),
        }
    }

    pub(super) fn settle(&mut self, settlement: &Settlement) -> Result<(), Fault> {
        let Settlement { id, outcome, .. } = settlement;
        if *outcome == Outcome::Release {
            return Ok(());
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
                    self.keys.remove(head.key.as_bytes())?;
                    return Ok(());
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
            if place(&self.keys, key.value())?.is_some_and(|place| place.expired(self.now)) {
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
        self.keys.insert(key.as_bytes(), &*join(place, &[]))?;
        Ok(())
    }

    fn new_id(&mut self, priority: u8, time: u64) -> u128 {
        self.next += 1;
        id(priority, time, self.next - 1)
    }
}
