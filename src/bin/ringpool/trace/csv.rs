//! CSV files, as spreadsheets and exports save them.

use std::{borrow::Cow, cmp::Reverse};

use ::csv::{Position, Reader, ReaderBuilder, StringRecord};

use super::{Options, Result, Row, Table, column};

/// The header must end within this many bytes, and this many rows.
const HEAD: (usize, usize) = (1 << 20, 100);

/// The cells, the names of the columns, and the place of each column that an option names.
struct Record<'a>(&'a StringRecord, &'a [String], &'a [(&'a str, usize)]);

impl Row for Record<'_> {
    fn field(&self, name: &str) -> Result<Option<Cow<'_, str>>> {
        let Self(cells, names, places) = self;
        let known = places.iter().find(|(own, _)| *own == name);
        let place = known.map_or_else(|| names.iter().position(|n| n == name), |k| Some(k.1));
        Ok(place.map(|place| cells.get(place).unwrap_or_default().into()))
    }

    fn names(&self) -> Vec<String> {
        self.1.to_vec()
    }
}

pub(super) fn read(table: &mut Table<'_>) -> Result {
    let (text, options) = (table.text, table.options);
    let (delimiter, top) = top(&text.as_bytes()[..text.len().min(HEAD.0)], options)?;
    table.semicolons = delimiter == b';';
    let names: Vec<_> = match options.no_header {
        true => (1..=top.len()).map(|place| place.to_string()).collect(),
        false => top.iter().map(|name| name.trim().to_owned()).collect(),
    };
    let place = |name| column::find(&names, name)?.ok_or_else(|| column::unknown(name, &names));
    let places = options.columns().map(|name| Ok((name, place(name)?)));
    let places = places.collect::<Result<Vec<_>>>()?;

    let offset = |row: &StringRecord| row.position().map_or(0, Position::byte) as usize;
    let (mut reader, mut row) = (reader(text.as_bytes(), delimiter), StringRecord::new());
    while reader.read_record(&mut row).map_err(|e| e.to_string())? {
        let raw = text[offset(&row)..reader.position().byte() as usize].trim_ascii();
        let is_header = offset(&row) < offset(&top) || row == top && !options.no_header;
        let problem = match width(&row) {
            width if width == 0 || is_header => continue,
            // The reader lets an open quote swallow the rows below it without a word.
            _ if raw.matches('"').count() % 2 == 1 && raw.contains(['\r', '\n']) => Some(OPEN),
            width => (width > names.len()).then_some(WIDE),
        };
        let record = Record(&row, &names, &places);
        table.add(offset(&row), problem.map_or(Ok(&record), |p| Err(p.into())))?;
    }
    Ok(())
}

const OPEN: &str = "a quote opens and never closes";
const WIDE: &str = "more cells than columns: quote any value that holds the delimiter";

/// The delimiter, and the first row or else the header: the widest row that names the times.
fn top(head: &[u8], options: &Options) -> Result<(u8, StringRecord)> {
    let (given, name) = (options.delimiter.as_slice(), options.time_column());
    let delimiters = if given.is_empty() { b",;\t|" } else { given };
    let rows = |&delimiter: &u8| {
        let rows = reader(head, delimiter).into_records().map_while(Result::ok);
        let rows = rows.filter(|row| width(row) > 0).take(HEAD.1);
        rows.map(move |row| (delimiter, row))
    };
    let mut all = Vec::from_iter(delimiters.iter().flat_map(rows));
    all.sort_by_key(|(_, row)| Reverse(width(row)));
    let names_it = |row: &StringRecord| row.iter().any(|cell| column::same(cell, name));
    let found = if options.no_header {
        // A comma may be a decimal mark, so it is the delimiter only if no other divides every row.
        let divides = |delimiter: &&u8| rows(delimiter).all(|(_, row)| row.len() > 1);
        let others = delimiters[1..].iter().find(divides);
        rows(others.unwrap_or(&delimiters[0])).next()
    } else if name.parse::<f64>().is_ok() && !options.header {
        return Err(format!(
            "{name} may be a position or a name: pass --no-header or --header"
        ));
    } else {
        all.iter().find(|(_, row)| names_it(row)).cloned()
    };
    let unknown = column::unknown(name, all.iter().take(1).flat_map(|(_, row)| row));
    found.ok_or(
        unknown + " with --time-column, or pass --no-header. If this is not CSV, pass --format",
    )
}

fn reader(text: &[u8], delimiter: u8) -> Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false);
    builder.flexible(true).from_reader(text)
}

/// The cells of `row`, not counting blank ones at its end.
fn width(row: &StringRecord) -> usize {
    let last = (0..row.len()).rfind(|&i| !row[i].trim_ascii().is_empty());
    last.map_or(0, |last| last + 1)
}
