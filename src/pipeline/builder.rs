//! From a declared pipeline to a running one.

use std::fmt;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::thread::available_parallelism;

use crossbeam_utils::CachePadded;

use super::graph::{Graph, Node, Thread};
use super::inlet::Inlet;
use super::marks::Marks;
use super::ring::{Event, Ring};
use super::shared::{Shared, StageState};
use super::stamps::Stamps;
use super::worker::{Idling, Plan, PlannedStage};
use super::{Pipeline, Publisher, SharedPublisher, Stage};
use crate::engine::ledger::latency::Recorder;
use crate::engine::queue::pacing::Pacing;
use crate::sys::affinity;
use crate::sys::fork::Registration;
use crate::sys::runtime::{Launch, Runtime};
use crate::sys::sync::{AtomicUsize, OnceLock};
use crate::sys::time::NEVER;
use crate::{BuildError, Driver, Wait};

/// Declares a [`Pipeline`]. It comes from [`Pipeline::slots`] or [`Pipeline::bytes`].
#[must_use = "a builder does nothing until it is built"]
pub struct PipelineBuilder<T: ?Sized + Event> {
    ring: Result<T::Ring, BuildError>,
    stages: Vec<Stage<T>>,
    settings: Settings,
}

#[derive(Debug)]
struct Settings {
    name: String,
    wait: Wait,
    driver: Option<Driver>,
    sample_latency: Option<u32>,
    has_several_publishers: bool,
}

impl<T: ?Sized + Event> PipelineBuilder<T> {
    pub(super) fn new(name: String, ring: Result<T::Ring, BuildError>) -> Self {
        let settings = Settings {
            name,
            wait: Wait::default(),
            driver: None,
            sample_latency: None,
            has_several_publishers: false,
        };
        Self {
            ring,
            stages: Vec::new(),
            settings,
        }
    }

    /// Adds a stage. Only [`Stage::after`] orders stages, not the order of these calls.
    pub fn stage(mut self, stage: Stage<T>) -> Self {
        self.stages.push(stage);
        self
    }

    /// What idle stages do. By default they spin for 30 µs and then sleep.
    pub fn wait(mut self, wait: Wait) -> Self {
        self.settings.wait = wait;
        self
    }

    /// Starts no threads: `driver` runs every stage. A step is one batch of one stage, or on a
    /// virtual clock at most one event.
    pub fn driver(mut self, driver: &Driver) -> Self {
        self.settings.driver = Some(driver.clone());
        self
    }

    /// Records [each stage's latency](crate::StageStats::latency) for one event in `one_in`. The
    /// others cost no clock read.
    pub fn sample_latency(mut self, one_in: u32) -> Self {
        self.settings.sample_latency = Some(one_in);
        self
    }

    /// Starts the stages, and returns once their threads are ready.
    ///
    /// # Errors
    ///
    /// If the size cannot work; if there is no stage, a name is unknown or used twice, the order has
    /// a cycle, or an editing stage is not ordered against every other; if settings conflict; or if
    /// a thread cannot be started or pinned, or its factory panics.
    pub fn build(self) -> Result<(Pipeline, Publisher<T>), BuildError> {
        let (pipeline, ring) = self.start()?;
        let publisher = Publisher::new(ring, Arc::clone(&pipeline.shared));
        Ok((pipeline, publisher))
    }

