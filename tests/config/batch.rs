//! Each key of `batch` reaches the pool, on a clock that the test moves.

use std::time::Duration;

use ringpool::{Driver, Failure};

use crate::common::Log;
use crate::config;

/// Submits `tasks`, which weigh their value, to a sink that refuses any batch with a 0. Returns each
/// call of the first minute, with its time in milliseconds.
fn calls(keys: &str, tasks: &[u32]) -> Vec<(u128, Vec<u32>)> {
    let config = config(&format!("workers = 1\ncapacity = 64\nbatch = {{ {keys} }}"));
    let (driver, calls) = (Driver::new(), Log::new());
    let (clock, log) = (driver.clone(), calls.clone());
    let batch = config
        .batch_with_weigh(|task: &u32| *task as usize)
        .unwrap();
    let builder = config.builder().unwrap().driver(&driver);
    let pool = builder.build_batched(batch, move |_| {
        let (clock, log) = (clock.clone(), log.clone());
        move |tasks: &[u32]| {
            log.push((clock.elapsed().as_millis(), tasks.to_vec()));
            if tasks.contains(&0) {
                Err(Failure::retry("down"))
            } else {
                Ok(())
            }
        }
    });
    let pool = pool.unwrap();
    tasks
        .iter()
        .for_each(|&task| _ = pool.submit(task).unwrap());
    driver.advance(Duration::from_secs(60));
    calls.items()
}

#[test]
fn a_batch_closes_by_size_weight_or_time() {
    assert_eq!(
        calls(
            "size = 3, max_bytes = 10, linger = '200ms'",
            &[1, 2, 3, 4, 5, 6]
        ),
        [(0, vec![1, 2, 3]), (0, vec![4, 5]), (200, vec![6])]
    );
}

#[test]
fn a_batch_is_retried_at_its_pauses_until_its_limit() {
    let times = |keys| Vec::from_iter(calls(keys, &[0]).into_iter().map(|call| call.0));
    let fixed = times("size = 1, pause = '1s', retry_for = '3s'");
    assert_eq!(fixed, [0, 1000, 2000, 3000]);

    let growing = times("size = 1, pause = '10ms', max_pause = '1s', retry_for = '50s'");
    let pauses = Vec::from_iter(growing.windows(2).map(|pair| pair[1] - pair[0]));
    assert!(
        pauses[0] <= 10 && (500..=1000).contains(&pauses[20]),
        "{pauses:?}"
    );
}

#[test]
fn what_a_batch_lacks_is_named() {
    for (line, key) in [
        ("", "batch"),
        ("batch = { size = 1, max_bytes = 9 }", "batch.max_bytes"),
        ("batch = { size = 1, max_pause = '1s' }", "batch.max_pause"),
    ] {
        let error = config(&format!("capacity = 1\n{line}"))
            .batch()
            .unwrap_err();
        assert_eq!(error.setting(), key);
    }
}

#[test]
fn a_task_that_always_draws_a_retry_is_isolated() {
    let sent_alone = |keys| calls(keys, &[0, 1]).iter().any(|call| call.1 == [1]);
    assert!(sent_alone("size = 2, isolate_after = '5s'"));
    assert!(!sent_alone("size = 2"));
}

#[test]
fn a_pool_of_handlers_does_not_ignore_a_batch() {
    let builder = config("capacity = 1\nbatch.size = 2").builder().unwrap();
    assert_eq!(builder.build().unwrap_err().setting(), "batch");
}
