//! CSV files, as spreadsheets and exports save them.

use std::{borrow::Cow, cmp::Reverse, io::Read};

use ::csv::{ByteRecord, Position, Reader, ReaderBuilder};

use super::{
    Options,
    column::{self, Table},
    source::Lines,
};

const DELIMITERS: &[u8] = b",;\t|";
/// The header must end within this many bytes, and this many rows.
const HEAD: usize = 1 << 20;
const HEAD_ROWS: usize = 100;
/// A last row added to every file. The CSV reader lets an unclosed quote swallow the rest of the
/// file without a word; when one does, this row never arrives.
const END: &[u8] = b"\x1aend";

pub(super) fn read(
    text: &[u8],
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Table, String> {
    let head = &text[..text.len().min(HEAD)];
    let delimiters = options.delimiter.as_slice();
    let delimiters = [DELIMITERS, delimiters][delimiters.len()];
    let (delimiter, top) = if options.no_header {
        first_row(head, delimiters)?
    } else {
        header(head, delimiters, options.time_column(), warnings)?
    };

    let mut table = Table::new(options);
    let names = cells(&top);
    let mut places = Vec::new();
    for column in table.columns() {
        let place = if options.no_header {
            by_position(&names, &column.name)
        } else {
            let place = column::find(&names, &column.name);
            place.inspect(|&place| names[place].trim().clone_into(&mut column.name))
        };
        places.push(place.map_err(|problem| format!("line {}: {problem}", line(head, &top)))?);
    }
    table.semicolons = delimiter == b';';
    table.has_more = width(&top) > places.len();

    let mut reader = reader(text.chain(&b"\n"[..]).chain(END), delimiter);
    let (mut row, mut lines) = (ByteRecord::new(), Lines::default());
    while reader
        .read_byte_record(&mut row)
        .map_err(|e| e.to_string())?
    {
        let last = row.iter().next_back().unwrap_or_default();
        let is_header = !options.no_header && row == top;
        if last == END || offset(&row) < offset(&top) || width(&row) == 0 || is_header {
            continue;
        }
        let line = lines.at(text, offset(&row));
        if last.ends_with(END) {
            return Err(format!("line {line}: a quote opens and never closes"));
        }
        if width(&row) > top.len() {
            return Err(format!(
                "line {line}: {} cells under a {} of {}: quote any value that holds the delimiter",
                width(&row),
                if options.no_header { "row" } else { "header" },
                top.len()
            ));
        }
        for (column, &place) in table.columns().zip(&places) {
            let cell = row.get(place).ok_or_else(|| {
                format!(
                    "line {line}: the row ends before column {}, with only {}: delete it if it \
                     is not an arrival",
                    column::quote(&column.name),
                    column::list(&cells(&row))
                )
            })?;
            column.push(line, &String::from_utf8_lossy(cell))?;
        }
    }
    if table.time().lines().next().is_none() {
        return Err("there are no rows below the header".to_owned());
    }
    Ok(table)
}

/// The header is the widest row, under any delimiter, that has a cell called `name`.
fn header(
    head: &[u8],
    delimiters: &[u8],
    name: &str,
    warnings: &mut Vec<String>,
) -> Result<(u8, ByteRecord), String> {
    const NO_HEADER: &str = "pass --no-header and name the columns by position";
    let widest = |keep: &dyn Fn(&ByteRecord) -> bool| {
        let all = delimiters
            .iter()
            .flat_map(|&d| rows(head, d).map(move |row| (d, row)));
        let kept = all.filter(|(_, row)| keep(row));
        kept.min_by_key(|(_, row)| Reverse(width(row)))
    };
    let named = widest(&|row| cells(row).iter().any(|cell| column::same(cell, name)));
    // A number is as likely a value as a name, unless the row numbers its columns as pandas does.
    let is_number = name.parse::<f64>().is_ok();
    match named {
        Some(found) if !is_number => Ok(found),
        Some((delimiter, row)) if counts_up(&row) => {
            let line = line(head, &row);
            warnings.push(format!(
                "line {line} was taken for a header: if it is an arrival, {NO_HEADER}"
            ));
            Ok((delimiter, row))
        }
        _ if is_number => Err(format!(
            "{name} is not a column's name: if the file has no header, {NO_HEADER}"
        )),
        _ => {
            let (_, row) = widest(&|_| true).ok_or("the file is empty")?;
            Err(format!(
                "no column is called {name:?}; line {} has {}. Name the column of arrival times \
                 with --time-column, or {NO_HEADER}. If this is not CSV, pass --format",
                line(head, &row),
                column::list(&cells(&row))
            ))
        }
    }
}

fn counts_up(row: &ByteRecord) -> bool {
    let names = row.iter().filter(|cell| !cell.is_empty());
    (0..)
        .zip(names)
        .all(|(n, name): (usize, _)| name == n.to_string().as_bytes())
}

/// A comma may be a decimal mark, so it is the delimiter only if no other divides every row.
fn first_row(head: &[u8], delimiters: &[u8]) -> Result<(u8, ByteRecord), String> {
    let divides = |&delimiter: &u8| rows(head, delimiter).all(|row| row.len() > 1);
    let delimiter = delimiters[1..].iter().copied().find(divides);
    let delimiter = delimiter.unwrap_or(delimiters[0]);
    let row = rows(head, delimiter).next().ok_or("the file is empty")?;
    Ok((delimiter, row))
}

fn by_position(first_row: &[Cow<'_, str>], name: &str) -> Result<usize, String> {
    let place = column::position(name).filter(|&place| place < first_row.len());
    place.ok_or_else(|| {
        format!(
            "there is no column {name:?}: with --no-header, give a position from 1 to {}. The \
             cells are {}: delete the row if it is a title, or check --delimiter",
            first_row.len(),
            column::list(first_row)
        )
    })
}

fn reader<R: Read>(text: R, delimiter: u8) -> Reader<R> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

/// The first rows that are not blank.
fn rows(head: &[u8], delimiter: u8) -> impl Iterator<Item = ByteRecord> {
    let rows = reader(head, delimiter).into_byte_records();
    let filled = rows.map_while(Result::ok).filter(|row| width(row) > 0);
    filled.take(HEAD_ROWS)
}

fn cells(row: &ByteRecord) -> Vec<Cow<'_, str>> {
    row.iter().map(String::from_utf8_lossy).collect()
}

/// Where the row before this one ended.
fn offset(row: &ByteRecord) -> usize {
    row.position().map_or(0, Position::byte) as usize
}

/// The reader's own count of lines is short after a CRLF or a blank line.
fn line(text: &[u8], row: &ByteRecord) -> usize {
    Lines::default().at(text, offset(row))
}

/// The cells of `row`, not counting blank ones at its end.
fn width(row: &ByteRecord) -> usize {
    (0..row.len())
        .rfind(|&i| !row[i].trim_ascii().is_empty())
        .map_or(0, |last| last + 1)
}
