//! A record in flight, and the news of it that goes back to the writer.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::inbox::Slot;
use super::shared::Shared;
use crate::Loss;
use crate::policy::Ending;
use crate::task::Stored;

pub(super) const PAST_DEADLINE: &str = "its deadline passed before it could run";

/// What has become of a claimed record. All but the first three are its last.
#[derive(Debug)]
pub(super) enum News {
    /// Count its attempt now, in case that ends the process.
    Starting,
    /// A call of the sink with it has returned, so it did not.
    Survived,
    /// Its ending waits for later records, so it must not keep those out.
    SetAside,
    /// It has been in the pool.
    Ended(Ending),
    /// The pool has reported it as lost, to keep within the quota.
    Dropped,
    /// Its time has not come.
    Early(Duration),
    /// It waits this long for a newer program, for this reason.
    Newer(Duration, String),
    /// It can never run, for this reason.
    Dead(String),
    /// It stays as it is.
    Released,
}

/// What the pool keeps with a stored task.
pub(super) struct Flight {
    pub(super) shared: Arc<Shared>,
    pub(super) slot: Slot,
    pub(super) deadline: Option<Instant>,
    /// Held while the store counts its attempt, in case that ends the process.
    pub(super) suspicion: Option<Arc<()>>,
    pub(super) is_dropped: bool,
}

impl Stored for Flight {
    fn end(self: Box<Self>, ending: Ending) {
        let is_late = || self.deadline.is_some_and(|time| time <= Instant::now());
        let news = match ending {
            _ if self.is_dropped => News::Dropped,
            Ending::Lost(Loss::Expired) if is_late() => News::Dead(PAST_DEADLINE.to_owned()),
            ending => News::Ended(ending),
        };
        self.shared.tell(self.slot, news, true);
    }

    fn is_withdrawn(&self) -> bool {
        self.shared.inbox.is_revoked(self.slot)
    }

    fn note_retry(&mut self) {
        if self.suspicion.take().is_some() {
            self.shared.inbox.uncounted.fetch_add(1, SeqCst);
            self.shared.tell(self.slot, News::Survived, false);
        }
    }

    fn note_set_aside(&self) {
        self.shared.tell(self.slot, News::SetAside, false);
    }

    fn give_up(&mut self) {
        self.is_dropped = true;
    }
}
