//! What the times of a trace mean.

use serde_json::{Value, json};

use crate::{Dir, poisson};

const REPLAY: &str = "replay trace.csv --service 1ms --workers 1 --capacity 4";

#[track_caller]
fn read(trace: &str, options: &str) -> Value {
    Dir::with_trace(trace).json(&format!("{REPLAY} {options}"))
}

#[track_caller]
fn refused(trace: &str, options: &str, text: &str) {
    Dir::with_trace(trace).fails(&format!("{REPLAY} {options}"), 2, text);
}

fn column(cells: &[&str]) -> String {
    format!("timestamp\n{}\n", cells.join("\n"))
}

fn dated([first, second, third]: [&str; 3]) -> String {
    format!("Date;Time\n{first};23:59:58,250\n{second};00:00:01,250\n{third};00:00:01,250\n")
}

#[test]
fn a_date_column_takes_every_form_of_date() {
    for dates in [
        ["2025-01-12", "2025-01-13", "2025-01-15"],
        ["20250112", "20250113", "20250115"],
        ["2025/01/12", "2025/01/13", "2025/01/15"],
        ["12.01.2025", "13.01.2025", "15.01.2025"],
        ["12 Jan 2025", "13 Jan 2025", "15 Jan 2025"],
        ["12-Jan-2025", "13-Jan-2025", "15-Jan-2025"],
        ["Jan 12, 2025", "Jan 13, 2025", "Jan 15, 2025"],
        ["12/01/2025", "13/01/2025", "15/01/2025"],
        ["1/12/2025", "1/13/2025", "1/15/2025"],
        ["45669", "45670", "45672"],
    ] {
        for format in ["", "--time-format %H:%M:%S,%f"] {
            let options = format!("--date-column date --time-column time {format}");
            let answer = read(&dated(dates), &options);
            assert_eq!(answer["span_ms"], 172_803_000.0, "{dates:?} {format}");
        }
    }
    let unformatted = "date,time\n45669,0.75\n45670,0.250011574\n";
    let answer = read(unformatted, "--date-column date --time-column time");
    assert_eq!(answer["span_ms"], 43_201_000.0);
}

#[test]
fn a_format_may_cover_the_date_column_too() {
    let trace = dated(["01/02/2025", "02/02/2025", "04/02/2025"]);
    let options = "--date-column Date --time-column Time";
    refused(&trace, options, "the day or the month first");
    let answer = read(&trace, &format!("{options} --time-format %d/%m/%Y~%T,%f"));
    assert_eq!(answer["span_ms"], 172_803_000.0);
}

#[test]
fn times_of_day_never_fold_several_days_into_one() {
    let trace = dated(["2025-01-12", "2025-01-13", "2025-01-15"]);
    refused(&trace, "--time-column Time", "--date-column");
    refused(
        &trace,
        "--time-column Time --time-format %T,%f",
        "--date-column",
    );
}

#[test]
fn every_directive_of_a_format_counts() {
    for (format, cells, hours) in [
        ("%s", ["1750000000", "1750172800"], 48.0),
        ("%s%.f", ["1750000000.5", "1750000005"], 4.5 / 3600.0),
        (
            "%G-W%V-%u~%T",
            ["2025-W01-1 10:00:00", "2025-W02-2 10:00:00"],
            192.0,
        ),
        ("%Y~%U~%a~%H", ["2025 10 Mon 10", "2025 11 Mon 11"], 169.0),
        ("%Y.%j~%R", ["2024.366 10:00", "2025.001 10:00"], 24.0),
        (
            "%F~%T~%z",
            ["2025-01-01 10:00:00 +0100", "2025-01-01 10:00:00 -0100"],
            2.0,
        ),
        ("%Y%m%d%H%M%S", ["20250102080000", "20250102090000"], 1.0),
    ] {
        let answer = read(&column(&cells), &format!("--time-format {format}"));
        crate::assert_close(&answer["span_ms"], hours * 3_600_000.0);
    }
    // A part of a date is not dropped, and neither is a zone.
    for (format, cell) in [
        ("%a~%T", "Mon 10:00:00"),
        ("%Y-%m~%T", "2025-01 10:00:00"),
        ("%F~%T~%Q", "2025-01-01 10:00:00 No/Where"),
    ] {
        refused(
            &column(&[cell]),
            &format!("--time-format {format}"),
            "does not fit",
        );
    }
}

