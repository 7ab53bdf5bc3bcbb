//! What a subcommand hands back.

use std::fmt;

use ringpool::config::Config;

use crate::failure::Failure;

pub(crate) struct Answer {
    pub(crate) text: String,
    pub(crate) json: serde_json::Value,
    /// For the standard error.
    pub(crate) warnings: Vec<String>,
    /// Likewise, but any of these also sets the exit code.
    pub(crate) broken_limits: Vec<String>,
}

/// One TOML file: the `reasons` as comments, then the `config`.
pub(crate) fn commented<'a>(
    reasons: impl IntoIterator<Item = &'a str>,
    config: Option<&Config>,
) -> Result<String, Failure> {
    // A comment may quote the user's text, and TOML allows no control character in one.
    let comment = |line: &str| {
        format!("# {}", line.replace(char::is_control, " "))
            .trim_end()
            .to_owned()
            + "\n"
    };
    let comments: String = reasons.into_iter().map(comment).collect();
    let toml = config.map(toml::to_string).transpose();
    let toml = toml.map_err(|error| Failure::Output(error.to_string()))?;
    Ok(format!("{comments}\n{}", toml.unwrap_or_default()))
}

/// Rows under a header, for the terminal and the page. The first column is text, the rest figures.
pub(crate) struct Table {
    pub(crate) header: Vec<String>,
    pub(crate) rows: Vec<Vec<String>>,
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = || [&self.header].into_iter().chain(&self.rows);
        let width = |column: usize| lines().map(|line| line[column].chars().count()).max();
        for line in lines() {
            for (column, cell) in line.iter().enumerate() {
                let width = width(column).unwrap_or(0);
                match column {
                    0 => write!(f, "{cell:<width$}")?,
                    _ => write!(f, "  {cell:>width$}")?,
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
