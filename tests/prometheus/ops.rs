//! The dashboard, the alert rules and the manual name real metrics.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::exposition::Scrape;
use crate::fleet::Fleet;

pub(crate) const ALERTS: &str = include_str!("../../ops/alerts.yml");

fn after<'a>(text: &'a str, key: &str) -> Vec<&'a str> {
    let values = text
        .lines()
        .filter_map(|line| line.trim().strip_prefix(key));
    values.collect()
}

pub(crate) fn alert_names() -> Vec<&'static str> {
    after(ALERTS, "- alert: ")
}

fn dashboard() -> Value {
    serde_json::from_str(include_str!("../../ops/dashboard.json")).unwrap()
}

/// Every panel's queries, with the variables filled in as Grafana would.
pub(crate) fn dashboard_queries(rate_interval: &str) -> Vec<String> {
    let mut queries = Vec::new();
    for panel in dashboard()["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().expect("a panel has queries") {
            let query = target["expr"].as_str().unwrap();
            let matchers = [r#"{pool=~"$pool"}"#, r#"{pipeline=~"$pipeline"}"#];
            assert!(matchers.iter().any(|it| query.contains(it)), "{query}");
            let query = query.replace("$__rate_interval", rate_interval);
            queries.push(query.replace("$pool", ".*").replace("$pipeline", ".*"));
        }
    }
    assert!(!queries.is_empty());
    queries
}

/// The words of a query that are not functions, keywords, numbers or quoted: its metrics and labels.
fn names_in(query: &str) -> Vec<&str> {
    let pieces = query.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    pieces
        .filter(|piece| piece.starts_with(char::is_alphabetic) && !piece.ends_with(['(', '"']))
        .map(|piece| piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric()))
        .filter(|word| !["sum", "max", "by", "and", "or", "unless"].contains(word))
        .collect()
}

/// The names in a query that are neither a metric nor a label of one of its metrics.
fn unknown<'a>(query: &'a str, scrape: &Scrape) -> Vec<&'a str> {
    let mut names = names_in(query);
    assert!(!names.is_empty(), "no metric in {query:?}");
    let used = scrape.series.keys().filter(|key| names.contains(&&*key.0));
    let known: BTreeSet<&str> = used
        .flat_map(|(name, labels)| labels.keys().chain([name]))
        .map(String::as_str)
        .collect();
    names.retain(|name| !known.contains(name));
    names
}

#[test]
fn every_query_names_real_metrics_and_labels() {
    let scrape = Scrape::of(&Fleet::new().metrics);
    let wrong = "sum by (pool, reason) (rate(ringpool_workers[1m])) / ringpol_workers";
    assert_eq!(unknown(wrong, &scrape), ["reason", "ringpol_workers"]);

    let (dashboard, panels) = (dashboard(), dashboard_queries("1m"));
    let variable = |index: usize| {
        dashboard["templating"]["list"][index]["query"]
            .as_str()
            .unwrap()
    };
    let alerts = after(ALERTS, "expr: ");
    assert_eq!(alerts.len(), alert_names().len());
    for query in panels
        .iter()
        .map(String::as_str)
        .chain(alerts)
        .chain([1, 2].map(variable))
    {
        assert_eq!(unknown(query, &scrape), [""; 0], "in {query}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn the_backlog_panel_counts_a_shared_store_once() {
    let series = |name: &str, pool: &str, host: u32, value: u32| {
        let labels = format!("{{pool=\"{pool}\",instance=\"{host}\"}}");
        let series = format!("ringpool_policy_spill_{name}{labels}");
        json!({ "series": series, "values": value.to_string() })
    };
    let mut input = Vec::new();
    for host in 0..3 {
        for (pool, shared) in [("redis", 1), ("files", 0)] {
            input.push(series("pending", pool, host, 100));
            input.push(series("dead_letters", pool, host, 100));
            input.push(series("store_shared", pool, host, shared));
        }
    }
    let expected = json!([
        { "labels": "{pool=\"redis\"}", "value": 100 },
        { "labels": "{pool=\"files\"}", "value": 300 },
    ]);
    let checks: Vec<_> = dashboard_queries("1m")
        .into_iter()
        .filter(|query| query.contains("spill_pending") || query.contains("spill_dead_letters"))
        .map(|query| json!({ "expr": query, "eval_time": "0m", "exp_samples": expected }))
        .collect();
    assert_eq!(checks.len(), 2);

    let test = json!({ "interval": "1m", "input_series": input, "promql_expr_test": checks });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "tests": [test] }).to_string()).unwrap();
    let mut promtool = Command::new("promtool");
    promtool.args(["test", "rules"]).arg(file.path());
    assert!(promtool.status().unwrap().success());
}

#[test]
fn every_alert_is_tested_and_in_the_manual() {
    let tested = after(include_str!("../../ops/alerts.test.yml"), "- alertname: ");
    assert_eq!(tested, alert_names());
    for alert in alert_names() {
        assert!(MANUAL.contains(&format!("`{alert}`")), "{alert}");
    }
}

pub(crate) const MANUAL: &str = include_str!("../../docs/monitoring.md");

/// Users' alerts depend on these names, so a change must show here.
#[test]
fn the_manual_lists_exactly_the_metrics_that_exist() {
    let listed: BTreeSet<&str> = MANUAL
        .lines()
        .filter(|line| line.starts_with("| `ringpool_"))
        .flat_map(|row| row.split('`'))
        .filter(|word| word.starts_with("ringpool_"))
        .collect();
    let scrape = Scrape::of(&Fleet::new().metrics);
    let real: BTreeSet<&str> = scrape.types.keys().map(String::as_str).collect();
    let differences: Vec<_> = listed.symmetric_difference(&real).collect();
    assert!(differences.is_empty(), "{differences:#?}");
}
