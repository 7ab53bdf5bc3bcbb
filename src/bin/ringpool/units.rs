//! Quantities as people type and read them.

use std::time::Duration;

use jiff::fmt::friendly::SpanParser;
use ringpool::config::RateLimit;

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    SpanParser::new()
        .parse_unsigned_duration(text)
        .map_err(|_| "give a time with its unit, such as 250ms, 1.5s or 2m".to_owned())
}

pub(crate) fn positive(text: &str) -> Result<f64, String> {
    let number = text
        .parse()
        .ok()
        .filter(|n: &f64| n.is_finite() && *n > 0.0);
    number.ok_or_else(|| "give a number above 0".to_owned())
}

/// Tasks in a period, as `100/s` or `50/200ms`.
pub(crate) fn rate_limit(text: &str) -> Result<RateLimit, String> {
    let limit = text.split_once('/').and_then(|(tasks, per)| {
        let (tasks, per) = (tasks.trim().parse().ok()?, per.trim());
        let one = if per.starts_with(char::is_alphabetic) {
            "1"
        } else {
            ""
        };
        Some(RateLimit::new(
            tasks,
            duration(&format!("{one}{per}")).ok()?,
        ))
    });
    let limit = limit.filter(|limit| limit.tasks > 0 && !limit.per.is_zero());
    limit.ok_or_else(|| {
        "give whole tasks and a period, both above 0, such as 100/s or 50/200ms".to_owned()
    })
}

/// A share of the arrivals, as `0.01` or `1%`.
pub(crate) fn share(text: &str) -> Result<f64, String> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |n| (n, 100.0));
    let share = number
        .parse::<f64>()
        .ok()
        .map(|n| n / whole)
        .filter(|n| (0.0..=1.0).contains(n));
    share.ok_or_else(|| "give a share from 0 to 1, or a percentage such as 0.5%".to_owned())
}

pub(crate) fn bytes(text: &str) -> Result<u64, String> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[number.len()..].to_lowercase().as_str() {
        "" | "b" => 1_u64,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        _ => return Err("give a size in B, kB, MB, GB, KiB, MiB or GiB".to_owned()),
    };
    Ok((positive(number.trim())? * unit as f64).ceil() as u64)
}

/// `time` divided by `divisor`, saturating.
pub(crate) fn divide(time: Duration, divisor: f64) -> Duration {
    Duration::try_from_secs_f64(time.as_secs_f64() / divisor).unwrap_or(Duration::MAX)
}

pub(crate) fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// `x` to three significant digits, with no exponent.
pub(crate) fn figure(x: f64) -> String {
    let decimals = if x > 0.0 {
        (2.0 - x.log10().floor()).clamp(0.0, 12.0)
    } else {
        0.0
    };
    let text = format!("{x:.*}", decimals as usize);
    if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    } else {
        text
    }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{}%", figure(share * 100.0))
}

/// `time` to three significant digits.
pub(crate) fn time(time: Duration) -> String {
    let (seconds, unit) = unit_for(time);
    format!("{}{unit}", figure(time.as_secs_f64() / seconds))
}

/// The unit in which `time` reads best: its length in seconds, and its name.
pub(crate) fn unit_for(time: Duration) -> (f64, &'static str) {
    match time.as_nanos() {
        0 => (1.0, "s"),
        1..1_000_000 => (1e-6, "µs"),
        1_000_000..1_000_000_000 => (1e-3, "ms"),
        _ if time.as_secs() < 600 => (1.0, "s"),
        _ if time.as_secs() < 36_000 => (60.0, "min"),
        _ => (3600.0, "h"),
    }
}

pub(crate) fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
