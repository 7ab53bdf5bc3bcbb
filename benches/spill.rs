//! The spill's speeds. A line that has a target says whether it was met.
//!
//! ```text
//! cargo bench --bench spill --features spill [-- export|submit|keys|memory|commit]
//! ```

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use ringpool::policy::{Block, Compose};
use ringpool::spill::store::{Record, Store};
use ringpool::spill::{Handle, Mode, RedbStore, Spill};
use ringpool::{Admission, Batch, Pool, Reason};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(600);

/// Encodes as 100 bytes.
#[derive(Serialize, Deserialize)]
struct Task {
    id: [u8; 8],
    payload: Vec<u8>,
}

impl Task {
    fn new(id: u64) -> Self {
        Self {
            id: id.to_le_bytes(),
            payload: vec![7; 91],
        }
    }

    fn ascending_key(&self) -> String {
        format!("{:016x}", u64::from_le_bytes(self.id))
    }

    /// As scattered as a UUID, which is the worst case for the index of keys.
    fn scattered_key(&self) -> String {
        format!(
            "{:016x}",
            u64::from_le_bytes(self.id).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        )
    }
}

type Key = fn(&Task) -> String;

/// Under `target`, because the system's temporary directory may not be a disk.
fn scratch() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

/// Runs `measure` on an empty pool whose one worker is stuck in a task.
fn with_stuck_pool<R>(
    capacity: usize,
    key: Key,
    measure: impl FnOnce(&Pool<Task, Spill<Task>>, &Handle) -> Result<R>,
) -> Result<R> {
    let scratch = scratch()?;
    let spill =
        Spill::new(RedbStore::open(scratch.path().join("spill.redb"))?, key).mode(Mode::Overflow);
    let handle = spill.handle();
    let gate = Arc::new(RwLock::new(()));
    let workers_gate = Arc::clone(&gate);
    let pool = Pool::builder("bench")
        .workers(1)
        .capacity(capacity)
        .policy(spill)
        .build_with(move |_| {
            let gate = Arc::clone(&workers_gate);
            move |_: Task| drop(gate.read())
        })?;
    let _closed = gate.write();
    pool.submit(Task::new(u64::MAX))?;
    while pool.stats().running == 0 {
        thread::yield_now();
    }
    let result = measure(&pool, &handle);
    pool.shutdown();
    result
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// A burst that fills the ring, then an equal one that spills while the writer is at work.
fn submit() -> Result<()> {
    const BURST: u64 = 8000;
    let (mut accepted, mut spilled) = (Vec::new(), Vec::new());
    for _ in 0..101 {
        with_stuck_pool(BURST as usize, Task::ascending_key, |pool, _| {
            for (expected, times) in [
                (Admission::Accepted, &mut accepted),
                (Admission::Deferred, &mut spilled),
            ] {
                let mut tasks: Vec<_> = (0..BURST).map(Task::new).collect();
                let start = Instant::now();
                for task in tasks.drain(..) {
                    ensure!(pool.submit(black_box(task))? == expected);
                }
                times.push(start.elapsed().as_nanos() as f64 / BURST as f64);
            }
            Ok(())
        })?;
    }
    let (accepted, spilled) = (median(accepted), median(spilled));
    let ratio = spilled / accepted;
    println!(
        "submit: accepted {accepted:.1} ns, spilling {spilled:.1} ns: {ratio:.2}x (at most 3x: {})",
        verdict(ratio <= 3.0)
    );
    Ok(())
}

/// Submits as fast as the staging ring allows, and waits until all are durable.
fn pour(pool: &Pool<Task, Spill<Task>>, handle: &Handle, ids: std::ops::Range<u64>) -> Result<()> {
    for id in ids {
        let mut task = Task::new(id);
        while let Err(refusal) = pool.submit(task) {
            ensure!(
                refusal.reason() == Reason::SpillFull,
                "refused as {}",
                refusal.reason()
            );
            handle.store_error().map_or(Ok(()), Err)?;
            task = refusal.into_inner();
            thread::sleep(Duration::from_micros(200));
        }
    }
    Ok(handle.wait_durable(PATIENCE)?)
}

/// Log lines through a default spill to a sink that does nothing, until the store is empty again.
fn export() -> Result<()> {
    const LINES: u64 = 1_000_000;
    let mut rates = Vec::new();
    for _ in 0..5 {
        let directory = scratch()?;
        let spill = Spill::keyless(RedbStore::open(directory.path().join("spill.redb"))?);
        let (store, sent) = (spill.handle(), Arc::new(AtomicU64::new(0)));
        let (count, batch) = (
            Arc::clone(&sent),
            Batch::new(500).linger(Duration::from_millis(100)),
        );
        let builder = Pool::single("bench", 8192).policy(spill.or(Block::up_to(PATIENCE)));
        let pool = builder.build_batched(batch, move |_| {
            let count = Arc::clone(&count);
            move |lines: &[String]| {
                count.fetch_add(lines.len() as u64, Relaxed);
                Ok(())
            }
        })?;
        let (line, start) = ("x".repeat(100), Instant::now());
        for _ in 0..LINES {
            pool.submit(line.clone())?;
        }
        while sent.load(Relaxed) < LINES || store.usage()?.pending > 0 {
            thread::sleep(Duration::from_millis(2));
        }
        rates.push(LINES as f64 / start.elapsed().as_secs_f64());
    }
    let rate = median(rates);
    println!(
        "export: {rate:.0} lines/s (at least 500,000: {})",
        verdict(rate >= 500_000.0)
    );
    Ok(())
}

/// How the time to store a backlog grows with its size.
fn keys() -> Result<()> {
    for (name, key) in [
        ("ascending", Task::ascending_key as Key),
        ("scattered", Task::scattered_key),
    ] {
        let seconds = |tasks| {
            with_stuck_pool(1, key, |pool, handle| {
                pool.try_submit(Task::new(u64::MAX))?;
                let start = Instant::now();
                pour(pool, handle, 0..tasks)?;
                ensure!(handle.usage()?.pending == tasks);
                Ok(start.elapsed().as_secs_f64())
            })
        };
        let (small, large) = (seconds(200_000)?, seconds(2_000_000)?);
        println!(
            "keys, {name}: 200,000 in {small:.2} s, 2,000,000 in {large:.2} s: {:.1}x (at most 15x: {})",
            large / small,
            verdict(large / small <= 15.0)
        );
    }
    Ok(())
}

/// What `two_phase_commit` costs a commit of one task.
fn commit() -> Result<()> {
    let (directory, mut times) = (scratch()?, [Vec::new(), Vec::new()]);
    let open = |name, on| {
        RedbStore::open(directory.path().join(name)).map(|store| store.two_phase_commit(on))
    };
    let mut stores = [open("one", false)?, open("two", true)?];
    for id in 0..2000 {
        for (store, times) in stores.iter_mut().zip(&mut times) {
            let start = Instant::now();
            store.append(&[Record::new(Task::new(id).ascending_key(), vec![7; 100])])?;
            times.push(start.elapsed().as_secs_f64() * 1e6);
        }
    }
    let [one, two] = times.map(median);
    println!(
        "commit: one phase {one:.0} µs, two phases {two:.0} µs: {:.2}x",
        two / one
    );
    Ok(())
}

fn resident_mib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status").context("this measurement needs Linux")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

fn memory() -> Result<()> {
    const STEP: u64 = 250_000;
    with_stuck_pool(1, Task::scattered_key, |pool, handle| {
        pool.try_submit(Task::new(u64::MAX))?;
        let mut sizes = Vec::new();
        for step in 0..4 {
            let start = Instant::now();
            pour(pool, handle, step * STEP..(step + 1) * STEP)?;
            let (rate, size) = (STEP as f64 / start.elapsed().as_secs_f64(), resident_mib()?);
            println!(
                "memory: {size:.1} MiB resident with {} stored (at {rate:.0}/s)",
                handle.usage()?.pending
            );
            sizes.push(size);
        }
        // The last three steps store 75 MB of tasks.
        let growth = sizes[3] - sizes[0];
        println!(
            "memory: {growth:+.1} MiB after the first step (under 8 MiB: {})",
            verdict(growth < 8.0)
        );
        Ok(())
    })
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let only = env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'));
    // Memory first, before the others have grown the heap.
    let parts = [
        ("memory", memory as fn() -> Result<()>),
        ("submit", submit),
        ("export", export),
        ("keys", keys),
        ("commit", commit),
    ];
    let known = |only: &str| parts.iter().any(|(name, _)| *name == only);
    ensure!(
        only.as_deref().is_none_or(known),
        "name one of memory, submit, export, keys or commit"
    );
    for (name, part) in parts {
        if only.as_deref().is_none_or(|only| only == name) {
            part()?;
        }
    }
    Ok(())
}
