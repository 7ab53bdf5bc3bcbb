//! The tool's end of the socket: a store that is another process's.

use std::fs::{self, File};
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::wire::{Request, Wire};
use super::{VERSION, at_address};
use crate::spill::store::{Claim, Record, Remedy, Settlement, Store};
use crate::spill::{Entry, Error, ErrorKind, KeyState, Status, beside};

/// After a failed write the program reads its whole file again, and answers only then.
const TIMEOUT: Duration = Duration::from_secs(60);

pub(in crate::spill) struct Client {
    path: PathBuf,
}

impl Client {
    pub(in crate::spill) fn connect(path: &Path) -> Result<Self, Error> {
        let mut client = Self {
            path: path.canonicalize().unwrap_or_else(|_| path.to_owned()),
        };
        client.status().map(|_| client)
    }

    fn ask<T: Wire>(&self, request: &Request) -> Result<T, Error> {
        let socket = beside(&self.path, ".sock");
        let answer = self.exchange(&socket, request).and_then(|answer| {
            postcard::from_bytes(&answer).map_err(|_| io::Error::other("it gave no answer"))
        });
        answer.map_or_else(
            |error| {
                let message = format!(
                    "it is open in a program that does not answer at {} ({error}); try again once \
                     the program has started, or stop it",
                    socket.display()
                );
                Err(Error::new(ErrorKind::InUse, message).in_store(self.path.display()))
            },
            Result::from_data,
        )
    }

    fn exchange(&self, socket: &Path, request: &Request) -> io::Result<Vec<u8>> {
        let file = File::options().read(true).write(true).open(&self.path)?;
        check_owner(socket, &file)?;
        let mut stream = at_address(socket, |address| UnixStream::connect(address))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (files, mut control) = ([file.as_fd()], SendAncillaryBuffer::new(&mut space));
        control.push(SendAncillaryMessage::ScmRights(&files));
        sendmsg(
            &stream,
            &[IoSlice::new(&[VERSION])],
            &mut control,
            SendFlags::empty(),
        )?;
        stream.write_all(&postcard::to_stdvec(request).map_err(io::Error::other)?)?;
        stream.shutdown(Shutdown::Write)?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer)?;
        Ok(answer)
    }
}

/// The server is given the file. Whoever can make a socket beside it could as well replace it,
/// except in a directory such as `/tmp`. There the socket must be of someone who may write the file.
fn check_owner(socket: &Path, file: &File) -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    const GROUP_WRITES: u32 = 0o020;

    let (found, file) = (fs::symlink_metadata(socket)?, file.metadata()?);
    let is_trusted = fs::metadata(socket.parent().unwrap_or(socket))?.mode() & STICKY == 0
        || [0, file.uid()].contains(&found.uid())
        || found.gid() == file.gid() && file.mode() & GROUP_WRITES != 0;
    if !(found.file_type().is_socket() && is_trusted) {
        return Err(io::Error::other("it is not a socket of the file's users"));
    }
    Ok(())
}

fn mark(entry: Option<&Entry>) -> Option<(String, u128)> {
    entry.map(|entry| (entry.record.key.clone(), entry.position))
}

fn unsupported<R>() -> Result<R, Error> {
    let message = "only the program that has the store open can store or run its tasks";
    Err(Error::new(ErrorKind::Unsupported, message))
}

impl Store for Client {
    fn append(&mut self, _: &[Record]) -> Result<Vec<bool>, Error> {
        unsupported()
    }

    fn claim(&mut self, _: usize, _: usize) -> Result<Claim, Error> {
        unsupported()
    }

    fn settle(&mut self, _: &[Settlement]) -> Result<(), Error> {
        unsupported()
    }

    fn state(&mut self, key: &str) -> Result<KeyState, Error> {
        self.ask(&Request::State(key.to_owned()))
    }

    fn status(&mut self) -> Result<Status, Error> {
        self.ask(&Request::Status)
    }

    fn list_pending(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        self.ask(&Request::ListPending(mark(after), limit))
    }

    fn list_dead(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        self.ask(&Request::ListDead(mark(after), limit))
    }

    fn mend(&mut self, remedy: Remedy<'_>, keys: &[String]) -> Result<Vec<bool>, Error> {
        self.ask(&match remedy {
            Remedy::Requeue => Request::Requeue(keys.to_vec()),
            Remedy::Remove => Request::Remove(keys.to_vec()),
            Remedy::Bury(error) => Request::Bury(keys.to_vec(), error.to_owned()),
        })
    }
}
