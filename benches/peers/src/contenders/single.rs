//! Peers that allow only one producer, and so need no locked instruction.

use std::hint::spin_loop;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crossbeam_utils::CachePadded;
use disruptor::wait_strategies::WaitStrategy;
use disruptor::{
    BusySpin, BusySpinWithSpinLoopHint, Producer, SingleConsumerBarrier, SingleProducer,
};
use nexus_queue::spsc;
use rtrb::{Consumer, RingBuffer};

use super::{CAPACITY, Contender, Sender, queues};
use crate::measures::Measure;
use crate::tasks::Task;
use crate::threads;

/// The beginnings of their names.
pub const NAMES: &[&str] = &["single-producer disruptor", "rtrb", "nexus-queue"];

/// Each of them in each of its forms. Which is best depends on the measure and the CPU.
pub fn all<M: Measure>(measure: M) -> impl Iterator<Item = Contender<M::Output>> {
    disruptor(measure)
        .into_iter()
        .chain(rtrb(measure))
        .chain(nexus(measure))
}

/// The single-producer Disruptor under each of its busy spins.
pub fn disruptor<M: Measure>(measure: M) -> [Contender<M::Output>; 2] {
    fn waiting<M: Measure>(
        name: &'static str,
        wait: impl WaitStrategy + 'static,
        measure: M,
    ) -> Contender<M::Output> {
        let contender = Contender::new(name, move |span| {
            let producer = disruptor::build_single_producer(CAPACITY, || M::Task::new(0), wait)
                .handle_events_with(|task: &M::Task, _, _| task.run())
                .build();
            measure.run(vec![producer], span)
        });
        contender.single_producer()
    }
    let pausing = BusySpinWithSpinLoopHint;
    [
        waiting("single-producer disruptor", BusySpin, measure),
        waiting("single-producer disruptor, pausing", pausing, measure),
    ]
}

impl<T: Task> Sender<T> for SingleProducer<T, SingleConsumerBarrier> {
    #[inline]
    fn offer(&mut self, task: T) -> bool {
        self.try_publish(|slot| *slot = task).is_ok()
    }

    #[inline]
    fn put_batch(&mut self, values: Range<u64>) {
        queues::publish_batch(self, values);
    }
}

/// rtrb, read a task or a chunk at a time, with and without a pause instruction between polls.
pub fn rtrb<M: Measure>(measure: M) -> [Contender<M::Output>; 4] {
    let ring = RingBuffer::new;
    [
        polling("rtrb, pop", ring, run_one, false, measure),
        polling("rtrb, pop, pausing", ring, run_one, true, measure),
        polling("rtrb, chunks", ring, run_chunk, false, measure),
        polling("rtrb, chunks, pausing", ring, run_chunk, true, measure),
    ]
}

/// nexus-queue's single-producer ring, likewise. It has no batches.
pub fn nexus<M: Measure>(measure: M) -> [Contender<M::Output>; 2] {
    let ring = spsc::ring_buffer;
    let run = |consumer: &mut spsc::Consumer<M::Task>| consumer.pop().map(M::Task::run).is_some();
    [
        polling("nexus-queue", ring, run, false, measure),
        polling("nexus-queue, pausing", ring, run, true, measure),
    ]
}

impl<T: Task> Sender<T> for spsc::Producer<T> {
    #[inline]
    fn offer(&mut self, task: T) -> bool {
        self.push(task).is_ok()
    }
}

/// `poll` says whether it found a task.
fn polling<M: Measure, P: Sender<M::Task> + 'static, C: Send + 'static>(
    name: &'static str,
    ring: fn(usize) -> (P, C),
    poll: impl Fn(&mut C) -> bool + Copy + Send + 'static,
    pause: bool,
    measure: M,
) -> Contender<M::Output> {
    let contender = Contender::new(name, move |span| {
        let (producer, consumer) = ring(CAPACITY);
        let stop = &CachePadded::new(AtomicBool::new(false));
        let work = move || {
            // Out of the boxed closure, so that its cached indices can stay in registers.
            let mut consumer = consumer;
            loop {
                match poll(&mut consumer) {
                    true => {}
                    false if stop.load(Relaxed) => break,
                    false if pause => spin_loop(),
                    false => {}
                }
            }
        };
        thread::scope(|scope| {
            threads::spawn(scope, Box::new(work));
            let result = measure.run(vec![producer], span);
            stop.store(true, Relaxed);
            result
        })
    });
    contender.single_producer()
}

#[inline]
fn run_one<T: Task>(consumer: &mut Consumer<T>) -> bool {
    consumer.pop().map(T::run).is_ok()
}

#[inline]
fn run_chunk<T: Task>(consumer: &mut Consumer<T>) -> bool {
    // A chunk's slots are freed together, so one of the whole ring would idle the producer.
    let count = consumer.slots().min(CAPACITY / 4);
    if count == 0 {
        return false;
    }
    let chunk = consumer.read_chunk(count).expect("they were just counted");
    let (first, second) = chunk.as_slices();
    first.iter().chain(second).for_each(|task| task.run());
    chunk.commit_all();
    true
}

impl<T: Task> Sender<T> for rtrb::Producer<T> {
    #[inline]
    fn offer(&mut self, task: T) -> bool {
        self.push(task).is_ok()
    }

    #[inline]
    fn put_batch(&mut self, values: Range<u64>) {
        loop {
            if let Ok(chunk) = self.write_chunk_uninit((values.end - values.start) as usize) {
                chunk.fill_from_iter(values.map(T::new));
                return;
            }
        }
    }
}
