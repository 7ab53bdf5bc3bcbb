//! The index from a key to where its record is.
//!
//! A commit rewrites each page that it touches. In one large tree, scattered keys such as UUIDs
//! would each touch a page of their own. So the index is cut into shards, and new keys go to one
//! shard until it has taken its share. A Bloom filter in memory says which of the other shards may
//! have a key. Keys that ascend never leave the first shard, and need no filter.

use std::ops::Bound;

use redb::{ReadTransaction, ReadableTable, ReadableTableMetadata, Table, WriteTransaction};

use super::fault::Fault;
use super::layout::{KEYS, META, MORE_KEYS, Place, join, number, split};
use super::read::open_if_there;

const SHARDS: u8 = 64;
/// How many scattered keys a shard takes before the next one does.
const SHARE: u64 = 1 << 15;
/// The filter has this many bits for each shard: 8 MiB in all.
const FILTER_BITS: usize = 1 << 20;

type Bytes = &'static [u8];

/// The constants are part of the lock file's format.
pub(super) fn hash(key: &[u8]) -> u64 {
    let mix = |hash: u64, word: u64| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    let (words, rest) = key.as_chunks();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    let words = words.iter().chain([&last]).copied().map(u64::from_le_bytes);
    mix(words.fold(!(key.len() as u64), mix), 0)
}

/// What is kept in memory of the index. It is loaded again whenever the database is.
#[derive(Default)]
pub(super) struct Shards {
    /// The shard that takes new keys.
    open: u8,
    /// How many scattered keys it has taken.
    taken: u64,
    /// A Bloom filter for each other shard, in that bit of every word. Empty while there is one shard.
    filter: Vec<u64>,
}

impl Shards {
    pub(super) fn load(read: &ReadTransaction) -> Result<Self, Fault> {
        let meta = read.open_table(META)?;
        let mut shards = Self {
            open: (number(&meta, "shard")? % u64::from(SHARDS)) as u8,
            taken: number(&meta, "shard_keys")?,
            filter: Vec::new(),
        };
        if let Some(more) = open_if_there(read, MORE_KEYS)?
            && (shards.open > 0 || !more.is_empty()?)
        {
            let first = read.open_table(KEYS)?;
            (0..SHARDS).try_for_each(|shard| shards.note(shard, &first, &more))?;
        }
        Ok(shards)
    }

    fn words(key: &[u8]) -> [usize; 4] {
        let hash = hash(key);
        [0, 1, 2, 3].map(|n| hash.wrapping_add(n * (hash >> 32 | 1)) as usize % FILTER_BITS)
    }

    /// Adds the keys of a shard to its filter.
    fn note<T: ReadableTable<Bytes, Bytes>>(
        &mut self,
        shard: u8,
        first: &T,
        more: &T,
    ) -> Result<(), Fault> {
        self.filter.resize(FILTER_BITS, 0);
        let rows = match shard {
            0 => first.range(..)?,
            _ => more.range(&[shard][..]..&[shard + 1][..])?,
        };
        for row in rows {
            for word in Self::words(&row?.0.value()[usize::from(shard > 0)..]) {
                self.filter[word] |= 1 << shard;
            }
        }
        Ok(())
    }

    /// The shards that may have the key, other than the open one.
    fn others(&self, key: &[u8]) -> impl Iterator<Item = u8> + use<> {
        let mut bits = 0;
        if !self.filter.is_empty() {
            let both = |bits, word: usize| bits & self.filter[word];
            bits = Self::words(key).into_iter().fold(!(1 << self.open), both);
        }
        std::iter::from_fn(move || {
            let shard = (bits != 0).then(|| bits.trailing_zeros() as u8)?;
            bits &= bits - 1;
            Some(shard)
        })
    }

    fn find<T: ReadableTable<Bytes, Bytes>>(
        mut shards: impl Iterator<Item = u8>,
        key: &[u8],
        first: &T,
        more: Option<&T>,
    ) -> Result<Option<(u8, Place)>, Fault> {
        let look = |shard| {
            let value = match (shard, more) {
                (1.., Some(more)) => more.get(&*row_key(shard, key))?,
                _ => first.get(key)?,
            };
            (value.map(|value| Ok((shard, split(value.value())?.0)))).transpose()
        };
        shards.find_map(|shard| look(shard).transpose()).transpose()
    }

    pub(super) fn get(&self, read: &ReadTransaction, key: &str) -> Result<Option<Place>, Fault> {
        let (first, more) = (read.open_table(KEYS)?, open_if_there(read, MORE_KEYS)?);
        let shards = self.others(key.as_bytes()).chain([self.open]);
        let found = Self::find(shards, key.as_bytes(), &first, more.as_ref())?;
        Ok(found.map(|(_, place)| place))
    }
}

