//! The user's number for the task type, and the ways to it from older ones.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Header, decode};
use crate::BuildError;
use crate::spill::contain::contain;

/// The outer error is that the record is not of its old type, and the inner one is its panic.
type Migration<T> = Box<dyn Fn(&Header, &[u8]) -> Result<Result<T, String>, String> + Send + Sync>;

pub(in crate::spill) struct Schema<T> {
    pub(in crate::spill) number: u32,
    migrations: Vec<(u32, Migration<T>)>,
}

impl<T> Schema<T> {
    pub(in crate::spill) fn new() -> Self {
        Self {
            number: 0,
            migrations: Vec::new(),
        }
    }

    pub(in crate::spill) fn add_migration<Old: Serialize + DeserializeOwned>(
        &mut self,
        from: u32,
        convert: impl Fn(Old) -> T + Send + Sync + 'static,
    ) {
        let migration = move |header: &Header, payload: &[u8]| {
            let old = decode(header, payload)?;
            Ok(contain(|| convert(old)))
        };
        self.migrations.push((from, Box::new(migration)));
    }

    pub(in crate::spill) fn check(&self) -> Result<(), BuildError> {
        let number = self.number;
        match self.migrations.iter().find(|(from, _)| *from >= number) {
            Some((from, _)) => Err(BuildError::new(
                "migrate",
                from,
                format!("the spill's schema is {number}; set `schema` above every older one"),
            )),
            None => Ok(()),
        }
    }

    pub(in crate::spill) fn read_body(&self, body: &[u8]) -> Result<T, String>
    where
        T: Serialize + DeserializeOwned,
    {
        Header::read(body).and_then(|(header, payload)| self.read(&header, payload))
    }

    /// The task in a record of this schema or an older one.
    pub(in crate::spill) fn read(&self, header: &Header, payload: &[u8]) -> Result<T, String>
    where
        T: Serialize + DeserializeOwned,
    {
        let found = header.schema;
        if found == self.number {
            return decode(header, payload);
        }
        let mut error = None;
        for (_, migration) in self.migrations.iter().filter(|(from, _)| *from == found) {
            match migration(header, payload) {
                Ok(task) => {
                    return task
                        .map_err(|panic| format!("the migration from schema {found} {panic}"));
                }
                Err(cause) => error = error.or(Some(cause)),
            }
        }
        Err(error.unwrap_or_else(|| {
            format!(
                "the record has schema {found}, and there is no migration from it to {}; add one \
                 with `Spill::migrate`, and requeue it",
                self.number
            )
        }))
    }
}
