//! Against Prometheus's own programs. `.ci/prometheus` runs these.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::thread;

use ringpool::prometheus::Metrics;
use serde_json::{Value, json};
use tempfile::TempDir;
use tiny_http::{Header, Response, Server};

use crate::common::{comes_true, wait_until};
use crate::exposition::{Scrape, open_metrics};
use crate::figures::careless_pool;
use crate::fleet::Fleet;
use crate::names::{AWKWARD, pool};
use crate::ops::dashboard_queries;

/// The fleet, with every awkward pool name and figure added.
fn everything() -> (Metrics, impl Sized) {
    let (fleet, named, careless) = (Fleet::new(), AWKWARD.map(pool), careless_pool());
    for pool in &named {
        fleet.metrics.add(pool.remote()).unwrap();
    }
    fleet.metrics.add(careless.remote()).unwrap();
    (fleet.metrics.clone(), (fleet, named, careless))
}

#[test]
#[ignore = "needs promtool: run .ci/prometheus"]
fn promtool_finds_no_fault_in_the_exposition() {
    let (metrics, _pools) = everything();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, metrics.render()).unwrap();
    let mut promtool = Command::new("promtool");
    promtool
        .args(["check", "metrics"])
        .stdin(file.reopen().unwrap());
    let output = promtool.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Serves both text formats until it is dropped.
pub(crate) struct Exporter(Arc<Server>);

impl Exporter {
    pub(crate) fn start(metrics: Metrics) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let exporter = Self(Arc::clone(&server));
        // Each answer is made after the last, since on a busy machine making it in a debug build
        // outlasts a scrape, and a failed scrape restarts every alert's `for`.
        thread::spawn(move || {
            let (mut text, mut open) = (metrics.render(), open_metrics(&metrics));
            for request in server.incoming_requests() {
                let is_text = request.url() == "/text";
                let (body, content_type) = match is_text {
                    true => (&text, Metrics::CONTENT_TYPE),
                    false => (&open, "application/openmetrics-text; version=1.0.0"),
                };
                let header = Header::from_bytes("Content-Type", content_type).unwrap();
                drop(request.respond(Response::from_string(body).with_header(header)));
                match is_text {
                    true => text = metrics.render(),
                    false => open = open_metrics(&metrics),
                }
            }
        });
        exporter
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.0.unblock();
    }
}

pub(crate) struct Prometheus {
    process: Child,
    url: String,
    home: TempDir,
}

impl Prometheus {
    /// It scrapes each of `formats` and evaluates `rules` at every `interval`.
    pub(crate) fn scraping(
        exporter: &Exporter,
        formats: &[&str],
        rules: &Path,
        interval: &str,
    ) -> Self {
        let job = |name: &&str| {
            json!({
                "job_name": name,
                "metrics_path": format!("/{name}"),
                "static_configs": [{ "targets": [exporter.0.server_addr().to_string()] }],
            })
        };
        let config = json!({
            "global": { "scrape_interval": interval, "evaluation_interval": interval },
            "rule_files": [rules],
            "scrape_configs": Vec::from_iter(formats.iter().map(job)),
        });
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("config.yml"), config.to_string()).unwrap();
        let process = Command::new("prometheus")
            .args(["--config.file=config.yml", "--storage.tsdb.path=data"])
            .arg("--web.listen-address=127.0.0.1:0")
            .current_dir(&home)
            .stderr(File::create(home.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let url = String::new();
        let mut server = Self { process, url, home };
        let ready = ["Listening on", "Server is ready"];
        let started = comes_true(|| ready.iter().all(|sign| server.log().contains(sign)));
        let log = server.log();
        assert!(started, "{log}");
        let (_, rest) = log.split_once("\"Listening on\" address=").expect(&log);
        server.url = format!("http://{}", rest.split_whitespace().next().unwrap());
        server
    }

    fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    pub(crate) fn query(&self, query: &str) -> Vec<Value> {
        let arguments = ["query", "instant", "--format=json", &self.url, query];
        let output = Command::new("promtool").args(arguments).output().unwrap();
        assert!(output.status.success(), "{query}: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    fn label_values(&self, query: &str, label: &str) -> BTreeSet<String> {
        let value = |series: Value| series["metric"][label].as_str().unwrap().to_owned();
        self.query(query).into_iter().map(value).collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
    }
}

#[test]
#[ignore = "needs a Prometheus server: run .ci/prometheus"]
fn a_server_stores_every_series_and_answers_every_query() {
    let (metrics, _pools) = everything();
    let exporter = Exporter::start(metrics.clone());
    let rules = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/ops/alerts.yml"));
    let server = Prometheus::scraping(&exporter, &["text", "openmetrics"], rules, "1s");
    wait_until("both formats have been scraped twice", || {
        server.query("sum_over_time(up[1m]) >= 2").len() == 2
    });

    let served = Scrape::of(&metrics).series.len();
    for job in ["text", "openmetrics"] {
        let stored = server.query(&format!("{{__name__=~'ringpool_.*', job='{job}'}}"));
        assert_eq!(stored.len(), served, "{job}");
        let pools = server.label_values(&format!("ringpool_workers{{job='{job}'}}"), "pool");
        assert!(
            AWKWARD.iter().all(|name| pools.contains(*name)),
            "{pools:?}"
        );
    }
    for query in dashboard_queries("1m") {
        wait_until(&format!("there is data for {query}"), || {
            !server.query(&query).is_empty()
        });
    }

    let expected = ["BreakerOpen", "QueueNearlyFull"].map(|a| format!("Ringpool{a}"));
    wait_until("the jammed pool has its alerts pending", || {
        server.label_values("ALERTS{pool='jammed'}", "alertname") == expected.clone().into()
    });
    let log = server.log();
    assert!(!log.contains("Evaluating rule failed"), "{log}");
}
