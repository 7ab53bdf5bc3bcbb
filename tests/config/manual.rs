//! The manual's TOML. Its Rust blocks are doctests.

use crate::{config, format::EVERY_KEY};

const PAGE: &str = include_str!("../../docs/configuration.md");

#[test]
fn every_toml_block_builds_a_pool() {
    let blocks: Vec<_> = PAGE.split("```toml").skip(1).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        let (text, _) = block.split_once("```").unwrap();
        let pool = config(text).builder().unwrap().build().unwrap();
        assert_eq!(pool.spawn(|| 42).unwrap().join().unwrap(), 42);
    }
}

#[test]
fn every_key_has_a_row() {
    let first_cells: String = PAGE.lines().filter_map(|l| l.split('|').nth(1)).collect();
    for key in EVERY_KEY.parse::<toml::Table>().unwrap().keys() {
        assert!(first_cells.contains(&format!("`{key}`")), "{key}");
    }
}
