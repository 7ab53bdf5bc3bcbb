use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs user code, and turns its panic into the panic's message.
#[inline]
pub(super) fn contain<R>(user_code: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(user_code)).map_err(describe)
}

#[cold]
fn describe(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    let message = format!("panicked: {}", text.unwrap_or("a panic without a message"));
    // A payload's destructor can panic too. The second payload is leaked, to end the chain.
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    message
}
