//! The CPUs, and what else is known of the machine.

use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use core_affinity::CoreId;
use crossbeam_utils::CachePadded;

use crate::{clock, stats};

/// The CPUs that the process may use. The main thread, which is never pinned, asks first.
pub fn cpus() -> &'static [usize] {
    static CPUS: LazyLock<Vec<usize>> = LazyLock::new(|| {
        let cores = core_affinity::get_core_ids().unwrap_or_default();
        cores.into_iter().map(|core| core.id).collect()
    });
    &CPUS
}

/// Pins this thread to the `index`th of [`cpus`].
pub fn pin(index: usize) {
    let id = cpus()[index];
    let pinned = core_affinity::set_for_current(CoreId { id });
    assert!(pinned, "cannot pin a thread to CPU {id}");
}

/// The nanoseconds that a cache line takes from the first CPU to the second and back. A hypervisor
/// can change that several times over by moving them.
pub fn distance() -> f64 {
    const TRIPS: u64 = 64;
    let ball = &CachePadded::new(AtomicU64::new(0));
    let play = |side: u64| {
        pin(side as usize);
        let time = |rally: u64| {
            let start = clock::now();
            for trip in rally * TRIPS..(rally + 1) * TRIPS {
                while ball.load(Relaxed) != 2 * trip + side {}
                ball.store(2 * trip + side + 1, Relaxed);
            }
            clock::now() - start
        };
        Vec::from_iter((0..15).map(time))
    };
    thread::scope(|scope| {
        scope.spawn(|| play(1));
        let times = scope.spawn(|| play(0)).join().expect("it can be pinned");
        stats::fine_median(times) / TRIPS as f64
    })
}

pub fn cpu_model() -> Option<String> {
    let info = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

/// The first line of `program --version`, if the program is installed.
pub fn version(program: &str) -> Option<String> {
    let mut command = Command::new(program);
    let output = command
        .arg("--version")
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    Some(text.lines().next()?.to_owned())
}
