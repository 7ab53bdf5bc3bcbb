//! A market-data handler that keeps order books for many symbols on lanes.
//!
//! Each of two exchange lines has a thread, which takes its packets to the lanes through feeds of
//! its own. Each update changes the book that the one before left, so none may be lost or
//! reordered. One lane is made to stall, to show what a line does when a feed is full. At the end
//! the books are compared with those of a single-threaded run.
//!
//! Run it with `cargo run --example order_book`.

use std::collections::BTreeMap;
use std::error::Error;
use std::thread;
use std::time::Duration;

use ringpool::{Finished, Handler, Lanes, LanesFeed, Reason, Rejected};

const LINES: u16 = 2;
const LANES: usize = 4;
/// For each line, as is `PACKETS`.
const SYMBOLS: u16 = 100;
const PACKETS: u32 = 5_000;
const UPDATES_IN_A_PACKET: u32 = 20;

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

/// A line's made-up packets, the same on every call. A third of its updates are for its first symbol.
fn packets(line: u16) -> impl Iterator<Item = Vec<Update>> {
    let mut random = fastrand::Rng::with_seed(line.into());
    let mut update = move |sequence: u32| {
        let (is_hot, is_bid) = (sequence.is_multiple_of(3), random.bool());
        Update {
            sequence,
            symbol: line * SYMBOLS + if is_hot { 0 } else { random.u16(..SYMBOLS) },
            is_bid,
            price: random.u32(..20) + if is_bid { 9_980 } else { 10_000 },
            size: 100 * random.u32(..5),
        }
    };
    let firsts = (0..PACKETS).map(|packet| packet * UPDATES_IN_A_PACKET + 1);
    firsts.map(move |first| {
        (first..first + UPDATES_IN_A_PACKET)
            .map(&mut update)
            .collect()
    })
}

/// One lane's books. No other thread sees them, so they need no lock.
struct Keeper(Books);

impl Handler<Update> for Keeper {
    fn handle(&mut self, update: Update) {
        if (update.symbol, update.sequence) == (0, 3_000) {
            // The stall: say, a snapshot written to a slow disk.
            thread::sleep(Duration::from_millis(200));
        }
        apply(&mut self.0, update);
    }
}

/// Splits each packet by lane, and sends each part in one call.
fn receive(line: u16, mut feeds: LanesFeed<Update>) -> Result<(), Rejected<Update>> {
    let mut parts = [const { Vec::new() }; LANES];
    for packet in packets(line) {
        for update in packet {
            parts[feeds.index_of(update.symbol)].push(update);
        }
        for (lane, part) in parts.iter_mut().enumerate() {
            let feed = feeds.lane_at(lane);
            // What does not fit stays in `part`. Hold up the line rather than leave a gap in a book.
            while feed.submit_from(part).is_err() {
                // A short wait rides out a burst. After that, the lane has stalled.
                match feed.submit_timeout(part.remove(0), Duration::from_millis(50)) {
                    Err(full) if full.reason() == Reason::Saturated => {
                        println!("lane {lane} has stalled; line {line} waits for it");
                        feed.submit_timeout(full.into_inner(), Duration::from_secs(30))?;
                    }
                    outcome => outcome?,
                }
            }
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let finished = Finished::new();
    let keepers = finished.clone();
    // On a machine with CPUs to spare, add `.pin([2, 3, 4, 5]).wait(Wait::Spin)`.
    let lanes = Lanes::builder("books", LANES)
        .feeds_only()
        .build_with(move |_| keepers.track(Keeper(Books::new())))?;

    let mut lines = Vec::new();
    for line in 0..LINES {
        let feeds = lanes.feed(1024)?;
        lines.push(thread::spawn(move || receive(line, feeds)));
    }
    for line in lines {
        line.join().map_err(|_| "a line's thread panicked")??;
    }
    lanes.shutdown();
    if !lanes.await_termination(Duration::from_secs(30)) {
        return Err("the lanes did not finish".into());
    }
    for lane in lanes.remotes() {
        let (name, stats) = (lane.name(), lane.stats());
        println!(
            "{name}: {:>6} updates, a feed was full {} times",
            stats.completed, stats.saturated
        );
    }

    let books: Books = finished.take().into_iter().flat_map(|k| k.0).collect();
    let mut expected = Books::new();
    for update in (0..LINES).flat_map(packets).flatten() {
        apply(&mut expected, update);
    }
    if books != expected {
        return Err("the books differ from those of a single-threaded run".into());
    }
    let (books, updates) = (books.len(), lanes.stats().completed);
    println!("all {books} books match a single-threaded run of {updates} updates");
    Ok(())
}
