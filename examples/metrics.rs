//! Serves the metrics of two pools on loopback, and prints what a monitor sees, until it is killed.
//!
//! ```text
//! cargo run --example metrics --features prometheus,monitor [PORT]
//! ```
//!
//! The port is 9464 unless one is given; 0 takes any free one. For the first 10 s of each minute,
//! the load is more than either pool can carry.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use ringpool::Pool;
use ringpool::monitor::{Monitor, Watch};
use ringpool::policy::{Breaker, DiscardOldest};
use ringpool::prometheus::Metrics;
use tiny_http::{Header, Response, Server};

const SECOND: Duration = Duration::from_secs(1);

fn main() -> anyhow::Result<()> {
    let port = std::env::args().nth(1).unwrap_or_else(|| "9464".to_owned());
    let port: u16 = port
        .parse()
        .with_context(|| format!("{port:?} is not a port: give a number from 0 to 65535"))?;
    let server = Server::http(("127.0.0.1", port))
        .map_err(|error| anyhow!("cannot listen on port {port}, so give another: {error}"))?;

    let search = Pool::fixed("search", 2, 32)
        .record_latency(true)
        .policy(Breaker::new(0.5, SECOND, 2 * SECOND))
        .build()?;
    let thumbnails = Pool::fixed("thumbnails", 2, 64)
        .record_latency(true)
        .policy(DiscardOldest)
        .build()?;

    let metrics = Metrics::new();
    metrics.add(search.remote())?;
    metrics.add(thumbnails.remote())?;

    let monitor = Monitor::start(SECOND, |pool, event| eprintln!("{}: {event}", pool.name()))?;
    let watch = Watch::new().saturation(0.01).wait(0.99, SECOND / 10);
    monitor.watch(search.remote(), watch.clone())?;
    let watch = watch.scale(2..=16).shrink_after(5 * SECOND);
    monitor.watch(thumbnails.remote(), watch)?;

    thread::spawn(move || {
        let work = || thread::sleep(Duration::from_millis(20));
        let start = Instant::now();
        loop {
            // A refusal shows in the metrics, which is the point here.
            drop(search.execute(work));
            drop(thumbnails.execute(work));
            let in_burst = start.elapsed().as_secs() % 60 < 10;
            thread::sleep(Duration::from_millis(if in_burst { 3 } else { 40 }));
        }
    });

    println!("http://{}/metrics", server.server_addr());
    let content_type = Header::from_bytes("Content-Type", Metrics::CONTENT_TYPE)
        .map_err(|()| anyhow!("the content type is not ASCII"))?;
    for request in server.incoming_requests() {
        let response = match request.url() {
            "/metrics" => Response::from_string(metrics.render()).with_header(content_type.clone()),
            _ => Response::from_string("See /metrics\n").with_status_code(404),
        };
        if let Err(error) = request.respond(response) {
            eprintln!("cannot answer a scrape: {error}");
        }
    }
    Ok(())
}
