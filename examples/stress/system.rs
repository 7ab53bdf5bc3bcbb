//! The process as a whole: its memory, its threads, and whether it has hung.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use anyhow::{Context, Result, ensure};

/// No lifetime comes near this unless something waits for ever.
const HANG: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub(crate) resident_kib: u64,
    pub(crate) threads: u64,
}

impl Footprint {
    /// `None` anywhere but on Linux.
    pub(crate) fn read() -> Result<Option<Self>> {
        if !cfg!(target_os = "linux") {
            return Ok(None);
        }
        let status = fs::read_to_string("/proc/self/status")?;
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            line.and_then(|line| line.split_whitespace().next()?.parse().ok())
                .with_context(|| format!("/proc/self/status has no `{name}`"))
        };
        Ok(Some(Self {
            resident_kib: field("VmRSS:")?,
            threads: field("Threads:")?,
        }))
    }

    /// Reads again, once there are no more threads than in `self`. The kernel counts a thread out a
    /// moment after it can be joined.
    pub(crate) fn back_to(self) -> Result<Option<Self>> {
        let start = Instant::now();
        loop {
            match Self::read()? {
                Some(now) if now.threads > self.threads => {
                    let left = now.threads - self.threads;
                    ensure!(
                        start.elapsed() < HANG / 4,
                        "{left} threads were left behind"
                    );
                    thread::yield_now();
                }
                now => return Ok(now),
            }
        }
    }
}

/// Ends the process if a lifetime hangs, or if any thread panics other than by plan.
pub(crate) struct Watchdog(mpsc::Sender<String>);

impl Watchdog {
    pub(crate) fn start() -> Self {
        // The pool would contain such a panic. Planned ones do not pass through the hook.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            process::exit(1);
        }));
        let (sender, labels) = mpsc::channel();
        thread::spawn(move || {
            let mut current = String::new();
            loop {
                match labels.recv_timeout(HANG) {
                    Ok(label) => current = label,
                    Err(RecvTimeoutError::Timeout) => panic!("no end to {current}"),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Self(sender)
    }

    pub(crate) fn expect_end_of(&self, label: String) {
        self.0
            .send(label)
            .expect("the watchdog outlives its handle");
    }
}
