//! The requests and their answers, as postcard encodes them.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::spill::store::Record;
use crate::spill::{DeadLetter, Entry, Error, ErrorKind, KeyState, Status, Usage};

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Status,
    State(String),
    /// The key and the position of the last entry, and the limit.
    ListPending(Option<(String, u128)>, usize),
    ListDead(Option<(String, u128)>, usize),
    Requeue(Vec<String>),
    Remove(Vec<String>),
    Bury(Vec<String>, String),
}

/// A value that is sent as plain data, so that the public types need not implement serde's traits.
pub(super) trait Wire: Sized {
    type Data: Serialize + for<'a> Deserialize<'a>;

    fn to_data(self) -> Self::Data;

    fn from_data(data: Self::Data) -> Self;
}

impl<T: Wire> Wire for Result<T, Error> {
    type Data = Result<T::Data, (bool, String)>;

    fn to_data(self) -> Self::Data {
        (self.map(T::to_data)).map_err(|error| (error.kind() == ErrorKind::Full, error.to_string()))
    }

    fn from_data(data: Self::Data) -> Self {
        data.map(T::from_data).map_err(|error| match error {
            (true, message) => Error::new(ErrorKind::Full, message),
            (false, message) => Error::new(ErrorKind::Unavailable, message),
        })
    }
}

impl<T: Wire> Wire for Vec<T> {
    type Data = Vec<T::Data>;

    fn to_data(self) -> Self::Data {
        self.into_iter().map(T::to_data).collect()
    }

    fn from_data(data: Self::Data) -> Self {
        data.into_iter().map(T::from_data).collect()
    }
}

impl Wire for bool {
    type Data = Self;

    fn to_data(self) -> Self {
        self
    }

    fn from_data(data: Self) -> Self {
        data
    }
}

impl Wire for Status {
    type Data = ([u64; 3], Option<Duration>, Option<String>);

    fn to_data(self) -> Self::Data {
        let usage = [self.usage.pending, self.usage.dead, self.usage.bytes];
        (usage, self.oldest, self.warning)
    }

    fn from_data(([pending, dead, bytes], oldest, warning): Self::Data) -> Self {
        Self {
            oldest,
            warning,
            ..Self::new(Usage::new(pending, dead, bytes))
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum State {
    Unknown,
    Pending(u32),
    Done,
    Dead(String, u32, String),
}

impl Wire for KeyState {
    type Data = State;

    fn to_data(self) -> State {
        match self {
            Self::Unknown => State::Unknown,
            Self::Pending { attempts } => State::Pending(attempts),
            Self::Done => State::Done,
            Self::Dead(letter) => State::Dead(letter.key, letter.attempts, letter.error),
        }
    }

    fn from_data(state: State) -> Self {
        match state {
            State::Unknown => Self::Unknown,
            State::Pending(attempts) => Self::Pending { attempts },
            State::Done => Self::Done,
            State::Dead(key, attempts, error) => Self::Dead(DeadLetter::new(key, attempts, error)),
        }
    }
}

impl Wire for Entry {
    type Data = (
        (String, Vec<u8>, u8),
        (u32, Option<String>, u128),
        [Option<SystemTime>; 3],
    );

    fn to_data(self) -> Self::Data {
        (
            (self.record.key, self.record.body, self.record.priority),
            (self.attempts, self.error, self.position),
            [self.stored_at, self.due_at, self.dead_at],
        )
    }

    fn from_data((record, (attempts, error, position), times): Self::Data) -> Self {
        let ((key, body, priority), [stored_at, due_at, dead_at]) = (record, times);
        Self {
            record: Record {
                priority,
                ..Record::new(key, body)
            },
            attempts,
            error,
            stored_at,
            due_at,
            dead_at,
            position,
        }
    }
}
