//! A log exporter with default settings: `tracing` events go through a spill to an HTTP collector.
//!
//! The collector answers 429, rejects one row, takes part of a batch and goes down, and the exporter
//! is killed in the outage. Every confirmed line must still arrive, in order.
//!
//! ```text
//! cargo run --example log_shipper --features spill,tracing
//! ```

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use ringpool::logging::LogWriter;
use ringpool::spill::{Handle, RedbStore, Spill};
use ringpool::{Batch, Failure, Pool};
use tiny_http::{Header, Response, Server};

const PATIENCE: Duration = Duration::from_secs(60);
const BATCH: usize = 100;

fn main() -> Result<()> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => stage_an_incident(),
        [store, collector, first, end] => export(
            store.as_ref(),
            collector.parse()?,
            first.parse()?..end.parse()?,
        ),
        _ => bail!("run this example with no arguments"),
    }
}

/// The whole exporter, in a service that logs these requests and prints how far its log is durable.
fn export(store: &Path, collector: SocketAddr, requests: std::ops::Range<u32>) -> Result<()> {
    let spill = Spill::keyless(RedbStore::open(store)?)
        .on_dead_letter(|letter| eprintln!("dead letter {}: {}", letter.key, letter.error));
    let store = spill.handle();
    let batch = Batch::new(BATCH).linger(Duration::from_millis(50));
    let logs = Pool::single("logs", 8192)
        .policy(spill)
        .on_sink_failure(|failure| eprintln!("collector: {failure}"))
        .on_loss(|line, why| eprintln!("lost {line:?}: {why}"))
        .build_batched(batch, move |_| {
            move |lines: &[String]| send(collector, lines)
        })?;
    tracing_subscriber::fmt()
        .with_writer(LogWriter::new(&logs))
        .init();

    for request in requests {
        tracing::info!(request, "served");
        if request % 50 == 49 {
            store.wait_durable(PATIENCE)?;
            println!("{}", request + 1);
            thread::sleep(Duration::from_millis(20));
        }
    }
    ensure!(logs.flush(PATIENCE), "the collector did not catch up");
    Ok(())
}

/// The sink: it turns each of the collector's answers into what the pool should do.
fn send(collector: SocketAddr, lines: &[String]) -> Result<(), Failure> {
    let answer = post(collector, &lines.concat()).map_err(Failure::retry)?;
    let number = |name: &str| {
        let (_, rest) = answer.split_once(&format!("\r\n{name}: "))?;
        rest.lines().next()?.parse::<usize>().ok()
    };
    let status = answer.split(' ').nth(1).unwrap_or("no status");
    match (status, number("Retry-After"), number("Accepted-Lines")) {
        ("200", ..) => Ok(()),
        ("207", _, Some(taken)) => Err(Failure::partial(taken..lines.len(), [], "207")),
        ("400" | "413", ..) => Err(Failure::permanent(status)),
        (_, Some(seconds), _) => Err(Failure::retry_after(
            Duration::from_secs(seconds as u64),
            status,
        )),
        _ => Err(Failure::retry(status)),
    }
}

