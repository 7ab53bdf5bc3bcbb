use crate::engine::hooks::{catch, dispose, message_of};

/// Runs user code, and turns its panic into the panic's message.
#[inline]
pub(super) fn contain<R>(user_code: impl FnOnce() -> R) -> Result<R, String> {
    catch(user_code).map_err(|payload| {
        let message = format!("panicked: {}", message_of(&payload));
        dispose(payload, || {});
        message
    })
}
