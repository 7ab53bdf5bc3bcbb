//! Pools described in files.

extern crate common;

mod apply;
mod batch;
mod build;
mod format;
mod manual;
mod settings;

use ringpool::config::Config;

#[track_caller]
fn config(text: &str) -> Config {
    toml::from_str(text).unwrap()
}
