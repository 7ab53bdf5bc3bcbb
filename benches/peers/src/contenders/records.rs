//! Rings of records, each of 24 to 216 bytes with a task's value in front. The reader reads them whole.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crossbeam_utils::CachePadded;
use ringpool::{Pipeline, Stage, Wait};

use super::{Contender, Offer, Sender};
use crate::measures::Measure;
use crate::tasks::Task;
use crate::threads;

const BYTES: usize = 256 << 10;
const SHORTEST: usize = 24;
const LONGEST: usize = 216;

pub fn all<M: Measure>(measure: M) -> [Contender<M::Output>; 3] {
    let ours = Contender::new("ringpool", move |span| {
        let (_pipeline, mut publisher) = Pipeline::bytes("bench", BYTES)
            .stage(Stage::new("read", read::<M::Task>))
            .wait(Wait::Spin)
            .build()?;
        let sender = sender(move |len, value| {
            (publisher.try_write(len, |record| write(record, value))).is_ok()
        });
        measure.run(vec![sender], span)
    });
    [
        ours,
        logbuf("nexus-logbuf", false, measure),
        logbuf("nexus-logbuf, pausing", true, measure),
    ]
}

fn logbuf<M: Measure>(name: &'static str, pause: bool, measure: M) -> Contender<M::Output> {
    Contender::new(name, move |span| {
        let (mut producer, consumer) = nexus_logbuf::queue::spsc::new(BYTES);
        let stop = &CachePadded::new(AtomicBool::new(false));
        let work = move || {
            // Out of the boxed closure, so that its index can stay in a register.
            let mut consumer = consumer;
            loop {
                match consumer.try_claim() {
                    Some(record) => read::<M::Task>(&record),
                    None if stop.load(Relaxed) => break,
                    None if pause => spin_loop(),
                    None => {}
                }
            }
        };
        let sender = sender(move |len, value| {
            let Ok(mut record) = producer.try_claim(len) else {
                return false;
            };
            write(&mut record, value);
            record.commit();
            true
        });
        thread::scope(|scope| {
            threads::spawn(scope, Box::new(work));
            let result = measure.run(vec![sender], span);
            stop.store(true, Relaxed);
            result
        })
    })
}

/// `offer` is given a record's length and value. The lengths go through their whole range.
fn sender<T: Task>(mut offer: impl FnMut(usize, u64) -> bool + Send) -> impl Sender<T> {
    let mut len = SHORTEST;
    Offer(move |task: T| {
        let is_taken = offer(len, task.words()[0]);
        if is_taken {
            len += 37;
            if len > LONGEST {
                len -= LONGEST - SHORTEST + 1;
            }
        }
        is_taken
    })
}

/// Copies a message in, as a `recv` would.
#[inline]
fn write(record: &mut [u8], value: u64) -> usize {
    static MESSAGE: [u8; LONGEST] = [1; LONGEST];
    let (front, body) = record.split_at_mut(8);
    front.copy_from_slice(&value.to_le_bytes());
    body.copy_from_slice(&black_box(&MESSAGE)[..body.len()]);
    record.len()
}

#[inline]
fn read<T: Task>(record: &[u8]) {
    let (words, _) = record.as_chunks();
    let last = u64::from_le_bytes(*record.last_chunk().expect("it has 24 bytes"));
    let body = (words[1..].iter()).fold(last, |all, word| all | u64::from_le_bytes(*word));
    assert!(body == u64::from_le_bytes([1; 8]), "a record was damaged");
    T::new(u64::from_le_bytes(words[0])).run();
}
