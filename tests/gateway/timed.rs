//! A pool whose tasks take no time, and that notes when each began by `ringpool::now`.

use std::ops::Deref;
use std::time::{Duration, Instant};

use ringpool::policy::{Abort, Policy};
use ringpool::{Builder, Driver};

use crate::common::Log;
use crate::recorder::{Call, HOUR, Recorder, Rig};

pub(crate) struct Timed<P = Abort> {
    rig: Rig<P>,
    start: Instant,
    calls: Log<(Call, Instant)>,
}

impl<P: Policy<u32>> Timed<P> {
    pub(crate) fn driven(builder: Builder<u32, P>) -> Self {
        Self::with(builder, Some(&Driver::new()), Recorder::new())
    }

    pub(crate) fn with(
        builder: Builder<u32, P>,
        driver: Option<&Driver>,
        handler: Recorder,
    ) -> Self {
        let calls = Log::new();
        let log = calls.clone();
        let handler = handler.doing(move |call| log.push((call, ringpool::now())));
        let rig = match driver {
            Some(driver) => Rig::stepped(builder, driver, handler),
            None => Rig::threaded(builder, handler),
        };
        let start = rig.now();
        Self { rig, start, calls }
    }

    /// The millisecond of each such call.
    pub(crate) fn times_of(&self, wanted: Call) -> Vec<u128> {
        let calls = self.calls.items().into_iter();
        let calls = calls.filter(|&(call, _)| call == wanted);
        Vec::from_iter(calls.map(|(_, time)| (time - self.start).as_millis()))
    }

    pub(crate) fn begins(&self) -> Vec<(u32, Duration)> {
        let begin = |(call, time): (Call, Instant)| match call {
            Call::Handle(task) => Some((task, time - self.start)),
            _ => None,
        };
        self.calls.items().into_iter().filter_map(begin).collect()
    }

    /// Each task so far, with the millisecond at which it began.
    pub(crate) fn began(&self) -> Vec<(u32, u128)> {
        let begins = self.begins().into_iter();
        Vec::from_iter(begins.map(|(task, time)| (task, time.as_millis())))
    }

    /// Runs a driven pool to its end, and checks its ledger.
    #[track_caller]
    pub(crate) fn end(&self) -> Vec<(u32, u128)> {
        self.shutdown();
        assert!(self.await_termination(999 * HOUR));
        self.finish();
        self.began()
    }

    /// The most tasks that began in any span of `per`.
    pub(crate) fn peak(&self, per: Duration) -> usize {
        let mut times = Vec::from_iter(self.begins().into_iter().map(|(_, time)| time));
        times.sort_unstable();
        let from = |first| times.partition_point(|&time| time < times[first] + per) - first;
        (0..times.len()).map(from).max().unwrap_or(0)
    }
}

impl<P> Deref for Timed<P> {
    type Target = Rig<P>;

    fn deref(&self) -> &Rig<P> {
        &self.rig
    }
}
