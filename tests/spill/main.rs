//! The durable spill. Tests that need `redis-server` are ignored here and run by `.ci/redis`.

/// Runs each named `fn(&impl Backend)` of the enclosing module against both stores.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod redb {
            $(#[test]
            fn $test() {
                super::$test(&crate::backend::File::new());
            })*
        }

        #[cfg(feature = "spill-redis")]
        mod redis {
            $(#[test]
            #[ignore = "needs redis-server"]
            fn $test() {
                super::$test(&crate::server::Server::start());
            })*
        }
    };
}

mod backend;
#[path = "../common/mod.rs"]
mod common;
mod contract;
mod delivery;
mod faults;
mod fixture;
mod processes;
mod redb_file;
#[cfg(feature = "spill-redis")]
mod redis_hosts;
#[cfg(feature = "spill-redis")]
mod redis_pools;
mod rig;
#[cfg(feature = "spill-redis")]
mod server;
