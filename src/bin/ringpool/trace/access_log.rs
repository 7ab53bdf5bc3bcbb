//! The common and combined log formats of Apache and nginx, with any fields added to them.

use super::{
    Options,
    column::{self, Table},
    source,
};

pub(super) const TIME_FORMAT: &str = "%d/%b/%Y:%H:%M:%S%.f %z";
/// The fields that every log has after its time: the request, the status and the size.
const STANDARD: usize = 3;

pub(super) fn read(text: &[u8], options: &Options) -> Result<Table, String> {
    let mut table = Table::new(options);
    for (line, entry) in source::lines(text) {
        let entry = String::from_utf8_lossy(entry);
        let at_line = |problem| format!("line {line}: {problem}");
        let fields = fields(&entry).map_err(at_line)?;
        for column in table.columns() {
            let field = find(&fields, &column.name).map_err(at_line)?;
            column.push(line, field.trim_matches(['[', ']', '"']))?;
        }
    }
    Ok(table)
}

/// Splits at the spaces outside quotes, and outside the brackets around a field.
fn fields(entry: &str) -> Result<Vec<&str>, String> {
    let (mut fields, mut start) = (Vec::new(), 0);
    let mut closer = None;
    let mut bytes = entry.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (closer, byte) {
            // Apache writes a quote within quotes as `\"`, and nginx as `\x22`.
            (Some(b'"'), b'\\') => drop(bytes.next()),
            (Some(end), _) if byte == end => closer = None,
            (None, b'"') => closer = Some(b'"'),
            (None, b'[') if at == start => closer = Some(b']'),
            (None, b' ' | b'\t') => {
                fields.extend((at > start).then(|| &entry[start..at]));
                start = at + 1;
            }
            _ => {}
        }
    }
    if closer.is_some() {
        return Err("a quote or bracket opens and never closes: delete the line".to_owned());
    }
    fields.push(&entry[start..]);
    Ok(fields)
}

fn find<'a>(fields: &[&'a str], name: &str) -> Result<&'a str, String> {
    let time = fields.iter().position(|field| field.starts_with('['));
    let time = time.ok_or("there is no time in brackets, such as [15/Mar/2024:10:00:00 +0100]")?;
    let added = fields.get(time + 1 + STANDARD..).unwrap_or_default();
    let labelled = |field: &&'a str| field.strip_prefix(name)?.strip_prefix('=');
    let field = match (name, column::position(name)) {
        ("timestamp", _) => Some(fields[time]),
        ("last", _) => added.last().copied(),
        (_, Some(place)) => fields.get(place).copied(),
        (_, None) => added.iter().find_map(labelled),
    };
    field.ok_or_else(|| {
        format!(
            "there is no field {name:?}: give a position from 1 to {}, the label of a field such \
             as rt=0.02, or `last` if the log has a field after the response's size",
            fields.len()
        )
    })
}
