//! From a key to its lane.

use std::hash::{Hash, Hasher};

/// The index of `key`'s lane among `lanes`.
#[inline]
pub(super) fn lane_of(key: impl Hash, lanes: usize) -> usize {
    let mut hasher = KeyHasher(0);
    key.hash(&mut hasher);
    ((u128::from(hasher.finish()) * lanes as u128) >> 64) as usize
}

/// A multiplicative hash. It has no seed, so a hot lane can be reproduced, and std's SipHash would
/// be a large part of a submit.
struct KeyHasher(u64);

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
        let product = u128::from(self.0 ^ word) * u128::from(SPREAD);
        self.0 = (product >> 64) as u64 ^ product as u64;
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
        self.0.wrapping_mul(SPREAD)
    }
}
