//! Which pipelines are waiting for this thread's present code, which must not wait for them in turn.
//!
//! There can be several: a stage may publish to another pipeline, or step a driver.

use std::cell::Cell;
use std::ptr;

use super::shared::Shared;
use crate::sys::sync::thread_local;

/// A thread that is deeper than this waits for no pipeline.
const DEEPEST: usize = 16;

/// A stack that never allocates.
struct Entered {
    depth: Cell<usize>,
    addresses: [Cell<usize>; DEEPEST],
}

thread_local! {
    static ENTERED: Entered = const {
        Entered {
            depth: Cell::new(0),
            addresses: [const { Cell::new(0) }; DEEPEST],
        }
    };
}

/// While it lives, this thread does not wait for the pipeline.
pub(super) struct Inside {
    outer_depth: usize,
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        ENTERED.with(|entered| entered.depth.set(self.outer_depth));
    }
}

impl Shared {
    /// Notes that a stage's code, or that of a claim that stages wait for, is about to run.
    #[inline]
    pub(super) fn enter(&self) -> Inside {
        ENTERED.with(|entered| {
            let outer_depth = entered.depth.replace(entered.depth.get() + 1);
            if let Some(address) = entered.addresses.get(outer_depth) {
                address.set(ptr::from_ref(self).addr());
            }
            Inside { outer_depth }
        })
    }

    pub(super) fn is_inside(&self) -> bool {
        let is_this = |address: &Cell<usize>| address.get() == ptr::from_ref(self).addr();
        ENTERED.with(|entered| {
            let addresses = entered.addresses.get(..entered.depth.get());
            addresses.is_none_or(|addresses| addresses.iter().any(is_this))
        })
    }
}
