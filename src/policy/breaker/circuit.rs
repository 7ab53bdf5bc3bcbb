//! The breaker's state machine. It is told the time and the pool's counts, and reads neither.

/// A window that is judged later than its own length or this, whichever is more, says nothing
/// about the present. In nanoseconds.
const STALE_AFTER: u64 = 1_000_000_000;

/// Times are in nanoseconds, and at most a century.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) threshold: f64,
    pub(super) window: u64,
    pub(super) cool_down: u64,
    pub(super) min_submits: u64,
    pub(super) probes: u32,
}

/// Two of the pool's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub(super) submitted: u64,
    pub(super) saturated: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Circuit {
    /// Closed, with no window begun.
    #[default]
    Calm,
    /// Closed, in a window that began with a saturation.
    Watching {
        until: u64,
        from: Load,
    },
    Open {
        until: u64,
    },
    HalfOpen {
        until: u64,
        from: Load,
        probes: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    /// A task is about to be offered.
    Submit,
    /// A task found the pool full.
    Full,
    /// A task is on its way to a spill. Only the counts will show whether that is full.
    Backlog,
    /// The state is being read. That changes only what the next submit would.
    Look,
}

impl Circuit {
    /// The state after `event`. `load` is called only where it decides something.
    #[must_use]
    pub(super) fn after(
        self,
        event: Event,
        now: u64,
        rules: &Rules,
        load: impl Fn() -> Load,
    ) -> Self {
        let watching = |from| Self::Watching {
            until: now + rules.window,
            from,
        };
        let open = Self::Open {
            until: now + rules.cool_down,
        };
        match (self, event) {
            (Self::Calm, Event::Full | Event::Backlog) => watching(load()),
            (Self::Watching { until, from }, Event::Full | Event::Backlog) if now >= until => {
                let to = load();
                let saturated = to.saturated - from.saturated;
                // A submit that is still blocked has been counted only as saturated.
                let submitted = saturated.max(to.submitted - from.submitted);
                if now - until > rules.window.max(STALE_AFTER) {
                    watching(to)
                } else if submitted < rules.min_submits {
                    self
                } else if saturated as f64 >= rules.threshold * submitted as f64 {
                    open
                } else {
                    watching(to)
                }
            }
            (Self::Open { until }, Event::Submit) if now >= until => Self::HalfOpen {
                until: now + rules.window,
                from: load(),
                probes: 1,
            },
            (
                Self::HalfOpen {
                    until,
                    from,
                    probes,
                },
                _,
            ) => {
                let is_over = now >= until || event == Event::Submit && probes == rules.probes;
                // The counter also shows the probes that never ask the policy.
                if event == Event::Full || is_over && load().saturated > from.saturated {
                    open
                } else if is_over {
                    Self::Calm
                } else {
                    let probes = probes + u32::from(event == Event::Submit);
                    Self::HalfOpen {
                        until,
                        from,
                        probes,
                    }
                }
            }
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Event::{Full, Look, Submit};
    use super::*;

    const RULES: Rules = Rules {
        threshold: 0.5,
        window: 100,
        cool_down: 1000,
        min_submits: 10,
        probes: 2,
    };

    fn step(circuit: Circuit, event: Event, now: u64, submitted: u64, saturated: u64) -> Circuit {
        circuit.after(event, now, &RULES, || Load {
            submitted,
            saturated,
        })
    }

    fn watching() -> Circuit {
        step(Circuit::Calm, Full, 0, 1000, 1)
    }

    fn half_open() -> Circuit {
        step(Circuit::Open { until: 50 }, Submit, 50, 0, 0)
    }

    #[test]
    fn it_opens_at_the_threshold_once_the_window_is_over() {
        assert_eq!(step(watching(), Full, 99, 1100, 101), watching());
        assert_eq!(
            step(watching(), Full, 100, 1100, 51),
            Circuit::Open { until: 1100 }
        );
    }

    #[test]
    fn below_the_threshold_a_new_window_begins() {
        let from = Load {
            submitted: 1100,
            saturated: 50,
        };
        assert_eq!(
            step(watching(), Full, 100, 1100, 50),
            Circuit::Watching { until: 200, from }
        );
    }

    #[test]
    fn a_window_runs_on_until_it_has_enough_submits() {
        assert_eq!(step(watching(), Full, 100, 1009, 10), watching());
        assert_eq!(
            step(watching(), Full, 150, 1010, 11),
            Circuit::Open { until: 1150 }
        );
    }

    #[test]
    fn an_old_overload_does_not_open_it() {
        let later = step(watching(), Full, 2 * STALE_AFTER, 1100, 101);
        assert!(matches!(later, Circuit::Watching { .. }), "{later:?}");
    }

    #[test]
    fn it_stays_open_for_the_cool_down() {
        let open = Circuit::Open { until: 50 };
        for event in [Submit, Full, Look] {
            assert_eq!(step(open, event, 49, 0, 0), open);
        }
    }

    #[test]
    fn it_closes_after_all_its_probes_find_room() {
        let second = step(half_open(), Submit, 51, 1, 0);
        assert!(matches!(second, Circuit::HalfOpen { probes: 2, .. }));
        assert_eq!(step(second, Look, 52, 1, 0), second);
        assert_eq!(step(second, Submit, 52, 2, 0), Circuit::Calm);
        assert_eq!(
            step(second, Submit, 52, 2, 1),
            Circuit::Open { until: 1052 }
        );
    }

    #[test]
    fn a_probe_that_finds_the_pool_full_opens_it_again() {
        assert_eq!(
            step(half_open(), Full, 51, 0, 1),
            Circuit::Open { until: 1051 }
        );
    }

    #[test]
    fn half_open_ends_with_the_window_though_no_probe_is_heard_of() {
        assert_eq!(step(half_open(), Look, 149, 0, 0), half_open());
        assert_eq!(step(half_open(), Look, 150, 0, 0), Circuit::Calm);
    }
}
