//! Runs a sequence of operations on a pipeline of records, and on a plain list. The ring must have
//! its exact size, and each stage must see each record once, whole and in order.

#![no_main]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use ringpool::{Driver, EventInfo, Pipeline, Publisher, Reason, Stage};
use ringpool_fuzz::Script;

#[derive(Arbitrary, Debug)]
struct Setup {
    bytes_above_16: u8,
    is_virtual: bool,
    shares_a_thread: bool,
    sample_latency: u8,
}

#[derive(Arbitrary, Debug)]
enum Op {
    Write {
        most: u8,
        spare: u8,
    },
    /// A write whose closure fills what it is lent, and publishes nothing.
    Spoil {
        most: u8,
        how: Spoil,
    },
    Step,
    Flush,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Spoil {
    Fail,
    Panic,
    Overstate,
}

/// What the last stage has seen, and how much of that it has passed on.
#[derive(Default)]
struct Seen {
    records: Vec<Vec<u8>>,
    batched: usize,
}

struct Pair {
    pipeline: Pipeline,
    publisher: Publisher<[u8]>,
    driver: Driver,
    seen: Arc<Mutex<Seen>>,
    size: usize,
    /// The accepted records, as the editing stage should leave them.
    expected: Vec<Vec<u8>>,
}

fn size_of_record(len: usize) -> usize {
    8 + len.next_multiple_of(8)
}

impl Pair {
    fn new(setup: &Setup) -> Self {
        let driver = if setup.is_virtual {
            Driver::new()
        } else {
            Driver::real_time()
        };
        let seen = Arc::<Mutex<Seen>>::default();
        let noted = Arc::clone(&seen);
        let note = move |record: &[u8], info: EventInfo| {
            let mut seen = noted.lock().unwrap();
            assert_eq!(info.sequence, seen.records.len() as u64);
            seen.records.push(record.to_vec());
            if info.ends_batch {
                seen.batched = seen.records.len();
            }
        };
        let bytes = 16 + usize::from(setup.bytes_above_16);
        let thread = if setup.shares_a_thread { "one" } else { "two" };
        let mut builder = Pipeline::bytes("fuzz", bytes)
            .stage(Stage::editing("reverse", <[u8]>::reverse).on_thread("one"))
            .stage(
                Stage::new_with("note", || note)
                    .after(["reverse"])
                    .on_thread(thread),
            )
            .driver(&driver);
        if let one_in @ 1.. = setup.sample_latency % 4 {
            builder = builder.sample_latency(one_in.into());
        }
        let (pipeline, publisher) = builder.build().unwrap();
        driver.run_until_idle();
        Self {
            pipeline,
            publisher,
            driver,
            seen,
            size: bytes / 8 * 8,
            expected: Vec::new(),
        }
    }

    /// The bytes of the records that the last stage has not freed.
    fn used(&self) -> usize {
        let batched = self.seen.lock().unwrap().batched;
        let held = self.expected[batched..].iter();
        held.map(|record| size_of_record(record.len())).sum()
    }

    /// Checks the answer to a request for `most` bytes. `was_lent` says whether its closure ran.
    fn check_room(&self, most: usize, was_lent: bool, outcome: Result<(), Reason>) {
        let needed = size_of_record(most);
        let has_room = self.used() + needed <= self.size;
        // On the virtual clock, a batch is freed a step after its end.
        let is_freeing = || self.pipeline.stats().stages[1].is_busy;
        assert!(was_lent == has_room || has_room && is_freeing());
        if !was_lent {
            let reason = if needed > self.size {
                Reason::TooLarge
            } else {
                Reason::Saturated
            };
            assert_eq!(outcome, Err(reason));
        }
    }

    fn write(&mut self, most: usize, len: usize) {
        let first = self.expected.len() as u8;
        let mut record = Vec::from_iter((0..len).map(|nth| first.wrapping_add(nth as u8)));
        let outcome = self.publisher.try_write(most, |room| {
            assert_eq!(room.len(), most);
            room.fill(0xff);
            room[..len].copy_from_slice(&record);
            len
        });
        self.check_room(most, outcome.is_ok(), outcome);
        record.reverse();
        self.expected.extend(outcome.ok().map(|()| record));
    }

    fn spoil(&mut self, most: usize, how: Spoil) {
        let mut was_lent = false;
        let fill = |room: &mut [u8]| {
            was_lent = true;
            room.fill(0xff);
            match how {
                Spoil::Fail => Err(()),
                Spoil::Panic => resume_unwind(Box::new(())),
                Spoil::Overstate => Ok(most + 1),
            }
        };
        let receive = || self.publisher.receive(most, Duration::ZERO, fill);
        let outcome = catch_unwind(AssertUnwindSafe(receive)).unwrap_or(Ok(Err(())));
        assert!(!matches!(outcome, Ok(Ok(_))));
        self.check_room(most, was_lent, outcome.map(drop));
    }

    fn apply(&mut self, op: Op) {
        match op {
            Op::Write { most, spare } => self.write(most.into(), most.saturating_sub(spare).into()),
            Op::Spoil { most, how } => self.spoil(most.into(), how),
            Op::Step => _ = self.driver.step(),
            Op::Flush => {
                assert!(self.pipeline.flush(Duration::from_secs(20)));
                assert_eq!(self.used(), 0);
            }
        }
    }
}

fuzz_target!(|script: Script<Setup, Op>| {
    let mut pair = Pair::new(&script.setup);
    script.ops.into_iter().for_each(|op| pair.apply(op));
    assert_eq!(pair.pipeline.stats().published, pair.expected.len() as u64);
    drop(pair.pipeline);
    assert_eq!(pair.seen.lock().unwrap().records, pair.expected);
});
