//! Pending records and dead letters, for the terminal and as JSON.

use std::time::SystemTime;

use jiff::Timestamp;
use ringpool::spill::{Encoding, Entry, Error};
use serde_json::{Value, json};

use super::answer;
use super::text::{harmless, harmless_json, postcard};
use crate::answer::Answer;
use crate::failure::Failure;

/// How many characters of a payload the terminal gets.
const SHOWN: usize = 200;

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many to list
    #[arg(long, default_value_t = 20)]
    limit: usize,
    /// Print long payloads whole, as --json does
    #[arg(long)]
    full: bool,
}

pub(super) fn run(
    args: &Args,
    total: u64,
    page: impl Fn(Option<&Entry>, usize) -> Result<Vec<Entry>, Error>,
) -> Result<Answer, Failure> {
    let (mut text, mut records, mut last) = (String::new(), Vec::new(), None);
    while records.len() < args.limit {
        let mut entries = page(last.as_ref(), args.limit - records.len())?;
        for entry in &entries {
            let payload = payload(entry);
            text += &describe(entry, &payload, args.full);
            records.push(to_json(entry, payload));
        }
        last = entries.pop();
        if last.is_none() {
            break;
        }
    }
    text += &format!("{} of {total}", records.len());
    Ok(answer(text, json!({ "total": total, "records": records })))
}

/// MessagePack as JSON where it has such a form, and anything else as escaped bytes.
fn payload(entry: &Entry) -> Payload {
    let named = entry.encoding() == Some(Encoding::MessagePack);
    Payload {
        escaped: harmless(entry.payload()),
        task: named
            .then(|| rmp_serde::from_slice(entry.payload()).ok())
            .flatten(),
    }
}

struct Payload {
    escaped: String,
    task: Option<Value>,
}

fn encoding(entry: &Entry) -> Option<&'static str> {
    match entry.encoding()? {
        Encoding::Postcard => Some("postcard"),
        Encoding::MessagePack => Some("messagepack"),
        _ => None,
    }
}

fn stamp(time: Option<SystemTime>) -> Option<String> {
    Some(format!("{:.3}", Timestamp::try_from(time?).ok()?))
}

fn describe(entry: &Entry, payload: &Payload, full: bool) -> String {
    let mut shown = match &payload.task {
        Some(task) => harmless_json(&task.to_string()),
        None if entry.encoding() == Some(Encoding::Postcard) => postcard(entry.payload()),
        None => payload.escaped.clone(),
    };
    if let Some((cut, _)) = shown.char_indices().nth(SHOWN).filter(|_| !full) {
        shown.replace_range(cut.., &format!("... ({} bytes)", entry.payload().len()));
    }
    let nonzero = |number: u32| (number > 0).then(|| number.to_string());
    let fields = [
        ("key", Some(harmless(entry.record.key.as_bytes()))),
        ("stored", stamp(entry.stored_at)),
        ("due", stamp(entry.due_at)),
        ("died", stamp(entry.dead_at)),
        ("priority", nonzero(entry.record.priority.into())),
        ("schema", entry.schema().and_then(nonzero)),
        ("attempts", Some(entry.attempts.to_string())),
        (
            "error",
            entry.error.as_ref().map(|error| harmless(error.as_bytes())),
        ),
        (
            "encoding",
            Some(encoding(entry).unwrap_or("unknown").to_owned()),
        ),
        ("payload", Some(shown)),
    ];
    let line = |(name, value): (&str, Option<String>)| Some(format!("{name:<9} {}\n", value?));
    fields.into_iter().filter_map(line).collect::<String>() + "\n"
}

fn to_json(entry: &Entry, payload: Payload) -> Value {
    json!({
        "key": entry.record.key,
        "stored_at": stamp(entry.stored_at),
        "due_at": stamp(entry.due_at),
        "dead_at": stamp(entry.dead_at),
        "priority": entry.record.priority,
        "schema": entry.schema(),
        "attempts": entry.attempts,
        "error": entry.error,
        "encoding": encoding(entry),
        "payload": payload.escaped,
        "task": payload.task,
    })
}
