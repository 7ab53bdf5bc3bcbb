//! The one thread that submits, as a policy sees it.

use std::{
    sync::mpsc::{self, Sender},
    thread,
};

use ringpool::{Submitter, policy::Policy};

use super::conductor::Event;
use crate::trace::Arrival;

pub(super) type PoolSubmitter = Submitter<Arrival, Box<dyn Policy<Arrival>>>;

/// A refusal is in the ledger, so neither kind looks at what `submit` returns.
pub(super) enum Producer {
    /// No policy waits, so the conductor submits.
    Inline(PoolSubmitter),
    /// A policy may wait, and the conductor must go on ending tasks meanwhile.
    Thread(Sender<Arrival>),
}

impl Producer {
    pub(super) fn spawn(pool: PoolSubmitter, events: Sender<Event>) -> std::io::Result<Self> {
        let (tasks, inbox) = mpsc::channel();
        thread::Builder::new()
            .name("producer".to_owned())
            .spawn(move || {
                for (count, task) in (1..).zip(inbox) {
                    let _ = pool.submit(task);
                    let _ = events.send(Event::Submitted(count));
                }
            })?;
        Ok(Self::Thread(tasks))
    }

    /// Returns whether the submit is still under way; if so, `Event::Submitted` follows.
    pub(super) fn submit(&self, task: Arrival) -> bool {
        match self {
            Self::Inline(pool) => {
                let _ = pool.submit(task);
                false
            }
            Self::Thread(tasks) => tasks.send(task).is_ok(),
        }
    }
}
