//! A hash of everything about a value that postcard leaves out: names, positions and kinds.
//!
//! Postcard reads the bytes of one type as another without complaint. So a record carries the shape
//! of the value that was written, and the value that is read must have the same. The shape is of
//! the value, not of its type, so a variant added at the end of an enum changes no stored one.
//!
//! The constants and the arithmetic here are part of the stored format.

use std::cell::Cell;

use super::traced::{Kind, Tracer};

/// Each half is a sum over the parts of the value, so the order of a `HashMap` does not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Shape {
    /// The parts that are inside no option, sequence or map.
    outline: u32,
    /// The others.
    contents: u32,
}

impl Shape {
    /// A `Deserialize` may tidy what it reads, as by turning `Some("")` into `None`. The value then
    /// encodes to another length, and only its outline can be compared.
    pub(super) fn matches(self, other: Self, same_length: bool) -> bool {
        self.outline == other.outline && (self.contents == other.contents || !same_length)
    }

    pub(super) fn to_bytes(self) -> [u8; 8] {
        (u64::from(self.contents) << 32 | u64::from(self.outline)).to_le_bytes()
    }

    pub(super) fn from_bytes(bytes: [u8; 8]) -> Self {
        let both = u64::from_le_bytes(bytes);
        Self {
            outline: both as u32,
            contents: (both >> 32) as u32,
        }
    }
}

/// The way from the root of a value to one of its parts.
#[derive(Clone, Copy)]
pub(super) struct Path<'a> {
    hash: u64,
    in_contents: bool,
    shape: &'a Cell<Shape>,
}

impl<'a> Path<'a> {
    pub(super) fn root(shape: &'a Cell<Shape>) -> Self {
        Self {
            hash: 0,
            in_contents: false,
            shape,
        }
    }
}

#[inline]
fn mix(hash: u64, step: u64) -> u64 {
    let product = (hash ^ step)
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

impl Tracer for Path<'_> {
    #[inline]
    fn part(self, index: u32, name: &str) -> Self {
        let start = mix(self.hash, index.into());
        let hash = name.bytes().map(u64::from).fold(start, mix);
        Self { hash, ..self }
    }

    #[inline]
    fn contents(self) -> Self {
        Self {
            hash: mix(self.hash, u64::MAX),
            in_contents: true,
            ..self
        }
    }

    #[inline]
    fn found(self, kind: Kind) {
        let term = (mix(mix(self.hash, kind as u64), 0) >> 32) as u32;
        let mut shape = self.shape.get();
        if self.in_contents {
            shape.contents = shape.contents.wrapping_add(term);
        } else {
            shape.outline = shape.outline.wrapping_add(term);
        }
        self.shape.set(shape);
    }
}
