//! The overload policies, each on a real pool.

extern crate common;

mod block;
mod breaker;
mod degrade;
mod every;
mod forward;
mod retry;
mod retry_later;
mod rig;
mod route;
mod sample;
