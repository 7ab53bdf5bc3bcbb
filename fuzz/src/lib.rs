//! What the fuzz targets share.

use std::sync::{Arc, Mutex};

use arbitrary::{Arbitrary, Result, Unstructured};
use ringpool::Loss;

/// Settings, and then operations to the end of the input. A `Vec` would end at each step with even
/// odds, and so seldom fill a queue.
#[derive(Debug)]
pub struct Script<S, O> {
    pub setup: S,
    pub ops: Vec<O>,
}

impl<'a, S: Arbitrary<'a>, O: Arbitrary<'a>> Arbitrary<'a> for Script<S, O> {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let (setup, mut ops) = (input.arbitrary()?, Vec::new());
        while !input.is_empty() {
            ops.push(input.arbitrary()?);
        }
        Ok(Self { setup, ops })
    }
}

/// Gives out tasks' ids, and counts how many times each has been dropped.
#[derive(Clone, Default)]
pub struct Census(Arc<Mutex<Vec<u8>>>);

/// A task's id. They rise from 0.
pub struct Token(pub usize, Census);

impl Census {
    pub fn token(&self) -> Token {
        let mut drops = self.0.lock().unwrap();
        drops.push(0);
        Token(drops.len() - 1, self.clone())
    }

    /// Checks that the tasks in `alive` have not been dropped, and that all others have been once.
    #[track_caller]
    pub fn check(&self, alive: impl IntoIterator<Item = usize>) {
        let drops = self.0.lock().unwrap().clone();
        let mut expected = vec![1; drops.len()];
        alive.into_iter().for_each(|id| expected[id] = 0);
        assert_eq!(drops, expected, "drops, by task");
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.1.0.lock().unwrap()[self.0] += 1;
    }
}

/// What has become of tasks, in order: each ran, or was lost.
#[derive(Clone, Default)]
pub struct Endings(Arc<Mutex<Vec<Ending>>>);

/// A task's id, and why it was lost if it did not run.
pub type Ending = (usize, Option<Loss>);

impl Endings {
    pub fn push(&self, ending: Ending) {
        self.0.lock().unwrap().push(ending);
    }

    /// Those since the last call.
    pub fn take(&self) -> Vec<Ending> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
