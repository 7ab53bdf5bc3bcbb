//! An order gateway of three stages: decode, risk and send.
//!
//! The link to the venue goes down for a while. New orders then expire or are refused, since a late
//! order is worse than none. But every cancel fits, since the send queue reserves a slot for each
//! order that may be open. At the end the stages shut down in order, and the program checks that
//! each order had one outcome and that none is left at the venue.
//!
//! Run it with `cargo run --example order_gateway`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringpool::policy::Block;
use ringpool::{Finished, Handler, Loss, Options, Pool, Submitter};

const ORDERS: u32 = 1_000;
/// The client cancels each order once it has sent this many more.
const LIFETIME: u32 = 40;
const MOST_SHARES: u32 = 900;
const MOST_OPEN: usize = 128;
const MOST_QUEUED_ORDERS: usize = 32;
const MAX_WAIT: Duration = Duration::from_millis(20);
/// The priority of a cancel. New orders have 0.
const CANCEL: u8 = 1;
const PATIENCE: Duration = Duration::from_secs(30);

enum Request {
    New { id: u32, shares: u32 },
    Cancel { id: u32 },
}

/// An order has one from its risk check until its cancel is sent. They are counted by reference.
type Permit = Arc<()>;

enum Message {
    New { id: u32 },
    Cancel { id: u32, _permit: Permit },
}

/// What the client is told of an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Sent,
    CancelledUnsent,
    Expired,
    Busy,
    OverLimit,
    Lost,
}

type Reports = Sender<(u32, Outcome)>;

fn report(reports: &Reports, id: u32, outcome: Outcome) {
    // Nobody listens if `main` has already failed.
    _ = reports.send((id, outcome));
}

fn decode(line: &str) -> Option<Request> {
    let mut words = line.split(' ');
    let (verb, id) = (words.next()?, words.next()?.parse().ok()?);
    match (verb, words.next()) {
        ("new", Some(shares)) => shares
            .parse()
            .ok()
            .map(|shares| Request::New { id, shares }),
        ("cancel", None) => Some(Request::Cancel { id }),
        _ => None,
    }
}

struct Risk {
    permits: Permit,
    open: BTreeMap<u32, Permit>,
    send: Submitter<Message>,
    reports: Reports,
}

impl Handler<Request> for Risk {
    fn handle(&mut self, request: Request) {
        match request {
            Request::New { id, shares } => {
                if shares > MOST_SHARES || Arc::strong_count(&self.permits) > MOST_OPEN {
                    report(&self.reports, id, Outcome::OverLimit);
                } else if self.send.try_submit(Message::New { id }).is_err() {
                    report(&self.reports, id, Outcome::Busy);
                } else {
                    self.open.insert(id, Arc::clone(&self.permits));
                }
            }
            Request::Cancel { id } => {
                if let Some(permit) = self.open.remove(&id) {
                    let cancel = Message::Cancel {
                        id,
                        _permit: permit,
                    };
                    let urgent = Options::new().priority(CANCEL);
                    let queued = self.send.try_submit_with(cancel, urgent);
                    queued.expect("a slot is reserved for each permit");
                }
            }
        }
    }
}

/// The connection to the venue.
struct Session {
    at_venue: BTreeSet<u32>,
    /// A cancel runs ahead of queued orders, its own among them.
    cancelled_early: BTreeSet<u32>,
    reports: Reports,
}

impl Handler<Message> for Session {
    fn handle(&mut self, message: Message) {
        match message {
            Message::New { id } if self.cancelled_early.remove(&id) => {
                report(&self.reports, id, Outcome::CancelledUnsent);
            }
            Message::New { id } => {
                self.at_venue.insert(id);
                report(&self.reports, id, Outcome::Sent);
            }
            Message::Cancel { id, .. } => {
                if !self.at_venue.remove(&id) {
                    self.cancelled_early.insert(id);
                }
            }
        }
    }
}

fn main() -> Result<()> {
    let (reports, outcomes) = mpsc::channel();
    let (finished, losses) = (Finished::new(), reports.clone());

    // Each stage is built after the one that it submits to. A handler that is given to the pool is
    // never replaced: if it panics, its stage stops rather than go on without its state.
    let send = Pool::single("send", MOST_QUEUED_ORDERS + MOST_OPEN)
        .priorities(2)
        .reserve(CANCEL, MOST_OPEN)
        .max_wait_for(0, MAX_WAIT)
        .on_loss(move |message, why| match (message, why) {
            (Message::New { id }, Loss::Expired) => report(&losses, id, Outcome::Expired),
            (Message::New { id } | Message::Cancel { id, .. }, _) => {
                report(&losses, id, Outcome::Lost)
            }
        })
        .build_with_handler(finished.track(Session {
            at_venue: BTreeSet::new(),
            cancelled_early: BTreeSet::new(),
            reports: reports.clone(),
        }))?;
    let risk = Pool::single("risk", 256)
        .policy(Block::up_to(PATIENCE))
        .build_with_handler(Risk {
            permits: Permit::default(),
            open: BTreeMap::new(),
            send: send.submitter(),
            reports,
        })?;
    let to_risk = risk.submitter();
    let decoder = Pool::single("decode", 256)
        .policy(Block::up_to(PATIENCE))
        .build_with_handler(move |line: String| match decode(&line) {
            Some(request) => _ = to_risk.submit(request).expect("the risk stage is at work"),
            None => eprintln!("not a request: {line:?}"),
        })?;

    for turn in 0..ORDERS + LIFETIME {
        if turn < ORDERS {
            decoder.submit(format!("new {turn} {}", 100 * (1 + turn % 10)))?;
        }
        if let Some(id) = turn.checked_sub(LIFETIME) {
            decoder.submit(format!("cancel {id}"))?;
        }
        if turn.is_multiple_of(10) {
            thread::sleep(Duration::from_millis(1));
        }
        if turn == 400 {
            ensure!(decoder.flush(PATIENCE) && risk.flush(PATIENCE) && send.flush(PATIENCE));
            send.pause();
            println!("the link is down");
        } else if turn == 500 {
            ensure!(decoder.flush(PATIENCE) && risk.flush(PATIENCE));
            thread::sleep(2 * MAX_WAIT);
            println!(
                "the link is back, with {} messages queued",
                send.stats().queued
            );
            send.resume();
        }
    }

    // Dropping a stage waits for its queue, which goes on to the stages that are still open.
    let stages = [decoder.remote(), risk.remote(), send.remote()];
    drop(decoder);
    drop(risk);
    drop(send);
    for stage in &stages {
        let cause = stage.stop_cause();
        ensure!(cause.is_none(), "{} stopped: {cause:?}", stage.name());
    }

    let (mut ids, mut counts) = (Vec::new(), BTreeMap::<_, u32>::new());
    for (id, outcome) in outcomes.try_iter() {
        ids.push(id);
        *counts.entry(outcome).or_default() += 1;
    }
    println!("{counts:?}");
    ids.sort_unstable();
    ensure!(
        ids.into_iter().eq(0..ORDERS),
        "an order had no outcome, or two"
    );
    ensure!(!counts.contains_key(&Outcome::Lost), "a message was lost");
    ensure!(
        counts.contains_key(&Outcome::Expired),
        "stale orders were sent"
    );
    ensure!(
        finished.take()[0].at_venue.is_empty(),
        "an order is still at the venue"
    );
    println!("each of {ORDERS} orders had one outcome, and every cancel got through");
    Ok(())
}
