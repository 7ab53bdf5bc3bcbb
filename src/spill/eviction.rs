//! `drop_oldest`: keeps the store within its quota by giving up the oldest pending tasks.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::{Header, Schema};
use super::flight::shorten;
use super::outflow::Outflow;
use super::store::{Delivery, Outcome};
use super::{Error, Handle, Usage, backlog};
use crate::Loss;
use crate::policy::Link;

/// The most records that one call of the store gives up.
const PAGE: u64 = 8192;

pub(super) struct Eviction<T> {
    pub(super) handle: Handle,
    pub(super) schema: Arc<Schema<T>>,
    pub(super) quota: u64,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Eviction<T> {
    pub(super) fn make_room(&self, outflow: &mut Outflow, link: &Link<T>) -> Result<(), Error> {
        loop {
            outflow.settle()?;
            let usage = self.handle.usage()?;
            let excess = backlog::stored(usage).saturating_sub(self.quota);
            if excess == 0 || !self.evict(excess, usage, outflow, link)? {
                return Ok(());
            }
        }
    }

    /// Gives up records towards `excess`, and says whether there were any. Within a priority, those
    /// that are claimed already are the older.
    fn evict(
        &self,
        mut excess: u64,
        usage: Usage,
        outflow: &mut Outflow,
        link: &Link<T>,
    ) -> Result<bool, Error> {
        let inbox = &self.handle.shared.inbox;
        let (mut seized, mut found) = (VecDeque::<Delivery>::new(), false);
        if !inbox.has_priority(0) {
            let average = backlog::stored(usage) / (usage.pending + usage.dead).max(1);
            let count = excess.div_ceil(average.max(1)).min(PAGE);
            seized = outflow.seize(0, count as usize)?.into();
        }
        let level = match seized.front() {
            Some(first) => first.record.priority,
            None if inbox.has_priority(0) => 0,
            None => u8::MAX,
        };
        while excess > 0
            && let Some(oldest) = inbox.take_lowest(level).or_else(|| seized.pop_front())
        {
            found = true;
            excess = excess.saturating_sub(self.give_up(&oldest, outflow, link));
        }
        for spared in seized {
            outflow.end(&spared, Outcome::Release);
        }
        Ok(found)
    }

    /// Returns how much of the quota this frees. The loss is reported before the record is deleted,
    /// so that a crash between the two cannot hide it.
    fn give_up(&self, delivery: &Delivery, outflow: &mut Outflow, link: &Link<T>) -> u64 {
        let body = &delivery.record.body;
        match Header::read(body).and_then(|(header, payload)| self.schema.read(&header, payload)) {
            Ok(task) => {
                self.handle.shared.counts.dropped.add(1);
                link.lose(task, Loss::Evicted);
                outflow.delete(delivery);
                backlog::stored(Usage::new(1, 0, body.len() as u64))
            }
            // `on_loss` cannot be given it.
            Err(error) => {
                let (attempts, error) = (delivery.attempts, shorten(error));
                outflow.end(delivery, Outcome::Dead { attempts, error });
                0
            }
        }
    }
}
