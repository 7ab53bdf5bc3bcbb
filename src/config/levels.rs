//! A table with a value for each of some priority levels, such as `{ 1 = 64, 2 = 8 }`.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, MapAccess, Unexpected, Visitor},
};

use super::format::{Read, Value};

impl<T: Value> Value for BTreeMap<u8, T> {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(ByLevel(PhantomData))
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map((self.iter()).map(|(level, value)| (level.to_string(), Write(value))))
    }
}

/// Gives a [`Value`] to code that wants `Serialize`.
struct Write<'a, T>(&'a T);

impl<T: Value> Serialize for Write<'_, T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.0.write(output)
    }
}

struct ByLevel<T>(PhantomData<T>);

impl<'de, T: Value> Visitor<'de> for ByLevel<T> {
    type Value = BTreeMap<u8, T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table whose keys are priority levels, such as { 1 = ... }")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Self::Value, A::Error> {
        let mut values = BTreeMap::new();
        while let Some((Level(level), Read(value))) = table.next_entry()? {
            if values.insert(level, value).is_some() {
                return Err(A::Error::custom(format!("level {level} is there twice")));
            }
        }
        Ok(values)
    }
}

/// A key, which is text in TOML and JSON, and may be a number in other formats.
struct Level(u8);

impl<'de> Deserialize<'de> for Level {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(LevelKey).map(Self)
    }
}

struct LevelKey;

impl Visitor<'_> for LevelKey {
    type Value = u8;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the number of a priority level")
    }

    fn visit_u64<E: Error>(self, n: u64) -> Result<u8, E> {
        u8::try_from(n).map_err(|_| E::invalid_value(Unexpected::Unsigned(n), &self))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<u8, E> {
        (text.parse()).map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }
}
