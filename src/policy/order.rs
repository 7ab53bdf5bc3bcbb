//! Which policies may serve a lane.

use super::{Abort, Discard, DiscardOldest, Or};

/// A policy under which the tasks of one producer run in order, and only on the pool's workers.
/// Lanes take no other.
///
/// Such a policy may wait, drop a task or hand it back. It never [runs](super::Pending::run),
/// [forwards](super::Pending::forward) or [defers](super::Pending::defer) one. If that is true of
/// your own policy, say so with `impl KeepsOrder for Mine {}`.
///
/// A composed policy keeps order if all its parts do. A `Box<dyn Policy<T>>` could hold anything, so
/// it does not.
///
/// ```
/// use ringpool::policy::{KeepsOrder, Pending, Policy, Verdict};
///
/// #[derive(Clone)]
/// struct OnceMore;
///
/// impl<T> Policy<T> for OnceMore {
///     fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
///         task.offer()
///     }
/// }
///
/// impl KeepsOrder for OnceMore {}
///
/// let lanes = ringpool::Lanes::builder("accounts", 4).capacity(64).policy(OnceMore).build()?;
/// # Ok::<(), ringpool::BuildError>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` could reorder a lane",
    label = "this policy is not known to keep order",
    note = "a lane's policy may wait, drop a task or hand it back, but not run, forward or defer it",
    note = "if that is true of your own policy, implement `KeepsOrder` for it"
)]
pub trait KeepsOrder {}

impl KeepsOrder for Abort {}
impl KeepsOrder for Discard {}
impl KeepsOrder for DiscardOldest {}
impl<A: KeepsOrder, B: KeepsOrder> KeepsOrder for Or<A, B> {}
