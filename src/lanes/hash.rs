//! From a key to its lane.

use std::hash::{Hash, Hasher};

/// A multiplicative hash. Its seed is no secret, so a hot lane can be reproduced, and std's SipHash
/// would be a large part of a submit.
#[derive(Clone, Copy)]
pub(super) struct KeyHasher {
    state: u64,
    seed: u64,
}

impl KeyHasher {
    pub(super) fn new(seed: u64) -> Self {
        Self { state: 0, seed }
    }

    /// The index of `key`'s lane among `lanes`.
    #[inline]
    pub(super) fn lane_of(mut self, key: impl Hash, lanes: usize) -> usize {
        key.hash(&mut self);
        // Mixing again, and not only from another start, makes two seeds' lanes independent.
        if self.seed != 0 {
            self.write_u64(self.seed.wrapping_mul(SPREAD));
            self.write_u64(self.seed);
        }
        ((u128::from(self.finish()) * lanes as u128) >> 64) as usize
    }
}

/// 2^64 divided by the golden ratio.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Hashes each integer by its value, so that `7u32` and `7i64` share a lane.
macro_rules! widened {
    ($($method:ident($int:ty))*) => {$(
        #[inline]
        fn $method(&mut self, int: $int) {
            self.write_u64(int as u64);
        }
    )*};
}

impl Hasher for KeyHasher {
    #[inline]
    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.state ^ word) * u128::from(SPREAD);
        self.state = (product >> 64) as u64 ^ product as u64;
    }

    widened! {
        write_u8(u8) write_u16(u16) write_u32(u32) write_usize(usize)
        write_i8(i8) write_i16(i16) write_i32(i32) write_i64(i64) write_isize(isize)
    }

    #[inline]
    fn write_u128(&mut self, int: u128) {
        let (high, low) = ((int >> 64) as u64, int as u64);
        // The high half of a widened value is all zeroes or all ones.
        if high != 0 && high != u64::MAX {
            self.write_u64(high);
        }
        self.write_u64(low);
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        for &word in words {
            self.write_u64(u64::from_le_bytes(word));
        }
        self.write_u64(
            rest.iter()
                .fold(0, |word, &byte| word << 8 | u64::from(byte)),
        );
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.state.wrapping_mul(SPREAD)
    }
}
