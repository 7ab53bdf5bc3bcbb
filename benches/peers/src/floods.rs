//! The ways in which a producer floods a queue.

use std::ops::Range;
use std::thread;

use crate::contenders::Sender;
use crate::tasks::Task;

/// How a producer gets tasks into a queue that is often full.
pub trait Flood: Copy + Send + Sync + 'static {
    fn send<T: Task>(sender: &mut impl Sender<T>, values: Range<u64>);
}

/// One task at a time, retrying at once when refused.
#[derive(Clone, Copy)]
pub struct Retrying;

impl Flood for Retrying {
    fn send<T: Task>(sender: &mut impl Sender<T>, values: Range<u64>) {
        for value in values {
            sender.put(T::new(value));
        }
    }
}

/// One task at a time, yielding the CPU when refused.
#[derive(Clone, Copy)]
pub struct Yielding;

impl Flood for Yielding {
    fn send<T: Task>(sender: &mut impl Sender<T>, values: Range<u64>) {
        for value in values {
            while !sender.offer(T::new(value)) {
                thread::yield_now();
            }
        }
    }
}

/// One task at a time, through the contender's own wait for room.
#[derive(Clone, Copy)]
pub struct Blocking;

impl Flood for Blocking {
    fn send<T: Task>(sender: &mut impl Sender<T>, values: Range<u64>) {
        for value in values {
            sender.put_blocking(T::new(value));
        }
    }
}

/// `N` tasks at a time, retrying at once when refused.
#[derive(Clone, Copy)]
pub struct Batches<const N: usize>;

impl<const N: usize> Flood for Batches<N> {
    fn send<T: Task>(sender: &mut impl Sender<T>, values: Range<u64>) {
        for first in values.clone().step_by(N) {
            sender.put_batch(first..values.end.min(first + N as u64));
        }
    }
}
