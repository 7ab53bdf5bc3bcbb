//! Extracts the release's source from this repository's history.

use std::process::Command;

const SCRIPT: &str = r#"
    git -C ../../.. archive --output "$OUT_DIR/src.tar" af22e0e src
    cd "$OUT_DIR"
    tar -xf src.tar
    # `include!` cannot take a crate's own documentation.
    sed -i '\|^//!|d' src/lib.rs
"#;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let status = Command::new("sh").args(["-ec", SCRIPT]).status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "cannot extract the release: use a clone with its whole history, or leave out the \
         `release` feature"
    );
}