/// The first shard has a table to itself. The others share one, and begin each key with their number.
fn row_key(shard: u8, key: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    match shard {
        0 => key.into(),
        _ => [&[shard], key].concat().into(),
    }
}

/// The index, open for writing.
pub(super) struct Index<'t> {
    shards: &'t mut Shards,
    first: Table<'t, Bytes, Bytes>,
    more: Table<'t, Bytes, Bytes>,
}

impl<'t> Index<'t> {
    pub(super) fn open(write: &'t WriteTransaction, shards: &'t mut Shards) -> Result<Self, Fault> {
        Ok(Self {
            shards,
            first: write.open_table(KEYS)?,
            more: write.open_table(MORE_KEYS)?,
        })
    }

    /// The values of `shard` and `shard_keys` in the table of numbers.
    pub(super) fn numbers(&self) -> (u64, u64) {
        (self.shards.open.into(), self.shards.taken)
    }

    fn table(&mut self, shard: u8) -> &mut Table<'t, Bytes, Bytes> {
        match shard {
            0 => &mut self.first,
            _ => &mut self.more,
        }
    }

    /// The shard that has the key, or else would take it.
    fn shard_of(&self, key: &[u8]) -> Result<u8, Fault> {
        let found = Shards::find(self.shards.others(key), key, &self.first, Some(&self.more))?;
        Ok(found.map_or(self.shards.open, |(shard, _)| shard))
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Place>, Fault> {
        let shards = self.shards.others(key).chain([self.shards.open]);
        let found = Shards::find(shards, key, &self.first, Some(&self.more))?;
        Ok(found.map(|(_, place)| place))
    }

    /// Returns the place that the key had.
    pub(super) fn set(&mut self, key: &[u8], place: &Place) -> Result<Option<Place>, Fault> {
        let shard = self.shard_of(key)?;
        let old = (self.table(shard)).insert(&*row_key(shard, key), &*join(place, &[]))?;
        old.map(|old| Ok(split(old.value())?.0)).transpose()
    }

    pub(super) fn remove(&mut self, key: &[u8]) -> Result<(), Fault> {
        let shard = self.shard_of(key)?;
        self.table(shard).remove(&*row_key(shard, key))?;
        Ok(())
    }

    /// Points each key at its pending row, and says which were new. Of two equal keys, the first is.
    pub(super) fn add(&mut self, rows: &[(&str, u128)], now: u64) -> Result<Vec<bool>, Fault> {
        if self.shards.taken >= SHARE {
            self.open_next_shard()?;
        }
        if self.add_at_end(rows)? {
            return Ok(vec![true; rows.len()]);
        }
        // In key order, each page is read and written once. The sort is stable.
        let mut by_key = Vec::from_iter(0..rows.len());
        by_key.sort_by_key(|&at| rows[at].0);
        let mut added = vec![true; rows.len()];
        for at in by_key {
            let (key, id) = (rows[at].0.as_bytes(), rows[at].1);
            // A new key, which is the usual case, takes one descent.
            let old = self.set(key, &Place::Pending { id })?;
            if let Some(known) = old.filter(|old| !old.expired(now)) {
                self.set(key, &known)?;
                added[at] = false;
            }
        }
        if self.first.len()? + self.more.len()? >= SHARE {
            self.shards.taken += rows.len() as u64;
        }
        Ok(added)
    }

    /// Adds the keys in one descent, if they ascend from the last of the open shard and are all new.
    fn add_at_end(&mut self, rows: &[(&str, u128)]) -> Result<bool, Fault> {
        let shard = self.shards.open;
        let Some((first, _)) = rows.first().filter(|_| rows.is_sorted_by(|a, b| a.0 < b.0)) else {
            return Ok(false);
        };
        for (key, _) in rows {
            if self.shard_of(key.as_bytes())? != shard {
                return Ok(false);
            }
        }
        let start = row_key(shard, first.as_bytes());
        let mut cursor = self
            .table(shard)
            .lower_bound_mut(Bound::Included(&*start))?;
        let is_end =
            (cursor.peek_next()?).is_none_or(|(next, _)| shard > 0 && next.value()[0] > shard);
        if is_end {
            let mut buffer = [0; 32];
            for &(key, id) in rows {
                let place = postcard::to_slice(&Place::Pending { id }, &mut buffer);
                let place = place.expect("a tag and an id take at most 20 bytes");
                cursor.insert_before(&*row_key(shard, key.as_bytes()), &*place)?;
            }
        }
        cursor.close()?;
        Ok(is_end)
    }

    fn open_next_shard(&mut self) -> Result<(), Fault> {
        let (full, shards) = (self.shards.open, &mut *self.shards);
        // Its filter still has the keys that have left it since its last turn.
        (shards.filter.iter_mut()).for_each(|word| *word &= !(1 << full));
        shards.note(full, &self.first, &self.more)?;
        (shards.open, shards.taken) = ((full + 1) % SHARDS, 0);
        Ok(())
    }
}
