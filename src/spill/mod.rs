#![doc = include_str!("../../docs/spill.md")]

mod backlog;
mod codec;
mod contain;
mod custody;
mod entry;
mod error;
mod eviction;
mod fallible;
mod figures;
mod flight;
mod flushes;
mod handle;
mod inbox;
mod intake;
mod keys;
mod outflow;
mod parker;
mod policy;
mod progress;
mod redb;
#[cfg(feature = "spill-redis")]
mod redis;
mod replayer;
mod settings;
mod shared;
#[cfg(unix)]
mod socket;
mod staging;
mod status;
pub mod store;
mod time;
mod writer;

pub use self::codec::Encoding;
pub use self::entry::Entry;
pub use self::error::{Error, ErrorKind};
pub use self::fallible::fallible;
pub use self::handle::Handle;
pub use self::policy::Spill;
pub use self::redb::RedbStore;
#[cfg(feature = "spill-redis")]
pub use self::redis::RedisStore;
pub use self::settings::Mode;
pub use self::status::{DeadLetter, KeyState, Status, Usage};
use self::store::Store;

/// The version of the stored format that this release writes. It also reads every earlier one.
const FORMAT_VERSION: u8 = 3;

/// A page of a listing ends once its bodies add up to this.
const PAGE_BYTES: usize = 8 << 20;

/// A name that no other call, in any process, returns.
fn unique_name() -> String {
    use std::hash::{BuildHasher, RandomState};

    // `RandomState` is seeded by the operating system; `fastrand` only by the clock.
    let random = || RandomState::new().hash_one(());
    format!("{:016x}{:016x}", random(), random())
}

/// The path of a store's file, with `suffix` added to its name.
fn beside(store: &std::path::Path, suffix: &str) -> std::path::PathBuf {
    let mut name = store.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
