//! The metrics, and the alert rules and dashboard that are built on them.

#[path = "../common/mod.rs"]
mod common;
mod exposition;
mod figures;
mod fleet;
mod lanes;
mod ledger;
mod names;
mod ops;
mod recipe;
mod server;
mod settings;
