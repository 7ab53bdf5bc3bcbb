//! Redis as a place to keep a store.

use std::time::Duration;

use ringpool::spill::RedisStore;

use crate::backend::Backend;
pub(crate) use crate::redis_server::Server;

pub(crate) const LEASE: Duration = Duration::from_secs(1);

impl Backend for Server {
    type Store = RedisStore;

    fn open(&self) -> RedisStore {
        RedisStore::open(&self.url(), "test").unwrap().lease(LEASE)
    }
}
