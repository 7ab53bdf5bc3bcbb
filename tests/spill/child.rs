//! Runs the current test again in a child process, which takes the test's other branch.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus, Stdio};
use std::{env, fs, thread};

use ringpool::spill::RedbStore;
use ringpool::spill::store::Store;

use crate::common::wait_until;

/// Where the child's store is. Set only in a child.
pub(crate) const STORE: &str = "RINGPOOL_TEST_STORE";

/// Killed with `SIGKILL` when dropped.
pub(crate) struct Child(pub(crate) process::Child);

impl Child {
    pub(crate) fn spawn(
        mut command: Command,
        store: impl AsRef<std::ffi::OsStr>,
        directory: &Path,
    ) -> Self {
        let test = thread::current().name().unwrap().to_owned();
        command.args([&test, "--exact", "--include-ignored", "--nocapture"]);
        Self(
            command
                .env(STORE, store)
                .current_dir(directory)
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Waits for it to end by itself.
    pub(crate) fn ending(mut self) -> ExitStatus {
        wait_until("the child ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }

    pub(crate) fn assert_succeeds(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

pub(crate) fn this_binary() -> Command {
    Command::new(env::current_exe().unwrap())
}

/// A file of four-byte ids. One write each, so a kill cannot tear one.
pub(crate) struct Journal(pub(crate) PathBuf);

impl Journal {
    pub(crate) fn add(&self, id: u32) {
        let file = fs::File::options().create(true).append(true).open(&self.0);
        file.unwrap().write_all(&id.to_le_bytes()).unwrap();
    }

    pub(crate) fn read(&self) -> BTreeSet<u32> {
        let bytes = fs::read(&self.0).unwrap_or_default();
        bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .collect()
    }
}

/// The store that the parent named, if this process is a child.
pub(crate) fn inherited_store() -> Option<Box<dyn Store>> {
    let place = env::var(STORE).ok()?;
    #[cfg(feature = "spill-redis")]
    if place.contains("://") {
        let store = ringpool::spill::RedisStore::open(&place, "test").unwrap();
        return Some(Box::new(store.lease(std::time::Duration::ZERO)));
    }
    Some(Box::new(RedbStore::open(place).unwrap()))
}
