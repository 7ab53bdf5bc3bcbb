//! JSON objects, one after another or in an array. Their keys are the columns.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::{Deserializer, from_str, value::RawValue};

use super::{Result, Row, Table, column};

/// Values stay text, because an `f64` would round an epoch time.
type Object<'a> = BTreeMap<String, &'a RawValue>;

pub(super) fn read(table: &mut Table<'_>) -> Result {
    let (text, mut rest) = (table.text.trim(), table.text);
    if text.starts_with('[') && !text.ends_with(']') {
        return Err("the array never closes, so the file was cut short".to_owned());
    }
    loop {
        // Stepping through an array here keeps one object in memory at a time.
        rest = rest.trim_start_matches(['[', ',', ']', ' ', '\t', '\r', '\n']);
        let mut objects = Deserializer::from_str(rest).into_iter::<Object<'_>>();
        let problem = |error| format!("no whole JSON object starts here ({error} of the row)");
        match objects.next() {
            None => return Ok(()),
            // k6 declares each metric in a row of its own.
            Some(Ok(row))
                if row.contains_key("metric") && find(&row, "type") == Ok(Some("\"Metric\"")) =>
            {
                table.left_out += 1;
            }
            Some(row) => table.add(table.text.len() - rest.len(), row.as_ref().map_err(problem))?,
        }
        rest = &rest[objects.byte_offset()..];
    }
}

impl Row for Object<'_> {
    fn field(&self, name: &str) -> Result<Option<Cow<'_, str>>> {
        Ok(find(self, name)?.map(|value| match value {
            "null" => "".into(),
            _ if value.contains('\\') => from_str(value).map_or(value.into(), Cow::Owned),
            _ => value.trim_matches('"').into(),
        }))
    }

    fn names(&self) -> Vec<String> {
        // A data frame's export has a whole column under one key.
        let small = |key| Some(self[key].get()).filter(|value| value.len() < 1 << 16);
        let names = |key| match small(key).map(from_str::<Object<'_>>) {
            Some(Ok(inner)) => inner.keys().map(|name| format!("{key}.{name}")).collect(),
            _ => vec![String::clone(key)],
        };
        self.keys().flat_map(names).collect()
    }
}

/// The value of the key `name`. Failing that, `a.b` is the key `b` of the object under `a`.
fn find<'a>(object: &Object<'a>, name: &str) -> Result<Option<&'a str>> {
    if let Some(value) = object.get(name) {
        return Ok(Some(value.get()));
    }
    let keys: Vec<_> = object.keys().collect();
    match (column::find(&keys, name)?, name.split_once('.')) {
        (None, Some((outer, rest))) => match find(object, outer)?.map(from_str) {
            Some(Ok(inner)) => find(&inner, rest),
            _ => Ok(None),
        },
        (index, _) => Ok(index.map(|index| object[keys[index]].get())),
    }
}
