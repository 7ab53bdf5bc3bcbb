//! One producer's feeds to every lane.

use std::fmt;
use std::hash::Hash;

use super::hash::KeyHasher;
use crate::{Feed, Rejected};

/// One producer's [`Feed`] to each lane, behind the lanes' own keys. From
/// [`Lanes::feed`](super::Lanes::feed).
///
/// With one for each producer, no two producers write the same cache line.
///
/// ```
/// let books = ringpool::Lanes::builder("books", 2).feeds_only().build_with(|_| drop)?;
/// let mut feeds = books.feed(1024)?;
/// feeds.try_submit("AAPL", 101.25)?;
/// feeds.lane("MSFT").submit_from(&mut vec![415.5, 415.75]).expect("there is room");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct LanesFeed<T> {
    pub(super) feeds: Box<[Feed<T>]>,
    pub(super) hasher: KeyHasher,
}

impl<T> LanesFeed<T> {
    /// See [`Lanes::index_of`](super::Lanes::index_of).
    #[inline]
    pub fn index_of(&self, key: impl Hash) -> usize {
        self.hasher.lane_of(key, self.feeds.len())
    }

    /// The feed to `key`'s lane.
    #[inline]
    pub fn lane(&mut self, key: impl Hash) -> &mut Feed<T> {
        self.lane_at(self.index_of(key))
    }

    /// The feed to lane `index`.
    ///
    /// # Panics
    ///
    /// If there is no such lane.
    #[inline]
    pub fn lane_at(&mut self, index: usize) -> &mut Feed<T> {
        &mut self.feeds[index]
    }

    /// Submits a task to `key`'s lane, and returns it if that feed is full.
    #[inline]
    pub fn try_submit(&mut self, key: impl Hash, task: T) -> Result<(), Rejected<T>> {
        self.lane(key).try_submit(task)
    }
}

impl<T> fmt::Debug for LanesFeed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LanesFeed").field(&self.feeds).finish()
    }
}
