//! An axum service that does its computing in a bounded pool.
//!
//! ```text
//! cargo run --example service --features config -- examples/service/pool.toml [PORT]
//! curl localhost:3000/primes/5000000
//! curl -X POST localhost:3000/reload
//! ```
//!
//! It answers 503 when the pool is full, drops the work of a client that leaves, takes new limits
//! from its file, and on Ctrl-C or SIGTERM answers the requests that it has accepted before it exits.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::{self, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use ringpool::config::{Config, PolicyConfig};
use ringpool::policy::Policy;
use ringpool::{Executor, Job, JoinError};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// How long accepted requests have to finish once the service is told to stop.
const GRACE: Duration = Duration::from_secs(10);

struct Service {
    pool: Executor<Box<dyn Policy<Job>>>,
    file: PathBuf,
    /// What the pool runs on now.
    config: Mutex<Config>,
}

impl Service {
    fn start(file: PathBuf) -> anyhow::Result<Arc<Self>> {
        let config = read(&file)?;
        ensure!(
            config.policy == [PolicyConfig::Abort],
            "`policy` must be \"abort\": a request may not block a thread of the runtime"
        );
        let pool = config.builder()?.build()?;
        let config = Mutex::new(config);
        Ok(Arc::new(Self { pool, file, config }))
    }

    fn reload(&self) -> anyhow::Result<()> {
        let mut current = self.config.lock().expect("no reload panics");
        let edited = read(&self.file)?;
        edited.apply(&self.pool.remote(), &current)?;
        *current = edited;
        Ok(())
    }
}

fn read(file: &Path) -> anyhow::Result<Config> {
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    toml::from_str(&text).with_context(|| format!("{} is not a pool's config", file.display()))
}

/// Counts the primes below `limit`, unless nobody wants the answer any more.
fn count_primes(limit: u64) -> Option<u64> {
    let is_prime = |n: u64| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    (2..limit).try_fold(0, |count, n| {
        (!ringpool::cancelled()).then(|| count + u64::from(is_prime(n)))
    })
}

type Answer = Result<String, (StatusCode, String)>;

async fn primes(
    State(service): State<Arc<Service>>,
    extract::Path(limit): extract::Path<u64>,
) -> Answer {
    let unavailable = |why: String| (StatusCode::SERVICE_UNAVAILABLE, why + "\n");
    let task = service.pool.spawn(move || count_primes(limit));
    let task = task.map_err(|refused| unavailable(refused.to_string()))?;
    // If the client leaves, the server drops this future, and with it the handle.
    match task.cancel_on_drop().await {
        Ok(Some(count)) => Ok(format!("{count}\n")),
        Ok(None) => Err(unavailable("the service is stopping".to_owned())),
        Err(JoinError::Panicked) => Err((StatusCode::INTERNAL_SERVER_ERROR, String::new())),
        Err(never_ran) => Err(unavailable(never_ran.to_string())),
    }
}

async fn reload(State(service): State<Arc<Service>>) -> Answer {
    let reloaded = tokio::task::spawn_blocking(move || service.reload()).await;
    match reloaded.expect("no reload panics") {
        Ok(()) => Ok("reloaded\n".to_owned()),
        Err(error) => Err((StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}\n"))),
    }
}

/// Serves until `stop` completes. Work that is not done `grace` later is cancelled.
async fn serve(
    listener: TcpListener,
    service: Arc<Service>,
    stop: impl Future<Output = ()>,
    grace: Duration,
) -> anyhow::Result<()> {
    let routes = Router::new()
        .route("/primes/{limit}", get(primes))
        .route("/reload", post(reload))
        .with_state(Arc::clone(&service));
    let (close, closed) = oneshot::channel::<()>();
    let server = axum::serve(listener, routes).with_graceful_shutdown(async { _ = closed.await });
    let mut server = tokio::spawn(server.into_future());

    stop.await;
    drop(close);
    // The server goes first, so that the pool is still open to the requests under way.
    let answered = timeout(grace, &mut server).await;
    drop(service.pool.shutdown_now());
    service.pool.terminated().await;
    match answered {
        Ok(served) => served??,
        // Time to write the 503s. A client that does not read them must not keep the service up.
        Err(_) => drop(timeout(Duration::from_secs(1), server).await),
    }
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let file = env::args_os()
        .nth(1)
        .context("give a config file, such as examples/service/pool.toml")?;
    let port = env::args().nth(2).unwrap_or_else(|| "3000".to_owned());
    let port: u16 = port
        .parse()
        .with_context(|| format!("{port:?} is not a port: give a number from 0 to 65535"))?;
    let service = Service::start(file.into())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    let stop = stop_signal()?;
    println!("http://{}", listener.local_addr()?);
    serve(listener, service, stop, GRACE).await
}
