use std::collections::HashSet;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

use crate::{COLUMNS, Dir, assert_close, trace};

#[test]
fn the_page_is_self_contained_and_names_stay_text() {
    let dir = Dir::new()
        .with("a&b.csv", "<script>alert(1)</script>\n0\n0.001\n")
        .with("c&d.toml", "name = '<script>'\nworkers = 1\ncapacity = 1");
    dir.json("replay a&b.csv --time-column <script>alert(1)</script> --time-unit s --service 5ms --config c&d.toml --report page.html");
    let page = dir.read("page.html");
    assert_eq!(page.matches("<svg").count(), 4);
    for text in ["&lt;script&gt;alert(1)", "a&amp;b.csv", "c&amp;d.toml"] {
        assert!(page.contains(text), "{text}");
    }
    for text in ["<script", "://", "href", "src=", "NaN"] {
        assert!(!page.contains(text), "{text}");
    }
}

#[test]
fn a_sweep_plots_the_knee_too() {
    let dir = Dir::new();
    let answer = dir.json("sweep --service 1ms --workers 1 --capacity 4 --tasks 100 --report page.html --hdr-logs logs");
    let page = dir.read("page.html");
    assert_eq!(page.matches("<section").count(), 6);
    assert_eq!(page.matches("knee</li>").count(), 2);
    let last = answer["runs"].as_array().unwrap().len();
    assert!(dir.read(&format!("logs/{last}-wait.hlog")).contains("HIST"));
}

#[test]
fn an_interval_of_a_log_has_none_of_the_one_before() {
    let dir = Dir::with_trace(trace([(0, 500), (10_000, 2)]));
    dir.json(&format!(
        "replay {COLUMNS} --workers 1 --capacity 1 --hdr-logs logs"
    ));
    let log = dir.read("logs/1-latency.hlog");
    let interval = |entry: Result<_, _>| match entry.unwrap() {
        LogEntry::Interval(i) => Some((i.start_timestamp().as_millis(), i.max().round())),
        _ => None,
    };
    let intervals: Vec<_> = IntervalLogIterator::new(log.as_bytes())
        .filter_map(interval)
        .collect();
    assert_eq!(intervals, [(500, 500.0), (10_000, 2.0)]);
}

#[test]
fn a_path_that_cannot_be_written_fails_before_the_run() {
    let dir = Dir::with_trace(trace([(0, 3_600_000)]));
    dir.fails(
        &format!("replay {COLUMNS} --capacity 1 --report no/page.html"),
        4,
        "page.html",
    );
    dir.fails(
        &format!("replay {COLUMNS} --capacity 1 --hdr-logs trace.csv"),
        4,
        "trace.csv",
    );
}

#[test]
fn a_report_never_overwrites_an_input() {
    let dir = Dir::with_trace(trace([(0, 1)])).with("pool.toml", "capacity = 1");
    for input in ["trace.csv", "pool.toml"] {
        let before = dir.read(input);
        let replay = format!("replay {COLUMNS} --config pool.toml --report ./{input}");
        dir.fails(&replay, 2, "would overwrite");
        assert_eq!(dir.read(input), before);
    }
}

#[test]
fn each_run_has_its_own_colour_and_depth_plot() {
    let dir = Dir::with_trace(trace([(0, 1); 3]));
    dir.json(&format!(
        "replay {COLUMNS} --workers 1,2,3 --capacity 1,2,3 --report page.html"
    ));
    let page = dir.read("page.html");
    let keys = page.split("<i style=\"background:").skip(1);
    let colors: HashSet<_> = keys.map(|key| &key[..7]).collect();
    assert_eq!(colors.len(), 9);
    assert_eq!(page.matches("<svg").count(), 3 + 9);
}

#[test]
#[ignore = "needs Java and HdrHistogram's jar; .ci/hdr-logs runs it"]
fn the_standard_log_processor_reads_the_logs() {
    let dir = Dir::with_trace(trace((0..100).map(|i| (i * 200, i + 1))));
    dir.json(&format!(
        "replay {COLUMNS} --workers 1 --capacity 1 --hdr-logs logs"
    ));
    let status = std::process::Command::new("java")
        .arg("-Duser.language=en")
        .args(["-cp", &std::env::var("HDRHISTOGRAM_JAR").unwrap()])
        .args("org.HdrHistogram.HistogramLogProcessor -i logs/1-latency.hlog -o out".split(' '))
        .current_dir(&dir.0)
        .status();
    assert!(status.unwrap().success());
    let summary = dir.read("out.hgrm").replace(' ', "");
    for (key, expected) in [("Mean=", 50.5), ("Max=", 100.0), ("Totalcount=", 100.0)] {
        let (_, rest) = summary.split_once(key).unwrap();
        let figure = rest.split([',', ']']).next().unwrap();
        assert_close(&figure.parse().unwrap(), expected);
    }
}

/// The labels on the axes of the section with this title.
fn labels<'a>(page: &'a str, title: &str) -> Vec<&'a str> {
    let (_, section) = page.split_once(&format!("<h2>{title}</h2>")).unwrap();
    let (section, _) = section.split_once("</section>").unwrap();
    let texts = section.split("<text").skip(1);
    texts
        .map(|text| text.split(['>', '<']).nth(1).unwrap().trim())
        .collect()
}

#[test]
fn a_replay_plots_the_arrival_rate() {
    let dir = Dir::with_trace(trace((0..3000).map(|i| (i * 2, 1))));
    dir.json(&format!(
        "replay {COLUMNS} --workers 1 --capacity 1 --report page.html"
    ));
    let page = dir.read("page.html");
    let labels = labels(&page, "Arrival rate and losses over time");
    let top = labels.iter().rfind(|label| label.ends_with("/s"));
    assert_eq!(top, Some(&"500/s"));
}

#[test]
fn an_axis_is_logarithmic_when_one_pool_would_flatten_another() {
    let dir = Dir::with_trace(trace([(0, 10); 2000]));
    let waits = |capacities: &str| {
        let pools = format!("--workers 1 --capacity {capacities}");
        dir.json(&format!("replay {COLUMNS} {pools} --report page.html"));
        labels(&dir.read("page.html"), "Wait by percentile").join(",")
    };
    let (wide, narrow) = (waits("2,2000"), waits("1000,2000"));
    assert!(
        wide.starts_with("0,1 ms,10 ms,100 ms,1 s,10 s,100 s,"),
        "{wide}"
    );
    assert!(narrow.starts_with("0,5 s,10 s,15 s,20 s"), "{narrow}");
}
