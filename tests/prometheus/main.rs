//! The metrics, and the alert rules and dashboard that are built on them.

extern crate common;

mod exposition;
mod figures;
mod fleet;
#[cfg(feature = "spill-redis")]
mod incidents;
mod lanes;
mod ledger;
mod names;
mod ops;
mod pipelines;
mod recipe;
#[cfg(feature = "spill-redis")]
#[allow(dead_code, reason = "the spill's tests use the rest")]
#[path = "../spill/redis_server.rs"]
mod redis_server;
mod server;
mod settings;
