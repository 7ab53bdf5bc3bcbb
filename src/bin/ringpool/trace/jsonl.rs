//! JSON Lines: one object to a line, whose keys are the columns.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{
    Options,
    column::{self, Table},
    source,
};

/// Values stay text, because an `f64` would round an epoch time.
type Object<'a> = BTreeMap<String, &'a RawValue>;

pub(super) fn read(text: &[u8], options: &Options) -> Result<Table, String> {
    let mut table = Table::new(options);
    for (line, json) in source::lines(text) {
        let json = String::from_utf8_lossy(json);
        let object: Object<'_> = serde_json::from_str(&json).map_err(|error| {
            let error = error.to_string().replace("at line 1 column", "at byte");
            format!("line {line}: {error}. JSON Lines has one whole object on each line")
        })?;
        table.has_more |= object.len() > table.columns().count();
        for column in table.columns() {
            let value = find(&object, &column.name).map_err(|e| format!("line {line}: {e}"))?;
            if value.starts_with('"') {
                let string = serde_json::from_str::<String>(value);
                column.push(line, string.as_deref().unwrap_or(value))?;
            } else {
                column.push(line, value)?;
            }
        }
    }
    Ok(table)
}

/// The value of the key `name`. Failing that, `a.b` is the key `b` of the object under `a`.
fn find<'a>(object: &Object<'a>, name: &str) -> Result<&'a str, String> {
    if let Some(value) = object.get(name) {
        return Ok(value.get());
    }
    let keys: Vec<_> = object.keys().collect();
    let nested = || {
        let (outer, rest) = name.split_once('.')?;
        let inner = serde_json::from_str(find(object, outer).ok()?).ok()?;
        Some(find(&inner, rest))
    };
    match column::find(&keys, name) {
        Ok(index) => Ok(object[keys[index]].get()),
        Err(problem) => nested().unwrap_or(Err(problem)),
    }
}
