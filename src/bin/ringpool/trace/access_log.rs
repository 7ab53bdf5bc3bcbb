//! Logs with spaces between their fields: nginx, Apache, Traefik, Envoy, HAProxy and AWS.

use std::borrow::Cow;

use super::{Result, Row, Table};

#[derive(Default)]
struct Entry<'a> {
    fields: Vec<&'a str>,
    /// The place of the time in this line, and in the first line that had one.
    time: Option<usize>,
    first_time: Option<usize>,
}

pub(super) fn read(table: &mut Table<'_>) -> Result {
    let (mut entry, mut offset) = (Entry::default(), 0);
    for line in table.text.split('\n').flat_map(|line| line.split('\r')) {
        let mut rest = line.trim_ascii();
        while !rest.is_empty() {
            let (field, after) = rest.split_at(field_length(rest));
            entry.fields.push(field);
            rest = after.trim_ascii_start();
        }
        // A syslog prefix has a time too, but that of the log line and not of the request.
        let bracketed =
            |f: &&str| f.starts_with('[') && f.contains(':') && f.contains(['/', '-', ' ']);
        let iso = |f: &&str| f.get(4..5) == Some("-") && f.get(10..11) == Some("T");
        let fields = || entry.fields.iter();
        entry.time = fields()
            .position(bracketed)
            .or_else(|| fields().position(iso));
        entry.first_time = entry.first_time.or(entry.time);
        if !entry.fields.is_empty() {
            table.add(offset, Ok(&entry))?;
        }
        entry.fields.clear();
        offset += line.len() + 1;
    }
    Ok(())
}

/// Up to a space that is outside quotes, brackets and lists. An open quote takes the whole rest.
fn field_length(text: &str) -> usize {
    let end = text.strip_prefix('[').and_then(|t| t.find(['[', ']']));
    let end = end.filter(|&end| text[end + 1..].starts_with(']'));
    let (mut at, mut is_quoted) = (end.unwrap_or(0), false);
    loop {
        at += match (&text.as_bytes()[at..], is_quoted) {
            // Apache writes a quote within quotes as `\"`, and nginx as `\x22`.
            ([b'\\', _, ..], true) => 2,
            ([b'"', ..], _) => {
                is_quoted =
                    !is_quoted && !text[..at].ends_with(|c: char| c.is_alphanumeric() || c == '\\');
                1
            }
            // nginx lists the tries of a request as `0.900, 0.004 : 0.002`.
            ([b',', b' ', ..], false) if goes_on(&text[..at], &text[at + 2..]) => 2,
            ([b' ', b':', b' ', ..], false) if goes_on(&text[..at], &text[at + 3..]) => 3,
            ([], _) | ([b' ' | b'\t', ..], false) => return at,
            ([_, rest @ ..], true) => {
                1 + rest
                    .iter()
                    .take_while(|&&b| b != b'"' && b != b'\\')
                    .count()
            }
            ([_, rest @ ..], false) => 1 + rest.iter().take_while(|&&b| b > b',').count(),
        };
    }
}

/// Whether a comma is within a list, and not between fields that have quotes or labels.
fn goes_on(before: &str, after: &str) -> bool {
    let next = after.split(' ').next().unwrap_or_default();
    !before.ends_with('"') && !next.contains(['=', '"'])
}

impl<'a> Entry<'a> {
    fn named(&self, name: &str) -> Option<&'a str> {
        let fields = &self.fields[self.time.unwrap_or(0)..];
        let at = |place: usize| fields.get(place).copied();
        let find = |part| fields.iter().position(|field| field.contains(part));
        let request = || find(" HTTP/").or_else(|| find("\""));
        let word = |n| at(request()?)?.split(' ').nth(n);
        let label = |field: &&'a str| field.strip_prefix(name)?.strip_prefix('=');
        let by_layout = || match &*name.to_ascii_lowercase() {
            "timestamp" => self.time.and(at(0)),
            // The request, the status and the size follow the time, and none is a duration.
            "last" => fields.get(4..)?.last().copied(),
            "method" => word(0),
            "path" => match word(1)?.split('?').next()? {
                url if url.starts_with("http") => Some(&url[url.match_indices('/').nth(2)?.0..]),
                path => Some(path),
            },
            "status" if at(3).and_then(timers).is_some() => at(4),
            // AWS has no brackets, and its status comes before its request.
            "status" if request()? == 11 && !fields[0].starts_with('[') => at(7),
            "status" => at(request()? + 1),
            _ => None,
        };
        fields.iter().find_map(label).or_else(by_layout)
    }

    /// Field `10`, or `10.4`: its fourth part between slashes.
    fn numbered(&self, name: &str) -> Option<&'a str> {
        let index = |number: &str| number.parse::<usize>().ok()?.checked_sub(1);
        let (place, part) = name.split_once('.').unzip();
        let field = *match (index(place.unwrap_or(name))?, self.time, self.first_time) {
            // A user's name with a space in it moves the fields after it.
            (i, Some(time), Some(first)) if i >= first => self.fields[time..].get(i - first)?,
            (i, ..) => self.fields.get(i)?,
        };
        part.map_or(Some(field), |part| field.split('/').nth(index(part)?))
    }
}

/// HAProxy's times for the request, the queue, the connection, the server, and in total.
fn timers(field: &str) -> Option<[&str; 5]> {
    let is_numbers = field.contains('/') && !field.contains(char::is_alphabetic);
    is_numbers.then(|| Vec::from_iter(field.split('/')).try_into().ok())?
}

impl Row for Entry<'_> {
    fn field(&self, name: &str) -> Result<Option<Cow<'_, str>>> {
        let field = match self.numbered(name).map(|field| (field, timers(field))) {
            Some((_, Some([_, "0" | "-1", .., total]))) if !total.starts_with('+') => Some(total),
            Some((_, Some(_))) => Err(format!(
                "HAProxy's total time has a wait in its queue, or is not final: name the server's \
                 time as {name}.4, or the total as {name}.5"
            ))?,
            Some((field, None)) => Some(field),
            None => self.named(name),
        };
        Ok(field.map(|field| field.trim_matches(['[', ']', '"']).into()))
    }

    fn names(&self) -> Vec<String> {
        let labels = self.fields.iter().filter_map(|field| field.split_once('='));
        let known = ["timestamp", "status", "method", "path", "last"].into_iter();
        let names = known.chain(labels.map(|(label, _)| label).take(40));
        let names = names.filter(|name| !name.starts_with('"') && self.named(name).is_some());
        let places = (1..=self.fields.len()).map(|place| place.to_string());
        names.map(str::to_owned).chain(places).collect()
    }
}
