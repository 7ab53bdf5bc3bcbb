//! What a pool finds out about a task before it places it: level, weight, key, times and span.

use crate::engine::Engine;
use crate::engine::hooks::is_nested_too_deep;
use crate::engine::queue::{Meta, Queue};
use crate::sys::time::NEVER;
use crate::task::{Options, Reason};

impl<T> Engine<T> {
    /// Finds out what this pool needs to know about a task. It runs user code.
    #[inline(always)]
    pub(super) fn describe(&self, task: &T, options: &Options) -> Result<Meta, Reason> {
        let settings = &self.settings;
        if !settings.supports(options) {
            return Err(Reason::Unsupported);
        }
        let mut meta = Meta::NONE;
        meta.set_priority(options.priority);
        meta.bytes = self.weight_of(task)?;
        meta.set_key(self.key_of(task)?);
        meta.deadline = self.deadline_of(options);
        if options.at.is_some() || settings.stamps_all() && options.submitted.is_some() {
            self.stamp(&mut meta, options);
        } else if settings.stamps_all() {
            meta.ready = settings.runtime.rough_now();
        }
        #[cfg(feature = "tracing")]
        if settings.spans {
            meta.extra = self.current_span();
        }
        Ok(meta)
    }

    #[inline(always)]
    fn deadline_of(&self, options: &Options) -> u64 {
        options
            .deadline
            .map_or(NEVER, |at| self.settings.runtime.time_of(at))
    }

    /// Notes when the task could first begin, and returns the time.
    fn stamp(&self, meta: &mut Meta, options: &Options) -> u64 {
        let runtime = &self.settings.runtime;
        let now = runtime.now();
        let at = options.at.map_or(0, |at| runtime.time_of(at));
        let submitted = options
            .submitted
            .map_or(now, |at| runtime.time_of(at).min(now));
        meta.ready = submitted.max(at).min(Meta::LATEST);
        meta.set_delayed(at > now);
        now
    }

    /// Whether a task that a policy has is past its deadline, or its `max_wait`.
    #[inline]
    pub(crate) fn has_expired(&self, options: &Options) -> bool {
        options.deadline.or(options.submitted).is_some() && {
            let mut meta = Meta::NONE;
            meta.set_priority(options.priority);
            meta.deadline = self.deadline_of(options);
            let now = self.stamp(&mut meta, options);
            self.staleness.has_expired(&meta, now)
        }
    }

    /// `options`, with the time of the submit if this pool needs it. For a task that may have to
    /// wait somewhere before it is queued.
    #[inline]
    pub(crate) fn dated(&self, mut options: Options) -> Options {
        if self.settings.stamps_all() {
            options
                .submitted
                .get_or_insert_with(|| self.settings.runtime.instant());
        }
        options
    }

    /// Refuses a task whose level, weight or key keeps it out however much room there is.
    #[inline]
    pub(crate) fn check_fits(&self, task: &T, options: &Options) -> Result<(), Reason> {
        let checked = self.weight_of(task).and_then(|_| self.key_of(task));
        let checked = checked.and_then(|_| self.check_level(options.priority));
        checked.map_err(|why| self.unless_closing(why))
    }

    pub(super) fn check_level(&self, level: u8) -> Result<(), Reason> {
        (!self.lifecycle.is_level_closed(level))
            .then_some(())
            .ok_or(Reason::LevelClosed)
    }

    #[inline(always)]
    fn weight_of(&self, task: &T) -> Result<u64, Reason> {
        let Some(weigh) = &self.hooks.weigh else {
            return Ok(0);
        };
        let bytes = self.hooks.inspect(|| weigh(task))? as u64;
        match self.queue.limits() {
            Some(limits) if bytes > limits.max_bytes() => Err(Reason::TooLarge),
            _ => Ok(bytes),
        }
    }

    #[inline(always)]
    pub(super) fn key_of(&self, task: &T) -> Result<u32, Reason> {
        let Some(key) = &self.hooks.key else {
            return Ok(Meta::NO_KEY);
        };
        match self.hooks.inspect(|| key(task))? {
            None => Ok(Meta::NO_KEY),
            key if key >= self.settings.keys => Err(Reason::KeyOutOfRange),
            // A replacement is a loss, whose report could submit again.
            Some(_) if is_nested_too_deep() => Err(Reason::Saturated),
            Some(key) => Ok(key as u32),
        }
    }

    #[cfg(feature = "tracing")]
    #[inline(never)]
    fn current_span(&self) -> Option<Box<crate::engine::queue::Extra>> {
        let span = self.hooks.contain(tracing::Span::current).ok()?;
        (!span.is_none()).then(|| {
            Box::new(crate::engine::queue::Extra {
                span: Some(span),
                ..Default::default()
            })
        })
    }
}
