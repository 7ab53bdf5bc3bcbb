//! A `redis-server` of the test's own, on loopback.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use redis::{Client, FromRedisValue, RedisResult};
use tempfile::TempDir;

use common::wait_until;

pub(crate) struct Server {
    process: Child,
    port: u16,
    directory: TempDir,
    options: Vec<String>,
}

pub(crate) fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

fn launch(port: u16, directory: &TempDir, options: &[String]) -> Child {
    Command::new("redis-server")
        .args([
            "--bind",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--save",
            "",
        ])
        .args([
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
            "--logfile",
            "log",
            "--dir",
        ])
        .arg(directory.path())
        .args(options)
        .stdout(Stdio::null())
        .spawn()
        .expect("redis-server should be on PATH; .ci/redis installs it")
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::start_with(&[])
    }

    pub(crate) fn start_with(options: &[&str]) -> Self {
        let (port, options) = (
            free_port(),
            Vec::from_iter(options.iter().map(|&o| o.into())),
        );
        let directory = tempfile::tempdir().unwrap();
        let mut server = Self {
            process: launch(port, &directory, &options),
            port,
            directory,
            options,
        };
        server.await_ready();
        server
    }

    /// Reads the server's log, so that nothing is sent to a port that it failed to get.
    fn await_ready(&mut self) {
        let log = self.directory.path().join("log");
        wait_until("redis-server is ready", || {
            let text = std::fs::read_to_string(&log).unwrap_or_default();
            assert!(
                self.process.try_wait().unwrap().is_none(),
                "redis-server ended: {text}"
            );
            text.contains("Ready to accept connections")
        });
        std::fs::remove_file(log).unwrap();
    }

    pub(crate) fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub(crate) fn restart(&mut self) {
        self.kill();
        self.process = launch(self.port, &self.directory, &self.options);
        self.await_ready();
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub(crate) fn run<R: FromRedisValue>(&self, words: &[&str]) -> R {
        let run = || -> RedisResult<R> {
            let mut connection = Client::open(self.url())?.get_connection()?;
            redis::cmd(words[0]).arg(&words[1..]).query(&mut connection)
        };
        run().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
