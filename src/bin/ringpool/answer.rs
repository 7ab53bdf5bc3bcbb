//! What a subcommand hands back.

use std::fmt;

pub(crate) struct Answer {
    pub(crate) text: String,
    pub(crate) json: serde_json::Value,
    /// Remarks for the standard error.
    pub(crate) notes: Vec<String>,
    /// Likewise, but any of these also sets the exit code.
    pub(crate) broken_limits: Vec<String>,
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
