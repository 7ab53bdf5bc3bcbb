//! The CPUs, and what else is known of the machine.

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use core_affinity::CoreId;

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
