//! The rate limit. The clock stands still, so a budget that is used up stays so.

use loom_shim::model::{begin, check, end};
use loom_shim::time;

use crate::rig::*;

#[test]
fn two_workers_against_one_budget() {
    check(1, || {
        let pool = build(builder(2, 2, 2).rate_limit(1, SECOND));
        begin();
        let traces = [queue(&pool), queue(&pool)];
        traces[0].wait();
        end();
        (0..3).for_each(|_| let_settle());
        drain(&pool);
        assert_eq!(traces[1].end(), End::Drained);
        finish(pool);
    });
}

#[test]
fn a_higher_rate_against_parking() {
    check(2, || {
        let pool = build(builder(1, 1, 1).rate_limit(1, SECOND));
        let (release, trace) = (occupy(&pool), queue(&pool));
        begin();
        release.set();
        pool.set_rate_limit(2, SECOND).unwrap();
        assert_eq!(trace.wait(), End::Ran);
        finish(pool);
    });
}

/// Neither worker may leave with a task in its mailbox. One that spun would run out of branches.
#[test]
fn a_surplus_worker_sleeps_until_there_is_budget() {
    check(1, || {
        time::will_advance();
        let pool = build(builder(2, 2, 0).rate_limit(1, SECOND));
        run_unseen(&pool);
        let_settle();
        let traces = [queue(&pool), queue(&pool)];
        begin();
        pool.resize(1, 1).unwrap();
        end();
        while traces.iter().any(|trace| trace.peek().is_none()) {
            let_settle();
            time::advance(SECOND);
        }
        finish(pool);
    });
}
