//! The asymmetric barrier, with no more than `membarrier` promises.
//!
//! Each thread that uses a light barrier has a word of its own. Its light barrier exchanges that
//! word, and a heavy one exchanges them all. So of a light and a heavy barrier, all that precedes
//! the first is ordered before all that follows the second. Two light ones share no word, and
//! neither kind is a fence to a `SeqCst` access.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::AcqRel;

use loom::sync::atomic::AtomicBool;

/// How many of a model's threads may use a light barrier.
const WORDS: usize = 3;

std::thread_local! {
    static ALL: RefCell<Rc<[AtomicBool]>> = RefCell::default();
    static TAKEN: Cell<usize> = const { Cell::new(0) };
}

loom::thread_local! {
    static OWN: usize = TAKEN.replace(TAKEN.get() + 1);
}

pub(crate) fn reset() {
    ALL.set((0..WORDS).map(|_| AtomicBool::default()).collect());
    TAKEN.set(0);
}

pub fn prepare() {}

pub fn is_available() -> bool {
    true
}

pub fn light() {
    let words = ALL.with_borrow(Rc::clone);
    words[OWN.with(|own| *own)].swap(false, AcqRel);
}

pub fn heavy() {
    for word in ALL.with_borrow(Rc::clone).iter() {
        word.swap(false, AcqRel);
    }
}
