//! Which rows are handed out, and which were when the last process died.
//!
//! Claims are noted in the lock file, without a sync. Such a note survives the death of the
//! process, which is the worst that a task can cause, and spares replay a commit. A note that is
//! lost only delays finding a task that kills its process, and a stale one names no row, because
//! ids are never used again. So write errors are ignored.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};

use super::file::Lock;
use crate::spill::store::{Delivery, Outcome, Settlement};

/// How many notes of settled rows may pile up, beyond as many as there are live ones.
const STALE_NOTES: usize = 4096;

pub(super) struct Claims {
    held: HashSet<u128>,
    interrupted: HashSet<u128>,
    /// Whether a retry (0) or a first attempt (1) is handed out next.
    pub(super) turn: usize,
    notes: usize,
    lock: Lock,
}

impl Claims {
    pub(super) fn read(lock: Lock) -> io::Result<Self> {
        let mut bytes = Vec::new();
        lock.file().read_to_end(&mut bytes)?;
        let ids = bytes.as_chunks().0.iter().copied();
        let interrupted: HashSet<_> = ids.map(u128::from_le_bytes).collect();
        Ok(Self {
            held: HashSet::new(),
            notes: interrupted.len(),
            interrupted,
            turn: 0,
            lock,
        })
    }

    /// Forgets the notes of rows that were settled before the last process died.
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

    pub(super) fn add(&mut self, deliveries: &[Delivery]) {
        let ids = || deliveries.iter().map(|delivery| delivery.id);
        self.held.extend(ids());
        self.notes += deliveries.len();
        note(self.lock.file(), ids());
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
        // A released row keeps its id, so its note would not go stale.
        if released || self.notes > 2 * (self.held.len() + self.interrupted.len()) + STALE_NOTES {
            self.rewrite();
        }
    }

    fn rewrite(&mut self) {
        if self.lock.file().set_len(0).is_ok() {
            self.notes = self.held.len() + self.interrupted.len();
            note(
                self.lock.file(),
                self.held.union(&self.interrupted).copied(),
            );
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

fn note(mut file: &File, ids: impl Iterator<Item = u128>) {
    let bytes: Vec<u8> = ids.flat_map(u128::to_le_bytes).collect();
    drop(file.write_all(&bytes));
}
