//! How the command ends when it has no answer.

use std::{fmt, io, path::Path};

/// The exit code of an answer that breaks a limit the user set.
pub(crate) const OVER_LIMIT: u8 = 1;

#[derive(Debug)]
pub(crate) enum Failure {
    /// An option, a config or a trace is wrong.
    Input(String),
    /// A result could not be written.
    Output(String),
}

impl Failure {
    pub(crate) fn in_file(path: &Path, problem: impl fmt::Display) -> Self {
        Self::Input(format!("{}: {problem}", path.display()))
    }

    pub(crate) fn writing(path: &Path, error: &io::Error) -> Self {
        Self::Output(format!("cannot write {}: {error}", path.display()))
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::Input(_) => 2,
            Self::Output(_) => 4,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Input(text) | Self::Output(text)) = self;
        f.write_str(text)
    }
}
