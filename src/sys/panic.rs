//! Catching a panic, and getting rid of its payload.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) type Payload = Box<dyn Any + Send>;

#[inline(always)]
pub(crate) fn catch<R>(code: impl FnOnce() -> R) -> Result<R, Payload> {
    // Whatever the code left half-done is dropped or belongs to the user.
    catch_unwind(AssertUnwindSafe(code))
}

pub(crate) fn message_of(payload: &Payload) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| payload.downcast_ref::<&str>().copied())
        .unwrap_or("a panic without a message")
}

/// Drops a payload, whose destructor may throw another. An endless chain is cut by a leak.
pub(crate) fn dispose(mut payload: Payload, on_panic: impl Fn()) {
    for _ in 0..8 {
        let Err(next) = catch(|| drop(payload)) else {
            return;
        };
        on_panic();
        payload = next;
    }
    std::mem::forget(payload);
}
