//! A market-data handler on a pipeline. Datagrams of varying length go from a loopback socket
//! straight into the ring. They are decoded in place, journalled and applied to a book, and only
//! then shown to a strategy. A slow screen gets the newest top of book, and holds nobody back.
//!
//! ```text
//!                ┌─ journal ─┐
//! UDP ─ decode ──┤           ├─ strategy
//!                └─ book ────┘
//!                     └┄ screen (a pool that conflates)
//! ```
//!
//! It checks its result against the same steps on one thread: `cargo run --example market_data`.

use std::collections::BTreeMap;
use std::net::UdpSocket;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ringpool::{EventInfo, Pipeline, Pool, Stage};

const MESSAGES: usize = 20_000;
const SYMBOLS: usize = 8;
const LONGEST_DATAGRAM: usize = 1500;
/// The exchange stays this close to the receiver, so that the socket never drops a datagram.
const WINDOW: usize = 32;
const PATIENCE: Duration = Duration::from_secs(30);

/// A symbol's byte, and then changes to its bids: a price and a size, each a big-endian `u16`.
fn exchange() -> impl Iterator<Item = Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..MESSAGES).map(move |_| {
        let mut message = vec![rng.usize(..SYMBOLS) as u8];
        for _ in 0..rng.usize(1..=50) {
            message.extend(rng.u16(10_000..10_100).to_be_bytes());
            message.extend((100 * rng.u16(..4)).to_be_bytes());
        }
        message
    })
}

/// Turns the numbers into this machine's byte order.
fn decode(message: &mut [u8]) {
    for number in message[1..].as_chunks_mut().0 {
        *number = u16::from_be_bytes(*number).to_ne_bytes();
    }
}

/// The prices and sizes of a decoded message.
fn changes(message: &[u8]) -> impl Iterator<Item = (u16, u16)> {
    let change = |&[a, b, c, d]: &[u8; 4]| (u16::from_ne_bytes([a, b]), u16::from_ne_bytes([c, d]));
    message[1..].as_chunks().0.iter().map(change)
}

/// A symbol, and its best bid with that bid's size.
type Top = (usize, Option<(u16, u16)>);

#[derive(Default)]
struct Book([BTreeMap<u16, u16>; SYMBOLS]);

impl Book {
    fn apply(&mut self, message: &[u8]) -> Top {
        let symbol = usize::from(message[0]);
        let bids = &mut self.0[symbol];
        for (price, size) in changes(message) {
            match size {
                0 => bids.remove(&price),
                _ => bids.insert(price, size),
            };
        }
        (
            symbol,
            bids.last_key_value().map(|(price, size)| (*price, *size)),
        )
    }
}

/// Whether the strategy trades on a message.
fn is_signal(message: &[u8]) -> bool {
    changes(message).any(|(price, size)| price == 10_099 && size == 300)
}

#[derive(Default, PartialEq)]
struct Outcome {
    journal: Vec<u8>,
    journalled: u64,
    /// The sequences of the messages that were traded on.
    orders: Vec<u64>,
    screen: [Option<(u16, u16)>; SYMBOLS],
}

fn on_one_thread() -> Outcome {
    let (mut outcome, mut book) = (Outcome::default(), Book::default());
    for (sequence, mut message) in (0..).zip(exchange()) {
        decode(&mut message);
        outcome.journal.extend(&message);
        outcome.journalled += 1;
        let (symbol, top) = book.apply(&message);
        outcome.screen[symbol] = top;
        outcome
            .orders
            .extend(is_signal(&message).then_some(sequence));
    }
    outcome
}

/// Writes once for each batch, as it would to a file.
fn journal(outcome: Arc<Mutex<Outcome>>) -> impl FnMut(&[u8], EventInfo) {
    let mut buffer = Vec::new();
    move |message, info| {
        buffer.extend_from_slice(message);
        if info.ends_batch {
            let mut outcome = outcome.lock().unwrap();
            outcome.journal.append(&mut buffer);
            outcome.journalled = info.sequence + 1;
        }
    }
}

fn strategy(outcome: Arc<Mutex<Outcome>>) -> impl FnMut(&[u8], EventInfo) {
    move |message, info| {
        if is_signal(message) {
            let mut outcome = outcome.lock().unwrap();
            assert!(info.sequence < outcome.journalled, "it is in the journal");
            outcome.orders.push(info.sequence);
        }
    }
}

fn on_a_pipeline() -> Result<Outcome> {
    let outcome = Arc::new(Mutex::new(Outcome::default()));
    let [for_screen, for_journal, for_strategy] = [(); 3].map(|()| Arc::clone(&outcome));

    // With a slot for each symbol, it is never full.
    let screen = Pool::single("screen", SYMBOLS)
        .conflate(SYMBOLS, |(symbol, _): &Top| Some(*symbol))
        .build_with_handler(move |(symbol, top): Top| {
            thread::sleep(Duration::from_millis(1));
            for_screen.lock().unwrap().screen[symbol] = top;
        })?;
    let (mut book, to_screen) = (Book::default(), screen.submitter());
    let book = move |message: &[u8]| to_screen.try_submit(book.apply(message)).unwrap();

    let (pipeline, mut publisher) = Pipeline::bytes("md", 1 << 20)
        .stage(Stage::editing("decode", decode).on_thread("hot"))
        .stage(Stage::new_with("journal", || journal(for_journal)).after(["decode"]))
        .stage(Stage::new("book", book).after(["decode"]).on_thread("hot"))
        .stage(
            Stage::new_with("strategy", || strategy(for_strategy))
                .after(["journal", "book"])
                .on_thread("hot"),
        )
        .build()?;

    let (socket, sender) = (
        UdpSocket::bind("127.0.0.1:0")?,
        UdpSocket::bind("127.0.0.1:0")?,
    );
    socket.connect(sender.local_addr()?)?;
    sender.connect(socket.local_addr()?)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let (sent, in_flight) = mpsc::sync_channel(WINDOW);
    let exchange = thread::spawn(move || -> Result<()> {
        for message in exchange() {
            sender.send(&message)?;
            sent.send(())?;
        }
        Ok(())
    });
    for () in in_flight {
        let received = publisher.receive(LONGEST_DATAGRAM, PATIENCE, |room| socket.recv(room));
        received.map_err(|reason| anyhow!("{reason}: {:?}", pipeline.stop_cause()))??;
    }
    exchange.join().expect("the exchange does not panic")?;

    ensure!(
        pipeline.flush(PATIENCE),
        "it stopped: {:?}",
        pipeline.stop_cause()
    );
    ensure!(screen.flush(PATIENCE), "the screen is stuck");
    for stage in pipeline.stats().stages {
        println!("{:8} handled {} messages", stage.name, stage.handled);
    }
    println!("screen   drew {} of them", screen.stats().completed);
    Ok(std::mem::take(&mut outcome.lock().unwrap()))
}

fn main() -> Result<()> {
    let outcome = on_a_pipeline()?;
    ensure!(outcome == on_one_thread(), "the two runs differ");
    println!(
        "The journal ({} bytes), the {} orders and the screen match a single thread's.",
        outcome.journal.len(),
        outcome.orders.len()
    );
    Ok(())
}
