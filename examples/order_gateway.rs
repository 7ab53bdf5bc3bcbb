//! An order gateway: several strategies share one session with a venue that allows 200 messages a
//! second.
//!
//! Heartbeats go first, then cancels, then new orders. Only new orders are bounded, and they expire,
//! since a late order is worse than none. A kill switch shuts them out and cancels what is at the
//! venue. Each order has a reply that says what became of it.
//!
//! Run it with `cargo run --example order_gateway`, and its tests with `cargo test` in place of `run`.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ringpool::{
    Builder, Finished, Handler, JoinError, JoinHandle, Loss, Options, Periodic, Pool, Reason,
    Reply, Submitter,
};

const LIMIT: usize = 200;
const SECOND: Duration = Duration::from_secs(1);
const HEARTBEAT_EVERY: Duration = Duration::from_millis(500);
const MOST_WAITING_ORDERS: usize = 100;
const STALE_AFTER: Duration = Duration::from_millis(750);

/// The priorities.
const NEW: u8 = 0;
const CANCEL: u8 = 1;
const HEARTBEAT: u8 = 2;

/// A strategy, and its own number for the order.
type OrderId = (usize, usize);

/// What goes to the venue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wire {
    New(OrderId),
    Cancel(OrderId),
    CancelAll,
    Heartbeat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Sent,
    /// Its strategy cancelled it while it waited.
    Withdrawn,
    Expired,
    /// Too many orders were waiting.
    Busy,
    Killed,
}

enum Message {
    Order(OrderId, Reply<Outcome>),
    Other(Wire),
}

impl Message {
    fn answer(self, outcome: Outcome) {
        if let Self::Order(_, reply) = self {
            reply.send(outcome);
        }
    }
}

/// The connection. A log of what it sent, and when, stands in for the socket.
#[derive(Default)]
struct Session {
    sent: Vec<(Instant, Wire)>,
    at_venue: BTreeSet<OrderId>,
}

impl Session {
    fn send(&mut self, wire: Wire) {
        match wire {
            Wire::New(id) => _ = self.at_venue.insert(id),
            // It has overtaken its order, or the order has expired. It still used the pool's budget.
            Wire::Cancel(id) if !self.at_venue.remove(&id) => return,
            Wire::CancelAll => self.at_venue.clear(),
            Wire::Cancel(_) | Wire::Heartbeat => {}
        }
        self.sent.push((ringpool::now(), wire));
    }

    /// The most messages that the venue saw in any one second.
    fn peak(&self) -> usize {
        let from = |(first, &(start, _)): (usize, &(Instant, Wire))| {
            self.sent[first..].partition_point(|&(time, _)| time < start + SECOND)
        };
        self.sent.iter().enumerate().map(from).max().unwrap_or(0)
    }
}

impl Handler<Message> for Session {
    fn handle(&mut self, message: Message) {
        match message {
            Message::Order(_, reply) if reply.is_cancelled() => reply.send(Outcome::Withdrawn),
            Message::Order(id, reply) => {
                self.send(Wire::New(id));
                reply.send(Outcome::Sent);
            }
            Message::Other(wire) => self.send(wire),
        }
    }
}

struct Gateway {
    pool: Pool<Message>,
    session: Finished<Session>,
    _heartbeat: Periodic,
}

impl Gateway {
    /// A test passes a builder that has a driver.
    fn open(builder: Builder<Message>) -> Result<Self> {
        let session = Finished::new();
        let pool = builder
            .rate_limit(LIMIT as u32, SECOND)
            .priorities(3)
            .unbounded()
            .capacity_for(NEW, MOST_WAITING_ORDERS)
            .max_wait_for(NEW, STALE_AFTER)
            .delays(true)
            .build_with_handler(session.track(Session::default()))?;
        let beat = || Message::Other(Wire::Heartbeat);
        let heartbeat = pool.every(HEARTBEAT_EVERY, Options::new().priority(HEARTBEAT), beat)?;
        Ok(Self {
            pool,
            session,
            _heartbeat: heartbeat,
        })
    }

