//! A disk that fails a sync as Linux does. The store's file stands for the page cache.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use redb::{BackendError, Builder, Database, DatabaseError, StorageBackend};

use super::Disk;
use crate::spill::RedbStore;
use crate::spill::redb::file;
use crate::spill::store::{Record, Store};

const PAGE: usize = 4096;

#[derive(Clone, Debug)]
struct Thin(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    path: PathBuf,
    cache: File,
    /// What a remount would find.
    platter: Vec<u8>,
    dirty: BTreeSet<usize>,
    syncs_until_failure: Option<usize>,
}

impl State {
    fn sync(&mut self) -> io::Result<()> {
        let (dirty, cache) = (std::mem::take(&mut self.dirty), fs::read(&self.path)?);
        self.platter.resize(cache.len(), 0);
        if self.syncs_until_failure == Some(0) {
            self.syncs_until_failure = None;
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.syncs_until_failure = self.syncs_until_failure.map(|left| left - 1);
        let pages = self.platter.chunks_mut(PAGE).zip(cache.chunks(PAGE));
        for (_, (to, from)) in pages.enumerate().filter(|(page, _)| dirty.contains(page)) {
            to.copy_from_slice(from);
        }
        Ok(())
    }
}

impl StorageBackend for Thin {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().unwrap().cache.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let cache = &mut self.0.lock().unwrap().cache;
        cache.seek(SeekFrom::Start(offset))?;
        Ok(cache.read_exact(out)?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.lock().unwrap().cache.set_len(length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.lock().unwrap().sync()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let (mut state, start) = (self.0.lock().unwrap(), offset as usize);
        (state.dirty).extend(start / PAGE..(start + data.len()).div_ceil(PAGE));
        state.cache.seek(SeekFrom::Start(offset))?;
        Ok(state.cache.write_all(data)?)
    }
}

impl Disk for Thin {
    fn drop_cache(&self, path: &Path) -> io::Result<()> {
        let mut state = self.0.lock().unwrap();
        let synced = state.sync();
        fs::write(path, &state.platter)?;
        synced
    }

    fn open(&self, builder: &Builder, _: &Path) -> Result<Database, DatabaseError> {
        builder.create_with_backend(self.clone())
    }
}

/// Fails one sync, goes on storing, and checks what a remount would find after each confirmation.
fn fail_a_sync(after: usize, two_phases: bool, restarts: bool) {
    let directory = tempfile::tempdir().unwrap();
    let [path, remounted] = ["live", "remounted"].map(|name| directory.path().join(name));
    drop(RedbStore::open(&path).unwrap());
    let disk = Thin(Arc::new(Mutex::new(State {
        cache: File::options().read(true).write(true).open(&path).unwrap(),
        platter: fs::read(&path).unwrap(),
        path: path.clone(),
        dirty: BTreeSet::new(),
        syncs_until_failure: None,
    })));
    let open = || {
        let store = RedbStore::start(&path, file::acquire, Box::new(disk.clone()));
        store.unwrap().two_phase_commit(two_phases)
    };
    let (mut store, mut failures) = (open(), 0);
    disk.0.lock().unwrap().syncs_until_failure = Some(after);
    for group in 1..=5 {
        let record = |n| Record::new(format!("{group}-{n}"), [group; 500]);
        let records = Vec::from_iter((0..40).map(record));
        while store.append(&records).is_err() {
            failures += 1;
            assert_eq!(failures, 1, "the store should have recovered");
            if restarts {
                drop(store);
                store = open();
            }
        }
        fs::write(&remounted, &disk.0.lock().unwrap().platter).unwrap();
        let found = RedbStore::open_existing(&remounted).unwrap().status();
        assert_eq!(found.unwrap().usage.pending, 40 * u64::from(group));
    }
    assert_eq!(failures, 1);
}

#[test]
fn nothing_is_confirmed_on_the_word_of_the_page_cache() {
    for after in 0..4 {
        for (two_phases, restarts) in [(true, false), (true, true), (false, false), (false, true)] {
            fail_a_sync(after, two_phases, restarts);
        }
    }
}
