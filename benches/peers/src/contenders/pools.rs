//! Peers that run closures. Only threadfin can bound its queue; the others never refuse.

use super::{CAPACITY, Contender, Offer};
use crate::measures::Measure;
use crate::tasks::Task;

pub fn all<M: Measure>(measure: M) -> [Contender<M::Output>; 4] {
    [
        rayon(measure),
        threadpool(measure),
        threadfin(measure),
        tokio(measure),
    ]
}

pub fn rayon<M: Measure>(measure: M) -> Contender<M::Output> {
    Contender::new("rayon", move |span| {
        let builder = rayon::ThreadPoolBuilder::new();
        let pool = &builder.num_threads(measure.threads().workers).build()?;
        let offer = move |task: M::Task| {
            pool.spawn(move || task.run());
            true
        };
        measure.run_shared(Offer(offer), span)
    })
}

fn threadpool<M: Measure>(measure: M) -> Contender<M::Output> {
    Contender::new("threadpool", move |span| {
        let pool = threadpool::ThreadPool::new(measure.threads().workers);
        let offer = move |task: M::Task| {
            pool.execute(move || task.run());
            true
        };
        measure.run_shared(Offer(offer), span)
    })
}

fn threadfin<M: Measure>(measure: M) -> Contender<M::Output> {
    Contender::new("threadfin", move |span| {
        let builder = threadfin::builder().size(measure.threads().workers);
        let pool = builder.queue_limit(CAPACITY).build();
        let offer = |task: M::Task| pool.try_execute(move || task.run()).is_ok();
        let result = measure.run_shared(Offer(offer), span);
        pool.join();
        result
    })
}

fn tokio<M: Measure>(measure: M) -> Contender<M::Output> {
    Contender::new("tokio blocking pool", move |span| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(measure.threads().workers)
            .build()?;
        let handle = runtime.handle();
        let offer = move |task: M::Task| {
            handle.spawn_blocking(move || task.run());
            true
        };
        measure.run_shared(Offer(offer), span)
    })
}
