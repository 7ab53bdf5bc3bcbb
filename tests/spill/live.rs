//! A tool reaches a file store while its program runs.

use std::fs;
use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use ringpool::spill::{DeadLetter, ErrorKind, Handle, KeyState, Mode, RedbStore};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use crate::backend::{Backend, File};
use crate::common::wait_until;
use crate::rig::{Rig, spill};

#[test]
fn a_running_program_is_inspected_and_mended() {
    let directory = tempfile::tempdir().unwrap();
    // Longer than a socket's address, where that can be got round.
    let deep = directory
        .path()
        .join("d".repeat(if cfg!(target_os = "linux") { 200 } else { 1 }));
    fs::create_dir(&deep).unwrap();
    let path = deep.join("spill.redb");
    let rig = Rig::paused(spill(RedbStore::open(&path).unwrap()).mode(Mode::Always));
    rig.store(0..5);
    let tool = Handle::open(&path).unwrap();
    assert_eq!(
        tool.list_pending(None, 9).unwrap(),
        rig.handle.list_pending(None, 9).unwrap()
    );

    assert!(tool.bury("4").unwrap());
    let letter = DeadLetter::new("4", 0, "it was buried by an operator");
    wait_until("the hook hears", || {
        rig.seen(|seen| seen.alerts == [letter.clone()])
    });
    assert_eq!(tool.state("4").unwrap(), KeyState::Dead(letter));
    rig.resume();
    wait_until("the others have run", || tool.usage().unwrap().pending == 0);
    assert_eq!(rig.started(), [0, 1, 2, 3]);
    assert_eq!(tool.requeue_all().unwrap(), 1);
    wait_until("it runs", || rig.started() == [0, 1, 2, 3, 4]);

    drop(rig);
    assert_eq!(tool.status().unwrap_err().kind(), ErrorKind::InUse);
    assert!(!deep.join("spill.redb.sock").exists());
    assert_eq!(
        Handle::open(&path).unwrap().state("4").unwrap(),
        KeyState::Done
    );
}

#[test]
fn only_a_client_that_can_write_the_file_is_answered() {
    let file = File::new();
    let socket = file.path().with_extension("redb.sock");
    // What a program that was killed leaves.
    drop(std::os::unix::net::UnixListener::bind(&socket).unwrap());
    let _program = Handle::new(file.open());
    let _idle = [(); 40].map(|()| UnixStream::connect(&socket).unwrap());

    let is_answered = |proof: Option<fs::File>| {
        let mut stream = UnixStream::connect(&socket).unwrap();
        let files = Vec::from_iter(proof.iter().map(AsFd::as_fd));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        // The protocol's version, and a request for the status.
        sendmsg(
            &stream,
            &[IoSlice::new(&[1, 0])],
            &mut control,
            SendFlags::empty(),
        )
        .unwrap();
        drop(stream.shutdown(Shutdown::Write));
        stream.read(&mut [0]).is_ok_and(|count| count > 0)
    };
    assert!(!is_answered(None));
    assert!(!is_answered(Some(fs::File::open(file.path()).unwrap())));
    assert!(!is_answered(Some(tempfile::tempfile().unwrap())));
    let writable = fs::File::options().read(true).write(true).open(file.path());
    assert!(is_answered(Some(writable.unwrap())));
}