    fn start(self) -> Result<(Pipeline, Arc<T::Ring>), BuildError> {
        let (ring, settings) = (Arc::new(self.ring?), self.settings);
        let (nodes, mut stages): (Vec<_>, Vec<_>) = (self.stages.into_iter().enumerate())
            .map(|(index, Stage { node, bind })| {
                let planned = PlannedStage {
                    index,
                    sees_batches: node.sees_batches,
                    make_reader: bind(Arc::clone(&ring)),
                };
                (node, Some(planned))
            })
            .unzip();
        let mut graph = Graph::new(&nodes)?;
        let runtime = settings.choose_runtime(&nodes, &mut graph.threads)?;
        (graph.threads.iter()).try_for_each(|thread| settings.check_thread(thread))?;
        let idling = settings.idling(&graph.threads);
        let shared = settings.share(&*ring, &nodes, &graph, &idling, runtime)?;
        let shared = Arc::new(shared);
        let plans = graph
            .threads
            .iter()
            .enumerate()
            .map(|(index, thread)| Plan {
                shared: Arc::clone(&shared),
                thread: index,
                stages: (thread.stages.iter().filter_map(|&it| stages[it].take())).collect(),
                pin: thread.pin,
                idling: idling[index],
            });
        Ok((launch(&shared, &graph.threads, plans.collect())?, ring))
    }
}

impl<T: Send + Sync + 'static> PipelineBuilder<T> {
    /// Like [`build`](Self::build), for several publishers.
    pub fn build_shared(mut self) -> Result<(Pipeline, SharedPublisher<T>), BuildError> {
        self.settings.has_several_publishers = true;
        let (pipeline, ring) = self.start()?;
        let publisher = SharedPublisher::new(ring, Arc::clone(&pipeline.shared));
        Ok((pipeline, publisher))
    }
}

impl Settings {
    /// The runtime of the one driver, if there is any. It also marks the threads that it runs.
    fn choose_runtime(
        &self,
        nodes: &[Node],
        threads: &mut [Thread],
    ) -> Result<Runtime, BuildError> {
        let of_stages = nodes.iter().filter_map(|node| node.driver.as_ref());
        let mut drivers = self.driver.iter().chain(of_stages);
        let Some(driver) = drivers.next() else {
            return Ok(Runtime::system());
        };
        if !drivers.all(|other| other.is_same(driver)) {
            let problem = "a pipeline can have only one";
            return Err(BuildError::new("driver", "several", problem));
        }
        let runtime = driver.runtime();
        for thread in threads {
            thread.is_driven |= self.driver.is_some();
            if runtime.is_virtual() && !thread.is_driven {
                let problem = format!(
                    "thread {:?} cannot run on its clock; give the driver to the whole pipeline, or \
                     use `Driver::real_time`",
                    thread.name
                );
                return Err(BuildError::new("driver", "virtual", problem));
            }
        }
        Ok(runtime)
    }

    fn check_thread(&self, thread: &Thread) -> Result<(), BuildError> {
        if let Some(name) = [&self.name, &thread.name]
            .iter()
            .find(|it| it.contains('\0'))
        {
            let problem = "a thread's name cannot contain a NUL";
            return Err(BuildError::new("name", format!("{name:?}"), problem));
        }
        match thread.pin {
            Some(cpu) if thread.is_driven => {
                let problem = "a stage with a `driver` has no thread; pin the one that steps it";
                Err(BuildError::new("pin", cpu, problem))
            }
            Some(cpu) => affinity::check_pins(&[cpu]),
            None => Ok(()),
        }
    }

    fn idling(&self, threads: &[Thread]) -> Vec<Idling> {
        let cpus = available_parallelism().map_or(1, NonZero::get);
        let idling = |thread: &Thread| {
            if thread.is_driven {
                return Idling::DRIVEN;
            }
            let is_crowded = thread.pin.is_none() && threads.len() >= cpus;
            Idling::new(thread.wait.unwrap_or(self.wait), is_crowded)
        };
        threads.iter().map(idling).collect()
    }

