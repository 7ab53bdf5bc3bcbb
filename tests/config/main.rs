//! Pools described in files.

mod apply;
mod batch;
mod build;
#[path = "../common/mod.rs"]
mod common;
mod format;
mod manual;
mod settings;

use ringpool::config::Config;

#[track_caller]
fn config(text: &str) -> Config {
    toml::from_str(text).unwrap()
}