/// Stands in for an HTTP client.
fn post(server: SocketAddr, body: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&server, Duration::from_secs(5))?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    let head = format!(
        "POST /logs HTTP/1.0\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all((head + body).as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}

/// The requests at whose lines the collector misbehaves.
const THROTTLED: u32 = 120;
const MALFORMED: u32 = 250;
const HALF_TAKEN: u32 = 420;
const OUTAGE: u32 = 600;
/// The first service is killed once this much of its log is durable, and the second logs from `RESTART`.
const KILL: u32 = 4000;
const RESTART: u32 = 1_000_000;

#[derive(Default)]
struct Collector {
    received: Vec<u32>,
    /// The statuses that it has answered with, in order.
    statuses: Vec<u16>,
    is_back: bool,
}

impl Collector {
    fn answer(&mut self, body: &str) -> Response<io::Empty> {
        let request = |line: &str| line.rsplit_once('=')?.1.parse::<u32>().ok();
        let lines = Vec::from_iter(body.lines().map(|line| request(line).unwrap_or(MALFORMED)));
        let reaches = |request| lines.iter().any(|&line| line >= request);
        let is_new = |status| !self.statuses.contains(&status);
        let (status, taken, header) = if reaches(THROTTLED) && is_new(429) {
            (429, 0, Some(("Retry-After", 1)))
        } else if lines.contains(&MALFORMED) {
            (400, 0, None)
        } else if reaches(HALF_TAKEN) && is_new(207) {
            (
                207,
                lines.len() / 2,
                Some(("Accepted-Lines", lines.len() / 2)),
            )
        } else if reaches(OUTAGE) && !self.is_back {
            (503, 0, None)
        } else {
            (200, lines.len(), None)
        };
        self.received.extend(&lines[..taken]);
        self.statuses.push(status);
        let header =
            header.and_then(|(name, value)| Header::from_bytes(name, value.to_string()).ok());
        header
            .into_iter()
            .fold(Response::empty(status), Response::with_header)
    }
}

/// Kills its process if the example fails first.
struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

fn stage_an_incident() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let store = directory.path().join("logs.redb");
    let server = Server::http("127.0.0.1:0").map_err(anyhow::Error::from_boxed)?;
    let (address, collector) = (
        server.server_addr().to_string(),
        Arc::<Mutex<Collector>>::default(),
    );
    let serving = Arc::clone(&collector);
    thread::spawn(move || {
        for mut request in server.incoming_requests() {
            if let Ok(body) = io::read_to_string(request.as_reader()) {
                let answer = serving.lock().unwrap().answer(&body);
                drop(request.respond(answer));
            }
        }
    });
    let start = |first: u32, end: u32| -> Result<_> {
        let mut command = Command::new(env::current_exe()?);
        command
            .arg(&store)
            .args([&address, &first.to_string(), &end.to_string()]);
        let mut service = Service(command.stdout(Stdio::piped()).spawn()?);
        let progress = BufReader::new(service.0.stdout.take().context("no pipe")?);
        Ok((service, progress.lines()))
    };

    let (service, mut progress) = start(0, RESTART)?;
    let mut confirmed = 0;
    while confirmed < KILL || !collector.lock().unwrap().statuses.contains(&503) {
        confirmed = progress.next().context("the service ended")??.parse()?;
    }
    // As `ringpool spill logs.redb` does.
    #[cfg(unix)]
    println!(
        "The collector is down, and {} lines wait.",
        Handle::open(&store)?.usage()?.pending
    );
    drop(service);
    println!("Killed the service, with {confirmed} lines confirmed.");

    let restarted = Instant::now();
    let (mut service, mut progress) = start(RESTART, RESTART + 500)?;
    progress.next().context("the service ended")??;
    collector.lock().unwrap().is_back = true;
    ensure!(service.0.wait()?.success(), "the restarted service failed");

    let collector = collector.lock().unwrap();
    let mut once = Vec::new();
    for &line in &collector.received {
        // A line that is not a repeat must come after all that came before.
        if once.last().is_none_or(|&last| line > last) {
            once.push(line);
        } else {
            ensure!(
                once.binary_search(&line).is_ok(),
                "line {line} was overtaken"
            );
        }
    }
    let mut owed = (0..confirmed)
        .chain(RESTART..RESTART + 500)
        .filter(|&line| line != MALFORMED);
    let missing = owed.find(|line| once.binary_search(line).is_err());
    ensure!(missing.is_none(), "line {missing:?} never arrived");
    let repeats = collector.received.len() - once.len();
    ensure!(repeats <= BATCH, "{repeats} lines arrived twice");
    let dead = Handle::open(&store)?.list_dead(None, 9)?;
    let [letter] = &dead[..] else {
        bail!("there are {} dead letters", dead.len());
    };
    println!(
        "{:.1?} after the restart, {} lines have arrived in order, {repeats} of them twice.\nThe \
         rejected one is a dead letter: {}",
        restarted.elapsed(),
        once.len(),
        letter.decode::<String>()?.trim_end()
    );
    Ok(())
}
