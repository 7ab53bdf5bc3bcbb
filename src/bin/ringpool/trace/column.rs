//! The cells that a reader cut out of a file, still as text.

use std::fmt::Display;

use super::Options;

/// The columns that the options name. Every one has a cell for each row.
pub(super) struct Table {
    /// In the order of [`Options::columns`].
    columns: [Option<Column>; 4],
    /// Semicolons divide the cells, as they do where the decimal mark is a comma.
    pub(super) semicolons: bool,
    /// The file has columns besides these.
    pub(super) has_more: bool,
}

impl Table {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            columns: options.columns().map(|name| name.map(Column::new)),
            semicolons: false,
            has_more: false,
        }
    }

    pub(super) fn columns(&mut self) -> impl Iterator<Item = &mut Column> {
        self.columns.iter_mut().flatten()
    }

    pub(super) fn time(&self) -> &Column {
        let column = self.columns[0].as_ref();
        column.expect("the time column has a default name")
    }

    pub(super) fn date(&self) -> Option<&Column> {
        self.columns[1].as_ref()
    }

    pub(super) fn service(&self) -> Option<&Column> {
        self.columns[2].as_ref()
    }

    pub(super) fn rate(&self) -> Option<&Column> {
        self.columns[3].as_ref()
    }
}

pub(super) struct Column {
    pub(super) name: String,
    /// The cells, end to end.
    text: String,
    /// Where each cell ends in `text`, and its line in the file.
    cells: Vec<(usize, usize)>,
}

impl Column {
    fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            text: String::new(),
            cells: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, line: usize, cell: &str) -> Result<(), String> {
        let cell = cell.trim();
        if cell.is_empty() {
            return Err(format!(
                "line {line}, column {}: the cell is empty: fill it in or delete the row",
                quote(&self.name)
            ));
        }
        self.text.push_str(cell);
        self.cells.push((self.text.len(), line));
        Ok(())
    }

    /// Each of these cells, then a space and the one beside it in `other`.
    pub(super) fn join(&self, other: &Self) -> Self {
        let mut joined = Self::new(&format!("{} and {}", self.name, other.name));
        for ((left, right), line) in self.cells().zip(other.cells()).zip(self.lines()) {
            joined.text.extend([left, " ", right]);
            joined.cells.push((joined.text.len(), line));
        }
        joined
    }

    pub(super) fn cell(&self, row: usize) -> &str {
        let start = row.checked_sub(1).map_or(0, |above| self.cells[above].0);
        &self.text[start..self.cells[row].0]
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.cells.len()).map(|row| self.cell(row))
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = usize> {
        self.cells.iter().map(|&(_, line)| line)
    }

    /// Converts one value for each row. `convert` fails with the end of a sentence about the cell.
    pub(super) fn convert<V, T, E: Display>(
        &self,
        values: impl IntoIterator<Item = V>,
        mut convert: impl FnMut(V) -> Result<T, E>,
    ) -> Result<Vec<T>, String> {
        let convert = |(row, value)| convert(value).map_err(|problem| self.error(row, problem));
        values.into_iter().enumerate().map(convert).collect()
    }

    /// A message about a cell that is wrong.
    pub(super) fn error(&self, row: usize, problem: impl Display) -> String {
        let (name, cell) = (quote(&self.name), quote(self.cell(row)));
        format!(
            "line {}, column {name}: {cell} {problem}",
            self.cells[row].1
        )
    }

    /// A message about a cell that has two meanings.
    pub(super) fn doubt(&self, row: usize, problem: impl Display) -> String {
        let cell = quote(self.cell(row));
        format!("line {}: {cell} {problem}", self.cells[row].1)
    }
}

/// Which of `names` is `wanted`: the one spelled exactly so, or else the only one like it.
pub(super) fn find(names: &[impl AsRef<str>], wanted: &str) -> Result<usize, String> {
    let name = |i: usize| names[i].as_ref().trim();
    let mut found: Vec<_> = (0..names.len()).filter(|&i| name(i) == wanted).collect();
    if found.is_empty() {
        found.extend((0..names.len()).filter(|&i| same(name(i), wanted)));
    }
    match found[..] {
        [index] => Ok(index),
        [] => Err(format!(
            "no column is called {wanted:?}: choose from {}",
            list(names)
        )),
        _ => Err(format!(
            "several columns are called {wanted:?}: rename all but one"
        )),
    }
}

/// The index of the column that `name` gives by its position from 1.
pub(super) fn position(name: &str) -> Option<usize> {
    name.parse::<usize>().ok()?.checked_sub(1)
}

/// Compares names without regard to letter case, spaces, underscores and hyphens.
pub(super) fn same(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        let spacing = |c: char| c.is_whitespace() || "_-\"".contains(c);
        name.chars()
            .filter(move |&c| !spacing(c))
            .flat_map(char::to_lowercase)
    }
    letters(one).eq(letters(other))
}

pub(super) fn list(names: &[impl AsRef<str>]) -> String {
    let names = names.iter().take(20).map(|name| quote(name.as_ref()));
    names.collect::<Vec<_>>().join(", ")
}

/// A cell for a message: short, with control characters escaped.
pub(super) fn quote(cell: &str) -> String {
    match cell.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &cell[..end]),
        None => format!("{cell:?}"),
    }
}
