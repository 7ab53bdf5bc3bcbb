//! The JDK's `ThreadPoolExecutor`, measured by `Jdk.java` in one JVM that lives for the whole run
//! and sleeps between its trials. Without `java` there are no such contenders.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{CAPACITY, Contender};
use crate::measures::tasks_in;
use crate::{clock, machine, stats};

/// It exits when this process does, at the end of its input.
static JVM: Mutex<Option<Child>> = Mutex::new(None);

/// The JVM's process id, once a trial has started it.
pub fn pid() -> Option<u32> {
    JVM.lock().ok()?.as_ref().map(Child::id)
}

pub fn throughput() -> Vec<Contender<f64>> {
    each_queue(|queue, span| {
        let reply = ask("throughput", queue, clock::nanos(span), 0)?;
        Ok(reply[0] as f64 * 1e3 / reply[1] as f64)
    })
}

/// A refusal under the default `AbortPolicy`, which throws.
pub fn refused() -> Vec<Contender<f64>> {
    each_queue(|queue, span| {
        let reply = ask("refused", queue, clock::nanos(span), 0)?;
        Ok(reply[1] as f64 / reply[0] as f64)
    })
}

pub fn hand_off(period: Duration) -> Vec<Contender<f64>> {
    each_queue(move |queue, span| {
        let clock_cost = stats::fine_median(ask("clock", queue, 0, 0)?);
        Ok(stats::fine_median(paced("hand-off", queue, span, period)?) - clock_cost)
    })
}

pub fn open_loop(period: Duration) -> Vec<Contender<Vec<u64>>> {
    each_queue(move |queue, span| paced("open-loop", queue, span, period))
}

fn paced(measure: &str, queue: &str, span: Duration, period: Duration) -> Result<Vec<u64>> {
    let period_nanos = clock::nanos(period);
    ask(
        measure,
        queue,
        tasks_in(span, period) as u64 * period_nanos,
        period_nanos,
    )
}

fn each_queue<O>(
    trial: impl Fn(&str, Duration) -> Result<O> + Copy + 'static,
) -> Vec<Contender<O>> {
    static PRESENT: LazyLock<bool> = LazyLock::new(|| machine::version("java").is_some());
    [
        ("JDK, array queue", "array"),
        ("JDK, linked queue", "linked"),
    ]
    .into_iter()
    .filter(|_| *PRESENT)
    .map(|(name, queue)| Contender::new(name, move |span| trial(queue, span)))
    .collect()
}

/// Sends one request, and returns the numbers in the reply.
fn ask(measure: &str, queue: &str, span: u64, period: u64) -> Result<Vec<u64>> {
    let mut jvm = JVM.lock().expect("only the main thread asks");
    let jvm = match &mut *jvm {
        Some(jvm) => jvm,
        none => none.insert(start()?),
    };
    let (input, output) = jvm.stdin.as_mut().zip(jvm.stdout.as_mut()).expect("piped");
    writeln!(input, "{measure} {queue} {span} {period}")?;
    let mut reply = String::new();
    BufReader::new(output).read_line(&mut reply)?;
    ensure!(
        !reply.is_empty(),
        "the JVM ended without a reply; it needs a full JDK and taskset"
    );
    let number = |word: &str| {
        word.parse()
            .with_context(|| format!("the JVM said {reply:.200}"))
    };
    reply.split_whitespace().map(number).collect()
}

fn start() -> Result<Child> {
    Command::new("java")
        // The collector with the cheapest write barrier and no threads beside the pinned two.
        .args([
            "-XX:+UseSerialGC",
            "-Xms256m",
            "-Xmx256m",
            "-XX:+AlwaysPreTouch",
        ])
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/src/contenders/Jdk.java"
        ))
        .args([CAPACITY, machine::cpus()[0], machine::cpus()[1]].map(|it| it.to_string()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start java")
}
