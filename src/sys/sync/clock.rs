//! The system's clock, and a quicker reading of it for code that asks at every task.
//!
//! `Instant::now` costs more than a submit. While a thread asks in quick succession, it counts
//! on from its last exact reading by the CPU's cycle counter, for some tens of microseconds. So the
//! two cannot drift apart, and nothing has to be calibrated at the start.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Instant;

use crate::sys::time::nanos;

/// For how many cycles an exact reading is counted on from.
const SPAN: u64 = 1 << 16;
/// A rate is measured over this many nanoseconds, or more.
const BASELINE: u64 = 1_000_000;
/// Readings this many nanoseconds apart are in quick succession.
const QUICK: u64 = 5_000;
/// An exact reading that took more cycles was interrupted.
const UNDISTURBED: u64 = 1_000;
/// One nanosecond a cycle.
const UNIT_RATE: u64 = 1 << 32;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

thread_local! {
    static ESTIMATE: Estimate = const { Estimate::new() };
}

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

/// Time 0 of every pool that goes by the system's clock.
pub(crate) fn epoch() -> Instant {
    *EPOCH
}

/// Nanoseconds since the [`epoch`], to within [`ROUGHNESS`](crate::sys::time::ROUGHNESS) and as a
/// rule within some tens. It can step back by as much.
#[inline(always)]
pub(crate) fn rough_nanos() -> u64 {
    let exact = || nanos(epoch().elapsed());
    ESTIMATE.with(|estimate| estimate.read(cpu::cycles, exact, cpu::has_steady_counter))
}

/// A moment, by both clocks.
#[derive(Clone, Copy)]
struct Reading {
    cycles: u64,
    nanos: u64,
}

struct Estimate {
    /// Nanoseconds a cycle in [`UNIT_RATE`]s, while `last` is counted on from; else 0.
    active_rate: Cell<u64>,
    last: Cell<Reading>,
    /// The last rate that was measured, and the reading that the next is measured from.
    rate: Cell<u64>,
    base: Cell<Option<Reading>>,
}

impl Estimate {
    const fn new() -> Self {
        Self {
            active_rate: Cell::new(0),
            last: Cell::new(Reading {
                cycles: 0,
                nanos: 0,
            }),
            rate: Cell::new(0),
            base: Cell::new(None),
        }
    }

    #[inline(always)]
    fn read(
        &self,
        cycles: impl Fn() -> u64,
        exact: impl Fn() -> u64,
        is_steady: impl Fn() -> bool,
    ) -> u64 {
        let (rate, last) = (self.active_rate.get(), self.last.get());
        if rate != 0 {
            let passed = cycles().wrapping_sub(last.cycles);
            if passed < SPAN {
                return last.nanos + passed * rate / UNIT_RATE;
            }
        }
        self.read_exactly(cycles, exact, is_steady)
    }

    #[inline(never)]
    fn read_exactly(
        &self,
        cycles: impl Fn() -> u64,
        exact: impl Fn() -> u64,
        is_steady: impl Fn() -> bool,
    ) -> u64 {
        let nanos = exact();
        let previous = self.last.replace(Reading { cycles: 0, nanos });
        self.active_rate.set(0);
        if nanos.wrapping_sub(previous.nanos) > QUICK || !is_steady() {
            return nanos;
        }
        let (before, nanos, after) = (cycles(), exact(), cycles());
        let took = after.wrapping_sub(before);
        if took <= UNDISTURBED {
            let cycles = before.wrapping_add(took / 2);
            self.count_on_from(Reading { cycles, nanos });
        }
        nanos
    }

