//! A store that has only the required methods.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ringpool::spill::store::{Claim, Delivery, Outcome, Record, Remedy, Settlement, Store};
use ringpool::spill::{DeadLetter, Entry, Error, ErrorKind, KeyState, Mode, Status, Usage};

use crate::common::wait_until;
use crate::rig::{Rig, spill};

struct Row {
    body: Vec<u8>,
    state: KeyState,
    /// `None` while it is held.
    due: Option<Instant>,
}

#[derive(Default)]
struct InMemory(BTreeMap<String, Row>);

impl InMemory {
    fn is_dead(&self, key: &str) -> bool {
        self.0
            .get(key)
            .is_some_and(|row| matches!(row.state, KeyState::Dead(_)))
    }
}

impl Store for InMemory {
    fn append(&mut self, records: &[Record]) -> Result<Vec<bool>, Error> {
        let add = |Record { key, body, .. }: &Record| {
            let row = Row {
                body: body.clone(),
                state: KeyState::Pending { attempts: 0 },
                due: Some(Instant::now()),
            };
            !self.0.contains_key(key) && self.0.insert(key.clone(), row).is_none()
        };
        Ok(records.iter().map(add).collect())
    }

    fn claim(&mut self, max: usize, _: usize) -> Result<Claim, Error> {
        let due = self.0.iter_mut().filter_map(|(key, row)| {
            let KeyState::Pending { attempts } = row.state else {
                return None;
            };
            row.due.take_if(|due| *due <= Instant::now())?;
            let record = Record::new(key, row.body.clone());
            Some(Delivery::new(key.parse().unwrap(), record, attempts, false))
        });
        Ok(Claim::new(
            due.take(max).collect(),
            Some(Duration::from_millis(5)),
        ))
    }

    fn settle(&mut self, settlements: &[Settlement]) -> Result<(), Error> {
        for Settlement { key, outcome, .. } in settlements {
            let row = self.0.get_mut(key).unwrap();
            row.due = Some(Instant::now());
            match *outcome {
                Outcome::Done { .. } => row.state = KeyState::Done,
                Outcome::Retry { attempts, after } => {
                    (row.state, row.due) =
                        (KeyState::Pending { attempts }, Some(Instant::now() + after));
                }
                Outcome::Dead {
                    attempts,
                    ref error,
                } => row.state = KeyState::Dead(DeadLetter::new(key, attempts, error)),
                _ => {}
            }
        }
        Ok(())
    }

    fn state(&mut self, key: &str) -> Result<KeyState, Error> {
        Ok(self
            .0
            .get(key)
            .map_or(KeyState::Unknown, |row| row.state.clone()))
    }

    fn status(&mut self) -> Result<Status, Error> {
        let kept = || self.0.iter().filter(|(_, row)| row.state != KeyState::Done);
        let dead = kept().filter(|(key, _)| self.is_dead(key)).count() as u64;
        let bytes = kept().map(|(_, row)| row.body.len() as u64).sum();
        Ok(Status::new(Usage::new(
            kept().count() as u64 - dead,
            dead,
            bytes,
        )))
    }

    fn list_dead(&mut self, after: Option<&Entry>, limit: usize) -> Result<Vec<Entry>, Error> {
        let letters = self.0.iter().filter_map(|(key, row)| match &row.state {
            KeyState::Dead(letter) if Some(key) > after.map(|last| &last.record.key) => {
                let mut entry = Entry::new(Record::new(key, row.body.clone()), letter.attempts);
                entry.error = Some(letter.error.clone());
                Some(entry)
            }
            _ => None,
        });
        Ok(letters.take(limit).collect())
    }

    fn mend(&mut self, remedy: Remedy<'_>, keys: &[String]) -> Result<Vec<bool>, Error> {
        let mend = |key: &String| {
            let applies = self.is_dead(key) && remedy == Remedy::Requeue;
            if applies {
                self.0.get_mut(key).unwrap().state = KeyState::Pending { attempts: 0 };
            }
            applies
        };
        Ok(keys.iter().map(mend).collect())
    }
}

#[test]
fn the_plainest_store_works() {
    let mut store = InMemory::default();
    let format_1 = [&[1][..], &[0; 17], &[1, 0]].concat();
    store.append(&[Record::new("1", format_1)]).unwrap();
    let spill = spill(store).mode(Mode::Always).max_attempts(2);
    let rig = Rig::start(spill, false, |order, attempt| match (order.id, attempt) {
        (3, ..=2) => Err("declined".into()),
        _ => Ok(()),
    });
    rig.store([2, 3]);
    wait_until("one is dead", || rig.figure("dead_letters") == 1);

    let dead = rig.handle.list_dead(None, 10).unwrap();
    assert_eq!(
        (dead.len(), dead[0].error.as_deref()),
        (1, Some("declined"))
    );
    assert_eq!(
        rig.handle.list_pending(None, 1).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    assert_eq!(rig.handle.requeue_all().unwrap(), 1);
    rig.await_drained();
    rig.finish();
    assert_eq!(rig.started(), [1, 2, 3, 3, 3]);
    assert_eq!(rig.figure("quota_used_bytes"), 0);
}
