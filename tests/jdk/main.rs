//! Replays, step for step, what the JDK's `ThreadPoolExecutor` was recorded doing.

#[path = "../common/mod.rs"]
mod common;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::{Latch, Log, assert_ledger, comes_true};
use ringpool::policy::{Abort, Discard, DiscardOldest, Inline, Policy};
use ringpool::{Admission, Loss, Pool, Reason, State, Wait};

const HOUR: Duration = Duration::from_secs(3600);

/// A pool whose tasks are ids, and block until they are told to finish.
struct Replay {
    pool: Pool<u32, Box<dyn Policy<u32>>>,
    running: Arc<Mutex<BTreeMap<u32, Latch>>>,
    lost: Log<(u32, Loss)>,
    finished: u64,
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
    fn new(header: &str, wait: Wait) -> Self {
        let fields: HashMap<_, _> = header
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
        let pool = Pool::builder("jdk")
            .core(size("core"))
            .max(size("max"))
            .capacity(size("capacity"))
            .lazy_start(true)
            .keep_alive(HOUR)
            .wait(wait)
            .policy(policy)
            .on_loss(move |id, why| losses.push((id, why)))
            .build_with(move |_| {
                let started = Arc::clone(&started);
                move |id| {
                    let finish = Latch::default();
                    started.lock().unwrap().insert(id, finish.clone());
                    finish.wait();
                }
            })
            .unwrap();
        Self {
            pool,
            running,
            lost,
            finished: 0,
        }
    }

    fn submit(&self, id: u32) -> String {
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
        let settled =
            comes_true(|| self.pool.stats().completed == self.finished && self.state() == expected);
        assert!(settled, "{context}: the state is {}", self.state());
        assert_ledger(&self.pool.stats());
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
fn replay_all(wait: Wait) {
    let recording = match std::env::var_os("JDK_SCENARIOS") {
        Some(path) => std::fs::read_to_string(path).unwrap(),
        None => include_str!("scenarios.txt").to_owned(),
    };
    let mut replay = None;
    for (index, line) in recording.lines().enumerate() {
        if line.starts_with("pool ") {
            replay = Some(Replay::new(line, wait));
        } else if !line.is_empty() {
            replay
                .as_mut()
                .unwrap()
                .step(line, &format!("line {}: {line}", index + 1));
        }
    }
    assert!(replay.is_some(), "the recording has no scenario");
}

#[test]
fn every_scenario_replays_under_the_default_wait() {
    replay_all(Wait::default());
}

#[test]
fn every_scenario_replays_with_workers_that_park_at_once() {
    replay_all(Wait::Park);
}
