//! Why a sink did not take a batch.

use std::error::Error;
use std::fmt;

use super::Ending;

/// What the sink of a [batched](crate::Builder::build_batched) pool returns for a batch that it did
/// not take. It says who is at fault, and the pool passes its text to
/// [`on_panic`](crate::Builder::on_panic).
///
/// ```
/// use ringpool::Failure;
///
/// fn judge(status: u16) -> Result<(), Failure> {
///     match status {
///         200..300 => Ok(()),
///         400 | 413 => Err(Failure::permanent("the server cannot read it")),
///         _ => Err(Failure::retry(format_args!("status {status}"))),
///     }
/// }
/// assert_eq!(judge(503).unwrap_err().to_string(), "status 503");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    is_permanent: bool,
    text: String,
}

impl Failure {
    /// The sink is at fault: it is down, or too busy. The pool backs off and tries again.
    pub fn retry(error: impl fmt::Display) -> Self {
        Self::new(false, &error)
    }

    /// The data is at fault. The pool splits the batch until only the bad tasks are left, and gives
    /// those up.
    pub fn permanent(error: impl fmt::Display) -> Self {
        Self::new(true, &error)
    }

    fn new(is_permanent: bool, error: &dyn fmt::Display) -> Self {
        // The alternate form of an `anyhow::Error` includes its causes.
        let text = format!("{error:#}");
        Self { is_permanent, text }
    }

    pub(crate) fn into_ending(self) -> Ending {
        if self.is_permanent {
            Ending::Undeliverable(self.text)
        } else {
            Ending::SinkDown(self.text)
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Error for Failure {}