    fn desk(&self) -> Desk {
        Desk(self.pool.submitter())
    }

    /// Sends what still waits, at the venue's pace.
    fn close(self) -> Session {
        drop(self.pool);
        self.session.take().remove(0)
    }
}

/// What a strategy, or a risk manager, holds on its own thread.
struct Desk(Submitter<Message>);

struct Order(OrderId, JoinHandle<Outcome>);

impl Desk {
    /// Waits for room for as long as `patience`.
    fn place(&self, id: OrderId, patience: Duration) -> Order {
        let (reply, outcome) = ringpool::reply();
        if let Err(refused) = self.0.submit_timeout(Message::Order(id, reply), patience) {
            let outcome = match refused.reason() {
                Reason::Saturated => Outcome::Busy,
                _ => Outcome::Killed,
            };
            refused.into_inner().answer(outcome);
        }
        Order(id, outcome)
    }

    /// Withdraws the order if it still waits, and else cancels it at the venue.
    fn cancel(&self, Order(id, outcome): &Order) -> Result<()> {
        outcome.cancel();
        self.urge(Wire::Cancel(*id))
    }

    /// The kill switch. Cancels and heartbeats go on, so the session stays up.
    fn kill(&self) -> Result<()> {
        for unsent in self.0.close_level(NEW) {
            unsent.answer(Outcome::Killed);
        }
        self.urge(Wire::CancelAll)
    }

    fn urge(&self, wire: Wire) -> Result<()> {
        let options = Options::new().priority(CANCEL);
        Ok(self.0.try_submit_with(Message::Other(wire), options)?)
    }
}

impl Order {
    fn outcome(self) -> Result<Outcome> {
        match self.1.join() {
            Err(JoinError::Lost(Loss::Expired)) => Ok(Outcome::Expired),
            other => Ok(other?),
        }
    }
}

/// Counts the orders by outcome.
fn tally(orders: impl IntoIterator<Item = Order>) -> Result<BTreeMap<Outcome, usize>> {
    let mut counts = BTreeMap::new();
    for order in orders {
        *counts.entry(order.outcome()?).or_default() += 1;
    }
    Ok(counts)
}

/// Places orders as fast as there is room, and cancels every tenth a while later.
fn trade(desk: &Desk, strategy: usize, count: usize) -> Result<Vec<Order>> {
    let mut orders = Vec::new();
    for number in 0..count {
        orders.push(desk.place((strategy, number), 2 * SECOND));
        if number >= 50 && number.is_multiple_of(10) {
            desk.cancel(&orders[number - 50])?;
        }
    }
    Ok(orders)
}

fn main() -> Result<()> {
    let gateway = Gateway::open(Pool::builder("venue"))?;
    let strategies = [0, 1, 2].map(|strategy| {
        let desk = gateway.desk();
        thread::spawn(move || {
            let orders = trade(&desk, strategy, 600)?;
            // The last strategy ends by breaching its risk limit.
            if strategy == 2 {
                desk.kill()?;
            }
            anyhow::Ok(orders)
        })
    });
    let mut orders = Vec::new();
    for strategy in strategies {
        orders.extend(strategy.join().expect("a strategy has panicked")?);
    }
    let outcomes = tally(orders)?;
    let throttled = gateway.pool.stats().throttled;
    let session = gateway.close();

    let (messages, peak) = (session.sent.len(), session.peak());
    println!("{outcomes:?}");
    println!("{messages} messages, at most {peak} in a second; throttled for {throttled:.1?}");
    let is_order = |(_, wire): &&(Instant, Wire)| matches!(wire, Wire::New(_));
    let sent = session.sent.iter().filter(is_order).count();
    ensure!(outcomes[&Outcome::Sent] == sent, "a reply was wrong");
    ensure!(peak <= LIMIT, "the venue's limit was passed");
    ensure!(session.at_venue.is_empty(), "an order is still open");
    Ok(())
}

#[cfg(test)]
mod tests {
    use ringpool::Driver;

