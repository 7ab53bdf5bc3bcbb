//! The manual's exporter, against a collector on loopback.

use std::thread;

use tiny_http::{Header, Response, Server};

use crate::common::{Log, PATIENCE, alone};

include!("exporter.rs");

#[test]
fn the_manuals_exporter_retries_splits_and_does_not_send_its_clients_events() {
    assert!(include_str!("../../docs/services.md").contains(include_str!("exporter.rs")));
    alone(|| {
        let server = Server::http("127.0.0.1:0").unwrap();
        let port = server.server_addr().to_ip().unwrap().port();
        let stored = Log::new();
        let store = stored.clone();
        thread::spawn(move || {
            for (nth, mut request) in server.incoming_requests().enumerate() {
                let body = std::io::read_to_string(request.as_reader()).unwrap();
                let status = match nth {
                    0 => 429,
                    1 => 401,
                    _ if body.contains("bad") => 400,
                    _ => 204,
                };
                if status == 204 {
                    body.lines().for_each(|line| store.push(line.to_owned()));
                }
                let wait =
                    Header::from_bytes("Retry-After", if nth == 0 { "1" } else { "0" }).unwrap();
                request
                    .respond(Response::empty(status).with_header(wait))
                    .unwrap();
            }
        });

        let pool = exporter(format!("http://127.0.0.1:{port}")).unwrap();
        let writer = ringpool::logging::LogWriter::new(&pool).divert_to(|_| ());
        tracing::dispatcher::set_global_default(crate::bare(&writer)).unwrap();
        let start = std::time::Instant::now();
        for line in ["one", "bad", "two"] {
            tracing::info!("{line}");
        }
        assert!(pool.flush(PATIENCE));
        assert!(start.elapsed() >= Duration::from_secs(1));
        assert_eq!(stored.items(), ["one", "two"]);
        assert_eq!(pool.stats().submitted, 3);
        assert!(writer.diverted() > 0, "the client logs its connections");
    });
}
