//! Nothing is allocated after the build, by a counting allocator.

use ringpool::{Pipeline, Reason, Stage, Wait};

use crate::common::PATIENCE;
use crate::heap;

/// Panics if its thread has allocated since its first event.
fn watchful<T: ?Sized>() -> impl FnMut(&T) + Send {
    let mut first = None;
    move |_| {
        assert_eq!(
            *first.get_or_insert(heap::allocations()),
            heap::allocations()
        )
    }
}

fn check(pipeline: &Pipeline, mut publish: impl FnMut(usize) -> Result<(), Reason>) {
    let before = heap::allocations();
    for _ in 0..20 {
        (0..50).for_each(|_| publish(2).unwrap());
        assert_eq!(publish(1000), Err(Reason::TooLarge));
        assert!(pipeline.flush(PATIENCE));
    }
    assert_eq!(heap::allocations(), before);
}

#[test]
fn publishing_waiting_sleeping_and_sampling_allocate_nothing() {
    let slots = || {
        Pipeline::slots("test", 32, || 0_u64)
            .stage(Stage::new("a", watchful()))
            .stage(Stage::new("b", watchful()).after(["a"]))
            .sample_latency(3)
            .wait(Wait::Park)
    };
    let (pipeline, mut only) = slots().build().unwrap();
    check(&pipeline, |count| {
        only.publish_many_timeout(count, PATIENCE, |_, _| {})
    });

    let (pipeline, shared) = slots().build_shared().unwrap();
    check(&pipeline, |count| {
        shared
            .clone()
            .publish_many_timeout(count, PATIENCE, |_, _| {})
    });

    let records = Pipeline::bytes("test", 256).stage(Stage::new("a", watchful()));
    let (pipeline, mut writer) = records.build().unwrap();
    check(&pipeline, |len| {
        writer.write_timeout(len, PATIENCE, |_| len)
    });
}
