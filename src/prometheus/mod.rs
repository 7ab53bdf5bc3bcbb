//! Prometheus metrics, read from the pools at each scrape.
//!
//! A pool does no work for them in between. `docs/monitoring.md` lists every metric.

mod encode;

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The version of `prometheus-client` whose `Collector` trait [`Metrics`] implements.
pub use prometheus_client;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;

use crate::{PipelineRemote, Remote, State, series};

/// The metrics of a set of pools and pipelines. Clones share the set.
///
/// Serve the text of [`render`](Self::render), or register a clone as a collector in a registry of
/// your own. Use one `Metrics` for all the pools in a scrape: a second would repeat each family.
///
/// ```
/// use ringpool::prometheus::Metrics;
///
/// let pool = ringpool::Pool::builder("io").capacity(8).build()?;
/// let metrics = Metrics::new();
/// metrics.add(pool.remote())?;
/// pool.execute(|| ())?;
/// assert!(metrics.render().contains("ringpool_tasks_accepted_total{pool=\"io\"} 1\n"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    pools: Arc<Mutex<BTreeMap<String, Remote>>>,
    pipelines: Arc<Mutex<BTreeMap<String, PipelineRemote>>>,
}

impl Metrics {
    /// The `Content-Type` to serve [`render`](Self::render)'s text with.
    pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a pool, with its name as the `pool` label. For [`Lanes`](crate::Lanes), add each of its
    /// [`remotes`](crate::Lanes::remotes).
    ///
    /// A pool that has terminated keeps its final figures, and its memory, until it is
    /// [removed](Self::remove) or another of the same name takes its place.
    ///
    /// # Errors
    ///
    /// If the set has a pool of that name that has not terminated.
    pub fn add(&self, pool: Remote) -> Result<(), NameTaken> {
        let name = pool.name().to_owned();
        let mut pools = lock(&self.pools);
        if pools
            .get(&name)
            .is_some_and(|holder| holder.state() != State::Terminated)
        {
            return Err(NameTaken("pool", name));
        }
        let replaced = pools.insert(name, pool);
        // The last `Remote` drops the pool's hooks, which must not run under the lock.
        drop(pools);
        drop(replaced);
        Ok(())
    }

    /// Takes the pool with this name out of the set.
    pub fn remove(&self, name: &str) -> Option<Remote> {
        lock(&self.pools).remove(name)
    }

    /// Like [`add`](Self::add), for a pipeline. Its name is the `pipeline` label.
    ///
    /// # Errors
    ///
    /// If the set has a pipeline of that name that has not terminated.
    pub fn add_pipeline(&self, pipeline: PipelineRemote) -> Result<(), NameTaken> {
        let (name, mut pipelines) = (pipeline.name().to_owned(), lock(&self.pipelines));
        if (pipelines.get(&name)).is_some_and(|holder| holder.stats().state != State::Terminated) {
            return Err(NameTaken("pipeline", name));
        }
        pipelines.insert(name, pipeline);
        Ok(())
    }

    /// Takes the pipeline with this name out of the set.
    pub fn remove_pipeline(&self, name: &str) -> Option<PipelineRemote> {
        lock(&self.pipelines).remove(name)
    }

    /// Reads every pool and pipeline, and returns the metrics in the Prometheus text format.
    pub fn render(&self) -> String {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self.clone()));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a String takes any write");
        text
    }
}

fn lock<T>(set: &Mutex<T>) -> MutexGuard<'_, T> {
    set.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let pools: Vec<Remote> = lock(&self.pools).values().cloned().collect();
        let pipelines: Vec<_> = lock(&self.pipelines).values().cloned().collect();
        let mut all = series::read(&pools);
        all.extend(series::read_pipelines(&pipelines));
        all.chunk_by(|a, b| a.name == b.name)
            .try_for_each(|family| encode::family(family, &mut encoder))
    }
}

/// From [`Metrics::add`]: two live pools, or pipelines, with one name would write the same series.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameTaken(&'static str, String);

impl fmt::Display for NameTaken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the metrics already have a live {} named {:?}: \
             give this one another name, or `remove` that one first",
            self.0, self.1
        )
    }
}

impl Error for NameTaken {}
