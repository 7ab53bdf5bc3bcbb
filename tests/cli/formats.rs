//! The kinds of file that a trace comes in.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use crate::{figures, read, refused, utf16};

const JSONL: &str = r#"{"timestamp": 0, "tokens": 10, "http": {"ms": "30"}}
{"tokens": 20, "timestamp": 500, "http": {"ms": 60.0}}

{"timestamp": 3e3, "tokens": 60, "note": "a \"timestamp\": 9", "http": {"ms": 90}}
"#;

const LOG: &str = r#"198.51.100.7 - - [02/Jan/2025:08:30:00 +0100] "GET /?q=\x22[a]\x22 HTTP/1.1" 200 90 "-" "wget/1.21" 0.010
198.51.100.8 - jo ann [02/Jan/2025:08:30:00 +0100] "GET /\"b c\\" 404 - "-" "A (b; c) \"d\"" 0.020
2001:db8::1 - - [02/Jan/2025:07:30:07 +0000] "-" 400 0 "-" "-" 0.060
"#;

const LOG_IN_SECONDS: &str = "--format access-log --service-scale 1s";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn json_objects_come_in_lines_or_in_an_array() {
    let options = "--time-unit ms --service-column tokens --service-scale 1ms";
    let by_option = format!("{options} --format jsonl");
    let windows = format!("\u{feff}{}", JSONL.replace('\n', "\r\n"));
    let array = format!(
        "[{}]",
        JSONL.replace("\n\n", "\n").trim().replace('\n', ",")
    );
    refused("a.json", &array[..array.len() - 1], options, "never closes");
    for answer in [
        read("a.jsonl", JSONL, options),
        read("A.NDJSON", windows, options),
        read("a.jsonl", JSONL.replace("tokens", "Tokens"), options),
        read("a.jsonl.gz", gzip(JSONL), options),
        read("a.jsonl", utf16(JSONL), options),
        read("a.json", &array, options),
        read("a.json", array.replace(", ", ",\n    "), options),
        read("a.txt", JSONL, &by_option),
        read("stdin", JSONL, &by_option),
    ] {
        assert_eq!(figures(&answer), json!([3, 3000.0, 30.0]));
        assert_eq!(answer["warnings"], json!([]));
    }
    refused("a.txt", JSONL, options, "--format");
}

#[test]
fn json_values_may_be_nested_and_keep_every_digit() {
    let nested = "--time-unit ms --service-column http.ms --service-scale 1ms";
    assert_eq!(read("a.jsonl", JSONL, nested)["mean_service_ms"], 60.0);
    for (first, last) in [
        ("1700000000.000000001", "1700000000.000000251"),
        (
            r#""2025-01-02T00:00:00Z""#,
            r#""2025-01-02T00:00:00.00000025Z""#,
        ),
    ] {
        let lines = format!("{{\"timestamp\":{first}}}\n{{\"timestamp\":{last}}}");
        assert_eq!(read("a.jsonl", lines, "--service 1ms")["span_ms"], 0.00025);
    }
}

