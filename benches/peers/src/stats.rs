//! Medians and ranges.

/// One figure over all rounds.
#[derive(Clone, Copy)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl Spread {
    /// Panics if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self {
            min: values[0],
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            max: values[last],
        }
    }
}

/// The mean of the middle fifth of the samples. Some clocks tick only every 10 ns, and a plain
/// median would move in steps as large as the differences being measured.
pub fn fine_median(mut samples: Vec<u64>) -> f64 {
    samples.sort_unstable();
    let outer = samples.len() * 2 / 5;
    let middle = &samples[outer..samples.len() - outer];
    middle.iter().sum::<u64>() as f64 / middle.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spread_of_odd_and_even_counts() {
        let odd = Spread::of([9.0, 1.0, 2.0]);
        assert_eq!((odd.min, odd.median, odd.max), (1.0, 2.0, 9.0));
        assert_eq!(Spread::of([9.0, 1.0, 2.0, 4.0]).median, 3.0);
    }

    #[test]
    fn fine_median_falls_between_ticks_and_ignores_tails() {
        let samples = vec![9000, 10, 10, 10, 10, 0, 20, 20, 20, 20];
        assert_eq!(fine_median(samples), 15.0);
        assert_eq!(fine_median(vec![7]), 7.0);
    }
}
