//! What the values along an axis are, where they fall, and how they are labelled.

use std::time::Duration;

use crate::units;

/// On a linear axis, a value this many times smaller than the largest is flat on the floor.
const FLATTENED: f64 = 10.0;
/// The most powers of ten on a log axis.
const DECADES: i32 = 6;

#[derive(Clone, Copy)]
pub(crate) enum Axis {
    /// Seconds.
    Time,
    /// Nines: 2 is the 99th percentile.
    Percentile,
    Count,
    Rate,
    Share,
}

/// An axis, fitted to the values of one plot.
pub(super) struct Scale {
    axis: Axis,
    /// The value at position 1. Ticks fall on round positions.
    unit: f64,
    /// Past position 1, each step multiplies by ten. Below it the axis is linear, to include 0.
    is_log: bool,
    most: f64,
}

impl Scale {
    /// Reaches to `most`. It is logarithmic if one of the values to `compare` would be flattened.
    pub(super) fn new(axis: Axis, most: f64, compare: impl IntoIterator<Item = f64>) -> Self {
        let positive = compare.into_iter().filter(|&value| value > 0.0);
        let least = positive.fold(most, f64::min);
        let is_log = least * FLATTENED < most;
        let decade = |value: f64| value.log10().floor() as i32;
        let unit = match axis {
            Axis::Count | Axis::Percentile => 1.0,
            _ if is_log => 10_f64.powi(decade(least / 3.0).max(decade(most) - DECADES)),
            Axis::Time => time_unit(most).0,
            Axis::Share => 0.01,
            Axis::Rate => 1.0,
        };
        Self {
            axis,
            unit,
            is_log,
            most: if most > 0.0 { most } else { unit },
        }
    }

    pub(super) fn position(&self, value: f64) -> f64 {
        match value / self.unit {
            units if self.is_log && units > 1.0 => 1.0 + units.log10(),
            units => units,
        }
    }

    pub(super) fn end(&self) -> f64 {
        let end = self.position(self.most);
        // A log axis has few labels, so the highest values need one above them.
        if self.is_log { end.ceil() } else { end }
    }

    /// The most ticks, so that none falls between positions that must be whole.
    pub(super) fn ticks(&self, room: usize) -> usize {
        match self.axis {
            Axis::Time | Axis::Rate | Axis::Share if !self.is_log => room,
            _ => room.min(self.end() as usize + 1),
        }
    }

    pub(super) fn label(&self, position: f64) -> String {
        let value = match position {
            _ if self.is_log && position > 1.0 => self.unit * 10_f64.powf(position - 1.0),
            _ => self.unit * position,
        };
        match self.axis {
            Axis::Time if value == 0.0 => "0".to_owned(),
            Axis::Time => {
                // Minutes and hours would make no round numbers of the powers of ten.
                let like = if self.is_log {
                    value.min(1.0)
                } else {
                    self.most
                };
                let (seconds, name) = time_unit(like);
                format!("{} {name}", units::figure(value / seconds))
            }
            Axis::Percentile => {
                let decimals = (value.round() as usize).saturating_sub(2);
                format!("{:.decimals$}%", 100.0 - 10_f64.powf(2.0 - value))
            }
            Axis::Count => format!("{value:.0}"),
            Axis::Rate => format!("{}/s", units::figure(value)),
            Axis::Share => units::percent(value),
        }
    }
}

fn time_unit(seconds: f64) -> (f64, &'static str) {
    units::unit_for(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}
