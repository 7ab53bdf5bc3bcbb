//! Numbers as exports write them.

use super::column::Column;

/// A decimal in billionths, since an `f64` cannot hold an epoch time to the nanosecond.
#[derive(Clone, Copy, Debug)]
pub(super) struct Number(i128);

const ONE: i128 = 1_000_000_000;

impl Number {
    pub(super) fn whole(self) -> i128 {
        self.0 / ONE
    }

    pub(super) fn to_f64(self) -> f64 {
        self.0 as f64 / ONE as f64
    }

    /// This many of `unit`, in nanoseconds like the unit.
    pub(super) fn times(self, unit: u64) -> Option<i128> {
        Some(self.0.checked_mul(unit.into())? / ONE)
    }

    fn parse(text: &str) -> Option<Self> {
        let float = text.parse::<f64>().ok().filter(|x| x.abs() < 1e24)?;
        if text.contains(['e', 'E']) {
            return Some(Self((float * ONE as f64).round() as i128));
        }
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        format!("{whole}{fraction:0<9.9}").parse().ok().map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Decimal {
    Point,
    Comma,
}

impl Decimal {
    /// The last mark in `cell` is the decimal one, unless it repeats.
    fn shown_by(cell: &str) -> Option<Self> {
        let (before, last) = cell.split_at(cell.rfind(['.', ','])?);
        let last = if last.starts_with('.') {
            Self::Point
        } else {
            Self::Comma
        };
        Some(if before.contains(last.mark()) {
            last.other()
        } else {
            last
        })
    }

    fn mark(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Point => Self::Comma,
            Self::Comma => Self::Point,
        }
    }
}

/// Reads one column of numbers, with the decimal mark that is `declared` or that its cells show.
pub(super) fn read(
    column: &Column,
    declared: Option<Decimal>,
    semicolons: bool,
) -> Result<Vec<Number>, String> {
    let shown = || column.cells().find_map(Decimal::shown_by);
    let decimal = declared.or_else(shown).unwrap_or(Decimal::Point);
    let numbers = column.convert(column.cells(), |cell| {
        let own = declared.or(Decimal::shown_by(cell)).unwrap_or(decimal);
        match ungroup(cell, own).as_deref().and_then(Number::parse) {
            Some(number) if own == decimal => Ok(number),
            Some(_) => Err(format!("has another mark than the rows above: {REMEDY}")),
            None => Err(why_not(cell).to_owned()),
        }
    })?;
    // `1,250` may be a fraction or a thousand and more, and so may `1.250` among semicolons.
    let like_thousands = |cell: &str| {
        cell.split_once(decimal.mark())
            .is_some_and(|(whole, rest)| {
                (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
            })
    };
    let mut marked = column.cells().filter(|cell| cell.contains(['.', ',']));
    let is_open = declared.is_none() && (decimal == Decimal::Comma || semicolons);
    if is_open
        && marked.all(like_thousands)
        && let Some(row) = column.cells().position(like_thousands)
    {
        let problem = format!("may be a fraction or have a thousands separator: {REMEDY}");
        return Err(column.doubt(row, problem));
    }
    Ok(numbers)
}

fn why_not(cell: &str) -> &'static str {
    if is_numeric(cell) {
        "is too large, or has a separator in the wrong place"
    } else if cell.contains(|c: char| c.is_ascii_digit()) {
        "is not a plain number: remove any unit or other text"
    } else {
        "is not a number: correct it or delete the row"
    }
}

const REMEDY: &str = "pass --decimal point or --decimal comma";

/// The spaces that may separate thousands.
const SPACES: [char; 3] = [' ', '\u{a0}', '\u{202f}'];

/// Whether `cell` is a number, if its marks and spaces are in the right places.
pub(super) fn is_numeric(cell: &str) -> bool {
    let digits = cell.replace(|c| c == '.' || c == ',' || SPACES.contains(&c), "");
    digits.parse().is_ok_and(f64::is_finite)
}

/// `cell` with a decimal point and no separators, if they stand between groups of three.
fn ungroup(cell: &str, decimal: Decimal) -> Option<String> {
    let (whole, fraction) = cell.split_once(decimal.mark()).unwrap_or((cell, ""));
    let separator = |c| c == decimal.other().mark() || SPACES.contains(&c);
    let grouped = whole.split(separator).skip(1).all(|group| group.len() == 3);
    let point = if fraction.is_empty() { "" } else { "." };
    grouped.then(|| format!("{}{point}{fraction}", whole.replace(separator, "")))
}
