//! The spill's numbers, as a policy reports them.

use super::shared::Shared;
use crate::policy::Figure;

#[rustfmt::skip]
pub(super) fn report(shared: &Shared, staged: usize, quota: u64, figures: &mut Vec<Figure>) {
    let Shared { counts, backlog, .. } = shared;
    let counters = [
        ("refused", "Tasks that could not be staged and were handed back", &counts.refused),
        ("stored", "Tasks committed to the store", &counts.stored),
        ("duplicates", "Tasks not stored because their key was known", &counts.duplicates),
        ("completed", "Stored tasks acknowledged as done", &counts.completed),
        ("retries", "Times a stored task was put back to be tried later", &counts.retries),
        ("dead_lettered", "Tasks moved to the dead letters", &counts.dead_lettered),
        ("store_errors", "Store operations that failed and were tried again", &counts.store_errors),
        ("hook_panics", "Panics in the key function, the hook or a destructor", &counts.hook_panics),
        ("newer_schema", "Times a record was left for a newer program", &counts.newer_schema),
        ("dropped", "Stored tasks given up to keep within the quota", &counts.dropped),
        ("store_losses", "Times the store was found to have lost confirmed tasks", &counts.store_losses),
    ];
    let gauges = [
        ("staged", "Tasks in the staging ring", staged as u64),
        ("pending", "Stored tasks that are waiting, running or backing off", backlog.pending()),
        ("dead_letters", "Dead letters in the store", backlog.dead()),
        ("quota_used_bytes", "How much of the quota is taken", backlog.quota_used()),
        ("store_failing", "1 while the store is failing", backlog.is_failing().into()),
        ("quota_bytes", "The quota", quota),
        ("oldest_age_seconds", "How long the oldest pending task has been stored", backlog.oldest().as_secs()),
        ("store_unsafe", "1 while the store is set up so that it can lose tasks", backlog.is_unsafe().into()),
        ("store_shared", "1 if other hosts can have the same store open", backlog.is_shared().into()),
    ];
    figures.extend(counters.map(|(name, help, count)| Figure::counter("spill", name, help, count.get())));
    figures.extend(gauges.map(|(name, help, value)| Figure::gauge("spill", name, help, value)));
}
