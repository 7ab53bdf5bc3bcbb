//! The service on loopback, against plain TCP clients.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::{self, JoinHandle};

use common::{PATIENCE, wait_until};
use ringpool::Remote;
use tempfile::NamedTempFile;

use super::*;

const ENDLESS: &str = "GET /primes/18446744073709551615";
const QUICK: &str = "GET /primes/100";

fn limits(capacity: usize) -> String {
    format!("workers = 1\ncapacity = {capacity}\nmax_capacity = 8\nmax_wait = '1h'")
}

struct Running {
    address: SocketAddr,
    pool: Remote,
    file: NamedTempFile,
    /// Dropping it stops the service.
    stop: oneshot::Sender<()>,
    thread: JoinHandle<anyhow::Result<()>>,
}

impl Running {
    fn start(config: &str, grace: Duration) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, config).unwrap();
        let service = Service::start(file.path().to_owned()).unwrap();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (stop, stopped) = oneshot::channel();
        let stopped = async { _ = stopped.await };
        Self {
            address: listener.local_addr().unwrap(),
            pool: service.pool.remote(),
            file,
            stop,
            thread: thread::spawn(move || {
                runtime.block_on(serve(listener, service, stopped, grace))
            }),
        }
    }

    fn send(&self, request: &str) -> TcpStream {
        let mut client = TcpStream::connect(self.address).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(
            client,
            "{request} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n"
        )
        .unwrap();
        client
    }

    /// Sends a request, and waits until the pool has accepted it.
    fn submit(&self, request: &str) -> TcpStream {
        let before = self.pool.stats().accepted;
        let client = self.send(request);
        wait_until("it is accepted", || self.pool.stats().accepted > before);
        client
    }

    fn occupy_the_worker(&self) -> TcpStream {
        let client = self.submit(ENDLESS);
        wait_until("it starts", || self.pool.workers()[0].busy);
        client
    }
}

/// The status and the body, such as `200 25`.
fn answer(mut client: TcpStream) -> String {
    let mut response = String::new();
    client.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").expect(&response);
    format!("{} {}", head.split(' ').nth(1).unwrap(), body.trim_end())
}

#[test]
fn it_answers_with_the_example_config() {
    let service = Running::start(include_str!("pool.toml"), GRACE);
    assert_eq!(answer(service.send(QUICK)), "200 25");
    assert!(answer(service.send("GET /primes/many")).starts_with("400 "));
}

#[test]
fn a_full_pool_answers_503_until_a_reload_makes_room() {
    let service = Running::start(&limits(1), GRACE);
    service.pool.pause();
    let first = service.submit(QUICK);
    let full = "503 task rejected: capacity-saturated";
    assert_eq!(answer(service.send(QUICK)), full);

    for (bad, cause) in [
        (limits(9), "`max_capacity`"),
        ("capacty = 2".into(), "capacty"),
    ] {
        fs::write(&service.file, bad).unwrap();
        let refusal = answer(service.send("POST /reload"));
        assert!(
            refusal.starts_with("422 ") && refusal.contains(cause),
            "{refusal}"
        );
        assert_eq!(answer(service.send(QUICK)), full);
    }

    fs::write(&service.file, limits(2)).unwrap();
    assert_eq!(answer(service.send("POST /reload")), "200 reloaded");
    let second = service.submit(QUICK);
    assert_eq!(answer(service.send(QUICK)), full);
    service.pool.resume();
    assert_eq!([first, second].map(answer), ["200 25"; 2]);
}

#[test]
fn the_work_of_clients_that_leave_is_dropped_and_makes_room() {
    let service = Running::start(&limits(1), GRACE);
    let running = service.occupy_the_worker();
    drop(service.submit(ENDLESS));

    // The worker is still held, so only clearing the dead request can let another in.
    let mut next = None;
    wait_until("a request takes the dead one's place", || {
        let before = service.pool.stats().submitted;
        next = Some(service.send(QUICK));
        wait_until("it is submitted", || {
            service.pool.stats().submitted > before
        });
        service.pool.stats().accepted == 3
    });
    assert_eq!(service.pool.stats().cancelled, 1);

    drop(running);
    assert_eq!(answer(next.unwrap()), "200 25");
}

#[test]
fn a_stop_refuses_new_clients_and_answers_the_accepted_ones() {
    let service = Running::start(&limits(4), PATIENCE);
    service.pool.pause();
    let clients = [QUICK; 3].map(|request| service.submit(request));
    drop(service.stop);
    wait_until("it stops listening", || {
        TcpStream::connect(service.address).is_err()
    });
    service.pool.resume();
    assert_eq!(clients.map(answer), ["200 25"; 3]);
    service.thread.join().unwrap().unwrap();
    assert_eq!(service.pool.state(), ringpool::State::Terminated);
}

#[test]
fn work_that_outlasts_the_grace_is_cancelled() {
    let service = Running::start(&limits(4), Duration::from_millis(20));
    let clients = [service.occupy_the_worker(), service.submit(QUICK)];
    drop(service.stop);
    for answer in clients.map(answer) {
        assert!(answer.starts_with("503 "), "{answer}");
    }
    service.thread.join().unwrap().unwrap();
    assert_eq!(service.pool.state(), ringpool::State::Terminated);
}
