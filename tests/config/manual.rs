//! The manual's TOML. Its Rust blocks are doctests.

use ringpool::Driver;

use crate::{common::PATIENCE, config, format::EVERY_KEY};

const PAGE: &str = include_str!("../../docs/configuration.md");

#[test]
fn every_toml_block_builds_a_pool() {
    let blocks: Vec<_> = PAGE.split("```toml").skip(1).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        let (text, _) = block.split_once("```").unwrap();
        // On a clock that stands still, so that a short `max_wait` cannot pass.
        let config = config(text);
        let builder = config.builder().unwrap();
        if let Ok(batch) = config.batch() {
            let pool = builder.build_batched(batch, |_| |_: &[_]| Ok(())).unwrap();
            pool.execute(|| ()).unwrap();
            assert!(pool.flush(PATIENCE));
            continue;
        }
        let pool = builder.driver(&Driver::new()).build().unwrap();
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
