//! Why a sink did not take a batch.

use std::error::Error;
use std::fmt;
use std::time::Duration;

/// The most indices that a list is read for, since an iterator may be endless.
const MOST_INDICES: usize = 1 << 22;

/// What the sink of a [batched](crate::Builder::build_batched) pool returns for a batch that it did
/// not take. It says who is at fault, and the pool passes it to
/// [`on_sink_failure`](crate::Builder::on_sink_failure).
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
    pub(crate) blame: Blame,
    pub(crate) text: String,
}

/// Who is at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// It must not be called again for this long.
    Sink(Duration),
    /// Some task of the batch.
    Data,
    /// The sink for the tasks at the first indices, and the data for those at the second.
    Each(Vec<usize>, Vec<usize>),
}

impl Failure {
    /// The sink is at fault: it is down, or too busy. The pool backs off and tries again.
    pub fn retry(error: impl fmt::Display) -> Self {
        Self::retry_after(Duration::ZERO, error)
    }

    /// Like [`retry`](Self::retry), but this worker's next call comes no sooner than `wait`, as for
    /// HTTP's `Retry-After`. A shutdown does not wait longer than 30 s for that.
    pub fn retry_after(wait: Duration, error: impl fmt::Display) -> Self {
        Self::new(Blame::Sink(wait), &error)
    }

    /// The data is at fault. The pool splits the batch until only the bad tasks are left, and gives
    /// those up.
    pub fn permanent(error: impl fmt::Display) -> Self {
        Self::new(Blame::Data, &error)
    }

    /// The sink wrote part of the batch. The tasks at the indices `retry` are tried again, those at
    /// `permanent` are given up, and the others are completed. One in both lists is tried again.
    ///
    /// An index past the batch is a fault in the sink. It is reported to
    /// [`on_panic`](crate::Builder::on_panic), and the whole batch is tried again.
    pub fn partial(
        retry: impl IntoIterator<Item = usize>,
        permanent: impl IntoIterator<Item = usize>,
        error: impl fmt::Display,
    ) -> Self {
        Self::new(Blame::Each(indices(retry), indices(permanent)), &error)
    }

    fn new(blame: Blame, error: &dyn fmt::Display) -> Self {
        // The alternate form of an `anyhow::Error` includes its causes.
        let text = format!("{error:#}");
        Self { blame, text }
    }
}

/// A list that is too long ends in an index that no batch has.
fn indices(list: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut list = list.into_iter();
    let mut indices = Vec::from_iter(list.by_ref().take(MOST_INDICES));
    if indices.len() == MOST_INDICES && list.next().is_some() {
        indices.push(usize::MAX);
    }
    indices
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Error for Failure {}
