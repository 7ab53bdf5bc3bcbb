//! Waiting for room.

use std::time::Duration;

use super::count::Count;
use super::{Compose, Figure, KeepsOrder, Pending, Policy, Verdict};
use crate::Reason;

/// Blocks the submitter until there is room, and hands the task back if none comes in time.
///
/// A shutdown ends the wait. One of the pool's own workers is refused at once if no other is free
/// to make room. After a full spill that keeps the task out of the pool, it waits for room in the
/// spill; there a worker is always refused at once.
///
/// ```
/// use std::time::Duration;
/// use ringpool::{Pool, policy::Block};
///
/// let pool = Pool::fixed("import", 2, 4).policy(Block::up_to(Duration::MAX)).build()?;
/// for row in 0..100 {
///     pool.execute(move || println!("row {row}"))?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Block {
    timeout: Duration,
    admitted: Count,
    timed_out: Count,
}

impl Block {
    /// Waits for at most `timeout`. [`Duration::MAX`] waits as long as it takes.
    pub fn up_to(timeout: Duration) -> Self {
        Self {
            timeout,
            admitted: Count::default(),
            timed_out: Count::default(),
        }
    }
}

impl<T> Policy<T> for Block {
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        let verdict = task.wait(self.timeout);
        match &verdict {
            Ok(_) => _ = self.admitted.bump(),
            Err(task) if matches!(task.reason(), Reason::Saturated | Reason::SpillFull) => {
                _ = self.timed_out.bump()
            }
            Err(_) => {}
        }
        verdict
    }

    fn screens(&self) -> bool {
        false
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        let help = "Tasks that waited for room and got it.";
        self.admitted.report(figures, "block", "admitted", help);
        let help = "Tasks handed back because no room came.";
        self.timed_out.report(figures, "block", "timed_out", help);
    }
}

impl Compose for Block {}
impl KeepsOrder for Block {}
