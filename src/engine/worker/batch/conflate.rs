//! Conflation in a batch. Its tasks still wait, so a later one of the same key replaces each.
//! Otherwise a retry of the older task could be written after the newer.

use std::collections::HashMap;

use crate::engine::hooks::Inspect;
use crate::engine::worker::{Consumer, Worker};
use crate::sys::panic::catch;
use crate::task::{Ending, Loss};

impl<T: 'static, H: Consumer<T>> Worker<'_, T, H> {
    /// Ends each held task that has a later one of its key, and says whether there were any.
    #[inline(never)]
    pub(super) fn supersede_held(&mut self, key: &Inspect<T, Option<usize>>) -> bool {
        let (mut held, mut panics) = (self.slot.lock_held(), Vec::new());
        let key_of = |task| catch(|| key(task)).map_err(|it| panics.push(it)).ok()?;
        let keys = Vec::from_iter(held.tasks().iter().map(key_of));
        let newest: HashMap<_, usize> = keys.iter().zip(0..).collect();
        let mut places = keys.iter().zip(0..);
        self.sender.dead.extend(held.extract_map(|_, _| {
            let (key, place) = places.next()?;
            (key.is_some() && newest[key] != place).then_some(Ending::Lost(Loss::Superseded))
        }));
        drop(held);
        for payload in panics {
            self.engine.hooks.report_panic(payload, false);
        }
        let has_any = !self.sender.dead.is_empty();
        if has_any {
            self.count_batch(0, 0);
        }
        has_any
    }
}
