//! What a policy counts about itself.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Figure;

/// A counter. Its clone starts at zero, as a cloned policy serves another pool.
#[derive(Debug, Default)]
pub(super) struct Count(AtomicU64);

impl Count {
    /// Adds one and returns the count before.
    #[inline]
    pub(super) fn bump(&self) -> u64 {
        self.0.fetch_add(1, Relaxed)
    }

    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(super) fn report(
        &self,
        figures: &mut Vec<Figure>,
        policy: &'static str,
        name: &'static str,
        help: &'static str,
    ) {
        let figure = Figure::counter(policy, name, help, self.get());
        merge(figures, figure, u64::saturating_add);
    }
}

impl Clone for Count {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Adds a figure. A chain may hold two policies of one kind, and a metric's name must not repeat.
pub(super) fn merge(figures: &mut Vec<Figure>, figure: Figure, combine: fn(u64, u64) -> u64) {
    let is_same = |old: &&mut Figure| (old.policy, old.name) == (figure.policy, figure.name);
    match figures.iter_mut().find(is_same) {
        Some(old) => old.value = combine(old.value, figure.value),
        None => figures.push(figure),
    }
}
