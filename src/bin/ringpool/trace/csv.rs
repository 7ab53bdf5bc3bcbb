//! Finds the table in an exported file, and walks its rows.

use std::{cmp::Reverse, io::Cursor};

use csv::{ByteRecord, Position, Reader, ReaderBuilder};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header must end within this many bytes, and this many rows.
const HEAD: usize = 1 << 20;
const HEAD_ROWS: usize = 100;
/// A last row added to every file. The CSV reader lets an unclosed quote swallow the rest of the
/// file without a word; when one does, this row never arrives.
const END: &[u8] = b"\x1aend";

pub(super) struct Table {
    reader: Reader<Cursor<Vec<u8>>>,
    pub(super) delimiter: u8,
    header: ByteRecord,
    row: ByteRecord,
}

impl Table {
    /// The header is the widest row, under any delimiter, that has a cell called `column`.
    pub(super) fn open(mut text: Vec<u8>, column: &str) -> Result<Self, String> {
        let head = &text[..text.len().min(HEAD)];
        let rows = |delimiter| {
            reader(head, delimiter)
                .into_byte_records()
                .map_while(Result::ok)
        };
        let headers = DELIMITERS.into_iter().flat_map(|delimiter| {
            let named = |row: &ByteRecord| row.iter().any(|cell| same(cell, column));
            rows(delimiter)
                .take(HEAD_ROWS)
                .filter(named)
                .map(move |row| (delimiter, row))
        });
        let Some((delimiter, header)) = headers.min_by_key(|(_, row)| Reverse(width(row))) else {
            let rows = DELIMITERS
                .into_iter()
                .flat_map(|delimiter| rows(delimiter).take(20));
            let widest = rows.min_by_key(|row| Reverse(width(row)));
            return Err(match widest.filter(|row| width(row) > 0) {
                None => "the file is empty".to_owned(),
                Some(_) if head.contains(&0) => "this is not text: export it as CSV".to_owned(),
                Some(row) => format!(
                    "no column is called {column:?}; line {} has {}. Name the column of arrival \
                     times with --time-column, or add a header row",
                    line(head, offset(&row)),
                    list(&row)
                ),
            });
        };
        text.push(b'\n');
        text.extend(END);
        let mut table = Self {
            reader: reader(Cursor::new(text), delimiter),
            delimiter,
            header,
            row: ByteRecord::new(),
        };
        while table.next_record()? && table.row != table.header {}
        Ok(table)
    }

    pub(super) fn column(&self, name: &str) -> Result<usize, String> {
        let mut found = (0..self.header.len()).filter(|&i| same(&self.header[i], name));
        let exact = found
            .clone()
            .filter(|&i| self.header[i].trim_ascii() == name.as_bytes());
        let problem = match (found.next(), found.next(), &exact.collect::<Vec<_>>()[..]) {
            (Some(index), None, _) | (_, _, &[index]) => return Ok(index),
            (None, ..) => format!(
                "no column is called {name:?}: choose from {}",
                list(&self.header)
            ),
            _ => format!("several columns are called {name:?}: rename all but one"),
        };
        Err(format!(
            "line {}: {problem}",
            self.line_at(offset(&self.header))
        ))
    }

    pub(super) fn name(&self, column: usize) -> String {
        String::from_utf8_lossy(&self.header[column])
            .trim()
            .to_owned()
    }

    /// Moves to the next row of data, past blank rows and repeats of the header.
    pub(super) fn advance(&mut self) -> Result<bool, String> {
        while self.next_record()? {
            let cells = width(&self.row);
            if cells > self.header.len() {
                return Err(format!(
                    "line {}: {cells} cells under a header of {}: quote any value that holds the delimiter",
                    self.line_at(self.offset()),
                    self.header.len()
                ));
            }
            if cells > 0 && self.row != self.header {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn next_record(&mut self) -> Result<bool, String> {
        self.reader
            .read_byte_record(&mut self.row)
            .map_err(|error| error.to_string())?;
        match self.row.iter().next_back() {
            None | Some(END) => Ok(false),
            Some(last) if last.ends_with(END) => Err(format!(
                "line {}: a quote opens and never closes",
                self.line_at(self.offset())
            )),
            Some(_) => Ok(true),
        }
    }

    /// Parses one cell of this row. `parse` fails with the end of a sentence about the cell.
    pub(super) fn read<T>(
        &self,
        column: usize,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, String> {
        let cell = String::from_utf8_lossy(self.row.get(column).unwrap_or_default());
        let parsed = match cell.trim() {
            "" => Err("the cell is empty: fill it in or delete the row".to_owned()),
            cell => parse(cell).map_err(|problem| format!("{} {problem}", quote(cell))),
        };
        parsed.map_err(|problem| {
            let line = self.line_at(self.offset());
            format!(
                "line {line}, column {}: {problem}",
                quote(&self.name(column))
            )
        })
    }

    /// Where this row starts, for [`Self::line_at`].
    pub(super) fn offset(&self) -> usize {
        offset(&self.row)
    }

    pub(super) fn line_at(&self, offset: usize) -> usize {
        line(self.reader.get_ref().get_ref(), offset)
    }
}

fn reader<R: std::io::Read>(text: R, delimiter: u8) -> Reader<R> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

fn offset(row: &ByteRecord) -> usize {
    row.position().map_or(0, Position::byte) as usize
}

/// The line of the row at `offset`. The reader's own count is short after a CRLF or a blank
/// line, because a row's position is where the one before it ended.
fn line(text: &[u8], offset: usize) -> usize {
    let start = offset
        + text[offset..]
            .iter()
            .take_while(|b| b"\r\n".contains(b))
            .count();
    1 + lines(&text[..start])
}

/// The line ends in `text`, be they LF, CRLF or CR.
pub(super) fn lines(text: &[u8]) -> usize {
    let count = |end| text.iter().filter(|&&byte| byte == end).count();
    count(b'\n').max(count(b'\r'))
}

/// The cells of `row`, not counting blank ones at its end.
fn width(row: &ByteRecord) -> usize {
    (0..row.len())
        .rfind(|&i| !row[i].trim_ascii().is_empty())
        .map_or(0, |last| last + 1)
}

/// Compares names without regard to letter case, spaces, underscores and hyphens.
fn same(cell: &[u8], name: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        let spacing = |c: char| c.is_whitespace() || "_-\"".contains(c);
        name.chars()
            .filter(move |&c| !spacing(c))
            .flat_map(char::to_lowercase)
    }
    letters(&String::from_utf8_lossy(cell)).eq(letters(name))
}

fn list(row: &ByteRecord) -> String {
    let cells = row
        .iter()
        .take(20)
        .map(|cell| quote(&String::from_utf8_lossy(cell)));
    cells.collect::<Vec<_>>().join(", ")
}

/// A cell for a message: short, with control characters escaped.
fn quote(cell: &str) -> String {
    match cell.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &cell[..end]),
        None => format!("{cell:?}"),
    }
}
