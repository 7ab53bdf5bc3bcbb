//! The cells of one column, still as text, and the names of columns.

use std::{cmp, fmt::Display};

use super::{Result, source};

pub(super) const MIXED: &str = "is not written like the rows above: write them all one way";

pub(super) struct Column<'a> {
    pub(super) name: String,
    /// The cells, end to end.
    cells: String,
    /// Where each cell ends, and where its row starts in the file's `text`.
    rows: Vec<(usize, usize)>,
    text: &'a str,
}

impl<'a> Column<'a> {
    pub(super) fn new(name: &str, text: &'a str) -> Self {
        Self {
            name: name.to_owned(),
            cells: String::new(),
            rows: Vec::new(),
            text,
        }
    }

    pub(super) fn push(&mut self, offset: usize, cell: &str) {
        self.cells.push_str(cell.trim());
        self.rows.push((self.cells.len(), offset));
    }

    pub(super) fn cell(&self, row: usize) -> &str {
        &self.cells[row.checked_sub(1).map_or(0, |above| self.rows[above].0)..self.rows[row].0]
    }

    pub(super) fn cells(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.rows.len()).map(|row| self.cell(row))
    }

    /// A message about a cell. `problem` ends the sentence.
    pub(super) fn error(&self, row: usize, problem: impl Display) -> String {
        let (name, cell) = (&self.name, list([self.cell(row)]));
        let line = source::line(self.text, self.rows[row].1);
        format!("line {line}, column {name:?}: {cell} {problem}")
    }

    /// Every cell, in the first of `ways` that reads them all. A failure is that of the way that
    /// got furthest. With a `doubt`, any other way that reads them all must give the same `meaning`.
    pub(super) fn read<W: Copy, T: Copy, M: PartialEq, E: Display>(
        &self,
        ways: &[W],
        read: impl Fn(&str, W) -> Result<T, E>,
        doubt: Option<&str>,
        meaning: impl Fn(&[T], usize) -> M,
    ) -> Result<Vec<T>> {
        let (mut found, mut furthest) = (None::<Vec<T>>, (0, ways[0]));
        for &way in ways {
            // A busy log has the same time on line after line.
            let mut above = None;
            let values = Vec::from_iter(self.cells().map_while(|cell| {
                above = above.filter(|&(same, _)| same == cell);
                above = above.or_else(|| Some((cell, read(cell, way).ok()?)));
                Some(above?.1)
            }));
            furthest = cmp::max_by_key((values.len(), way), furthest, |&(row, _)| row);
            match (doubt, &found) {
                _ if values.len() < self.rows.len() => {}
                (None, _) => return Ok(values),
                (_, None) => found = Some(values),
                (Some(doubt), Some(other)) => {
                    let differs = |&row: &usize| meaning(&values, row) != meaning(other, row);
                    let row = (0..values.len()).find(differs);
                    row.map_or(Ok(()), |row| Err(self.error(row, doubt)))?;
                }
            }
        }
        let (row, way) = furthest;
        let read = |way| read(self.cell(row), way);
        found.ok_or_else(|| match read(way) {
            Err(problem) if ways.iter().all(|&way| read(way).is_err()) => self.error(row, problem),
            _ => self.error(row, MIXED),
        })
    }
}

/// Which of `names` is `wanted`: the one spelled exactly so, or else the only one like it.
pub(super) fn find(names: &[impl AsRef<str>], wanted: &str) -> Result<Option<usize>> {
    let is_exact = names.iter().any(|name| name.as_ref() == wanted);
    let fits = |name: &str| name == wanted || !is_exact && same(name, wanted);
    let mut found = (0..names.len()).filter(|&i| fits(names[i].as_ref()));
    let (first, several) = (found.next(), "several columns are called");
    found.next().map_or(Ok(first), |_| {
        Err(format!("{several} {wanted:?}: rename one"))
    })
}

pub(super) fn unknown(name: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("no column is called {name:?}: choose from {}", list(names))
}

/// Compares names without regard to letter case, spaces, underscores and hyphens.
pub(super) fn same(one: &str, other: &str) -> bool {
    let is_letter = |&c: &char| !c.is_whitespace() && !"_-\"".contains(c);
    let letters = [one, other].map(|name| name.chars().filter(is_letter));
    let [one, other] = letters.map(|letters| letters.flat_map(char::to_lowercase));
    one.eq(other)
}

/// Cells for a message: short, with control characters escaped.
pub(super) fn list(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quote = |cell: &str| match cell.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &cell[..end]),
        None => format!("{cell:?}"),
    };
    Vec::from_iter(cells.into_iter().take(40).map(|cell| quote(cell.as_ref()))).join(", ")
}
