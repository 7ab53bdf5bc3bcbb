//! Which of a driver's workers takes the next step, and what the others are waiting for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Weak;
use std::thread::ThreadId;

use crate::sys::runtime::{Client, Launch, Step};
use crate::sys::time::{CENTURY, NEVER, nanos};

/// A worker or a policy's timer. Its number is never used again.
pub(super) type Id = u64;

#[derive(Default)]
pub(super) struct Actor {
    /// `Some` until its first step.
    pub(super) launch: Option<Launch>,
    /// Whether a wake-up can make it ready. If not, it is ready, running or busy.
    is_waiting: bool,
    /// Whether a wake-up came while it was not waiting.
    is_notified: bool,
    alarm: Option<u64>,
}

pub(super) struct Schedule {
    pub(super) home: Option<ThreadId>,
    pub(super) clients: Vec<Weak<dyn Client>>,
    pub(super) actors: BTreeMap<Id, Actor>,
    spawned: Id,
    pub(super) ready: VecDeque<Id>,
    /// Those that poll: they look again whenever something else has happened.
    polling: Vec<Id>,
    pub(super) alarms: BTreeSet<(u64, Id)>,
    /// What the step under way has spent; `None` between steps.
    pub(super) spent: Option<u64>,
    pub(super) random: fastrand::Rng,
}

impl Schedule {
    pub(super) fn new(random: fastrand::Rng) -> Self {
        Self {
            home: None,
            clients: Vec::new(),
            actors: BTreeMap::new(),
            spawned: 0,
            ready: VecDeque::new(),
            polling: Vec::new(),
            alarms: BTreeSet::new(),
            spent: None,
            random,
        }
    }

    pub(super) fn add(&mut self, launch: Launch) -> Id {
        self.spawned += 1;
        let actor = Actor {
            launch: Some(launch),
            ..Actor::default()
        };
        self.actors.insert(self.spawned, actor);
        self.ready.push_back(self.spawned);
        self.spawned
    }

    pub(super) fn actor(&mut self, id: Id) -> &mut Actor {
        self.actors.get_mut(&id).expect("it has not ended")
    }

    pub(super) fn make_ready(&mut self, id: Id) {
        let actor = self.actor(id);
        (actor.is_waiting, actor.is_notified) = (false, false);
        if let Some(time) = actor.alarm.take() {
            self.alarms.remove(&(time, id));
        }
        self.ready.push_back(id);
    }

    fn set_alarm(&mut self, id: Id, time: u64) {
        if time <= nanos(CENTURY) {
            self.actor(id).alarm = Some(time);
            self.alarms.insert((time, id));
        }
    }

    pub(super) fn wake(&mut self, id: Id) {
        match self.actors.get_mut(&id) {
            Some(actor) if actor.is_waiting => self.make_ready(id),
            Some(actor) => actor.is_notified = true,
            None => {}
        }
    }

    pub(super) fn wake_pollers(&mut self) {
        while let Some(id) = self.polling.pop() {
            self.wake(id);
        }
    }

    /// Schedules an actor that has just taken `step`, and has spent that long in it.
    pub(super) fn reschedule(&mut self, id: Id, step: Step, now: impl Fn() -> u64, spent: u64) {
        let is_ahead = |time| time == NEVER || time > now();
        match step {
            _ if spent > 0 => self.set_alarm(id, now().saturating_add(spent)),
            Step::Yield(time) => {
                self.actor(id).is_waiting = true;
                self.polling.push(id);
                self.set_alarm(id, if is_ahead(time) { time } else { NEVER });
            }
            Step::Park(time) if is_ahead(time) && !self.actor(id).is_notified => {
                self.actor(id).is_waiting = true;
                self.set_alarm(id, time);
            }
            Step::Again | Step::Park(_) => self.make_ready(id),
        }
    }
}
