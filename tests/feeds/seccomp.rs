//! Feeds in a process that may not call `membarrier`. Each test has a process of its own, since a
//! process registers for that call only once.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};

use crate::common::alone;
use crate::recorder::*;
use crate::threads::{drain_and_close_under_a_producer, sleep_between_bursts};

/// Makes the call fail on this thread, and on those that it starts.
#[allow(unsafe_code)]
fn forbid_membarrier() {
    let step = |code: u32, k, jf| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let refuse = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_membarrier as u32, 1),
        step(BPF_RET | BPF_K, refuse, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let (mode, on, unused) = (libc::SECCOMP_MODE_FILTER as usize, 1_usize, 0_usize);
    // SAFETY: the filter outlives the call that copies it, and the others take no pointer.
    let is_refused = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) == 0
            && libc::syscall(libc::SYS_membarrier, 0, 0, 0) == -1
    };
    assert!(is_refused, "{}", io::Error::last_os_error());
}

#[test]
fn feeds_work_where_membarrier_is_forbidden() {
    alone(|| {
        forbid_membarrier();
        sleep_between_bursts();
        (0..12).for_each(drain_and_close_under_a_producer);
    });
}

#[test]
fn feeds_work_where_membarrier_is_forbidden_after_the_first_was_opened() {
    alone(|| {
        drop(Rig::threaded(single(1), Recorder::new()).feed(1).unwrap());
        forbid_membarrier();
        sleep_between_bursts();
        (0..3).for_each(drain_and_close_under_a_producer);
    });
}
