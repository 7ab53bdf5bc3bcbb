//! `ringpool spill`: looks into a spill's store, and mends it.

mod listing;
mod text;

use std::ffi::OsString;

use clap::Subcommand;
use ringpool::spill::{Entry, Error, Handle, KeyState, RedisStore};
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
    /// Make dead letters of pending tasks, such as one that blocks the rest
    Bury {
        /// The keys of the tasks
        #[arg(required = true)]
        keys: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Letters {
    /// The keys of dead letters
    keys: Vec<String>,
    /// The dead letters whose error has this text
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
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
            let count = letters.change(&store, Handle::requeue, |chosen| {
                store.requeue_where(chosen)
            });
            Ok(counted("requeued", count?))
        }
        Action::Remove(letters) => {
            let count = letters.change(&store, Handle::remove_dead_letter, |chosen| {
                store.remove_dead_letters_where(chosen)
            });
            Ok(counted("removed", count?))
        }
        Action::Bury { keys } => {
            let is_pending = |state: &KeyState| matches!(state, KeyState::Pending { .. });
            let count = change_keys(&store, keys, ("pending task", is_pending), Handle::bury);
            Ok(counted("buried", count?))
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Input(harmless(error.to_string().as_bytes()))
    }
}

/// No message repeats a URL, which may hold a password.
fn open(args: &Args) -> Result<Handle, Failure> {
    let url = args.store.to_str().filter(|store| store.contains("://"));
    match (url, &args.name) {
        (Some(url), Some(name)) => Ok(Handle::new(RedisStore::open_existing(url, name)?)),
        (None, None) => Ok(Handle::open(&args.store)?),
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

fn counted(done: &str, count: u64) -> Answer {
    answer(format!("{done} {count}"), json!({ done: count }))
}

type ChangeOne = fn(&Handle, &str) -> Result<bool, Error>;

/// Checks every key first, so that a mistyped one changes nothing.
fn change_keys(
    store: &Handle,
    keys: &[String],
    (kind, is_of_kind): (&str, fn(&KeyState) -> bool),
    change: ChangeOne,
) -> Result<u64, Failure> {
    for key in keys {
        if !is_of_kind(&store.state(key)?) {
            return Err(Failure::Input(format!("no {kind} has the key {key:?}")));
        }
    }
    keys.iter()
        .map(|key| Ok(u64::from(change(store, key)?)))
        .sum()
}

impl Letters {
    fn change(
        &self,
        store: &Handle,
        one: ChangeOne,
        many: impl FnOnce(&dyn Fn(&Entry) -> bool) -> Result<u64, Error>,
    ) -> Result<u64, Failure> {
        if !self.keys.is_empty() {
            let is_dead = |state: &KeyState| matches!(state, KeyState::Dead(_));
            return change_keys(store, &self.keys, ("dead letter", is_dead), one);
        }
        let text = self.error.as_deref().unwrap_or_default();
        Ok(many(&|entry| {
            entry.error.as_deref().unwrap_or_default().contains(text)
        })?)
    }
}
