//! A feed handler that keeps order books for many symbols on lanes.
//!
//! Each update changes the book that the one before left, so none may be lost or reordered. One
//! lane is made to stall, to show what the feed does when a lane is full. At the end the books are
//! compared with those of a single-threaded run.
//!
//! Run it with `cargo run --example order_book`.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{mem, thread};

use ringpool::policy::Block;
use ringpool::{Handler, Lanes, Reason};

const LANES: usize = 4;
const SYMBOLS: u16 = 200;
const UPDATES: u32 = 200_000;
/// A third of the feed is for this symbol.
const HOT: u16 = 0;

#[derive(Clone, Copy)]
struct Update {
    sequence: u32,
    symbol: u16,
    is_bid: bool,
    price: u32,
    /// The level's new size. Zero removes it.
    size: u32,
}

#[derive(Default, PartialEq)]
struct Book {
    bids: BTreeMap<u32, u32>,
    asks: BTreeMap<u32, u32>,
    /// Folds in every sequence number, so that a gap or a swap shows even if it is overwritten.
    history: u64,
}

type Books = BTreeMap<u16, Book>;

fn apply(books: &mut Books, update: Update) {
    let book = books.entry(update.symbol).or_default();
    let side = if update.is_bid {
        &mut book.bids
    } else {
        &mut book.asks
    };
    match update.size {
        0 => side.remove(&update.price),
        size => side.insert(update.price, size),
    };
    book.history = book
        .history
        .wrapping_mul(31)
        .wrapping_add(update.sequence.into());
}

/// A made-up feed, the same on every call.
fn feed() -> impl Iterator<Item = Update> {
    let mut random = fastrand::Rng::with_seed(1);
    (1..=UPDATES).map(move |sequence| {
        let is_bid = random.bool();
        Update {
            sequence,
            symbol: if sequence % 3 == 0 {
                HOT
            } else {
                random.u16(..SYMBOLS)
            },
            is_bid,
            price: random.u32(if is_bid {
                9_980..10_000
            } else {
                10_000..10_020
            }),
            size: 100 * random.u32(..5),
        }
    })
}

/// One lane's books. No other thread sees them, so they need no lock.
struct Keeper {
    books: Books,
    done: Sender<Books>,
}

impl Handler<Update> for Keeper {
    fn handle(&mut self, update: Update) {
        if update.sequence == 3_000 {
            // The stall: say, a snapshot written to a slow disk.
            thread::sleep(Duration::from_millis(200));
        }
        apply(&mut self.books, update);
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // Nobody listens if `main` has already failed.
        _ = self.done.send(mem::take(&mut self.books));
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (done, finished) = mpsc::channel();
    // On a machine with CPUs to spare, add `.pin([2, 3, 4, 5]).wait(Wait::Spin)`.
    let lanes = Lanes::builder("books", LANES)
        .capacity(1024)
        .policy(Block::up_to(Duration::from_millis(20)))
        .build_with(move |_| Keeper {
            books: Books::new(),
            done: done.clone(),
        })?;
    println!("symbol {HOT} is hot, and on lane {}", lanes.index_of(HOT));

    for update in feed() {
        // The policy rides out a burst. If the update comes back, the lane has stalled: raise the
        // alarm, and hold up the feed rather than leave a gap in a book.
        match lanes.submit(update.symbol, update) {
            Ok(_) => {}
            Err(full) if full.reason() == Reason::Saturated => {
                let (lane, depths) = (lanes.index_of(update.symbol), lanes.depths());
                println!("lane {lane} is full (depths {depths:?}); the feed waits for it");
                let lane = lanes.lane(update.symbol);
                lane.submit_timeout(full.into_inner(), Duration::from_secs(30))?;
            }
            Err(refused) => return Err(refused.into()),
        }
    }
    lanes.shutdown();
    if !lanes.await_termination(Duration::from_secs(30)) {
        return Err("the lanes did not finish".into());
    }
    for lane in lanes.remotes() {
        let (name, stats) = (lane.name(), lane.stats());
        println!(
            "{name}: {:>6} updates, found full {} times",
            stats.completed, stats.saturated
        );
    }

    let books: Books = finished.try_iter().flatten().collect();
    let mut expected = Books::new();
    feed().for_each(|update| apply(&mut expected, update));
    if books != expected {
        return Err("the books differ from those of a single-threaded run".into());
    }
    println!(
        "all {} books match a single-threaded run of {UPDATES} updates",
        books.len()
    );
    Ok(())
}
