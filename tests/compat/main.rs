//! The names that programs written against a release rely on, beyond the Rust API that `.ci/compat`
//! checks. New names are welcome. Add them here once they are released, and never take one out.

mod command;
mod config;
mod metrics;

use std::collections::BTreeSet;

/// Fails unless each line of `released` is among the `present` names.
#[track_caller]
fn assert_kept(released: &str, present: &BTreeSet<String>) {
    assert_ne!(released.trim(), "");
    let gone = Vec::from_iter(released.lines().filter(|name| !present.contains(*name)));
    assert!(
        gone.is_empty(),
        "released, but gone: {gone:#?}\npresent: {present:#?}"
    );
}
