//! The program's end of the socket.

use std::collections::VecDeque;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::wire::{Request, Wire};
use super::{VERSION, at_address};
use crate::spill::store::{Record, Remedy};
use crate::spill::{Entry, Error, ErrorKind, Handle, beside};

/// How long a client that has shown its right may take over a read or a write.
const TIMEOUT: Duration = Duration::from_secs(2);
/// How many connections may wait to show it. The oldest makes room for a new one.
const STRANGERS: usize = 16;
const LONGEST_REQUEST: u64 = 64 << 20;
/// The pause after a failure to wait or to accept, as when the process is out of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

/// Serves until it is dropped.
pub(in crate::spill) struct Server {
    path: PathBuf,
    stop: UnixStream,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Server {
    /// The caller has the store's lock, so a socket that is there is a dead process's.
    pub(in crate::spill) fn start(file: &Path, handle: &Handle) -> io::Result<Self> {
        let (path, store) = (beside(file, ".sock"), fs::metadata(file)?);
        if fs::symlink_metadata(&path).is_ok_and(|found| found.file_type().is_socket()) {
            fs::remove_file(&path)?;
        }
        let listener = at_address(&path, |address| UnixListener::bind(address))?;
        listener.set_nonblocking(true)?;
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        // It tells a client that a program which does not own the file is of its group.
        drop(lchown(&path, None, Some(store.gid())));
        let ((stop, stopped), handle) = (UnixStream::pair()?, handle.clone());
        let thread = thread::Builder::new().name("spill-on-call".to_owned());
        let thread = thread.spawn(move || serve(&listener, &stopped, &store, &handle))?;
        Ok(Self {
            path,
            stop,
            thread: Some(thread),
            process: std::process::id(),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let thread = self.thread.take();
        // In a forked child the socket and the thread are the parent's.
        if self.process != std::process::id() {
            return std::mem::forget(thread);
        }
        drop(fs::remove_file(&self.path));
        drop(self.stop.shutdown(Shutdown::Both));
        drop(thread.map(JoinHandle::join));
    }
}

/// Reads only from connections that have sent something, so that an idle one holds nobody up.
fn serve(listener: &UnixListener, stopped: &UnixStream, store: &Metadata, handle: &Handle) {
    let mut waiting = VecDeque::<UnixStream>::new();
    loop {
        let all = [stopped.as_fd(), listener.as_fd()].into_iter();
        let all = all.chain(waiting.iter().map(AsFd::as_fd));
        let mut all = Vec::from_iter(all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        if poll(&mut all, None).is_err() {
            thread::sleep(PAUSE);
        }
        let is_ready = |fd: &PollFd<'_>| !fd.revents().is_empty();
        let (stops, accepts) = (is_ready(&all[0]), is_ready(&all[1]));
        let client = all[2..].iter().position(is_ready);
        if stops {
            return;
        }
        if let Some(client) = client.and_then(|at| waiting.remove(at)) {
            // A client that has gone, or that breaks the protocol, gets no answer.
            drop(answer(client, store, handle));
        } else if accepts {
            match listener.accept() {
                Ok((client, _)) => waiting.push_front(client),
                Err(_) => thread::sleep(PAUSE),
            }
            waiting.truncate(STRANGERS);
        }
    }
}

/// The version that the client speaks, if it has sent the store's file, open for writing.
fn greeting(client: &UnixStream, store: &Metadata) -> io::Result<Option<u8>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut version, mut control) = ([0], RecvAncillaryBuffer::new(&mut space));
    #[cfg(target_os = "linux")]
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = RecvFlags::DONTWAIT;
    recvmsg(
        client,
        &mut [IoSliceMut::new(&mut version)],
        &mut control,
        flags,
    )?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    let Some(file) = file.map(File::from) else {
        return Ok(None);
    };
    let (sent, mode) = (file.metadata()?, fcntl_getfl(&file)? & OFlags::RWMODE);
    let is_store = (sent.dev(), sent.ino()) == (store.dev(), store.ino());
    Ok((is_store && mode == OFlags::RDWR).then_some(version[0]))
}

fn answer(mut client: UnixStream, store: &Metadata, handle: &Handle) -> io::Result<()> {
    let Some(version) = greeting(&client, store)? else {
        return Ok(());
    };
    client.set_nonblocking(false)?;
    client.set_read_timeout(Some(TIMEOUT))?;
    client.set_write_timeout(Some(TIMEOUT))?;
    let mut request = Vec::new();
    (&client).take(LONGEST_REQUEST).read_to_end(&mut request)?;
    let entry = |(key, position): (String, u128)| Entry {
        position,
        ..Entry::new(Record::new(key, []), 0)
    };
    let answer = match postcard::from_bytes(&request)
        .ok()
        .filter(|_| version == VERSION)
    {
        Some(Request::Status) => encode(handle.status()),
        Some(Request::State(key)) => encode(handle.state(&key)),
        Some(Request::ListPending(after, limit)) => {
            encode(handle.list_pending(after.map(entry).as_ref(), limit))
        }
        Some(Request::ListDead(after, limit)) => {
            encode(handle.list_dead(after.map(entry).as_ref(), limit))
        }
        Some(Request::Requeue(keys)) => encode(handle.mend(Remedy::Requeue, &keys)),
        Some(Request::Remove(keys)) => encode(handle.mend(Remedy::Remove, &keys)),
        Some(Request::Bury(keys, error)) => encode(handle.mend(Remedy::Bury(&error), &keys)),
        None => {
            let own = env!("CARGO_PKG_VERSION");
            let message = format!("the store's program has ringpool {own}; use that release");
            encode::<bool>(Err(Error::new(ErrorKind::Unsupported, message)))
        }
    };
    client.write_all(&answer?)
}

fn encode<T: Wire>(result: Result<T, Error>) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(&result.to_data()).map_err(io::Error::other)
}
