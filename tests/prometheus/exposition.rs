//! Reads a scrape, and fails on what Prometheus would refuse or silently drop.

use std::collections::BTreeMap;

use ringpool::prometheus::Metrics;
use ringpool::prometheus::prometheus_client::encoding::text;
use ringpool::prometheus::prometheus_client::registry::Registry;

type Labels = BTreeMap<String, String>;

#[derive(Default)]
pub(crate) struct Scrape {
    /// The type of each family.
    pub(crate) types: BTreeMap<String, String>,
    pub(crate) series: BTreeMap<(String, Labels), f64>,
}

pub(crate) fn open_metrics(metrics: &Metrics) -> String {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(metrics.clone()));
    let mut exposition = String::new();
    text::encode(&mut exposition, &registry).unwrap();
    exposition
}

impl Scrape {
    /// Checks both text formats, and returns the one that `render` gives.
    pub(crate) fn of(metrics: &Metrics) -> Self {
        Self::parse(open_metrics(metrics).strip_suffix("# EOF\n").unwrap());
        Self::parse(&metrics.render())
    }

    pub(crate) fn parse(text: &str) -> Self {
        let mut scrape = Self::default();
        let mut family = "no family yet";
        for line in text.lines() {
            if let Some(help) = line.strip_prefix("# HELP ") {
                assert!(!help.contains(['\\', '"']), "needs escapes: {line}");
            } else if let Some(declaration) = line.strip_prefix("# TYPE ") {
                let (name, kind) = declaration.split_once(' ').unwrap();
                let earlier = scrape.types.insert(name.to_owned(), kind.to_owned());
                assert_eq!(earlier, None, "a second {line}");
                family = name;
            } else {
                let (name, rest) = line.split_once('{').expect(line);
                let is_valid = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                assert!(is_valid && name.starts_with(family), "{line}");
                let (labels, value) = rest.rsplit_once("} ").expect(line);
                let key = (name.to_owned(), parse_labels(labels));
                let earlier = scrape.series.insert(key, value.parse().expect(line));
                assert_eq!(earlier, None, "a second {line}");
            }
        }
        scrape
    }

    /// The value of `ringpool_{name}` with exactly these labels beside `pool`.
    pub(crate) fn get(&self, name: &str, pool: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let labels = labels.iter().copied().chain([("pool", pool)]);
        let labels = labels.map(|(label, value)| (label.to_owned(), value.to_owned()));
        let key = (format!("ringpool_{name}"), labels.collect());
        self.series.get(&key).copied()
    }
}

fn parse_labels(mut text: &str) -> Labels {
    let mut labels = Labels::new();
    while let Some((label, rest)) = text.split_once("=\"") {
        let mut chars = rest.chars();
        let mut value = String::new();
        loop {
            match chars.next().expect("a closing quote") {
                '"' => break,
                '\\' => value.push(match chars.next() {
                    Some('n') => '\n',
                    Some(c @ ('\\' | '"')) => c,
                    other => panic!("a bad escape, {other:?}, in {text}"),
                }),
                c => value.push(c),
            }
        }
        assert_eq!(labels.insert(label.to_owned(), value), None);
        text = chars.as_str().trim_start_matches(',');
    }
    assert_eq!(text, "");
    labels
}
