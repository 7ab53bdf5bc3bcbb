use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs user code, and turns its panic into the panic's message.
#[inline]
pub(super) fn contain<R>(user_code: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(user_code)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message = format!(
            "panicked: {}",
            text.or(payload.downcast_ref().copied())
                .unwrap_or("no message")
        );
        // The payload's own destructor may panic too.
        if let Err(again) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            std::mem::forget(again);
        }
        message
    })
}
