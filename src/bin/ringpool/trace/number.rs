//! Numbers as exports write them. An error is the end of a sentence about the cell.

/// A decimal in billionths, since an `f64` cannot hold an epoch time to the nanosecond.
#[derive(Clone, Copy, Debug)]
pub(super) struct Number(i128);

const ONE: i128 = 1_000_000_000;

impl Number {
    pub(super) fn whole(self) -> i128 {
        self.0 / ONE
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

/// Reads one column of numbers.
///
/// `1,250` may be a fraction or a thousand and more, and so may `1.250` among semicolons. Such a
/// cell is read as a fraction, and is an error unless another cell proves that right.
pub(super) struct Numbers {
    declared: Option<Decimal>,
    semicolons: bool,
    /// The mark seen so far.
    seen: Option<Decimal>,
    proven: bool,
    /// The first cell that could be either, and where its row is.
    doubt: Option<(String, usize)>,
}

impl Numbers {
    pub(super) fn new(declared: Option<Decimal>, semicolons: bool) -> Self {
        Self {
            declared,
            semicolons,
            seen: None,
            proven: false,
            doubt: None,
        }
    }

    pub(super) fn parse(&mut self, cell: &str, row: usize) -> Result<Number, String> {
        if !is_numeric(cell) {
            return Err(if cell.contains(|c: char| c.is_ascii_digit()) {
                "is not a plain number: remove any unit or other text"
            } else {
                "is not a number: correct it or delete the row"
            }
            .to_owned());
        }
        let shown = Decimal::shown_by(cell);
        let decimal = self.declared.or(shown).unwrap_or(Decimal::Point);
        let number = ungroup(cell, decimal).as_deref().and_then(Number::parse);
        let number = number.ok_or("is too large, or has a separator in the wrong place")?;
        if let (None, Some(shown)) = (self.declared, shown) {
            if self.seen.replace(shown).is_some_and(|above| above != shown) {
                return Err(format!("has another mark than the rows above: {REMEDY}"));
            }
            let like_thousands = cell.split_once(shown.mark()).is_some_and(|(whole, rest)| {
                (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
            });
            if like_thousands && (shown == Decimal::Comma || self.semicolons) {
                self.doubt.get_or_insert_with(|| (cell.to_owned(), row));
            } else {
                self.proven = true;
            }
        }
        Ok(number)
    }

    /// After the last cell: the row that is still ambiguous, and a sentence about it.
    pub(super) fn doubt(&self) -> Option<(usize, String)> {
        let (cell, row) = self.doubt.as_ref().filter(|_| !self.proven)?;
        Some((
            *row,
            format!("{cell:?} may be a fraction or have a thousands separator: {REMEDY}"),
        ))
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
