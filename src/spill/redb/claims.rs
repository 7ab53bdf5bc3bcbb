//! Which rows are handed out, and what the lock file notes of them for the next process.
//!
//! Notes are written without a sync, so they survive the death of the process, and cost no commit.
//!
//! - A *claim* tells the next process which rows may have ended this one. One that is lost only
//!   delays finding such a task, and a stale one names no row, because ids are never used again.
//! - An *acknowledgement* stands for a deletion that is committed and not yet synced. If it is lost,
//!   the task runs again. It has a hash of the row's key, so it deletes nothing from another store.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Seek, Write};
use std::time::Instant;

use super::file::Lock;
use super::layout::{priority_of, time_of};
use crate::spill::store::{Delivery, Outcome, Settlement};

/// How many stale notes may pile up, beyond as many as there are live ones.
const STALE_NOTES: usize = 1 << 16;
/// With a key's hash in its low half, this comes before the id of an acknowledged row.
const ACKNOWLEDGED: u128 = u128::MAX << 64;

pub(super) struct Claims {
    held: BTreeSet<u128>,
    interrupted: BTreeSet<u128>,
    /// For each priority, an id below which every first attempt is held.
    held_below: BTreeMap<u8, u128>,
    /// Ids that were buried while they were held, until the next claim reports them.
    pub(super) revoked: Vec<u128>,
    /// Whether a retry (0) or a first attempt (1) is handed out next.
    pub(super) turn: usize,
    /// The id and the key's hash of each row whose deletion is not synced.
    pub(super) unsynced: Vec<(u128, u64)>,
    pub(super) unsynced_since: Instant,
    notes: usize,
    lock: Lock,
}

impl Claims {
    pub(super) fn read(lock: Lock) -> io::Result<Self> {
        let mut bytes = Vec::new();
        lock.file().read_to_end(&mut bytes)?;
        let mut notes = bytes.as_chunks().0.iter().copied().map(u128::from_le_bytes);
        let (mut interrupted, mut unsynced) = (BTreeSet::new(), Vec::new());
        while let Some(note) = notes.next() {
            match note {
                ACKNOWLEDGED.. => unsynced.extend(notes.next().map(|id| (id, note as u64))),
                id => _ = interrupted.insert(id),
            }
        }
        Ok(Self {
            held: BTreeSet::new(),
            interrupted,
            held_below: BTreeMap::new(),
            revoked: Vec::new(),
            turn: 0,
            unsynced,
            unsynced_since: Instant::now(),
            notes: 0,
            lock,
        })
    }

    /// Forgets the claims of rows that were settled before the last process died.
    pub(super) fn retain<E>(&mut self, exists: impl Fn(u128) -> Result<bool, E>) -> Result<(), E> {
        for id in self.interrupted.clone() {
            if !exists(id)? {
                self.interrupted.remove(&id);
            }
        }
        self.rewrite();
        Ok(())
    }

    pub(super) fn holds(&self, id: u128) -> bool {
        self.held.contains(&id)
    }

    pub(super) fn was_interrupted(&self, id: u128) -> bool {
        self.interrupted.contains(&id)
    }

    /// Where to start looking for a first attempt that is not held.
    pub(super) fn first_unheld(&self, level: u8) -> u128 {
        let start = super::layout::id(level, 0, 0);
        self.held_below.get(&level).copied().unwrap_or(start)
    }

    /// The first attempts among them must be the first that were not held.
    pub(super) fn add(&mut self, deliveries: &[Delivery]) {
        let ids = || deliveries.iter().map(|delivery| delivery.id);
        self.held.extend(ids());
        for id in ids().filter(|&id| time_of(id) == 0) {
            self.held_below.insert(priority_of(id), id + 1);
        }
        drop(self.note(ids()));
    }

    /// Notes deletions that are about to be committed without a sync.
    pub(super) fn acknowledge(&mut self, rows: &[(u128, u64)]) -> io::Result<()> {
        if self.unsynced.is_empty() {
            self.unsynced_since = Instant::now();
        }
        self.note(acknowledgements(rows))?;
        self.unsynced.extend(rows);
        Ok(())
    }

    pub(super) fn revoke(&mut self, id: u128) {
        self.interrupted.remove(&id);
        if self.held.remove(&id) {
            self.revoked.push(id);
        }
    }

    pub(super) fn settle(&mut self, settlements: &[Settlement]) {
        let mut released = false;
        for Settlement { id, outcome, .. } in settlements {
            match outcome {
                Outcome::Started { .. } => continue,
                Outcome::Release => released = true,
                _ => _ = self.interrupted.remove(id),
            }
            self.held.remove(id);
        }
        if released {
            self.held_below.clear();
        }
        // A released row keeps its id, so its note would not go stale.
        let live = self.held.len() + self.interrupted.len() + 2 * self.unsynced.len();
        if released || self.notes > 2 * live + STALE_NOTES {
            self.rewrite();
        }
    }

    /// Gives up the acknowledgements, so that their rows are handed out again.
    pub(super) fn forget_unsynced(&mut self) {
        self.unsynced.clear();
        self.held_below.clear();
    }

    fn note(&mut self, notes: impl Iterator<Item = u128>) -> io::Result<()> {
        let notes = Vec::from_iter(notes.map(u128::to_le_bytes));
        let mut file = self.lock.file();
        // A write that failed may have moved the position by a part of a note.
        file.seek(io::SeekFrom::Start(16 * self.notes as u64))?;
        file.write_all(notes.as_flattened())?;
        self.notes += notes.len();
        Ok(())
    }

    fn rewrite(&mut self) {
        let claims = self.held.union(&self.interrupted).copied();
        let notes = Vec::from_iter(claims.chain(acknowledgements(&self.unsynced)));
        let before = std::mem::take(&mut self.notes);
        match self.note(notes.into_iter()) {
            Ok(()) => drop(self.lock.file().set_len(16 * self.notes as u64)),
            Err(_) => self.notes = before,
        }
    }
}

impl Drop for Claims {
    /// After a clean shutdown this leaves the file empty.
    fn drop(&mut self) {
        if self.notes > 0 {
            self.rewrite();
        }
    }
}

fn acknowledgements(rows: &[(u128, u64)]) -> impl Iterator<Item = u128> {
    (rows.iter()).flat_map(|&(id, hash)| [ACKNOWLEDGED | u128::from(hash), id])
}
