//! A worker's life: set up, take tasks while there are any, [`idle`] while there are none, leave.

mod handler;
mod idle;
mod station;

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use self::handler::{Handler, WorkerInfo};
use self::station::Station;
use super::Engine;
use super::clock::{NEVER, nanos};
use super::close::Hold;
use super::counters::Fate;
use super::crew::Roll;
use super::ctl::Snapshot;
use super::mailbox::Tenant;
use super::queue::{Entry, Meta, Queue};
use super::seat::Seat;
use super::sync::{spin_for, thread, thread_local};
use super::task::{Job, Loss};

thread_local! {
    /// The address of the engine that this thread works for.
    static EMPLOYER: Cell<usize> = const { Cell::new(0) };
}

impl<T> Engine<T> {
    pub(crate) fn is_own_worker(&self) -> bool {
        EMPLOYER.with(Cell::get) == ptr::from_ref(self).addr()
    }
}

/// The body of a worker's thread.
pub(super) fn main<T, F, H>(hold: Hold<T>, index: usize, factory: Arc<F>, roll: Option<Arc<Roll>>)
where
    T: 'static,
    F: Fn(&WorkerInfo) -> H,
    H: Handler<T>,
{
    let engine: &Engine<T> = &hold;
    EMPLOYER.with(|employer| employer.set(ptr::from_ref(engine).addr()));
    let seat = engine
        .seats
        .iter()
        .nth(index)
        .expect("the starter made this seat");
    // The starter holds this lock until it has settled the mailbox.
    let previous = seat.threads.lock().previous.take();
    if let Some(Err(payload)) = previous.map(|thread| thread.join()) {
        engine.report_panic(payload, false);
    }

    let mut station = Station::new(engine, &*factory, index);
    let setup = station.set_up();
    if let Some(roll) = roll {
        roll.answer(setup);
    }
    let tick_every = engine.settings.tick_every.map(nanos);
    let worker = Worker {
        engine,
        seat,
        // SAFETY: `Engine::start` reserved this seat for this thread, and only this line asks.
        #[allow(unsafe_code)]
        mailbox: unsafe { seat.mailbox.tenant() },
        station: &mut station,
        offers_early: engine.settings.seeks_idle_worker(),
        flushed: 0,
        next_tick: tick_every.map_or(NEVER, |every| engine.clock.now().saturating_add(every)),
        idle_since: None,
    };
    worker.work_until_retired();

    engine.pass_on_wake_up();
    engine.wake_waiters();
    station.drop_handler();
    engine.rescue();
    drop(station);
    // The engine's own reference to the factory goes with the last hold, so this is never the last.
    drop(factory);
    drop(hold);
}

struct Worker<'a, 'e, T, F, H> {
    engine: &'e Engine<T>,
    seat: &'e Seat<T>,
    mailbox: Tenant<'e, T>,
    station: &'a mut Station<'e, T, F, H>,
    /// Whether submitters must find this worker idle by the time its last task counts as ended.
    offers_early: bool,
    /// The last flush request that this worker answered.
    flushed: u64,
    next_tick: u64,
    /// When the worker first looked at the clock after its last task.
    idle_since: Option<u64>,
}

/// Why a worker stops working or idling: it should retire if ctl is still as it saw it.
struct Retire(Snapshot);

