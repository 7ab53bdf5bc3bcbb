//! A pool that writes lines to a file, a terminal or any other stream.

use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use super::LogWriter;
use crate::{Batch, BuildError, Failure, Pool, Wait};

/// As many lines as tracing-appender holds.
const CAPACITY: usize = 128_000;
const BATCH: usize = 4096;
const BATCH_BYTES: usize = 256 << 10;
/// Waking an idle worker costs the logging thread a system call. So after a short batch the sink
/// rests this long, in which lines queue for nothing. A batch's `linger` would wake it for each.
const REST: Duration = Duration::from_millis(1);
const SHORT_BYTES: usize = 8 << 10;

/// Starts a pool named `log` that writes lines to `out` in batches, and returns a writer for it.
///
/// Keep the pool until the program ends: dropping it writes what is queued. It holds 128,000 lines,
/// and then counts new ones as `discarded`. A write that fails is tried again from where it stopped,
/// unless the pipe is closed. So `out` needs no buffer, and no line is written twice.
pub fn non_blocking(
    out: impl Write + Send + 'static,
) -> Result<(LogWriter, Pool<String>), BuildError> {
    let stream = Arc::new(Mutex::new(Stream {
        out,
        batch: Vec::new(),
        written: Vec::new(),
    }));
    let batch = Batch::new(BATCH).max_bytes(BATCH_BYTES, String::len);
    let builder = Pool::single("log", CAPACITY).wait(Wait::Park);
    let pool = builder.build_batched(batch, move |_| {
        let stream = Arc::clone(&stream);
        move |lines: &[String]| {
            let mut stream = stream.lock().unwrap_or_else(PoisonError::into_inner);
            stream.send(lines)?;
            if stream.batch.len() < SHORT_BYTES {
                thread::sleep(REST);
            }
            Ok(())
        }
    })?;
    Ok((LogWriter::new(&pool), pool))
}

struct Stream<W> {
    out: W,
    batch: Vec<u8>,
    /// What `out` took of a batch that then failed.
    written: Vec<u8>,
}

impl<W: Write> Stream<W> {
    fn send(&mut self, lines: &[String]) -> Result<(), Failure> {
        self.batch.clear();
        lines
            .iter()
            .for_each(|line| self.batch.extend_from_slice(line.as_bytes()));
        let mut rest = (self.batch.strip_prefix(&*self.written)).unwrap_or(&self.batch);
        let outcome = write_out(&mut self.out, &mut rest);
        self.written.clear();
        outcome.map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => Failure::permanent(error),
            _ => {
                self.written
                    .extend(&self.batch[..self.batch.len() - rest.len()]);
                Failure::retry(error)
            }
        })
    }
}

/// Like `write_all` and `flush`, but after a failure `rest` is what was not written.
fn write_out(out: &mut impl Write, rest: &mut &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        match out.write(rest) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => *rest = &rest[count..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    out.flush()
}
