//! The text of a trace, and its lines.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::MAX_LINES;

const MAX_BYTES: u64 = 1 << 30;
/// The limits are checked after each piece of this size, so that an endless input is refused soon.
const PIECE: u64 = 1 << 20;

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub(super) fn load(path: &Path) -> io::Result<Vec<u8>> {
    if is_stdin(path) {
        return read(io::stdin().lock());
    }
    let file = File::open(path)?;
    let extension = path.extension().unwrap_or_default();
    if extension.eq_ignore_ascii_case("gz") {
        read(MultiGzDecoder::new(file)).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => error,
            _ => io::Error::other(format!("cannot decompress it as gzip: {error}")),
        })
    } else if file.metadata()?.len() > MAX_BYTES {
        Err(over_limit("1 GiB"))
    } else {
        read(file)
    }
}

fn read(bytes: impl Read) -> io::Result<Vec<u8>> {
    let mut decoder = DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes);
    let (mut text, mut lines) = (Vec::new(), Lines::default());
    while decoder.by_ref().take(PIECE).read_to_end(&mut text)? > 0 {
        if lines.ended_before(&text, text.len()) > MAX_LINES {
            return Err(over_limit(&format!("{MAX_LINES} lines")));
        }
        if text.len() as u64 > MAX_BYTES {
            return Err(over_limit("1 GiB"));
        }
    }
    Ok(text)
}

fn over_limit(limit: &str) -> io::Error {
    let problem = format!("larger than the limit of {limit}: replay a part of it");
    io::Error::new(io::ErrorKind::FileTooLarge, problem)
}

/// A better cause for a reader's failure than the one that the reader saw.
pub(super) fn why_not_text(text: &[u8]) -> Option<String> {
    let problem = "this is not text: export it as CSV, or decompress it. Only a file whose name \
                   ends in .gz is decompressed";
    let head = &text[..text.len().min(1024)];
    head.contains(&0).then(|| problem.to_owned())
}

/// Counts the line ends of a text, be they LF, CRLF or CR, while moving forward through it.
#[derive(Default)]
pub(super) struct Lines {
    counted: usize,
    feeds: usize,
    returns: usize,
}

impl Lines {
    fn ended_before(&mut self, text: &[u8], offset: usize) -> usize {
        for &byte in &text[self.counted..offset] {
            self.feeds += usize::from(byte == b'\n');
            self.returns += usize::from(byte == b'\r');
        }
        self.counted = offset;
        self.feeds.max(self.returns)
    }

    /// The line of the first thing at or after `offset` that is not a line end.
    pub(super) fn at(&mut self, text: &[u8], offset: usize) -> usize {
        let ends = text[offset..].iter().take_while(|b| b"\r\n".contains(b));
        1 + self.ended_before(text, offset + ends.count())
    }
}

/// Each line that is not blank, with its number.
pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let (mut lines, mut next) = (Lines::default(), 0);
    let pieces = text.split(|byte| b"\r\n".contains(byte));
    pieces.filter_map(move |line| {
        let start = next;
        next += line.len() + 1;
        let line = line.trim_ascii();
        (!line.is_empty()).then(|| (lines.at(text, start), line))
    })
}
