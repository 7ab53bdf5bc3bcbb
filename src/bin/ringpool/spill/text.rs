//! Stored text comes from anywhere, so none of it may reach the terminal as a control sequence.

use std::fmt::Write;

/// The bytes on one line. Whatever is not printable UTF-8 is escaped as in a Rust string.
pub(super) fn harmless(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\'' => text.push(character),
                '\0'..='\x7f' => text.extend((character as u8).escape_ascii().map(char::from)),
                _ if is_printable(character) => text.push(character),
                _ => text.extend(character.escape_unicode()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// The same JSON. serde_json escapes only the first 32 controls, and this escapes the rest.
pub(crate) fn harmless_json(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        if character < '\x7f' || is_printable(character) {
            text.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                write!(text, "\\u{unit:04x}").expect("a string takes any text");
            }
        }
    }
    text
}

/// Not a control, nor an invisible mark such as one that reverses the direction of text.
fn is_printable(character: char) -> bool {
    character.escape_debug().len() == 1
}

/// A postcard payload names no types. This shows each run of bytes that reads as a string in quotes,
/// and any other byte in hexadecimal.
pub(super) fn postcard(mut payload: &[u8]) -> String {
    let mut parts = Vec::new();
    while let [byte, rest @ ..] = payload {
        let (part, rest) = match string_at(payload) {
            Some((text, rest)) => (format!("\"{}\"", harmless(text.as_bytes())), rest),
            None => (format!("{byte:02x}"), rest),
        };
        parts.push(part);
        payload = rest;
    }
    parts.join(" ")
}

/// A length and that much text, with what follows them. A control character that is rare in text
/// more likely belongs to another field.
fn string_at(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = postcard::take_from_bytes::<usize>(bytes).ok()?;
    let (text, rest) = rest.split_at_checked(length).filter(|_| length > 0)?;
    let is_control = |byte: &u8| byte.is_ascii_control() && !b"\t\n\r\x1b".contains(byte);
    if text.iter().any(is_control) {
        return None;
    }
    Some((str::from_utf8(text).ok()?, rest))
}