    use super::Outcome::{Busy, Expired, Killed, Sent, Withdrawn};
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn open() -> (Driver, Gateway, Desk) {
        let driver = Driver::new();
        let gateway = Gateway::open(Pool::builder("venue").driver(&driver)).unwrap();
        let desk = gateway.desk();
        (driver, gateway, desk)
    }

    /// A gateway whose strategy 0 has used up the budget at time 0.
    fn throttled() -> (Driver, Gateway, Desk, Vec<Order>) {
        let (driver, gateway, desk) = open();
        let sent = Vec::from_iter((0..LIMIT).map(|number| desk.place((0, number), SECOND)));
        driver.run_until_idle();
        assert_eq!(driver.elapsed(), Duration::ZERO);
        (driver, gateway, desk, sent)
    }

    fn place(desk: &Desk, count: usize) -> Vec<Order> {
        Vec::from_iter((0..count).map(|number| desk.place((1, number), Duration::ZERO)))
    }

    fn wires_after_the_first_burst(gateway: Gateway) -> Vec<Wire> {
        Vec::from_iter(gateway.close().sent[LIMIT..].iter().map(|&(_, wire)| wire))
    }

    #[test]
    fn three_strategies_use_the_whole_limit_and_never_pass_it() {
        let (driver, gateway, desk) = open();
        let mut orders = Vec::new();
        for number in 0..1_000 {
            orders.extend((0..3).map(|strategy| desk.place((strategy, number), Duration::ZERO)));
            driver.advance(10 * MS);
        }
        let outcomes = tally(orders).unwrap();
        let session = gateway.close();
        assert_eq!(session.peak(), LIMIT);
        assert_eq!(outcomes[&Sent], session.at_venue.len());
        assert!(outcomes[&Sent] > 1_950, "{outcomes:?}");
    }

    #[test]
    fn a_quiet_session_beats_on_time() {
        let (driver, gateway, _) = open();
        let start = driver.now();
        driver.advance(10 * HEARTBEAT_EVERY);
        let beats = (1..=10).map(|beat| (start + beat * HEARTBEAT_EVERY, Wire::Heartbeat));
        assert_eq!(gateway.close().sent, Vec::from_iter(beats));
    }

    #[test]
    fn a_heartbeat_and_a_cancel_go_before_orders_that_have_filled_their_room() {
        let (driver, gateway, desk, sent) = throttled();
        driver.advance(400 * MS);
        let orders = place(&desk, MOST_WAITING_ORDERS + 1);
        desk.cancel(&sent[7]).unwrap();
        let outcomes = tally(orders).unwrap();
        assert_eq!(outcomes, [(Sent, MOST_WAITING_ORDERS), (Busy, 1)].into());
        let first = [Wire::Heartbeat, Wire::Cancel((0, 7)), Wire::New((1, 0))];
        assert_eq!(wires_after_the_first_burst(gateway)[..3], first);
    }

    #[test]
    fn an_order_that_is_stale_or_cancelled_is_never_sent() {
        let (driver, gateway, desk, _) = throttled();
        let stale = desk.place((1, 0), SECOND);
        driver.advance(400 * MS);
        let cancelled = desk.place((1, 1), SECOND);
        desk.cancel(&cancelled).unwrap();
        assert_eq!(stale.outcome().unwrap(), Expired);
        assert_eq!(cancelled.outcome().unwrap(), Withdrawn);
        let wires = wires_after_the_first_burst(gateway);
        assert!(wires.iter().all(|&wire| wire == Wire::Heartbeat));
    }

    #[test]
    fn the_kill_switch_accounts_for_every_order_and_clears_the_venue() {
        let (_driver, gateway, desk, mut orders) = throttled();
        orders.extend(place(&desk, 30));
        let risk = gateway.desk();
        thread::spawn(move || risk.kill()).join().unwrap().unwrap();
        orders.push(desk.place((2, 0), SECOND));
        assert_eq!(tally(orders).unwrap(), [(Sent, LIMIT), (Killed, 31)].into());
        assert_eq!(wires_after_the_first_burst(gateway), [Wire::CancelAll]);
    }
}
