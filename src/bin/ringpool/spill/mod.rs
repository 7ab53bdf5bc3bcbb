//! `ringpool spill`: looks into a spill's store, and requeues or removes its dead letters.

mod listing;
mod text;

use std::ffi::OsString;

use clap::Subcommand;
use ringpool::spill::{Error, ErrorKind, Handle, RedbStore, RedisStore};
use serde_json::json;

use self::text::harmless;
pub(crate) use self::text::harmless_json;
use crate::answer::Answer;
use crate::failure::Failure;
use crate::units;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The store's file, or a Redis URL
    store: OsString,
    /// The store's name on a Redis server
    #[arg(long, global = true)]
    name: Option<String>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Show how much the store holds (the default)
    Status,
    /// List the records that are waiting, running or backing off
    Pending(listing::Args),
    /// List the dead letters
    Dead(listing::Args),
    /// Give dead letters a fresh set of attempts
    Requeue(Letters),
    /// Delete dead letters
    Remove(Letters),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Letters {
    /// The key of one dead letter
    key: Option<String>,
    /// Every dead letter
    #[arg(long)]
    all: bool,
}

pub(crate) fn run(args: &Args) -> Result<Answer, Failure> {
    let store = open(args)?;
    match args.action.as_ref().unwrap_or(&Action::Status) {
        Action::Status => status(&store),
        Action::Pending(args) => listing::run(args, store.usage()?.pending, |after, limit| {
            store.list_pending(after, limit)
        }),
        Action::Dead(args) => listing::run(args, store.usage()?.dead, |after, limit| {
            store.list_dead(after, limit)
        }),
        Action::Requeue(letters) => {
            letters.change("requeued", |key| store.requeue(key), || store.requeue_all())
        }
        Action::Remove(letters) => letters.change(
            "removed",
            |key| store.remove_dead_letter(key),
            || store.remove_all_dead_letters(),
        ),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let advice = match error.kind() {
            ErrorKind::InUse => ". While its program runs, use that program's `Handle`",
            _ => "",
        };
        Self::Input(format!(
            "{}{advice}",
            harmless(error.to_string().as_bytes())
        ))
    }
}

/// No message repeats a URL, which may hold a password.
fn open(args: &Args) -> Result<Handle, Failure> {
    let url = args.store.to_str().filter(|store| store.contains("://"));
    match (url, &args.name) {
        (Some(url), Some(name)) => Ok(Handle::new(RedisStore::open_existing(url, name)?)),
        (None, None) => Ok(Handle::new(RedbStore::open_existing(&args.store)?)),
        (Some(_), None) => Err(Failure::Input(
            "a Redis URL needs --name, with the name that the program gives `RedisStore::open`"
                .to_owned(),
        )),
        (None, Some(_)) => Err(Failure::Input(
            "--name is for a Redis URL, such as redis://host:6379; a file holds one store"
                .to_owned(),
        )),
    }
}

fn answer(text: String, json: serde_json::Value) -> Answer {
    Answer {
        text,
        json,
        warnings: Vec::new(),
        broken_limits: Vec::new(),
    }
}

fn status(store: &Handle) -> Result<Answer, Failure> {
    let status = store.status()?;
    let (pending, dead, bytes) = (status.usage.pending, status.usage.dead, status.usage.bytes);
    let mut text =
        format!("pending       {pending}\ndead letters  {dead}\nbytes         {bytes}\n");
    if let Some(age) = status.oldest {
        text += &format!("oldest        {}\n", units::time(age));
    }
    if let Some(warning) = &status.warning {
        text += &format!("warning       {warning}\n");
    }
    let json = json!({
        "pending": pending,
        "dead": dead,
        "bytes": bytes,
        "oldest_ms": status.oldest.map(units::millis),
        "warning": status.warning,
    });
    Ok(answer(text, json))
}

impl Letters {
    fn change(
        &self,
        done: &str,
        one: impl FnOnce(&str) -> Result<bool, Error>,
        all: impl FnOnce() -> Result<u64, Error>,
    ) -> Result<Answer, Failure> {
        let count = match &self.key {
            None => all()?,
            Some(key) if one(key)? => 1,
            Some(key) => {
                return Err(Failure::Input(format!(
                    "no dead letter has the key {key:?}"
                )));
            }
        };
        Ok(answer(format!("{done} {count}"), json!({ done: count })))
    }
}
