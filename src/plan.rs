//! Sizing arithmetic.
