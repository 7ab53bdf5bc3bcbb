//! How a pool's `flush`, `drain` and `close_level` reach the tasks in staging and in the store.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Error;
use super::codec::{Header, Schema};
use super::flight::News;
use super::inbox::Claimed;
use super::outflow::Outflow;
use super::shared::Shared;
use super::store::AHEAD;
use crate::Loss;
use crate::policy::{Ending, Holder, Removal};

/// The most records that one commit makes dead letters of.
const PAGE: usize = 4096;

/// The pool's side.
pub(super) struct Custody<T> {
    shared: Arc<Shared>,
    requests: Sender<Request<T>>,
}

/// The writer's side.
pub(super) struct Drains<T> {
    shared: Arc<Shared>,
    schema: Arc<Schema<T>>,
    requests: Receiver<Request<T>>,
    open: VecDeque<Request<T>>,
}

/// Orders tasks as they would have run: the delayed ones last, and each kind by priority.
type Turn = (bool, Reverse<u8>);

struct Request<T> {
    /// `None` only waits until the store has recorded what has ended.
    which: Option<Removal>,
    /// It is served once the tasks that were staged before it are stored.
    ticket: u64,
    taken: Vec<(Turn, T)>,
    answer: Option<Sender<Vec<(Turn, T)>>>,
}

pub(super) fn custody<T>(shared: &Arc<Shared>, schema: Arc<Schema<T>>) -> (Custody<T>, Drains<T>) {
    let (sender, receiver) = mpsc::channel();
    let custody = Custody {
        shared: Arc::clone(shared),
        requests: sender,
    };
    let drains = Drains {
        shared: Arc::clone(shared),
        schema,
        requests: receiver,
        open: VecDeque::new(),
    };
    (custody, drains)
}

impl<T> Custody<T> {
    /// Waits for the writer, unless the caller is a hook that it waits for.
    fn ask(&self, which: Option<Removal>) -> Vec<T> {
        let (answer, answers) = mpsc::channel();
        drop(self.requests.send(Request {
            which,
            ticket: which.map_or(0, |_| self.shared.progress.take_ticket()),
            taken: Vec::new(),
            answer: Some(answer),
        }));
        self.shared.wake_writer();
        if self.shared.is_own_thread() {
            return Vec::new();
        }
        let mut taken = answers.recv().unwrap_or_default();
        taken.sort_by_key(|&(turn, _)| turn);
        taken.into_iter().map(|(_, task)| task).collect()
    }
}

impl<T: Send> Holder<T> for Custody<T> {
    fn mark(&self) -> u64 {
        let ticket = self.shared.progress.take_ticket();
        self.shared.flush_asked.fetch_max(ticket, SeqCst);
        self.shared.wake_writer();
        ticket
    }

    fn has_released(&self, mark: u64) -> bool {
        let Shared { inbox, backlog, .. } = &*self.shared;
        self.shared.flushed.load(SeqCst) >= mark
            || inbox.is_closed.load(SeqCst) && backlog.is_drained()
    }

    fn take(&self, which: Removal) -> Vec<T> {
        match which {
            Removal::Stop => Vec::new(),
            _ => self.ask(Some(which)),
        }
    }

    fn keeps_copies(&self) -> bool {
        true
    }

    fn after_removal(&self, which: Removal) {
        if which != Removal::Stop {
            self.ask(None);
        }
    }
}

impl<T: Serialize + DeserializeOwned> Drains<T> {
    /// Takes in new requests, and says whether any drain is under way. Call it before `settle`.
    pub(super) fn admit(&mut self) -> bool {
        self.open.extend(self.requests.try_iter());
        self.open.iter().any(|request| request.which.is_some())
    }

    /// Makes dead letters of the records that the requests cover, and answers them.
    pub(super) fn serve(&mut self, outflow: &mut Outflow) -> Result<(), Error> {
        while (self.open.front()).is_some_and(|next| self.shared.progress.has_reached(next.ticket))
        {
            self.take_claimed(outflow);
            outflow.settle()?;
            // Other hosts go on with the rest of a shared store.
            for offset in [AHEAD, 0] {
                while !self.shared.backlog.is_shared() && self.take_stored(offset, outflow)? {}
            }
            if let Some(mut request) = self.open.pop_front() {
                self.answer(&mut request);
            }
            // For the gauges, and to claim again.
            self.shared.wake_writer();
        }
        Ok(())
    }

    /// Answers with what can be had while the store is failing. The requests stay open, so the rest
    /// become dead letters before anything more is claimed.
    pub(super) fn answer_early(&mut self, outflow: &mut Outflow) {
        for _ in 0..self.open.len() {
            self.take_claimed(outflow);
            if let Some(mut request) = self.open.pop_front() {
                self.answer(&mut request);
                self.open.extend(request.which.is_some().then_some(request));
            }
        }
    }

    fn answer(&self, request: &mut Request<T>) {
        let (answer, taken) = (request.answer.take(), std::mem::take(&mut request.taken));
        self.shared
            .guard(|| drop(answer.map(|answer| answer.send(taken))));
    }

    fn covers(&self, priority: u8) -> bool {
        let which = self.open.front().and_then(|request| request.which);
        which.is_some_and(|which| which.covers(priority))
    }

    fn take_claimed(&mut self, outflow: &mut Outflow) {
        let mut waiting = self.shared.inbox.lock();
        let taken = Vec::from_iter(std::iter::from_fn(|| {
            waiting.take(|level| self.covers(level))
        }));
        drop(waiting);
        taken.iter().for_each(|record| self.take(record, outflow));
    }

    /// Takes a page from the store, of the priorities from `offset` up, and says whether there may be
    /// more.
    fn take_stored(&mut self, offset: u8, outflow: &mut Outflow) -> Result<bool, Error> {
        let lowest = match self.open.front().and_then(|request| request.which) {
            Some(Removal::Level(level)) => level,
            Some(_) => 0,
            None => return Ok(false),
        };
        let mut found = false;
        for record in outflow.seize(offset | lowest, PAGE)? {
            if self.covers(record.rank.priority.0) {
                self.take(&record, outflow);
                found = true;
            } else {
                outflow.end(&record, News::Released);
            }
        }
        outflow.settle().map(|()| found)
    }

    fn take(&mut self, record: &Claimed, outflow: &mut Outflow) {
        let body = &record.delivery.record.body;
        let is_delayed = Header::read(body).is_ok_and(|(header, _)| header.starts_in().is_some());
        let news = match self.schema.read_body(body) {
            Ok(task) => {
                match self
                    .open
                    .front_mut()
                    .filter(|request| request.answer.is_some())
                {
                    Some(request) => request
                        .taken
                        .push(((is_delayed, record.rank.priority), task)),
                    None => _ = self.shared.guard(|| drop(task)),
                }
                News::Ended(Ending::Lost(Loss::Drained))
            }
            Err(error) => News::Dead(error),
        };
        outflow.end(record, news);
    }
}
