//! A trace that may mean two things is refused, and has an option for each.

use serde_json::json;

use crate::{Dir, figures, poisson, read, refused};

const ENDS: &str = include_str!("data/end-times.csv");
const BY_DURATION: &str = "--time-unit s --service-column duration --service-scale 1s";

#[test]
fn each_doubt_names_an_option_for_either_reading() {
    // The file, its options, and for each reading the option, the arrivals and their span.
    let cases = [
        (
            "timestamp\n0\n250\n3000\n",
            "--service 1ms",
            [("--time-unit s", 3, 3e6), ("--time-unit ms", 3, 3e3)],
        ),
        (
            "timestamp,day\n23:00:00,2025-01-01\n01:00:07,2025-01-02\n",
            "--service 1ms",
            [
                ("--date-column day", 2, 7_207e3),
                ("--one-day", 2, 79_193e3),
            ],
        ),
        (
            "1,2\n5,0\n5.25,0\n",
            "--service 1ms --time-column 1 --time-unit s",
            [("--header", 2, 250.0), ("--no-header", 3, 4250.0)],
        ),
        (
            ENDS,
            &format!("--time-column end_timestamp {BY_DURATION}"),
            [("--stamped-at end", 4, 4e3), ("--stamped-at start", 4, 9e3)],
        ),
        (
            "timestamp,duration\n0,1\n2,1\n7,-\n",
            BY_DURATION,
            [
                ("--missing-service skip", 2, 2e3),
                ("--missing-service draw", 3, 7e3),
            ],
        ),
        (
            "timestamp,metric\n0,hits\n2,hits\n7,bytes\n",
            "--service 1ms --time-unit s",
            [("--where metric=hits", 2, 2e3), ("--one-per-row", 3, 7e3)],
        ),
    ];
    for (trace, options, readings) in cases {
        for (reading, arrivals, span) in readings {
            refused("a.csv", trace, options, reading.split(' ').next().unwrap());
            let answer = read("a.csv", trace, &format!("{options} {reading}"));
            let found = json!([answer["arrivals"], answer["span_ms"]]);
            assert_eq!(found, json!([arrivals, span]), "{reading}");
        }
    }
}

#[test]
fn shared_ticks_are_a_doubt_but_in_an_access_log() {
    let csv = format!("timestamp\n{}", "2025-01-02 08:30:00\n".repeat(50));
    let log = "::1 - - [02/Jan/2025:08:30:00 +0100] \"GET / HTTP/1.1\" 200 9\n".repeat(50);
    let of_csv = |option| read("a.csv", &csv, &format!("--service 1ms {option}"));
    let of_log = |option| {
        read(
            "a",
            &log,
            &format!("--service 1ms --format access-log {option}"),
        )
    };
    for option in ["--spread", "--no-spread"] {
        refused("a.csv", &csv, "--service 1ms", option);
        assert_eq!(of_log(option), of_csv(option));
    }
    assert_eq!(of_log(""), of_csv("--spread"));
    let lost = ["", "--no-spread"].map(|option| of_log(option)["runs"][0]["lost"].take());
    assert_eq!(lost, [0, 45]);
}

#[test]
fn tasks_stamped_at_their_ends_overlap_as_they_did() {
    let fit = |when| {
        Dir::with_trace(ENDS).json(&format!(
            "fit trace.csv --time-column end_timestamp {BY_DURATION} --max-p99 0s --stamped-at {when}"
        ))["max"].take()
    };
    assert_eq!(["start", "end"].map(fit), [1, 2]);
}

#[test]
fn only_a_whole_word_marks_a_column_of_ends() {
    let with = |name| {
        (
            ENDS.replace("end_timestamp", name),
            format!("--time-column {name} {BY_DURATION}"),
        )
    };
    for (trace, options) in ["endTime", "RequestEnd", "ENDTIME", "finished_at"].map(with) {
        refused("a.csv", trace, &options, "--stamped-at");
    }
    for (trace, options) in ["send_time", "backend_time", "SendTime", "EndpointTime"].map(with) {
        assert_eq!(read("a.csv", trace, &options)["span_ms"], 9e3);
    }
}

#[test]
fn random_arrivals_with_other_numbers_are_not_taken_for_samples() {
    for (seed, rate) in (1..).zip([0.01, 0.2, 0.7, 1.0, 3.0]) {
        let rows: String = poisson(seed, rate, 50)
            .map(|time| format!("{time:.0},200\n"))
            .collect();
        let options = "--time-unit s --spread --service 1ms";
        let answer = read("a.csv", format!("timestamp,status\n{rows}"), options);
        assert_eq!(answer["arrivals"], 50);
    }
}

#[test]
fn a_missing_service_time_is_never_taken_for_a_number() {
    for missing in ["-", "-1", "-1.0", "-1ms", "", "N/A", "null"] {
        let trace = format!("timestamp,duration\n0,1\n2,{missing}\n5,1\n");
        refused("a.csv", &trace, BY_DURATION, "line 3");
        for (option, expected, left_out) in [
            ("skip", json!([2, 5e3, 1e3]), 1),
            ("draw", json!([3, 5e3, 1e3]), 0),
            ("4s", json!([3, 5e3, 2e3]), 0),
        ] {
            let options = format!("{BY_DURATION} --missing-service {option}");
            let answer = read("a.csv", &trace, &options);
            assert_eq!(figures(&answer), expected, "{missing:?} {option}");
            assert_eq!(answer["left_out"], left_out);
        }
    }
    let options = format!("{BY_DURATION} --missing-service draw");
    refused(
        "a.csv",
        "timestamp,duration\n0,-\n",
        &options,
        "no arrival has",
    );
}

#[test]
fn a_duration_without_a_unit_needs_a_scale() {
    let options = "--time-unit s --service-column d";
    refused("a.csv", "timestamp,d\n0,5\n", options, "--service-scale");
    let answer = read("a.csv", "timestamp,d\n0,1801.9 ms\n", options);
    assert_eq!(answer["mean_service_ms"], 1801.9);
}
