//! Replays, step for step, what the JDK's `ThreadPoolExecutor` was recorded doing.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::{Latch, Log, assert_ledger, comes_true};
use ringpool::policy::{Abort, Discard, DiscardOldest, Inline, Policy};
use ringpool::{Admission, Driver, Loss, Pool, Reason, State, Wait};

const HOUR: Duration = Duration::from_secs(3600);

/// A pool whose tasks are ids, and block until they are told to finish.
struct Replay {
    pool: Pool<u32, Box<dyn Policy<u32>>>,
    running: Arc<Mutex<BTreeMap<u32, Latch>>>,
    lost: Log<(u32, Loss)>,
    submitted: u64,
    finished: u64,
    /// With one, step `n` of the scenario is taken at second `n`.
    driver: Option<Driver>,
}

/// When each task that the scenario finishes does so, on a driver's clock.
fn finish_times(steps: &[&str]) -> HashMap<u32, Duration> {
    let finish = |(second, step): (u64, &&str)| {
        let (id, _) = step.strip_prefix("finish ")?.split_once(' ')?;
        Some((id.parse().unwrap(), Duration::from_secs(second)))
    };
    (0..).zip(steps).filter_map(finish).collect()
}

fn list(ids: impl IntoIterator<Item = u32>) -> String {
    let ids: Vec<_> = ids.into_iter().map(|id| id.to_string()).collect();
    if ids.is_empty() {
        "-".to_owned()
    } else {
        ids.join(",")
    }
}

impl Replay {
    fn new(scenario: &[&str], wait: Wait, driver: Option<Driver>) -> Self {
        let fields: HashMap<_, _> = scenario[0]
            .split(' ')
            .filter_map(|f| f.split_once('='))
            .collect();
        let size = |name| fields[name].parse().unwrap();
        let policy: Box<dyn Policy<u32>> = match fields["policy"] {
            "abort" => Box::new(Abort),
            "caller-runs" => Box::new(Inline(|_| {})),
            "discard" => Box::new(Discard),
            "discard-oldest" => Box::new(DiscardOldest),
            other => panic!("unknown policy {other}"),
        };
        let (running, lost) = (Arc::<Mutex<BTreeMap<_, _>>>::default(), Log::new());
        let (started, losses) = (Arc::clone(&running), lost.clone());
        let (clock, ends) = (driver.clone(), finish_times(scenario));
        let pool = (driver.iter().fold(Pool::builder("jdk"), |builder, driver| {
            builder.driver(driver)
        }))
        .core(size("core"))
        .max(size("max"))
        .capacity(size("capacity"))
        .lazy_start(true)
        .keep_alive(HOUR)
        .wait(wait)
        .policy(policy)
        .on_loss(move |id, why| losses.push((id, why)))
        .build_with(move |_| {
            let (started, clock, ends) = (Arc::clone(&started), clock.clone(), ends.clone());
            move |id| {
                let finish = Latch::default();
                started.lock().unwrap().insert(id, finish.clone());
                match &clock {
                    Some(clock) => clock.spend(*ends.get(&id).unwrap_or(&HOUR) - clock.elapsed()),
                    None => finish.wait(),
                }
            }
        })
        .unwrap();
        Self {
            pool,
            running,
            lost,
            submitted: 0,
            finished: 0,
            driver,
        }
    }

    fn submit(&mut self, id: u32) -> String {
        self.submitted += 1;
        let earlier = self.lost.len();
        let outcome = self.pool.submit(id).map_err(|refused| refused.reason());
        match (outcome, &self.lost.items()[earlier..]) {
            (Ok(Admission::Accepted), []) => "accepted".to_owned(),
            (Ok(Admission::Accepted), [(old, Loss::Evicted)]) => format!("evicted:{old}"),
            (Ok(Admission::RanInCaller), []) => "ran-in-caller".to_owned(),
            (Ok(Admission::Discarded), [(new, Loss::Discarded)]) if *new == id => {
                "discarded".to_owned()
            }
            (Err(Reason::Saturated), []) => "saturated".to_owned(),
            (Err(Reason::Closing), []) => "closing".to_owned(),
            other => format!("{other:?}"),
        }
    }

    fn state(&self) -> String {
        let stats = self.pool.stats();
        let running = list(self.running.lock().unwrap().keys().copied());
        let terminated = self.pool.state() == State::Terminated;
        format!(
            "workers={} running={running} queued={} terminated={terminated}",
            stats.workers, stats.queued
        )
    }

    fn step(&mut self, line: &str, context: &str) {
        let (step, expected) = line.split_once(" | ").unwrap();
        if let Some(driver) = &self.driver {
            driver.advance(Duration::from_secs(driver.elapsed().as_secs() + 1) - driver.elapsed());
        }
        match step.split(' ').collect::<Vec<_>>()[..] {
            ["submit", id, outcome] => {
                assert_eq!(self.submit(id.parse().unwrap()), outcome, "{context}")
            }
            ["finish", id] => {
                self.running
                    .lock()
                    .unwrap()
                    .remove(&id.parse().unwrap())
                    .unwrap()
                    .open();
                self.finished += 1;
            }
            ["resize", core, max] => self
                .pool
                .resize(core.parse().unwrap(), max.parse().unwrap())
                .unwrap(),
            ["expire"] => self.pool.set_keep_alive(Duration::from_millis(1)),
            ["shutdown"] => self.pool.shutdown(),
            ["shutdown-now", ids] => assert_eq!(list(self.pool.shutdown_now()), ids, "{context}"),
            _ => panic!("unknown step: {context}"),
        }
        let agrees = || self.pool.stats().completed == self.finished && self.state() == expected;
        let settled = match &self.driver {
            Some(driver) => {
                driver.advance(Duration::from_millis(1));
                agrees()
            }
            None => comes_true(agrees),
        };
        assert!(settled, "{context}: the state is {}", self.state());
        assert_ledger(&self.pool.stats());
        assert_eq!(self.pool.stats().submitted, self.submitted, "{context}");
        if step == "expire" {
            self.pool.set_keep_alive(HOUR);
        }
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        _ = self.pool.shutdown_now();
        self.running.lock().unwrap().values().for_each(Latch::open);
    }
}

/// Set `JDK_SCENARIOS` to the path of another recording to replay that one.
fn replay_all(wait: Wait, is_driven: bool) {
    let recording = match std::env::var_os("JDK_SCENARIOS") {
        Some(path) => std::fs::read_to_string(path).unwrap(),
        None => include_str!("scenarios.txt").to_owned(),
    };
    let lines = Vec::from_iter(recording.lines());
    assert!(!lines.is_empty(), "the recording has no scenario");
    let mut first = 1;
    for scenario in lines.chunk_by(|_, next| !next.starts_with("pool ")) {
        let mut replay = Replay::new(scenario, wait, is_driven.then(Driver::new));
        for (number, line) in (first..)
            .zip(scenario)
            .skip(1)
            .filter(|(_, line)| !line.is_empty())
        {
            replay.step(line, &format!("line {number}: {line}"));
        }
        first += scenario.len();
    }
}

#[test]
fn every_scenario_replays_under_the_default_wait() {
    replay_all(Wait::default(), false);
}

#[test]
fn every_scenario_replays_with_workers_that_park_at_once() {
    replay_all(Wait::Park, false);
}

#[test]
fn every_scenario_replays_on_a_driver() {
    replay_all(Wait::default(), true);
}
