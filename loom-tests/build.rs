fn main() {
    println!("cargo::rustc-cfg=ringpool_loom");
    println!("cargo::rerun-if-changed=build.rs");
}
