//! A bounded worker pool on a ring buffer.

#[cfg(feature = "plan")]
pub mod plan;
#[cfg(feature = "spill")]
pub mod spill;
