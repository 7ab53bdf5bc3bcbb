//! Peers that carry a task as a value, with no closure and no allocation, from any number of
//! producers.

use std::hint::spin_loop;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;
use disruptor::wait_strategies::WaitStrategy;
use disruptor::{
    BusySpin, BusySpinWithSpinLoopHint, MultiProducer, Producer, SingleConsumerBarrier,
};

use super::{CAPACITY, Contender, Offer, Sender};
use crate::measures::Measure;
use crate::tasks::Task;
use crate::threads;

/// The ring alone, polled by threads that never sleep. Whether a pause instruction between polls
/// helps depends on the measure and the CPU, so both ways run.
pub fn bare<M: Measure>(measure: M) -> [Contender<M::Output>; 2] {
    let polling = |name, pause| {
        Contender::new(name, move |span| {
            let ring = ArrayQueue::<M::Task>::new(CAPACITY);
            let stop = CachePadded::new(AtomicBool::new(false));
            let (ring, stop) = (&ring, &stop);
            thread::scope(|scope| {
                for _ in 0..measure.threads().workers {
                    threads::spawn(
                        scope,
                        Box::new(move || {
                            loop {
                                match ring.pop() {
                                    Some(task) => task.run(),
                                    None if stop.load(Relaxed) => break,
                                    None if pause => spin_loop(),
                                    None => {}
                                }
                            }
                        }),
                    );
                }
                let result = measure.run_shared(Offer(move |task| ring.push(task).is_ok()), span);
                stop.store(true, Relaxed);
                result
            })
        })
    };
    [
        polling("bare ArrayQueue", false),
        polling("bare ArrayQueue, pausing", true),
    ]
}

/// The multi-producer Disruptor under each of its busy spins. It has one consumer, because several
/// would each see every event.
pub fn disruptor<M: Measure>(measure: M) -> [Contender<M::Output>; 2] {
    fn waiting<M: Measure>(
        name: &'static str,
        wait: impl WaitStrategy + 'static,
        measure: M,
    ) -> Contender<M::Output> {
        Contender::new(name, move |span| {
            let producer = disruptor::build_multi_producer(CAPACITY, || M::Task::new(0), wait)
                .handle_events_with(|task: &M::Task, _, _| task.run())
                .build();
            measure.run_shared(producer, span)
        })
    }
    [
        waiting("multi-producer disruptor", BusySpin, measure),
        waiting(
            "multi-producer disruptor, pausing",
            BusySpinWithSpinLoopHint,
            measure,
        ),
    ]
}

impl<T: Task> Sender<T> for MultiProducer<T, SingleConsumerBarrier> {
    #[inline]
    fn offer(&mut self, task: T) -> bool {
        self.try_publish(|slot| *slot = task).is_ok()
    }

    #[inline]
    fn put_batch(&mut self, values: Range<u64>) {
        publish_batch(self, values);
    }
}

/// Writes the tasks straight into a Disruptor's slots.
#[inline]
pub fn publish_batch<T: Task>(producer: &mut impl Producer<T>, values: Range<u64>) {
    producer.batch_publish((values.end - values.start) as usize, |slots| {
        for (slot, value) in slots.zip(values) {
            *slot = T::new(value);
        }
    });
}

/// A bounded channel, with threads that block in `recv`.
pub fn channel<M: Measure>(measure: M) -> Contender<M::Output> {
    Contender::new("crossbeam-channel", move |span| {
        let (sender, receiver) = crossbeam_channel::bounded::<M::Task>(CAPACITY);
        thread::scope(|scope| {
            for _ in 0..measure.threads().workers {
                let receiver = receiver.clone();
                let work = move || receiver.into_iter().for_each(Task::run);
                threads::spawn(scope, Box::new(work));
            }
            measure.run_shared(sender, span)
        })
    })
}

impl<T: Task> Sender<T> for crossbeam_channel::Sender<T> {
    #[inline]
    fn offer(&mut self, task: T) -> bool {
        self.try_send(task).is_ok()
    }

    #[inline]
    fn put_blocking(&mut self, task: T) {
        self.send(task).expect("the receivers outlive the senders");
    }
}
