//! A factory that fails, in a program that any panic ends. `.ci/abort` builds and runs it, since the
//! test harness always unwinds.

use std::error::Error;
use std::io;
use std::time::Duration;

use ringpool::{Pool, WorkerInfo};

fn connect(_: &WorkerInfo) -> io::Result<fn(u32)> {
    Err(io::ErrorKind::ConnectionRefused.into())
}

fn main() -> Result<(), Box<dyn Error>> {
    if cfg!(panic = "unwind") {
        return Err("build this with `-C panic=abort`, as .ci/abort does".into());
    }

    let error = Pool::fixed("eager", 2, 4)
        .try_build_with(connect)
        .unwrap_err();
    let source = error.source().and_then(|e| e.downcast_ref::<io::Error>());
    let kind = source.map(io::Error::kind);
    assert_eq!(kind, Some(io::ErrorKind::ConnectionRefused));

    let lazy = Pool::single("lazy", 4).lazy_start(true);
    let lazy = lazy.try_build_with(connect)?;
    lazy.submit(1)?;
    assert!(lazy.flush(Duration::from_secs(30)));
    assert_eq!(lazy.stats().abandoned, 1);
    println!("a failed set-up is an error, and no panic");
    Ok(())
}
