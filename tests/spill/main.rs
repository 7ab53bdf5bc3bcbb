//! The durable spill. Tests that need `redis-server` are ignored here and run by `.ci/redis`.

extern crate common;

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

/// Like `on_both_stores`, for a `fn(&impl Backend, place: &str)` that starts children. In a child,
/// the test runs the `fn(Box<dyn Store>)` after the arrow instead.
macro_rules! with_children_on_both_stores {
    ($($test:ident => $child:expr),* $(,)?) => {
        $(mod $test {
            use super::*;

            #[test]
            fn redb() {
                if let Some(store) = crate::child::inherited_store() {
                    return $child(store);
                }
                let file = crate::backend::File::new();
                $test(&file, file.path().to_str().unwrap());
            }

            #[cfg(feature = "spill-redis")]
            #[test]
            #[ignore = "needs redis-server"]
            fn redis() {
                if let Some(store) = crate::child::inherited_store() {
                    return $child(store);
                }
                let server = crate::server::Server::start();
                $test(&server, &server.url());
            }
        })*
    };
}

mod backend;
mod chains;
mod chaos;
mod child;
mod contract;
mod delivery;
mod drop_oldest;
mod faults;
mod fixture;
#[path = "../common/flaky.rs"]
mod flaky;
#[cfg(unix)]
mod live;
mod memory;
mod migration;
mod on_call;
mod ordered;
mod own_store;
mod pairs;
mod poison;
mod processes;
mod read_back;
mod redb_file;
#[cfg(feature = "spill-redis")]
mod redis_faults;
#[cfg(feature = "spill-redis")]
mod redis_hosts;
#[cfg(feature = "spill-redis")]
mod redis_pools;
#[cfg(feature = "spill-redis")]
mod redis_server;
mod rig;
mod rules;
mod scheduling;
#[cfg(feature = "spill-redis")]
mod server;
mod submits;
mod upgrades;
