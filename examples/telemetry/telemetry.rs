//! Replays an hour of real requests, compressed to a second, through a pinned pool that is too
//! small for their bursts, and shows what each of the four basic policies costs.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{hint, thread};

use anyhow::{Context, Result, ensure};
use core_affinity::CoreId;
use ringpool::hdrhistogram::Histogram;
use ringpool::policy::{Abort, CallerRuns, Discard, DiscardOldest, Policy};
use ringpool::{Job, Pool, Stats, Wait};

const TRACE: &str = include_str!("../data/azure-llm-code-2023.csv");
/// How long each replay takes.
const SPAN: Duration = Duration::from_secs(1);
/// The share of that time for which the worker has work, on average. Bursts go far above it.
const LOAD: f64 = 0.4;
const CAPACITY: usize = 64;

#[derive(Clone, Copy)]
struct Request {
    /// Since the start of the replay.
    due: Duration,
    /// In proportion to its tokens.
    work: Duration,
}

fn read_trace() -> Result<Vec<Request>> {
    let mut rows = Vec::new();
    for row in csv::Reader::from_reader(TRACE.as_bytes()).deserialize() {
        let (timestamp, context_tokens, generated_tokens): (String, u32, u32) = row?;
        let tokens = f64::from(context_tokens + generated_tokens);
        let time = humantime::parse_rfc3339_weak(&timestamp)?.duration_since(UNIX_EPOCH)?;
        rows.push((time, tokens));
    }
    rows.sort_by_key(|&(time, _)| time);
    let (&(first, _), &(last, _)) = rows
        .first()
        .zip(rows.last())
        .context("the trace is empty")?;
    let offset = |time: Duration| (time - first).as_secs_f64();
    let all_tokens: f64 = rows.iter().map(|&(_, tokens)| tokens).sum();
    let request = |&(time, tokens): &(Duration, f64)| Request {
        due: SPAN.mul_f64(offset(time) / offset(last)),
        work: SPAN.mul_f64(LOAD * tokens / all_tokens),
    };
    Ok(rows.iter().map(request).collect())
}

/// Where the two threads run. With one CPU they share it, and must not spin on it.
#[derive(Clone, Copy)]
struct Cpus {
    producer: CoreId,
    worker: CoreId,
}

impl Cpus {
    fn pick() -> Result<Self> {
        let ids = core_affinity::get_core_ids().unwrap_or_default();
        let (&producer, &worker) = ids
            .first()
            .zip(ids.last())
            .context("no CPU can be pinned")?;
        Ok(Self { producer, worker })
    }

    fn are_shared(self) -> bool {
        self.producer == self.worker
    }

    fn wait_until(self, time: Instant) {
        if self.are_shared() {
            thread::sleep(time.saturating_duration_since(Instant::now()));
        } else {
            spin_until(time);
        }
    }
}

fn spin_until(time: Instant) {
    while Instant::now() < time {
        hint::spin_loop();
    }
}

/// The ledger, and the wait of each request that ran, in microseconds.
fn replay(
    trace: &[Request],
    cpus: Cpus,
    policy: impl Policy<Job>,
) -> Result<(Stats, Histogram<u64>)> {
    let pool = Pool::single("telemetry", CAPACITY)
        .pin([cpus.worker.id])
        .wait(if cpus.are_shared() {
            Wait::Park
        } else {
            Wait::Spin
        })
        .policy(policy)
        .build()?;
    let waits: Vec<Arc<OnceLock<Duration>>> = trace.iter().map(|_| Arc::default()).collect();

    let start = Instant::now();
    for (&Request { due, work }, wait) in trace.iter().zip(&waits) {
        let (due, wait) = (start + due, Arc::clone(wait));
        cpus.wait_until(due);
        // A refused job is dropped here, and shows in the ledger as rejected.
        let _ = pool.execute(move || {
            let now = Instant::now();
            // From when it was due, not sent: a producer that is held up cannot hide the delay.
            wait.get_or_init(|| now - due);
            spin_until(now + work);
        });
    }
    pool.flush(Duration::MAX);

    let stats = pool.stats();
    let mut histogram = Histogram::new(3)?;
    for wait in waits.iter().filter_map(|wait| wait.get()) {
        histogram.record(wait.as_micros().try_into()?)?;
    }
    let ran = stats.completed + stats.ran_in_caller;
    let not_run = stats.rejected + stats.discarded + stats.evicted;
    ensure!(
        ran == histogram.len() && ran + not_run == trace.len() as u64,
        "the ledger does not match what ran: {stats:#?}"
    );
    Ok((stats, histogram))
}

fn print_row(policy: &str, cells: [impl std::fmt::Display; 11]) {
    print!("{policy:<14}");
    for (cell, width) in cells.iter().zip([10, 10, 10, 10, 9, 10, 8, 9, 7, 7, 7]) {
        print!("{cell:>width$}");
    }
    println!();
}

fn report(policy: &str, (s, waits): (Stats, Histogram<u64>)) {
    let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|q| waits.value_at_quantile(q));
    #[rustfmt::skip]
    print_row(policy, [
        s.submitted, s.saturated, s.completed, s.ran_in_caller, s.rejected, s.discarded, s.evicted,
        p50, p99, p999, max,
    ]);
}

fn main() -> Result<()> {
    let trace = read_trace()?;
    let cpus = Cpus::pick()?;
    core_affinity::set_for_current(cpus.producer);
    println!(
        "{} requests from the Azure LLM inference trace 2023 (Microsoft, CC BY 4.0), in {SPAN:?}.",
        trace.len()
    );
    println!(
        "Producer on CPU {}, one worker on CPU {}, capacity {CAPACITY}, mean load {:.0}%.",
        cpus.producer.id,
        cpus.worker.id,
        LOAD * 100.0
    );
    println!("The trace has no service times, so each request works in proportion to its tokens.");
    println!("Waits are in µs, from when a request was due until it started.\n");
    #[rustfmt::skip]
    print_row("policy", [
        "submitted", "saturated", "completed", "in caller", "rejected", "discarded", "evicted",
        "wait p50", "p99", "p99.9", "max",
    ]);
    report("Abort", replay(&trace, cpus, Abort)?);
    report("CallerRuns", replay(&trace, cpus, CallerRuns)?);
    report("Discard", replay(&trace, cpus, Discard)?);
    report("DiscardOldest", replay(&trace, cpus, DiscardOldest)?);
    Ok(())
}
