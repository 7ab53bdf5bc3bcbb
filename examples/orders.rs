//! An order service that is overloaded, is killed, restarts, and loses no confirmed order.
//!
//! ```text
//! cargo run --example orders --features spill
//! ```

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use ringpool::Pool;
use ringpool::spill::{Handle, RedbStore, Spill, fallible};
use serde::{Deserialize, Serialize};

const KILL_AFTER: usize = 500;

#[derive(Serialize, Deserialize)]
struct Order {
    id: u32,
    cents: u64,
}

fn main() -> Result<()> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => demonstrate(),
        [role, directory] if role == "serve" => serve(Path::new(directory)),
        _ => bail!("run this example with no arguments"),
    }
}

/// Two slow workers and room for eight orders; the rest wait on disk.
fn start(directory: &Path) -> Result<(Pool<Order, Spill<Order>>, Handle)> {
    let store = RedbStore::open(directory.join("orders.redb"))?;
    let spill = Spill::new(store, |order: &Order| order.id)
        .on_dead_letter(|letter| eprintln!("order {} failed: {}", letter.key, letter.error));
    let handle = spill.handle();
    let books = directory.join("books.txt");
    let pool = Pool::builder("orders")
        .workers(2)
        .capacity(8)
        .policy(spill)
        .build_with(move |_| {
            let books = books.clone();
            fallible(move |order: Order| book(&books, &order))
        })?;
    Ok((pool, handle))
}

fn book(books: &Path, order: &Order) -> io::Result<()> {
    thread::sleep(Duration::from_millis(5));
    let line = format!("{} {}\n", order.id, order.cents);
    File::options()
        .create(true)
        .append(true)
        .open(books)?
        .write_all(line.as_bytes())
}

fn booked(directory: &Path) -> Result<Vec<u32>> {
    let books = fs::read_to_string(directory.join("books.txt"))?;
    books
        .lines()
        .map(|line| Ok(line.split(' ').next().unwrap_or(line).parse()?))
        .collect()
}

/// The child: takes orders faster than it can book them, and confirms each once it is durable.
fn serve(directory: &Path) -> Result<()> {
    let (pool, handle) = start(directory)?;
    for first in (0..).step_by(20) {
        let ids = first..first + 20;
        for id in ids.clone() {
            pool.submit(Order { id, cents: 999 })?;
        }
        handle.wait_durable(Duration::from_secs(30))?;
        ids.for_each(|id| println!("{id}"));
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Starts the service, kills it in mid-flow, and returns the orders that it had confirmed.
fn run_and_kill(directory: &Path) -> Result<BTreeSet<u32>> {
    let mut command = Command::new(env::current_exe()?);
    let mut child = command
        .arg("serve")
        .arg(directory)
        .stdout(Stdio::piped())
        .spawn()?;
    let mut confirmed = BTreeSet::new();
    for line in BufReader::new(child.stdout.take().context("the child has no stdout")?).lines() {
        confirmed.insert(line?.parse()?);
        if confirmed.len() == KILL_AFTER {
            child.kill()?;
        }
    }
    let status = child.wait()?;
    ensure!(
        confirmed.len() >= KILL_AFTER,
        "the service ended by itself: {status}"
    );
    Ok(confirmed)
}

fn demonstrate() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let directory = directory.path();
    File::create(directory.join("books.txt"))?;

    let confirmed = run_and_kill(directory)?;
    println!(
        "Killed the service: {} orders confirmed, {} booked.",
        confirmed.len(),
        booked(directory)?.len()
    );

    let (pool, handle) = start(directory)?;
    println!("Restarted with {} orders on disk.", handle.usage()?.pending);
    let deadline = Instant::now() + Duration::from_secs(120);
    while handle.usage()?.pending > 0 {
        ensure!(Instant::now() < deadline, "the store did not drain");
        thread::sleep(Duration::from_millis(20));
    }
    drop(pool);

    let bookings = booked(directory)?;
    let distinct = BTreeSet::from_iter(bookings.iter().copied());
    let missing = &confirmed - &distinct;
    ensure!(
        missing.is_empty(),
        "confirmed but never booked: {missing:?}"
    );
    println!("All {} confirmed orders are booked.", confirmed.len());
    println!(
        "{} were booked twice: delivery is at least once, so a real handler checks the id.",
        bookings.len() - distinct.len()
    );
    Ok(())
}
