//! Whole pools on a Redis that is shared, restarted, killed or frozen.

use std::collections::BTreeSet;
use std::time::Duration;

use ringpool::spill::Mode;
use ringpool::{Loss, Reason};

use crate::backend::Backend;
use crate::common::{PATIENCE, wait_until};
use crate::rig::{Rig, order, spill};
use crate::server::Server;

#[test]
#[ignore = "needs redis-server"]
fn an_idle_host_runs_the_overflow_of_a_busy_one() {
    let server = Server::start();
    let host = || spill(server.open().lease(PATIENCE)).in_flight(2);
    let busy = Rig::paused(host());
    busy.saturate();
    busy.store(2..50);
    let idle = Rig::new(host());
    wait_until(
        "the idle host has run all that the busy one does not hold",
        || idle.started().len() >= 46,
    );

    // A host that shuts down gives its claims back without waiting for the lease.
    busy.finish();
    idle.await_drained();
    let mut ran = idle.started();
    ran.sort_unstable();
    assert_eq!((busy.started(), ran), (vec![0, 1], Vec::from_iter(2..50)));
}

#[test]
#[ignore = "needs redis-server"]
fn restarts_in_mid_run_lose_nothing() {
    let mut server = Server::start();
    let rig = Rig::start(spill(server.open()).mode(Mode::Always), false, |_, _| {
        std::thread::sleep(Duration::from_millis(1));
        Ok(())
    });
    for id in 0..600 {
        wait_until("the order is taken", || rig.pool.submit(order(id)).is_ok());
        if id % 200 == 100 {
            rig.handle.wait_durable(PATIENCE).unwrap();
        }
        if id % 200 == 150 {
            server.kill();
            wait_until("the outage shows", || rig.handle.store_error().is_some());
            server.restart();
        }
    }
    rig.handle.wait_durable(PATIENCE).unwrap();
    rig.await_drained();
    assert_eq!(
        BTreeSet::from_iter(rig.started()),
        BTreeSet::from_iter(0..600)
    );
}

#[test]
#[ignore = "needs redis-server"]
fn shutdown_ends_with_the_server_dead_and_keeps_what_was_stored() {
    let mut server = Server::start();
    let rig = Rig::paused(spill(server.open()));
    rig.saturate();
    rig.store(2..10);
    server.kill();
    wait_until("the outage shows", || rig.figure("store_failing") == 1);
    rig.assert_refuses(order(10), Reason::SpillFailed);
    rig.finish();

    server.restart();
    let rig = Rig::new(spill(server.open()));
    rig.await_drained();
    assert_eq!(
        BTreeSet::from_iter(rig.started()),
        BTreeSet::from_iter(2..10)
    );
}

#[test]
#[ignore = "needs redis-server"]
fn shutdown_ends_with_the_server_frozen() {
    let server = Server::start();
    let rig = Rig::new(spill(server.open()).mode(Mode::Always));
    // It keeps its connections and answers nothing.
    server.run::<()>(&["CLIENT", "PAUSE", "600000", "ALL"]);
    rig.pool.submit(order(1)).unwrap();
    rig.finish();
    assert_eq!(
        rig.seen(|seen| seen.losses.clone()),
        [(1, Loss::SpillFailed)]
    );
}
