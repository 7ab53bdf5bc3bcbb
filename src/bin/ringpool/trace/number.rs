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

/// Reads one column of numbers.
///
/// `1,250` may be a fraction or a thousand and more, and so may `1.250` among semicolons. Such a
/// cell is read as a fraction, and is an error unless another cell proves that right.
pub(super) struct Numbers {
    declared: Option<Decimal>,
    semicolons: bool,
    /// The mark seen so far.
    mark: Option<char>,
    proven: bool,
    /// The first cell that could be either, and where its row is.
    doubt: Option<(String, usize)>,
}

impl Numbers {
    pub(super) fn new(declared: Option<Decimal>, semicolons: bool) -> Self {
        Self {
            declared,
            semicolons,
            mark: None,
            proven: false,
            doubt: None,
        }
    }

    pub(super) fn parse(&mut self, cell: &str, row: usize) -> Result<Number, String> {
        let plain = match self.declared {
            Some(Decimal::Point) => ungroup(cell, ',', '.'),
            Some(Decimal::Comma) => ungroup(cell, '.', ','),
            None => Some(cell.replace(',', ".")),
        };
        let number = plain.as_deref().and_then(Number::parse).ok_or(
            "is not a plain number: remove any unit, and name the mark before a fraction with --decimal",
        )?;
        if let (None, Some(at)) = (self.declared, cell.find(['.', ','])) {
            let mark = char::from(cell.as_bytes()[at]);
            if self.mark.replace(mark).is_some_and(|above| above != mark) {
                return Err(format!("has another mark than the rows above: {REMEDY}"));
            }
            let like_thousands =
                (1..=3).contains(&at) && !cell.starts_with('0') && cell.len() == at + 4;
            if like_thousands && (mark == ',' || self.semicolons) {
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

/// `cell` with a decimal point and no separators, if they stand between groups of three.
fn ungroup(cell: &str, separator: char, mark: char) -> Option<String> {
    let (whole, fraction) = cell.split_once(mark).unwrap_or((cell, ""));
    let separators = [separator, ' ', '\u{a0}', '\u{202f}'];
    let grouped = whole
        .split(separators)
        .skip(1)
        .all(|group| group.len() == 3);
    let point = if fraction.is_empty() { "" } else { "." };
    grouped.then(|| format!("{}{point}{fraction}", whole.replace(separators, "")))
}
