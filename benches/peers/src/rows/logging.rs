//! Log lines on their way to a file: ringpool's writer beside tracing-appender's.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use crossbeam_utils::CachePadded;
use ringpool::logging::{LogWriter, non_blocking};
use ringpool::{Batch, Failure, Pool};
use tracing_subscriber::fmt::MakeWriter;

use super::Row;
use crate::clock;
use crate::compare::Comparison;
use crate::contenders::Contender;
use crate::report::Unit;

const LINE: [u8; 100] = {
    let mut line = [b'x'; 100];
    line[99] = b'\n';
    line
};
/// Half of what either queue holds, so that no contender drops a line.
const AHEAD: u64 = 64_000;

#[derive(Clone, Copy)]
enum Work {
    /// Lines a second that reach the file.
    Flood,
    /// The time of an `info!`, formatting included, with this many nanoseconds between two.
    Events(u64),
    /// The time of a write alone, likewise.
    Writes(u64),
}

pub fn rows() -> Vec<Row> {
    let row = |id, title: &str, unit, work| {
        let contenders = [
            Contender::new("ringpool, `non_blocking`", move |span| {
                let out = Counted::new()?;
                let written = Arc::clone(&out.bytes);
                let (writer, _pool) = non_blocking(out)?;
                measure(writer, &written, work, span)
            }),
            Contender::new(
                "ringpool, a pool of default settings, in batches of 500",
                move |span| {
                    let written = Arc::default();
                    let bytes = Arc::clone(&written);
                    let builder = Pool::single("log", 2 * AHEAD as usize);
                    let pool = builder.build_batched(Batch::new(500), move |_| {
                        let mut out = Counted::new().expect("/dev/null opens");
                        out.bytes = Arc::clone(&bytes);
                        move |lines: &[String]| {
                            out.write_all(lines.concat().as_bytes())
                                .map_err(Failure::retry)
                        }
                    })?;
                    measure(LogWriter::new(&pool), &written, work, span)
                },
            ),
            Contender::new("tracing-appender", move |span| {
                appender(|out| out, work, span)
            }),
            Contender::new("tracing-appender, into a `BufWriter`", move |span| {
                appender(|out| BufWriter::with_capacity(256 << 10, out), work, span)
            }),
        ];
        (Comparison::new(title, unit, contenders).stretch(2))
            .against(&["tracing-appender"])
            .row(format!("logging/{id}"))
    };
    let (rate, time) = (Unit::MillionsPerSecond, Unit::Nanoseconds);
    vec![
        row(
            "lines",
            "Lines of 100 bytes from one thread, until /dev/null has them.",
            rate,
            Work::Flood,
        ),
        row(
            "events-busy",
            "The mean time of an `info!`, one after another.",
            time,
            Work::Events(0),
        ),
        row(
            "writes-every-2us",
            "The mean time to hand over a line, every 2 µs.",
            time,
            Work::Writes(2_000),
        ),
        row(
            "writes-every-100us",
            "The same, every 100 µs.",
            time,
            Work::Writes(100_000),
        ),
        row(
            "writes-every-3ms",
            "The same, every 3 ms.",
            time,
            Work::Writes(3_000_000),
        ),
    ]
}

/// /dev/null, so that a write costs a system call and no disk. It counts the bytes.
struct Counted {
    file: File,
    bytes: Arc<CachePadded<AtomicU64>>,
}

impl Counted {
    fn new() -> io::Result<Self> {
        Ok(Self {
            file: File::create("/dev/null")?,
            bytes: Arc::default(),
        })
    }
}

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        (self.bytes).store(self.bytes.load(Relaxed) + count as u64, Relaxed);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn appender<W: Write + Send + 'static>(
    wrap: fn(Counted) -> W,
    work: Work,
    span: Duration,
) -> Result<f64> {
    let out = Counted::new()?;
    let written = Arc::clone(&out.bytes);
    let (writer, _guard) = tracing_appender::non_blocking(wrap(out));
    measure(writer, &written, work, span)
}

fn measure<W>(writer: W, written: &AtomicU64, work: Work, span: Duration) -> Result<f64>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let write = |writer: &W| {
        writer
            .make_writer()
            .write_all(&LINE)
            .expect("it never fails")
    };
    match work {
        Work::Flood => flood(|| write(&writer), written, span),
        Work::Writes(gap) => paced(|| write(&writer), gap, written, span),
        Work::Events(gap) => {
            // The time has 27 characters and the level 5, so this too makes a line of 100 bytes.
            let message = "x".repeat(65);
            let format = tracing_subscriber::fmt().with_target(false);
            tracing::subscriber::with_default(format.with_writer(writer).finish(), || {
                paced(|| tracing::info!("{message}"), gap, written, span)
            })
        }
    }
}

fn lines(written: &AtomicU64) -> u64 {
    written.load(Relaxed) / LINE.len() as u64
}

/// Fails unless exactly `sent` lines arrive.
fn await_lines(written: &AtomicU64, sent: u64) -> Result<()> {
    let start = clock::now();
    while lines(written) < sent && clock::now() - start < 5_000_000_000 {
        std::thread::yield_now();
    }
    let bytes = written.load(Relaxed);
    ensure!(
        bytes == sent * LINE.len() as u64,
        "{sent} lines came to {bytes} bytes"
    );
    Ok(())
}

/// Millions of lines a second, after a warm-up.
fn flood(log: impl Fn(), written: &AtomicU64, span: Duration) -> Result<f64> {
    const BETWEEN_CLOCK_READS: u64 = 256;
    let mut sent = 0;
    let mut phase = |span| {
        let (first, start) = (sent, clock::now());
        while sent == first || clock::now() - start < clock::nanos(span) {
            (0..BETWEEN_CLOCK_READS).for_each(|_| log());
            sent += BETWEEN_CLOCK_READS;
            while sent - lines(written) > AHEAD {
                std::thread::yield_now();
            }
        }
        await_lines(written, sent)?;
        Ok((sent - first) as f64 * 1e3 / (clock::now() - start) as f64)
    };
    phase(span / 4).and_then(|_| phase(span))
}

/// The mean nanoseconds in `log`, after a warm-up. A median would hide the wake-ups.
fn paced(log: impl Fn(), gap: u64, written: &AtomicU64, span: Duration) -> Result<f64> {
    let mut sent = 0;
    let mut phase = |span| {
        let (first, start, mut spent) = (sent, clock::now(), 0);
        while sent == first || clock::now() - start < clock::nanos(span) && sent - first < AHEAD {
            let before = clock::now();
            log();
            spent += clock::now() - before;
            sent += 1;
            while clock::now() - before < gap {}
        }
        await_lines(written, sent)?;
        Ok(spent as f64 / (sent - first) as f64 - clock::cost())
    };
    phase(span / 4).and_then(|_| phase(span))
}
