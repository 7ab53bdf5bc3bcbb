//! What a user's own policy reports.

use ringpool::policy::{Compose, Figure, Pending, Policy, Verdict};
use ringpool::{Executor, Job, Pool};

use crate::exposition::Scrape;
use crate::ledger::metrics_of;

pub(crate) struct Reports(Vec<Figure>);

impl Compose for Reports {}

impl Policy<Job> for Reports {
    fn on_full<'a>(&self, task: Pending<'a, Job>) -> Verdict<'a, Job> {
        Err(task)
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        figures.extend(&self.0);
    }
}

/// A pool whose policy's names and help would break a scrape if they were written as they are.
pub(crate) fn careless_pool() -> Executor<Reports> {
    let policy = Reports(vec![
        Figure::gauge("my-policy", "free slots", "Two\nlines, a \\ and a \".", 1),
        Figure::counter("mine", "hits_total", "Hits.", 2),
        Figure::gauge("mine", "hits", "Recent hits.", 3),
        Figure::gauge("mine", "hits_total", "All hits.", 4),
        Figure::gauge("mine", "retry_count", "Retries.", 5),
        Figure::counter("tasks", "submitted", "Not the pool's.", 6),
    ]);
    Pool::single("careless", 1).policy(policy).build().unwrap()
}

#[test]
fn any_figure_gives_a_valid_series() {
    let pool = careless_pool();
    let scrape = Scrape::of(&metrics_of([pool.remote()]));
    let values = [
        "policy_my_policy_free_slots",
        "policy_mine_hits_total",
        "policy_mine_hits_value",
        "policy_mine_hits_total_value",
        "policy_mine_retry_count_value",
        "policy_tasks_submitted_total",
    ]
    .map(|name| scrape.get(name, "careless", &[("nth", "1")]));
    assert_eq!(values, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0].map(Some));
}

#[test]
fn two_policies_of_one_kind_are_told_apart_in_each_pool() {
    let policy = |held| Reports(vec![Figure::gauge("mine", "held", "Tasks held.", held)]);
    let pools = [("a", 10), ("b", 20)].map(|(name, held)| {
        let chain = policy(held).or(policy(held + 1));
        Pool::single(name, 1).policy(chain).build().unwrap()
    });
    let scrape = Scrape::of(&metrics_of(pools.iter().map(Pool::remote)));
    let values = [("a", "1"), ("a", "2"), ("b", "1"), ("b", "2")]
        .map(|(pool, nth)| scrape.get("policy_mine_held", pool, &[("nth", nth)]));
    assert_eq!(values, [10.0, 11.0, 20.0, 21.0].map(Some));
    assert_eq!(scrape.types["ringpool_policy_mine_held"], "gauge");
}