    fn share<R: Ring>(
        self,
        ring: &R,
        nodes: &[Node],
        graph: &Graph,
        idling: &[Idling],
        runtime: Runtime,
    ) -> Result<Shared, BuildError> {
        let units = ring.units();
        let sleepy_threads_of = |stages: &mut dyn Iterator<Item = usize>| {
            let mut threads: Vec<_> = stages.map(|stage| graph.thread_of[stage]).collect();
            threads.retain(|&thread| idling[thread].may_sleep());
            threads.sort_unstable();
            threads.dedup();
            threads.into_boxed_slice()
        };
        let stage = |(index, node): (usize, &Node)| {
            let is_elsewhere = |&later: &usize| graph.thread_of[later] != graph.thread_of[index];
            StageState {
                name: node.name.clone(),
                after: graph.earlier[index].as_slice().into(),
                wakes: sleepy_threads_of(
                    &mut graph.later[index].iter().copied().filter(is_elsewhere),
                ),
                cursor: CachePadded::default(),
                progress: CachePadded::default(),
                recorder: self.sample_latency.map(|_| Recorder::new()),
            }
        };
        let all = || 0..nodes.len();
        let stamps = self.sample_latency.map(|it| Stamps::new(it, units));
        let marks = self.has_several_publishers.then(|| Marks::new(units));
        // A driver's thread has other work, and nobody to make way for.
        let paced_events = if runtime.is_driven() {
            0
        } else {
            units / R::USUAL_UNITS
        };
        Ok(Shared {
            units,
            usual_units: R::USUAL_UNITS,
            pacing: Pacing::new(paced_events),
            inlet: Inlet::new(),
            written: (R::USUAL_UNITS > 1).then(CachePadded::default),
            marks: marks.transpose()?,
            stamps: stamps.transpose()?,
            stages: nodes.iter().enumerate().map(stage).collect(),
            last_stages: all().filter(|&it| graph.later[it].is_empty()).collect(),
            bells: idling.iter().map(|_| CachePadded::default()).collect(),
            first_threads: sleepy_threads_of(&mut all().filter(|&it| graph.earlier[it].is_empty())),
            started_threads: AtomicUsize::new(0),
            live_threads: AtomicUsize::new(0),
            refusals: CachePadded::default(),
            stop: OnceLock::new(),
            is_orphaned: false.into(),
            is_deserted: false.into(),
            name: self.name,
            runtime,
        })
    }
}

/// Starts the threads, and waits for their factories. On an error, those that have started end.
fn launch(
    shared: &Arc<Shared>,
    threads: &[Thread],
    plans: Vec<Plan>,
) -> Result<Pipeline, BuildError> {
    let system = Runtime::system();
    let mut pipeline = Pipeline {
        shared: Arc::clone(shared),
        threads: Vec::new(),
        _fork: (threads.iter().any(|it| !it.is_driven)).then(|| Registration::new(shared)),
    };
    let mut spawn = |runtime: &Runtime, (thread, plan): (&Thread, Plan)| {
        let name = format!("{}-{}", shared.name, thread.name);
        let launch: Launch = Box::new(|stepper| Box::pin(plan.run(stepper)));
        shared.live_threads.fetch_add(1, Relaxed);
        let spawned = runtime.spawn(name, None, launch).map_err(|error| {
            shared.live_threads.fetch_sub(1, Relaxed);
            let problem = format!("the system refused to start it: {error}");
            BuildError::new("thread", format!("{:?}", thread.name), problem)
        });
        spawned.map(|spawned| pipeline.threads.push(spawned))
    };
    // The driven ones come last, so that a build that fails has no driver to wait for.
    let (driven, own): (Vec<_>, Vec<_>) = threads.iter().zip(plans).partition(|it| it.0.is_driven);
    let count = own.len();
    own.into_iter().try_for_each(|it| spawn(&system, it))?;
    system.poll(NEVER, || shared.started_threads.load(Acquire) == count);
    if let Some(stop) = shared.stop.get() {
        let name = format!("{:?}", shared.stages[stop.stage].name);
        let problem = format!("it failed to start: {}", stop.cause);
        return Err(BuildError::new("stage", name, problem));
    }
    shared.runtime.serve(shared);
    (driven.into_iter()).try_for_each(|it| spawn(&shared.runtime, it))?;
    Ok(pipeline)
}

impl<T: ?Sized + Event> fmt::Debug for PipelineBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PipelineBuilder")
            .field("settings", &self.settings)
            .field("stages", &self.stages)
            .finish_non_exhaustive()
    }
}
