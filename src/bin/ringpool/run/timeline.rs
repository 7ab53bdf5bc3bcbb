//! Depth and losses over time, in bounded memory.

use std::time::Duration;

use crate::units;

/// The arrivals span about this many intervals. A long drain adds as many before they are merged.
const INTERVALS: u32 = 300;

#[derive(Clone, Copy, Default)]
pub(crate) struct Point {
    /// The most tasks queued at once in the interval.
    pub(crate) depth: u64,
    /// The tasks lost from the start to the interval's end.
    pub(crate) lost: u64,
}

pub(crate) struct Timeline {
    step: Duration,
    points: Vec<Point>,
    latest: Point,
}

impl Timeline {
    pub(super) fn new(span: Duration) -> Self {
        let step = (span / INTERVALS).max(Duration::from_micros(1));
        Self {
            step,
            points: Vec::new(),
            latest: Point::default(),
        }
    }

    pub(super) fn record(&mut self, now: Duration, point: Point) {
        while now >= self.step * 2 * INTERVALS {
            self.step *= 2;
            self.points = self
                .points
                .chunks(2)
                .map(|pair| merge(pair[0], pair[pair.len() - 1]))
                .collect();
        }
        let index = (now.as_nanos() / self.step.as_nanos()) as usize;
        self.points.resize(index + 1, self.latest);
        self.points[index] = merge(self.points[index], point);
        self.latest = point;
    }

    /// The last instant of the interval that holds `time`.
    pub(super) fn last_instant_with(&self, time: Duration) -> Duration {
        let step = units::nanos(self.step);
        time + Duration::from_nanos(step - 1 - units::nanos(time) % step)
    }

    pub(crate) fn step(&self) -> Duration {
        self.step
    }

    pub(crate) fn end(&self) -> Duration {
        self.step * self.points.len() as u32
    }

    pub(crate) fn points(&self) -> &[Point] {
        &self.points
    }

    pub(crate) fn peak_depth(&self) -> u64 {
        self.points
            .iter()
            .map(|point| point.depth)
            .max()
            .unwrap_or(0)
    }
}

fn merge(earlier: Point, later: Point) -> Point {
    Point {
        depth: earlier.depth.max(later.depth),
        lost: later.lost,
    }
}
