//! The durable spill.
