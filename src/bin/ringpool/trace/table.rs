//! Rows of named fields, whatever the format: which to keep, and the columns that are wanted.

use std::borrow::Cow;

use super::{Column, Format, MAX_LINES, Options, Result, access_log, column, csv, json, source};

/// The names of a row that are looked at. One JSON object may hold a whole table.
const MAX_NAMES: usize = 64;
const NOT_TEXT: &str = "this is not text: export it as CSV, or decompress it. Only a file whose \
                        name ends in .gz is decompressed";

pub(super) trait Row {
    fn field(&self, name: &str) -> Result<Option<Cow<'_, str>>>;
    fn names(&self) -> Vec<String>;
}

/// Each column has a cell for every row that was kept. A field that a row lacks is an empty cell.
pub(super) struct Table<'a> {
    pub(super) text: &'a str,
    pub(super) options: &'a Options,
    /// Each time, after its date if that has a column of its own.
    pub(super) time: Column<'a>,
    pub(super) metric: Option<Column<'a>>,
    values: Vec<Column<'a>>,
    pub(super) left_out: usize,
    /// Semicolons divide the cells, as they do where the decimal mark is a comma.
    pub(super) semicolons: bool,
    /// The names in the first row kept, each with whether it holds a number.
    pub(super) first: Vec<(String, bool)>,
    /// The columns that an option names and no row has had.
    unseen: Vec<&'a str>,
}

impl<'a> Table<'a> {
    pub(super) fn read(text: &'a str, options: &'a Options) -> Result<Self> {
        let mut table = Self {
            text,
            options,
            time: Column::new(options.time_column(), text),
            metric: None,
            values: Vec::from_iter(options.values().map(|name| Column::new(name, text))),
            left_out: 0,
            semicolons: false,
            first: Vec::new(),
            unseen: options.columns().collect(),
        };
        let read = match options.format() {
            _ if text.trim().is_empty() => Err("the file is empty".to_owned()),
            Format::Csv => csv::read(&mut table),
            Format::Jsonl => json::read(&mut table),
            Format::AccessLog => access_log::read(&mut table),
        };
        let is_binary = text.bytes().take(1024).any(|byte| byte == 0);
        read.map_err(|problem| if is_binary { NOT_TEXT.into() } else { problem })?;
        let kept = table.time.cells().len();
        match (kept, table.left_out, table.unseen.first()) {
            (0, 0, _) => Err("there are no rows".to_owned()),
            (.., Some(name)) => Err(column::unknown(name, table.first.iter().map(|f| &f.0))),
            (0, rows, _) => Err(format!("--where leaves out all {rows} rows")),
            _ => Ok(table),
        }
    }

    pub(super) fn column(&self, name: Option<&String>) -> Option<&Column<'a>> {
        self.values.iter().find(|column| Some(&column.name) == name)
    }

    /// Takes the row that starts at `offset` in the text, or a reader's failure there.
    pub(super) fn add(&mut self, offset: usize, row: Result<&impl Row>) -> Result {
        let added = row.and_then(|row| self.keep(offset, row));
        added.map_err(|problem| format!("line {}: {problem}", source::line(self.text, offset)))
    }

    fn keep(&mut self, offset: usize, row: &impl Row) -> Result {
        if self.time.cells().len() + self.left_out >= MAX_LINES {
            return Err(source::over_limit(&format!("{MAX_LINES} rows")).to_string());
        }
        let cell = |name: &str| row.field(name).map(Option::unwrap_or_default);
        self.unseen.retain(|name| row.field(name) == Ok(None));
        let mut is_kept = true;
        for filter in &self.options.filters {
            is_kept &= fits(&cell(&filter.column)?, &filter.value) != filter.is_negated;
        }
        if self.first.is_empty() || is_kept && self.time.cells().len() == 0 {
            let names = Vec::from_iter(row.names().into_iter().take(MAX_NAMES));
            let metric = names.iter().find(|name| names_a_metric(name));
            self.metric = metric.map(|name| Column::new(name, self.text));
            let is_number = |cell: Cow<'_, str>| cell.trim().starts_with(char::is_numeric);
            let judged = |name: &String| (name.clone(), cell(name).is_ok_and(is_number));
            self.first = names.iter().map(judged).collect();
        }
        if !is_kept {
            self.left_out += 1;
            return Ok(());
        }
        let name = &self.time.name;
        match (cell(name)?.trim(), &self.options.date_column) {
            ("", _) => Err(format!(
                "there is no time in {name:?}: choose --time-column from {}, or leave out such \
                 rows with --where '{name}=*'",
                column::list(row.names())
            ))?,
            (time, Some(date)) => self.time.push(offset, &format!("{} {time}", cell(date)?)),
            (time, None) => self.time.push(offset, time),
        }
        for column in self.values.iter_mut().chain(&mut self.metric) {
            column.push(offset, &cell(&column.name)?);
        }
        Ok(())
    }
}

/// What k6, Prometheus and InfluxDB call the column that says what a row measures.
fn names_a_metric(name: &str) -> bool {
    let is_like = |known| column::same(known, name);
    is_like("metric") || is_like("metric_name") || name == "__name__" || name == "_field"
}

fn fits(cell: &str, value: &str) -> bool {
    match (cell.trim(), value.strip_suffix('*')) {
        (cell, Some(start)) => !cell.is_empty() && cell.starts_with(start),
        // A data frame writes a status as 200.0 once its column has a gap.
        (cell, None) => cell == value || cell.strip_suffix(".0") == Some(value),
    }
}
