//! How values are written in a file.

use std::{fmt, time::Duration};

use jiff::fmt::friendly::{SpanParser, SpanPrinter};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, Error, IntoDeserializer, Unexpected, Visitor, value::MapAccessDeserializer},
};

use super::{BatchConfig, Capacity, PolicyConfig, RateLimit, Shed};
use crate::{AfterPanic, Wait};

/// Makes a `#[serde(with)]` module for each key. It puts the key's name in every error, which
/// formats such as JSON would not.
macro_rules! keys {
    ($($key:ident)*) => {
        pub(super) mod key {$(
            pub(in crate::config) mod $key {
                pub(in crate::config) use crate::config::format::write as serialize;

                pub(in crate::config) fn deserialize<'de, T, D>(input: D) -> Result<T, D::Error>
                where
                    T: crate::config::format::Value,
                    D: serde::Deserializer<'de>,
                {
                    crate::config::format::read(stringify!($key), input)
                }
            }
        )*}
    };
}

keys! {
    name workers core max capacity keep_alive lazy_start eager_growth wait pin stack_size max_batch
    tick_every record_latency priorities delays deadlines max_wait shed target interval policy
    spin_then_park timeout attempts pause max_pause one_in threshold window cool_down min_submits
    probes max_capacity max_bytes sample_latency after_panic reserve max_wait_for at_random
    batch size linger retry_for isolate_after start_paused capacity_for rate_limit tasks per
}

pub(super) fn read<'de, T: Value, D: Deserializer<'de>>(
    key: &str,
    input: D,
) -> Result<T, D::Error> {
    T::read(input)
        .map_err(|error| D::Error::custom(format!("`{key}`: {}", error.to_string().trim_end())))
}

pub(super) fn write<T: Value, S: Serializer>(value: &T, output: S) -> Result<S::Ok, S::Error> {
    value.write(output)
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// `Serialize` and `Deserialize`, for types that have none or another form of their own.
pub(super) trait Value: Sized {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error>;
    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error>;
}

macro_rules! plain_values {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                Deserialize::deserialize(input)
            }

            fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                self.serialize(output)
            }
        }
    )*};
}

plain_values!(
    bool,
    u32,
    u64,
    usize,
    f64,
    String,
    Vec<usize>,
    Shed,
    BatchConfig,
    RateLimit
);

/// Gives a [`Value`] to code that wants `Deserialize`.
pub(super) struct Read<T>(pub(super) T);

impl<'de, T: Value> Deserialize<'de> for Read<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        T::read(input).map(Self)
    }
}

impl<T: Value> Value for Option<T> {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Option::<Read<T>>::deserialize(input)?.map(|Read(value)| value))
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self {
            Some(value) => value.write(output),
            None => output.serialize_none(),
        }
    }
}

impl Value for Duration {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_str(DurationText)
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&SpanPrinter::new().unsigned_duration_to_string(self))
    }
}

struct DurationText;

impl Visitor<'_> for DurationText {
    type Value = Duration;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a time in hours or smaller units, such as "250ms" or "1m 30s", or "never""#)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Duration, E> {
        if text == "never" {
            return Ok(Duration::MAX);
        }
        let parsed = SpanParser::new().parse_unsigned_duration(text);
        parsed.map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }
}

impl Value for Capacity {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NumberOrWord)
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bounded(n) => n.serialize(output),
            Self::Unbounded => output.serialize_str("unbounded"),
            Self::FeedsOnly => output.serialize_str("feeds_only"),
        }
    }
}

struct NumberOrWord;

impl Visitor<'_> for NumberOrWord {
    type Value = Capacity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a number of tasks, "unbounded" or "feeds_only""#)
    }

    fn visit_u64<E: Error>(self, n: u64) -> Result<Capacity, E> {
        let bounded = n.try_into().map(Capacity::Bounded);
        bounded.map_err(|_| E::invalid_value(Unexpected::Unsigned(n), &self))
    }

    fn visit_i64<E: Error>(self, n: i64) -> Result<Capacity, E> {
        let bounded = n.try_into().map(Capacity::Bounded);
        bounded.map_err(|_| E::invalid_value(Unexpected::Signed(n), &self))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Capacity, E> {
        match text {
            "unbounded" => Ok(Capacity::Unbounded),
            "feeds_only" => Ok(Capacity::FeedsOnly),
            _ => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Wait", rename_all = "snake_case")]
enum WaitForm {
    Spin,
    Yield,
    SpinThenPark(#[serde(with = "key::spin_then_park")] Duration),
    Park,
}

impl Value for Wait {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        WaitForm::deserialize(input).map_err(|error| {
            D::Error::custom(format!(
                r#"{}; write "spin", "yield", "park" or {{ spin_then_park = "50us" }}"#,
                error.to_string().trim_end()
            ))
        })
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        WaitForm::serialize(self, output)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "AfterPanic", rename_all = "snake_case")]
enum AfterPanicForm {
    Replace,
    Stop,
}

impl Value for AfterPanic {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        AfterPanicForm::deserialize(String::deserialize(input)?.into_deserializer())
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        AfterPanicForm::serialize(self, output)
    }
}

impl Value for Vec<PolicyConfig> {
    fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Policies)
    }

    fn write<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match &self[..] {
            [only] => only.serialize(output),
            chain => chain.serialize(output),
        }
    }
}

struct Policies;

impl<'de> Visitor<'de> for Policies {
    type Value = Vec<PolicyConfig>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            r#"a policy such as "abort", one with its settings such as { block = { timeout = "1s" } }, or a list of them"#,
        )
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<Self::Value, E> {
        if PolicyConfig::WITH_SETTINGS.contains(&name) {
            return Err(E::custom(format!(
                "`{name}` needs settings: write {{ {name} = {{ ... }} }}"
            )));
        }
        Ok(vec![PolicyConfig::deserialize(name.into_deserializer())?])
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut table: A) -> Result<Self::Value, A::Error> {
        let policy = PolicyConfig::deserialize(MapAccessDeserializer::new(&mut table))?;
        match table.next_key::<String>()? {
            None => Ok(vec![policy]),
            Some(extra) => Err(A::Error::custom(format!(
                "`{extra}` is beside `{}`: a table holds one policy, so put several in a list",
                policy.name()
            ))),
        }
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut chain = Vec::new();
        while let Some(Read::<Self::Value>(policies)) = list.next_element()? {
            chain.extend(policies);
        }
        Ok(chain)
    }
}
