//! A log shipper that delivers every line through an outage of its collector, and every confirmed
//! line through a kill. It takes about 20 s.
//!
//! ```text
//! cargo run --example log_shipper --features spill
//! ```

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use ringpool::spill::{Handle, Mode, RedbStore, Spill};
use ringpool::{Batch, Failure, Pool};

const PATIENCE: Duration = Duration::from_secs(120);
/// The collector refuses a batch with this line in it.
const MALFORMED: &str = "\0";

fn main() -> Result<()> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => survive_an_outage().and_then(|()| survive_a_kill()),
        [role, directory] if role == "ship" => ship_until_killed(Path::new(directory)),
        _ => bail!("run this example with no arguments"),
    }
}

/// The whole shipper. Every setting but the batch's size and linger is the default.
fn start(directory: &Path, mode: Mode) -> Result<(Pool<String, Spill<String>>, Handle)> {
    let spill = Spill::keyless(RedbStore::open(directory.join("lines.redb"))?).mode(mode);
    let store = spill.handle();
    let collector = Collector(directory.to_owned());
    let batch = Batch::new(100).linger(Duration::from_millis(200));
    let pool = Pool::single("shipper", 256)
        .policy(spill)
        .on_loss(|line, why| eprintln!("lost {line:?}: {why}"))
        .build_batched(batch, move |_| {
            let collector = collector.clone();
            move |lines: &[String]| collector.post(lines)
        })?;
    Ok((pool, store))
}

/// Stands in for a server, with files in a directory.
#[derive(Clone)]
struct Collector(PathBuf);

impl Collector {
    fn post(&self, lines: &[String]) -> Result<(), Failure> {
        if self.0.join("down").exists() {
            return Err(Failure::retry("503 Service Unavailable"));
        }
        if lines.iter().any(|line| line == MALFORMED) {
            return Err(Failure::permanent("400 Bad Request"));
        }
        let mut options = File::options();
        let file = options.create(true).append(true).open(self.0.join("log"));
        // The first line break ends a line that a kill may have cut short.
        let text = format!("\n{}\n", lines.join("\n"));
        (file.and_then(|mut file| file.write_all(text.as_bytes()))).map_err(Failure::retry)
    }

    fn set_down(&self, is_down: bool) -> Result<()> {
        let flag = self.0.join("down");
        Ok(if is_down {
            fs::write(flag, "")
        } else {
            fs::remove_file(flag)
        }?)
    }

    fn missing(&self, sent: &BTreeSet<String>) -> Result<usize> {
        let log = fs::read_to_string(self.0.join("log"))?;
        let received = BTreeSet::from_iter(log.lines());
        Ok(sent
            .iter()
            .filter(|line| !received.contains(line.as_str()))
            .count())
    }
}

/// Waits until each line has been delivered or is a dead letter.
fn catch_up(pool: &Pool<String, Spill<String>>, store: &Handle) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    // After these two, what was not delivered is in the store.
    ensure!(pool.flush(PATIENCE), "the pool did not empty");
    store.wait_durable(PATIENCE)?;
    while store.usage()?.pending > 0 {
        ensure!(Instant::now() < deadline, "the store did not drain");
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Ships 100 lines a second for 13 s, of which the collector is down for 10.
fn survive_an_outage() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let collector = Collector(directory.path().to_owned());
    let (pool, store) = start(directory.path(), Mode::Overflow)?;
    let mut sent = BTreeSet::new();
    for number in 0..1300 {
        match number {
            50 => _ = pool.submit(MALFORMED.to_owned())?,
            150 | 1150 => collector.set_down(number == 150)?,
            _ => {}
        }
        let line = format!("line {number}.");
        sent.insert(line.clone());
        pool.submit(line)?;
        thread::sleep(Duration::from_millis(10));
    }
    catch_up(&pool, &store)?;

    let missing = collector.missing(&sent)?;
    ensure!(missing == 0, "{missing} lines never arrived");
    let returned = pool.stats().replayed;
    ensure!(returned > 0, "no line met the outage");
    let dead = store.list_dead(None, 10)?;
    let is_malformed = |line: String| line == MALFORMED;
    ensure!(
        dead.len() == 1 && is_malformed(dead[0].decode()?),
        "only the malformed line should be a dead letter: {dead:?}"
    );
    println!(
        "All {} lines arrived through an outage of 10 s.",
        sent.len()
    );
    println!("The store replayed {returned} times. A malformed line is the one dead letter.");
    Ok(())
}

/// The child: confirms each line once it is durable.
fn ship_until_killed(directory: &Path) -> Result<()> {
    let (pool, store) = start(directory, Mode::Always)?;
    for group in 0.. {
        let lines = Vec::from_iter((0..20).map(|number| format!("line {group}-{number}.")));
        for line in &lines {
            pool.submit(line.clone())?;
        }
        store.wait_durable(PATIENCE)?;
        writeln!(std::io::stdout(), "{}", lines.join("\n"))?;
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Kills a shipper in the middle of an outage, and starts it again.
fn survive_a_kill() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let collector = Collector(directory.path().to_owned());
    File::create(directory.path().join("log"))?;
    let mut command = Command::new(env::current_exe()?);
    command.arg("ship").arg(directory.path());
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let mut confirmed = BTreeSet::new();
    for line in BufReader::new(child.stdout.take().context("the child has no stdout")?).lines() {
        // The kill can cut the last line short.
        confirmed.extend(Some(line?).filter(|line| line.ends_with('.')));
        match confirmed.len() {
            500 => collector.set_down(true)?,
            1000 => child.kill()?,
            _ => {}
        }
    }
    let status = child.wait()?;
    ensure!(
        confirmed.len() >= 1000,
        "the shipper ended by itself: {status}"
    );
    let owed = collector.missing(&confirmed)?;
    ensure!(owed > 0, "the kill left nothing undone");
    println!(
        "Killed a shipper with {owed} of {} confirmed lines to go.",
        confirmed.len()
    );

    collector.set_down(false)?;
    let (pool, store) = start(directory.path(), Mode::Always)?;
    catch_up(&pool, &store)?;
    let missing = collector.missing(&confirmed)?;
    ensure!(missing == 0, "{missing} confirmed lines never arrived");
    println!("After a restart, all of them arrived.");
    Ok(())
}
