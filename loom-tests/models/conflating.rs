//! The newest task of a key takes the place of the queued one.

use std::sync::Arc;

use loom_shim::model::{begin, check, end};
use loom_shim::{now, time};
use ringpool::policy::{DiscardOldest, Policy};
use ringpool::{Builder, Loss, Options, Pool};

use crate::rig::*;

const SUPERSEDED: End = End::Lost(Loss::Superseded);

fn keyed(capacity: usize) -> Builder<Task> {
    builder(1, 1, capacity).conflate(3, |task| Some(task.tag))
}

fn quote<P: Policy<Task>>(pool: &Pool<Task, P>, key: usize) -> Arc<Trace> {
    let (task, trace) = tagged(key);
    pool.submit(task).unwrap();
    trace
}

#[test]
fn replace_against_pop() {
    check(2, || {
        let pool = build(keyed(1));
        let (release, older) = (occupy(&pool), quote(&pool, 0));
        begin();
        release.set();
        assert_eq!(quote(&pool, 0).wait(), End::Ran);
        let superseded = finish(pool).superseded;
        assert_eq!(older.end(), [End::Ran, SUPERSEDED][superseded as usize]);
    });
}

#[test]
fn a_keyed_submit_against_parking() {
    check(2, || {
        let pool = build(keyed(1));
        let release = occupy(&pool);
        begin();
        release.set();
        assert_eq!(quote(&pool, 0).wait(), End::Ran);
        finish(pool);
    });
}

/// The worker may be at the key's old token as the key moves behind the keyless task.
#[test]
fn a_move_against_pop() {
    check(2, || {
        let key = |task: &Task| (task.tag == 0).then_some(0);
        let pool = build(builder(1, 1, 3).conflate(1, key));
        let (release, older, halt) = (occupy(&pool), quote(&pool, 0), quote(&pool, 1));
        let (newer, trace) = task_after(&halt);
        begin();
        release.set();
        pool.submit(newer).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        assert!(matches!(older.end(), End::Ran | SUPERSEDED));
        finish(pool);
    });
}

#[test]
fn two_firsts_of_a_key_take_one_slot() {
    check(3, || {
        let pool = build(keyed(1));
        let (release, (task, other)) = (occupy(&pool), tagged(0));
        begin();
        let submit = submit_aside(&pool, task);
        let own = quote(&pool, 0);
        assert!(submit.join().unwrap());
        end();
        release.set();
        finish(pool);
        let ends = [own.end(), other.end()];
        assert!(ends.contains(&End::Ran) && ends.contains(&SUPERSEDED));
    });
}

#[test]
fn replace_against_eviction() {
    check(2, || {
        let pool = build(keyed(1).policy(DiscardOldest));
        let (release, oldest) = (occupy(&pool), quote(&pool, 0));
        begin();
        let submit = submit_aside(&pool, tagged(1).0);
        settle(pool.submit(tagged(0).0));
        submit.join().unwrap();
        end();
        release.set();
        assert_eq!(finish(pool).completed, 2);
        assert!(matches!(
            oldest.end(),
            SUPERSEDED | End::Lost(Loss::Evicted)
        ));
    });
}

/// A live task that has replaced a dead one must not be swept in its stead.
#[test]
fn replace_against_sweep() {
    check(2, || {
        time::will_advance();
        let pool = build(keyed(1).deadlines(true));
        let (release, (live, trace)) = (occupy(&pool), tagged(0));
        let dead = Options::new().deadline(now());
        pool.submit_with(tagged(0).0, dead).unwrap();
        time::advance(SECOND);
        begin();
        let submit = submit_aside(&pool, tagged(1).0);
        let taken = settle(pool.submit(live));
        submit.join().unwrap();
        end();
        release.set();
        finish(pool);
        assert_eq!(taken, trace.end() == End::Ran);
    });
}

/// The replaced task is reported outside the gate, and termination waits for that.
#[test]
fn replace_against_shutdown() {
    check(1, || {
        let pool = build(keyed(1));
        let (release, older) = (occupy(&pool), quote(&pool, 0));
        begin();
        let submit = submit_aside(&pool, tagged(0).0);
        pool.shutdown();
        release.set();
        assert!(pool.await_termination(FOREVER));
        assert!(matches!(older.end(), End::Ran | SUPERSEDED));
        end();
        submit.join().unwrap();
        finish(pool);
    });
}
