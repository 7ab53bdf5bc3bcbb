//! The overload policies, each on a real pool.

#[path = "../common/mod.rs"]
mod common;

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
