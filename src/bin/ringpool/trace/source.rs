//! The text of a trace, and its lines.

use std::io::{self, Read};
use std::{fs::File, num::NonZero, path::Path};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::MAX_LINES;

const MAX_BYTES: u64 = 1 << 30;
/// The limits are checked after each piece of this size, so that an endless input is refused soon.
const PIECE: u64 = 1 << 20;

pub(super) fn load(path: &Path) -> io::Result<Vec<u8>> {
    let bytes: Box<dyn Read> = match path.extension() {
        _ if path == Path::new("-") => Box::new(io::stdin().lock()),
        Some(gz) if gz.eq_ignore_ascii_case("gz") => {
            Box::new(MultiGzDecoder::new(File::open(path)?))
        }
        _ if path.metadata()?.len() > MAX_BYTES => return Err(over_limit("1 GiB")),
        _ => Box::new(File::open(path)?),
    };
    let mut decoder = DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes);
    let (mut text, mut lines) = (Vec::new(), 0);
    while let length @ 1.. = decoder.by_ref().take(PIECE).read_to_end(&mut text)? {
        lines += line_ends(&text[text.len() - length..]);
        if lines > MAX_LINES {
            return Err(over_limit(&format!("{MAX_LINES} lines")));
        } else if text.len() as u64 > MAX_BYTES {
            return Err(over_limit("1 GiB"));
        }
    }
    Ok(text)
}

pub(super) fn over_limit(limit: &str) -> io::Error {
    io::Error::other(format!("over the limit of {limit}: replay a part of it"))
}

/// Be they LF, CRLF or CR.
fn line_ends(text: &[u8]) -> usize {
    let count = |end| text.iter().filter(|&&byte| byte == end).count();
    NonZero::new(count(b'\n')).map_or_else(|| count(b'\r'), NonZero::get)
}

/// The line of the first thing at or after `offset` that is not a line end.
pub(super) fn line(text: &str, offset: usize) -> usize {
    let rest = text[offset..].trim_start_matches(['\r', '\n']);
    1 + line_ends(&text.as_bytes()[..text.len() - rest.len()])
}