impl<T: 'static, F: Fn(&WorkerInfo) -> H, H: Handler<T>> Worker<'_, '_, T, F, H> {
    fn work_until_retired(mut self) {
        loop {
            let Err(Retire(seen)) = self.work();
            self.station.end_batch();
            let ctl = &self.engine.ctl;
            match self.mailbox.vacate(|| ctl.retire_worker(seen)) {
                Ok(()) => return,
                Err(mailbox) => self.mailbox = mailbox,
            }
            // Whoever holds the mailbox may be off its CPU.
            thread::yield_now();
        }
    }

    fn work(&mut self) -> Result<std::convert::Infallible, Retire> {
        loop {
            if self.mailbox.is_offered() {
                self.idle()?;
            } else {
                self.drain()?;
            }
        }
    }

    /// Runs queued tasks until there are none, and offers the mailbox.
    ///
    /// It goes in runs, each of the tasks that were queued when it began. So it reads the ring's
    /// tail once to a run, and learns when it is close behind a producer.
    #[inline(always)]
    fn drain(&mut self) -> Result<(), Retire> {
        let Engine {
            queue,
            pacing,
            clock,
            ctl,
            ..
        } = self.engine;
        let mut planned = queue.ready_len();
        while planned > 0 {
            let began = (planned > 1 && !self.offers_early).then(|| clock.now());
            let ran = self.take_run(planned)?;
            if self.mailbox.is_offered() {
                return Ok(());
            }
            if ran == 0 {
                break;
            }
            planned = queue.ready_len();
            if planned == 0 {
                self.station.end_batch();
            }
            if let Some(began) = began
                && pacing.is_close(planned)
            {
                spin_for(pacing.hold(ran as u64, clock.now().saturating_sub(began)));
                planned = queue.ready_len();
            }
        }
        self.station.end_batch();
        self.do_chores();
        let ctl = ctl.load();
        if ctl.dismisses() {
            return Err(Retire(ctl));
        }
        self.offer();
        Ok(())
    }

    /// Runs up to `most` queued tasks, and says how many there were.
    #[inline(never)]
    fn take_run(&mut self, most: usize) -> Result<usize, Retire> {
        let engine = self.engine;
        match &engine.queue {
            Queue::Plain(ring) => self.take_each(most, || ring.pop(), Self::run_bare),
            queue => self.take_each(most, || queue.pop(), Self::run),
        }
    }

    #[inline(always)]
    fn take_each<E>(
        &mut self,
        most: usize,
        pop: impl Fn() -> Option<E>,
        run: impl Fn(&mut Self, E) -> Result<(), Retire>,
    ) -> Result<usize, Retire> {
        let desk = &self.seat.desk;
        for taken in 0..most {
            if self.mailbox.is_offered() {
                return Ok(taken);
            }
            self.do_chores();
            let reach = desk.reach();
            let ctl = self.engine.ctl.load();
            if ctl.dismisses() {
                return Err(Retire(ctl));
            }
            let Some(task) = pop() else {
                return Ok(taken);
            };
            drop(reach);
            desk.work.popped.bump();
            run(self, task)?;
        }
        Ok(most)
    }

    /// What a busy worker owes between two tasks.
    #[inline(always)]
    fn do_chores(&mut self) {
        let request = self.flush_request();
        if request != self.flushed || self.station.batch() >= self.engine.settings.max_batch {
            self.station.end_batch();
            self.acknowledge(request);
        }
        if self.next_tick != NEVER {
            self.tick_if_due();
        }
    }

    #[inline(always)]
    fn flush_request(&self) -> u64 {
        self.engine.flushes.load(Relaxed)
    }

    fn acknowledge(&mut self, request: u64) {
        self.flushed = request;
        self.seat.desk.acknowledge(request);
    }

    fn tick_if_due(&mut self) {
        let now = self.engine.clock.now();
        if let Some(every) = self.engine.settings.tick_every.map(nanos)
            && now >= self.next_tick
        {
            self.station.tick();
            // Ticks keep to their schedule, but missed ones are not made up.
            let on_schedule = self.next_tick.saturating_add(every);
            self.next_tick = if on_schedule > now {
                on_schedule
            } else {
                now.saturating_add(every)
            };
        }
    }

    /// Sees a task that this worker has taken through to its ending.
    #[inline(always)]
    fn run(&mut self, entry: Entry<T>) -> Result<(), Retire> {
        let Some(meta) = entry.meta else {
            return self.run_bare(entry.task);
        };
        if !self.begin() {
            return self.do_without_handler(entry.task, Some(meta));
        }
        let fate = self.run_with_meta(entry.task, meta);
        self.count(fate);
        Ok(())
    }

    /// Kept apart from [`Worker::run`], so that a plain task is not copied into an entry.
    #[inline(always)]
    fn run_bare(&mut self, task: T) -> Result<(), Retire> {
        if !self.begin() {
            return self.do_without_handler(task, None);
        }
        let fate = if is_cancelled(&task) {
            self.skip(task)
        } else {
            self.station.handle(task, None)
        };
        self.count(fate);
        Ok(())
    }

    /// Notes that a task has left the queue or the mailbox, and says whether there is a handler.
    #[inline(always)]
    fn begin(&mut self) -> bool {
        self.idle_since = None;
        self.engine.announce_room();
        self.station.is_ready()
    }

    fn run_with_meta(&mut self, task: T, meta: Meta) -> Fate {
        let Engine {
            settings,
            clock,
            codels,
            ..
        } = self.engine;
        if is_cancelled(&task) {
            return self.skip((task, meta));
        }
        if !settings.stamps_tasks() && meta.deadline == NEVER {
            return self.station.handle(task, meta.receipt);
        }
        let now = clock.now();
        let waited = now.saturating_sub(meta.ready);
        let codel = codels.get(usize::from(meta.priority));
        let stale =
            if now > meta.deadline || settings.max_wait.is_some_and(|most| waited > nanos(most)) {
                Some((Loss::Expired, Fate::Expired))
            } else if codel.is_some_and(|codel| codel.sheds(now, waited)) {
                Some((Loss::Shed, Fate::Shed))
            } else {
                None
            };
        if let Some((loss, fate)) = stale {
            self.engine.lose(
                Entry {
                    task,
                    meta: Some(meta),
                },
                loss,
            );
            return fate;
        }
        let Some(latency) = &self.seat.latency else {
            return self.station.handle(task, meta.receipt);
        };
        latency.record_wait(waited);
        let fate = self.station.handle(task, meta.receipt);
        latency.record_run(clock.now().saturating_sub(now));
        fate
    }

    #[cold]
    fn skip<Task>(&self, cancelled: Task) -> Fate {
        self.engine.call(|| drop(cancelled));
        Fate::Cancelled
    }

    /// Leaves the task, and the pool, to other workers if there are any. The last one stays, and
    /// reports each task that it still cannot make a handler for.
    #[cold]
    fn do_without_handler(&mut self, task: T, meta: Option<Meta>) -> Result<(), Retire> {
        let entry = Entry { task, meta };
        let engine = self.engine;
        let ctl = engine.ctl.load();
        let has_company = ctl.workers() > 1;
        let requeued = if has_company {
            engine.requeue(entry, self.seat.desk.work.ended(Fate::Requeued))
        } else {
            Err(entry)
        };
        if let Err(entry) = requeued {
            engine.lose(entry, Loss::NoWorker);
            self.count(Fate::Abandoned);
        }
        if has_company {
            Err(Retire(ctl))
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn count(&mut self, fate: Fate) {
        if self.offers_early {
            self.offer_then_count(fate);
        } else {
            self.seat.desk.work.ended(fate).bump();
        }
    }

    /// Whoever sees the task counted must then find this worker idle, and not be refused.
    #[inline(never)]
    fn offer_then_count(&mut self, fate: Fate) {
        let engine = self.engine;
        let ended = self.seat.desk.work.ended(fate);
        if engine.queue.has_ready() || engine.ctl.load().dismisses() {
            ended.bump();
            return;
        }
        // Before the offer: a later request may cover a task that is then put in the mailbox.
        let request = self.flush_request();
        self.station.end_batch();
        self.offer();
        ended.bump();
        self.acknowledge(request);
    }

    fn offer(&mut self) {
        self.mailbox.open();
        if self.offers_early {
            self.engine.announce_room();
        }
    }
}

/// Whether the task is a job that was cancelled. If it is not, it no longer can be.
#[inline(always)]
fn is_cancelled<T: 'static>(task: &T) -> bool {
    Job::within(task).is_some_and(|job| !job.begin())
}
