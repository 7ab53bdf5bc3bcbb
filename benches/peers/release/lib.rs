#![allow(unexpected_cfgs, reason = "the release's features are not declared")]

include!(concat!(env!("OUT_DIR"), "/src/lib.rs"));