#[test]
fn a_bad_json_line_is_named() {
    for (line, text) in [
        (r#"{"timestamp": 4"#, "line 5: no whole JSON object"),
        ("[1, 2]", "line 5: no whole JSON object"),
        (r#"{"at": 4}"#, r#"choose --time-column from "at""#),
        (r#"{"timestamp": null}"#, "line 5: there is no time"),
    ] {
        refused("a.jsonl", format!("{JSONL}{line}"), "--service 1ms", text);
    }
}

#[test]
fn an_access_log_may_end_in_the_service_time() {
    let labelled = LOG
        .replace("\" 0.0", "\" rt=0.0")
        .replace('\n', " up=\"1 2\"\n");
    let by_position = LOG.replace("jo ann", "jo");
    for (log, column) in [(LOG, "last"), (&labelled, "rt"), (&by_position, "10")] {
        let options = format!("{LOG_IN_SECONDS} --no-spread --service-column {column}");
        let answer = read("access.log", log, &options);
        assert_eq!(figures(&answer), json!([3, 7000.0, 30.0]), "{column}");
    }
}

#[test]
fn a_users_name_may_be_anything() {
    for name in ["jo ann", r#"a\"b"#, r#"a"b"#, "[x]", "[x", r#""""#, "rt=9"] {
        let log = LOG.replace("jo ann", name);
        let options = format!("{LOG_IN_SECONDS} --service-column 10 --where status=404");
        let answer = read("a.log", log, &options);
        assert_eq!(figures(&answer), json!([1, 0.0, 20.0]), "{name}");
    }
}

#[test]
fn the_tries_of_a_request_are_added_up() {
    for tries in ["0.900, 0.004", "0.900 : 0.004", "0.450, -, 0.450 : 0.004"] {
        for (field, column) in [
            (tries.to_owned(), "last"),
            (format!("{tries} 7"), "10"),
            (format!("127.0.0.1:80, [::1]:80 : spare {tries}"), "11"),
            (format!("rt=1, urt={tries} x=1"), "urt"),
            (format!("urt=\"{tries}\""), "urt"),
        ] {
            let log = LOG.lines().next().unwrap().replace("0.010", &field);
            let options = format!("{LOG_IN_SECONDS} --service-column {column}");
            assert_eq!(read("a.log", log, &options)["mean_service_ms"], 904.0);
        }
    }
    let two_fields = LOG.replace('\n', ", 0.009\n").repeat(10);
    let options = format!("{LOG_IN_SECONDS} --service-column last");
    refused("a.log", two_fields, &options, "a list in every row");
}

#[test]
fn a_bad_access_log_is_named() {
    let common = "::1 - - [02/Jan/2025:08:30:00 +0100] \"GET / HTTP/1.0\" 200 512\n";
    let fixed = "--format access-log --service 1ms";
    assert_eq!(read("a.log", common, fixed)["arrivals"], 1);
    // Its last field is a size.
    let last = "--format access-log --service-column last --service-scale 1us";
    refused("a.log", common, last, r#"no column is called "last""#);
    refused(
        "a.log",
        format!("{LOG}restarted"),
        fixed,
        "line 4: there is no time",
    );
    let only_requests = format!("{fixed} --where timestamp=*");
    let answer = read("a.log", format!("{LOG}restarted"), &only_requests);
    assert_eq!([&answer["arrivals"], &answer["left_out"]], [3, 1]);
    refused("a.log", LOG, "--service 1ms", "--format");
}

#[test]
fn gzip_is_read_whole_or_not_at_all() {
    let options = "--time-unit s --service 1ms";
    let members = [gzip("timestamp\n0\n1\n"), gzip("4\n")].concat();
    assert_eq!(
        figures(&read("a.csv.gz", &members, options)),
        json!([3, 4000.0, 1.0])
    );
    refused(
        "a.gz",
        &members[..members.len() - 3],
        options,
        "a.gz: unexpected end of file",
    );
    refused(
        "a.gz",
        "timestamp\n0\n1\n2\n",
        options,
        "invalid gzip header",
    );
    refused("a.csv", &members, options, "name ends in .gz");
    refused(
        "stdin",
        &members,
        options,
        "the standard input: this is not text",
    );
}

#[test]
fn the_limits_apply_after_decompression_and_to_the_standard_input() {
    let (options, limit) = ("--service 1ms", "limit of 2500000 lines");
    refused(
        "a.gz",
        gzip(&"0\n".repeat(10_000)).repeat(251),
        options,
        limit,
    );
    refused("stdin", "0\n".repeat(2_500_001), options, limit);
    let array = format!("[{}]", "{},".repeat(2_500_001));
    refused("a.json", array, "--service 1ms --where a=b", "2500000 rows");
}

#[test]
fn a_file_with_no_header_has_columns_by_position() {
    let rows = "100.25,1,10\n100.5,4,20\n101.75,1,60\n";
    let options = "--time-column 1 --service-column 3 --service-scale 1ms --time-unit s";
    for (rows, more) in [
        (rows.to_owned(), ""),
        (format!("\u{feff}\n{rows}"), ""),
        (rows.replace(',', "\t"), ""),
        (rows.replace(',', ";").replace('.', ","), ""),
        (rows.replace(',', ":"), "--delimiter :"),
    ] {
        let answer = read("a.csv", &rows, &format!("--no-header {options} {more}"));
        assert_eq!(figures(&answer), json!([3, 1500.0, 30.0]), "{rows}");
    }
    // A row like the first is an arrival, not a repeated header.
    assert_eq!(
        read("a.csv", "5\n5\n", "--no-header --time-unit ms --service 1s")["arrivals"],
        2
    );

    refused("a.csv", rows, options, "--no-header");
    refused("a.csv", rows, "--service 1ms", "--no-header");
    for column in ["0", "4", "time"] {
        let options = format!("--no-header --time-column {column} --service 1ms");
        refused("a.csv", rows, &options, r#"choose from "1", "2", "3""#);
    }
}
