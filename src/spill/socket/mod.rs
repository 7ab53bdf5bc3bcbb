//! Lets a tool reach a file store through the program that has it open.
//!
//! Each request has a connection of its own. The client first sends one byte, the protocol's version,
//! with a descriptor of the store's file that is open for writing. So the kernel decides who is
//! served, by the file's permissions at that moment, and the socket itself can be open to all.

mod client;
mod server;
mod wire;

use std::io;
use std::path::Path;

pub(super) use self::client::Client;
pub(super) use self::server::Server;

const VERSION: u8 = 1;

/// Calls `act` with a name for the socket at `path`. An address holds about 100 bytes, so on Linux a
/// longer path is reached through a descriptor of its directory.
fn at_address<R>(path: &Path, act: impl FnOnce(&Path) -> io::Result<R>) -> io::Result<R> {
    #[cfg(target_os = "linux")]
    if let (100.., Some(directory), Some(name)) =
        (path.as_os_str().len(), path.parent(), path.file_name())
    {
        use std::os::fd::AsRawFd;

        let directory = std::fs::File::open(directory)?;
        return act(&Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name));
    }
    act(path)
}