    fn count_on_from(&self, reading: Reading) {
        let base = self.base.get().unwrap_or(reading);
        self.base.set(Some(base));
        if reading.nanos.saturating_sub(base.nanos) >= BASELINE {
            let cycles = reading.cycles.wrapping_sub(base.cycles) as f64;
            let rate = ((reading.nanos - base.nanos) as f64 / cycles * UNIT_RATE as f64) as u64;
            // Outside 1 to 8 GHz, the counter has jumped, as over a suspension.
            let is_sound = (UNIT_RATE / 8..=UNIT_RATE).contains(&rate);
            self.rate.set(if is_sound { rate } else { 0 });
            self.base.set(Some(reading));
        }
        self.last.set(reading);
        self.active_rate.set(self.rate.get());
    }
}

#[cfg(all(target_arch = "x86_64", not(miri)))]
#[allow(unsafe_code)]
mod cpu {
    use std::arch::x86_64::{__cpuid, _rdtsc};
    use std::sync::LazyLock;

    /// Whether it counts at one rate, whatever the CPU's speed and through its sleep.
    pub(super) fn has_steady_counter() -> bool {
        const POWER_MANAGEMENT: u32 = 0x8000_0007;
        const INVARIANT_TSC: u32 = 1 << 8;
        #[allow(unused_unsafe, reason = "older compilers need it")]
        // SAFETY: every x86-64 CPU has the instruction.
        static IS_STEADY: LazyLock<bool> = LazyLock::new(|| unsafe {
            __cpuid(0x8000_0000).eax >= POWER_MANAGEMENT
                && __cpuid(POWER_MANAGEMENT).edx & INVARIANT_TSC != 0
        });
        *IS_STEADY
    }

    #[inline(always)]
    pub(super) fn cycles() -> u64 {
        // SAFETY: as above.
        unsafe { _rdtsc() }
    }
}

#[cfg(not(all(target_arch = "x86_64", not(miri))))]
mod cpu {
    pub(super) fn has_steady_counter() -> bool {
        false
    }

    pub(super) fn cycles() -> u64 {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::time::ROUGHNESS;

    /// Reads a simulated clock whose counter makes 3 cycles a nanosecond, but for `jump`.
    #[derive(Default)]
    struct Machine {
        time: Cell<u64>,
        jump: Cell<u64>,
        exact_readings: Cell<u64>,
    }

    impl Machine {
        /// How far off a reading is, `gap` nanoseconds after the last.
        fn error_after(&self, estimate: &Estimate, gap: u64) -> u64 {
            self.time.update(|time| time + gap);
            let cycles = || (3 * self.time.get()).wrapping_add(self.jump.get());
            let exact = || {
                self.exact_readings.update(|count| count + 1);
                self.time.get()
            };
            (estimate.read(cycles, exact, || true)).abs_diff(self.time.get())
        }
    }

    #[test]
    fn a_flood_seldom_reads_the_exact_clock_and_a_trickle_always_does() {
        let (machine, estimate) = (Machine::default(), Estimate::new());
        let exact_readings = |gap, count| {
            assert!((0..count).all(|_| machine.error_after(&estimate, gap) <= 1));
            machine.exact_readings.take()
        };
        exact_readings(20, 100_000);
        assert!(exact_readings(20, 100_000) < 500);
        assert_eq!(exact_readings(100_000, 100), 100);
    }

    #[test]
    fn a_counter_that_jumps_is_never_far_off() {
        let (machine, estimate) = (Machine::default(), Estimate::new());
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..500_000 {
            if step % 5_000 == 0 {
                let by = random.i64(..) >> random.u32(30..64);
                machine.jump.update(|jump| jump.wrapping_add_signed(by));
            }
            assert!(machine.error_after(&estimate, random.u64(..200)) < ROUGHNESS);
        }
    }

    #[test]
    fn the_real_counter_keeps_to_the_real_clock() {
        let exact = || nanos(epoch().elapsed());
        let end = exact() + 5 * BASELINE;
        while exact() < end {
            let (before, rough, after) = (exact(), rough_nanos(), exact());
            assert!(before < rough + ROUGHNESS && rough < after + ROUGHNESS);
        }
    }
}
