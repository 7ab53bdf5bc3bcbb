//! The durable spill.

mod error;
mod redb;
#[cfg(feature = "spill-redis")]
mod redis;
pub mod store;
mod time;

pub use self::error::{Error, ErrorKind};
pub use self::redb::RedbStore;
#[cfg(feature = "spill-redis")]
pub use self::redis::RedisStore;
pub use self::store::{DeadLetter, KeyState, Store, Usage};

/// The version of the stored format that this release reads and writes.
pub const FORMAT_VERSION: u8 = 1;

/// A name that no other call, in any process, returns.
#[cfg(feature = "spill-redis")]
fn unique_name() -> String {
    use std::hash::{BuildHasher, RandomState};

    // `RandomState` is seeded by the operating system; `fastrand` only by the clock.
    let random = || RandomState::new().hash_one(());
    format!("{:016x}{:016x}", random(), random())
}