#[test]
fn a_large_number_that_is_no_epoch_time_asks_for_its_meaning() {
    for cell in [
        "20250102080000",
        "202501020800",
        "20250102080000123",
        "34200000000000",
    ] {
        refused(&column(&[cell]), "", "--time-format");
    }
}

const RATES: &str = "Time,req/s
2025-01-02 08:00:00,40
2025-01-02 08:00:15,0
2025-01-02 08:00:30,110
";

#[test]
fn each_rate_holds_until_the_next_row() {
    let replay = "replay trace.csv --time-column Time --service 1s --workers 200 --capacity 0";
    let dir = Dir::with_trace(RATES);
    let answer = dir.json(&format!("{replay} --rate-column req/s"));
    assert_eq!(answer["arrivals"], (40 + 110) * 15);
    assert!((44_800.0..45_000.0).contains(&answer["span_ms"].as_f64().unwrap()));

    let rows = (0..100).map(|second| format!("{second},0.25\n"));
    let low = format!("timestamp,rate\n{}", rows.collect::<String>());
    assert_eq!(
        read(&low, "--rate-column rate --time-unit s")["arrivals"],
        25
    );
}

#[test]
fn rates_that_make_no_trace_are_refused() {
    for (trace, text) in [
        (RATES.replace(":15,", ":00,"), "each with a time of its own"),
        (
            RATES.replace(",0\n", ",-1\n"),
            r#"line 3, column "req/s": "-1" is not a number from 0 up"#,
        ),
        (
            RATES.replace(",0\n", ",1e20\n"),
            "the limit is 1 to 2500000",
        ),
        (
            RATES.replace(",40", ",0").replace(",110", ",0"),
            "come to 0 arrivals",
        ),
        (RATES[..34].to_owned(), "two rows"),
    ] {
        refused(&trace, "--time-column Time --rate-column req/s", text);
    }
}

#[test]
fn spreading_undoes_the_bursts_that_rounding_made() {
    let replay = |decimals: usize, options: &str| {
        let scale = 10_f64.powi(decimals as i32);
        let row = |time: f64| format!("{:.decimals$}\n", (time * scale).floor() / scale);
        let rows: String = poisson(1, 50.0, 2000).map(row).collect();
        Dir::with_trace(format!("timestamp\n{rows}")).json(&format!(
            "replay {options} trace.csv --time-unit s --service 20ms --workers 4 --capacity 12"
        ))
    };
    let (exact, rounded, spread) = (
        replay(6, ""),
        replay(0, "--no-spread"),
        replay(0, "--spread"),
    );
    assert!(rounded["runs"][0]["loss"].as_f64().unwrap() > 0.6);
    for answer in [&exact, &spread] {
        let found = json!([
            answer["arrivals"],
            answer["runs"][0]["lost"],
            answer["warnings"]
        ]);
        assert_eq!(found, json!([2000, 0, []]));
    }
    // Evenly spaced arrivals would never wait.
    assert!(spread["runs"][0]["wait_ms"]["max"].as_f64().unwrap() > 1.0);
}

#[test]
fn the_tick_is_what_the_times_are_rounded_to() {
    for (times, options, span) in [
        (["10:00:00"; 3], "--spread", 1000.0),
        (["10:00:00", "10:00:00", "10:00:07"], "--spread", 8000.0),
        (
            ["10:00:00.1", "10:00:00.2", "10:00:00.2"],
            "--spread",
            200.0,
        ),
        (["10:00:00", "10:01:00", "10:02:00"], "--spread", 180_000.0),
        (
            ["10:00:00", "10:00:05", "10:00:05"],
            "--spread=5s",
            10_000.0,
        ),
    ] {
        let rows = times.map(|time| format!("2025-01-02 {time}\n").repeat(100));
        let dir = Dir::with_trace(format!("timestamp\n{}", rows.concat()));
        let answer = dir.json(&format!("{REPLAY} {options}"));
        let found = answer["span_ms"].as_f64().unwrap();
        assert!((span * 0.95..span).contains(&found), "{times:?}: {found}");
    }
}

#[test]
fn a_spreadsheets_day_numbers_still_show_whole_seconds() {
    let days = ["45659.3333333333", "45659.3333333333", "45659.3333449074"];
    refused(&column(&days), "--time-unit days", "in steps of 1s");
    let answer = read(&column(&days), "--time-unit days --no-spread");
    assert_eq!(answer["span_ms"], 1000.0);
}
