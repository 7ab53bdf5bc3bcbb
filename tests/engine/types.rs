//! What the types promise: auto traits, errors and their texts.

use std::cell::Cell;
use std::error::Error;

use ringpool::policy::{CallerRuns, Link, Policy, Receipt};
use ringpool::*;

use crate::rig::sized;

/// `Send`, and neither `Sync`, `Clone` nor `Debug`.
struct Awkward(Cell<u8>);

const _: () = {
    const fn shared<T: Send + Sync>() {}
    const fn cloned<T: Clone + Send + Sync>() {}
    const fn sent<T: Send>() {}
    const fn awaited<T: Future + Send + Unpin>() {}
    const fn error<T: Error + Send + Sync + 'static>() {}
    shared::<Pool<Awkward>>();
    shared::<Pool<Awkward, Box<dyn Policy<Awkward>>>>();
    shared::<Executor<CallerRuns>>();
    shared::<Job>();
    shared::<JoinHandle<Awkward>>();
    cloned::<Submitter<Awkward>>();
    cloned::<Submitter<Awkward, Box<dyn Policy<Awkward>>>>();
    cloned::<Link<Awkward>>();
    cloned::<Remote>();
    cloned::<Stats>();
    cloned::<Latency>();
    sent::<Builder<Awkward>>();
    sent::<Receipt>();
    awaited::<JoinHandle<Awkward>>();
    awaited::<SubmitFuture<'static, Awkward>>();
    error::<Rejected<Awkward>>();
    error::<BuildError>();
    error::<JoinError>();
};

#[test]
fn a_refusal_goes_through_anyhow_and_comes_out_whole() {
    let submit = || -> anyhow::Result<Admission> {
        let pool = sized(1, 1, 1).build_with(|_| drop::<Awkward>)?;
        pool.shutdown();
        Ok(pool.submit(Awkward(Cell::new(7)))?)
    };
    let error = submit().unwrap_err();
    assert!(error.to_string().contains("executor-closing"));
    let refused: Rejected<Awkward> = error.downcast().unwrap();
    assert_eq!(refused.into_inner().0.get(), 7);
}

#[test]
fn texts_say_which() {
    assert_eq!(Reason::Saturated.to_string(), "capacity-saturated");
    assert_eq!(Reason::Closing.to_string(), "executor-closing");
    for (error, word) in [
        (JoinError::Panicked, "panicked"),
        (JoinError::Cancelled, "cancelled"),
        (JoinError::Drained, "drained"),
        (JoinError::Lost(Loss::Evicted), "evicted"),
        (JoinError::Lost(Loss::Expired), "expired"),
    ] {
        assert!(error.to_string().contains(word), "{error}");
    }
}
