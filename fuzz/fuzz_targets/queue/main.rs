//! Runs a sequence of operations on a queue of any kind and on a model, and compares every answer.

#![no_main]

mod engine;
mod model;

use std::cell::RefCell;
use std::rc::Rc;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use ringpool_fuzz::Script;

use crate::engine::clock::{Clock, NEVER, NOW};
use crate::engine::queue::{Entry, Meta, Queue};
use crate::engine::settings::Settings;
use crate::model::Model;

#[derive(Arbitrary, Debug)]
struct Kind {
    /// `None` is unbounded, and 0 is the hand-off.
    capacity: Option<u8>,
    levels: u8,
    delays: bool,
    deadlines: bool,
}

impl Kind {
    fn settings(&self) -> Settings {
        let mut settings = Settings::new("fuzz".to_owned());
        settings.capacity = self.capacity.map(|capacity| usize::from(capacity % 40));
        settings.deadlines = self.deadlines;
        if settings.capacity != Some(0) {
            settings.levels = 1 + usize::from(self.levels % 4);
            settings.delays = self.delays;
        }
        settings
    }
}

#[derive(Arbitrary, Debug)]
enum Op {
    Push(Terms),
    PushEvicting(Terms),
    Pop,
    PopDelayed,
    ReleaseDue,
    PassTime(u8),
    /// Notes what is queued, as a flush does.
    Mark,
}

#[derive(Arbitrary, Debug)]
struct Terms {
    priority: u8,
    delay: Option<u8>,
}

/// How many times each task has been dropped.
type Drops = Rc<RefCell<Vec<u8>>>;

struct Task(usize, Drops);

impl Drop for Task {
    fn drop(&mut self) {
        self.1.borrow_mut()[self.0] += 1;
    }
}

fn id(entry: Entry<Task>) -> usize {
    entry.task.0
}

/// The queue's marks, and the tasks that they stand for.
struct Mark {
    ready: (Vec<u64>, Vec<usize>),
    delayed: (u64, Vec<usize>),
}

struct Pair {
    settings: Settings,
    queue: Queue<Task>,
    model: Model,
    drops: Drops,
    mark: Option<Mark>,
}

impl Pair {
    /// A new task, with its level and when it is due.
    fn entry(&self, terms: &Terms) -> (Entry<Task>, usize, Option<u64>) {
        let task = Task(self.drops.borrow().len(), Rc::clone(&self.drops));
        self.drops.borrow_mut().push(0);
        let level = usize::from(terms.priority) % self.settings.levels;
        let delay = terms.delay.filter(|_| self.settings.delays);
        let due = delay.map(|delay| NOW.get() + 1 + u64::from(delay));
        let meta = self.settings.needs_meta().then(|| Meta {
            ready: due.unwrap_or(NOW.get()),
            deadline: NEVER,
            priority: level as u8,
            delayed: due.is_some(),
            receipt: None,
        });
        (Entry { task, meta }, level, due)
    }

    fn apply(&mut self, op: &Op) {
        match op {
            Op::Push(terms) => {
                let (entry, level, due) = self.entry(terms);
                let expected = self.model.push(entry.task.0, level, due);
                assert_eq!(self.queue.push(entry).map_err(id), expected);
            }
            Op::PushEvicting(terms) => {
                let (entry, level, due) = self.entry(terms);
                let expected = self.model.push_evicting(entry.task.0, level, due);
                let pushed = self.queue.push_evicting(entry);
                assert_eq!(pushed.map(|victim| victim.map(id)).map_err(id), expected);
            }
            Op::Pop => assert_eq!(self.queue.pop().map(id), self.model.pop(NOW.get())),
            Op::PopDelayed => {
                assert_eq!(self.queue.pop_delayed().map(id), self.model.pop_delayed());
            }
            Op::ReleaseDue => {
                self.queue.release_due();
                self.model.release_due(NOW.get());
            }
            Op::PassTime(span) => NOW.set(NOW.get() + u64::from(*span)),
            Op::Mark => {
                self.mark = self.queue.ranked().map(|ranked| Mark {
                    ready: (ranked.marks(), self.model.ready().collect()),
                    delayed: (ranked.delayed_mark(), self.model.delayed().collect()),
                });
            }
        }
    }

    fn compare(&self) {
        let Self { queue, model, .. } = self;
        let ready = model.ready().count();
        assert_eq!((queue.len(), queue.ready_len()), (model.len(), ready));
        assert_eq!(queue.is_empty(), model.len() == 0);
        assert_eq!(queue.has_ready(), ready > 0);
        let next_due = model.timers.first().map_or(NEVER, |timer| timer.due);
        assert_eq!(queue.next_due(), next_due);

        if let Some((ranked, Mark { ready, delayed })) = queue.ranked().zip(self.mark.as_ref()) {
            let passed = !model.ready().any(|id| ready.1.contains(&id));
            assert_eq!(ranked.has_passed(&ready.0), passed);
            let released = !model.delayed().any(|id| delayed.1.contains(&id));
            assert_eq!(ranked.has_released(delayed.0), released);
        }

        let mut drops = vec![1; self.drops.borrow().len()];
        (model.ready().chain(model.delayed())).for_each(|id| drops[id] = 0);
        assert_eq!(*self.drops.borrow(), drops, "drops, by task");
    }
}

fuzz_target!(|script: Script<Kind, Op>| {
    let (settings, ops) = (script.setup.settings(), script.ops);
    NOW.set(0);
    let mut pair = Pair {
        queue: Queue::new(&settings, Clock).unwrap(),
        model: Model::new(settings.capacity, settings.levels),
        settings,
        drops: Drops::default(),
        mark: None,
    };
    for op in &ops {
        pair.apply(op);
        pair.compare();
    }
    drop(pair.queue);
    assert!(pair.drops.borrow().iter().all(|&drops| drops == 1));
});
