//! Traces as spreadsheets and exports save them.

use serde_json::Value;

use crate::{Dir, utf16};

const CLEAN: &str = "timestamp,route,cost
2024-03-01T10:00:00.000,a,1500.5
2024-03-01T10:00:00.250,b,20
2024-03-01T10:00:00.250,c,300
2024-03-01T10:00:02.125,d,40
";
const REPLAY: &str =
    "replay trace.csv --service-column cost --service-scale 1ms --workers 1 --capacity 1";

#[track_caller]
fn figures(trace: impl AsRef<[u8]>, options: &str) -> Value {
    Dir::with_trace(trace).json(&format!("{REPLAY} {options}"))
}

fn with_times(times: [&str; 4]) -> String {
    let rows = CLEAN
        .lines()
        .skip(1)
        .zip(times)
        .map(|(row, time)| format!("{time}{}\n", &row[23..]));
    "timestamp,route,cost\n".to_owned() + &rows.collect::<String>()
}

#[test]
fn ordinary_variants_give_the_clean_result() {
    let clean = figures(CLEAN, "");
    assert_eq!(
        (&clean["span_ms"], &clean["mean_service_ms"]),
        (&2125.0.into(), &465.125.into())
    );
    let semicolons = CLEAN.replace(',', ";");
    let mut reversed: Vec<_> = CLEAN.lines().collect();
    reversed[1..].reverse();
    let plain = [
        semicolons.clone(),
        semicolons.replace('.', ","),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        format!("Requests, by timestamp; March\n,,\n{CLEAN}"),
        format!("Timestamp\n{CLEAN}"),
        format!("sep=;\n{semicolons}"),
        CLEAN.replace('\n', "\n\n,,\n \n"),
        CLEAN.replace('\n', ",\n"),
        format!("{CLEAN}timestamp,route,cost\n"),
        CLEAN.replace("timestamp,route,cost", "Time Stamp,Route,\"COST\""),
        CLEAN.replace(",b,", ",\"b,\n\"\"x\"\"\","),
        reversed.join("\n"),
        CLEAN.replace('T', " "),
        CLEAN
            .replace("0,", "0Z,")
            .replace("10:00:02.125", "12:00:02.125+02:00"),
        CLEAN
            .replace("0,", "0 UTC,")
            .replace("10:00:02.125", "09:00:02.125 -0100"),
        with_times([
            "1709287200",
            "1709287200.25",
            "1709287200.250",
            "1709287202.125",
        ]),
        with_times([
            "1709287200000",
            "1709287200250",
            "1709287200250",
            "1709287202125",
        ]),
        with_times([
            "1709287200000000",
            "1709287200250000",
            "1709287200250000",
            "1709287202125000",
        ]),
        with_times([
            "1709287200000000001",
            "1709287200250000001",
            "1709287200250000001",
            "1709287202125000001",
        ]),
        CLEAN.replace("1500.5", "1500.5 ms"),
        CLEAN
            .replace("1500.5", "1.5005s")
            .replace(",20\n", ",20000µs\n"),
        CLEAN.replace("1500.5", "1s 500ms 500us"),
        semicolons.replace("1500.5", "1.500,5 ms"),
        format!(
            "{}\"cut",
            CLEAN.replace("cost", "cost,agent").replace("40\n", "40,")
        ),
        CLEAN.replace("2024-03-01T", "2024/03/01 "),
        CLEAN.replace("2024-03-01T", "01.03.2024 "),
        CLEAN.replace("2024-03-01T", "1 Mar 2024 "),
        CLEAN.replace("2024-03-01T", "01-Mar-2024 "),
        CLEAN.replace("2024-03-01T", "01/03/2024 "),
        semicolons.replace("2024-03-01T", "Mar 1, 2024, "),
        CLEAN.replace("1500.5", "\"1,500.5\""),
        semicolons.replace('.', ",").replace("1500", "1.500"),
        semicolons.replace('.', ",").replace("1500", "1\u{a0}500"),
        with_times([
            "3/15/2024 12:59:59 PM",
            "3/15/2024 12:59:59.25 PM",
            "3/15/2024 12:59:59.25 PM",
            "3/15/2024 1:00:01.125 PM",
        ]),
    ];
    for trace in plain {
        assert_eq!(figures(&trace, ""), clean, "{trace}");
    }
    for (trace, options) in [
        (with_times(["0", "250", "250", "2125"]), "--time-unit ms"),
        (
            with_times(["-1", "-.75", "-7.5e-1", "1.125"]),
            "--time-unit s",
        ),
        (
            CLEAN.replace("2024-03-01T", "01/03/2024 "),
            "--time-format %d/%m/%Y~%H:%M:%S%.f",
        ),
        (CLEAN.replace("1500.5", "\"1,500.5\""), "--decimal point"),
        (semicolons.replace("1500.5", "1.500,5"), "--decimal comma"),
    ] {
        assert_eq!(figures(&trace, options), clean, "{trace}");
    }
    let latin1: Vec<_> = CLEAN
        .bytes()
        .map(|byte| if byte == b'd' { 0xe9 } else { byte })
        .collect();
    assert_eq!(
        [figures(utf16(CLEAN), ""), figures(latin1, "")],
        [clean.clone(), clean]
    );
}

fn on_days(days: [&str; 2]) -> String {
    let [first, second] = days;
    format!("timestamp,cost\n{first} 10:00:00,1\n{second} 10:00:00,1\n")
}

#[test]
fn any_row_can_show_whether_the_day_comes_first() {
    for days in [
        ["12/03/2024", "13/03/2024"],
        ["13/03/2024", "12/03/2024"],
        ["3/12/2024", "3/13/2024"],
        ["31/03/2024", "01/04/2024"],
    ] {
        let answer =
            Dir::with_trace(on_days(days)).json("replay trace.csv --service 1s --capacity 1");
        assert_eq!(answer["span_ms"], 86_400_000.0, "{days:?}");
    }
}

#[test]
fn the_rest_name_the_line_and_the_cause() {
    let total = format!("{CLEAN}\nTotal,,1860\n");
    for (trace, text) in [
        (String::new(), "the file is empty"),
        ("PK\u{3}\u{4}\0\0".to_owned(), "not text"),
        ("timestamp,cost\n".to_owned(), "no rows"),
        (
            CLEAN.replace("timestamp", "when"),
            r#"choose from "when", "route", "cost""#,
        ),
        (
            CLEAN.replace("cost", "price"),
            r#"no column is called "cost""#,
        ),
        (CLEAN.replace("route", "cost"), "several columns"),
        (
            total.replace('\n', "\r\n"),
            r#"line 7, column "timestamp": "Total" is not"#,
        ),
        (total, r#"line 7, column "timestamp": "Total" is not"#),
        (
            CLEAN.replace(",20\n", ",\n"),
            r#"line 3, column "cost": "" is no service time"#,
        ),
        (
            CLEAN.replace(",20\n", ",NaN\n"),
            r#"line 3, column "cost": "NaN" is no service time"#,
        ),
        (
            format!("{CLEAN}4 rows"),
            r#"line 6, column "timestamp": "4 rows" is not"#,
        ),
        (CLEAN.replace(",20\n", ",-20\n"), r#""-20" is out of range"#),
        (
            CLEAN.replace(",20\n", ",1,200\n"),
            "line 3: more cells than columns",
        ),
        (
            CLEAN.replace(",b,", ",\"b,"),
            "line 3: a quote opens and never closes",
        ),
        (
            CLEAN.replace("1500.5", "\"1,500\""),
            r#""1,500" may be a fraction"#,
        ),
        (
            CLEAN.replace("1500.5", "1.500").replace(',', ";"),
            r#""1.500" may be a fraction"#,
        ),
        (CLEAN.replace("2024-03-01T", "15/03/24 "), "--time-format"),
        (with_times(["3/15/2024 10:00"; 4]), "--time-format"),
        (
            on_days(["01/03/2024", "02/03/2024"]),
            r#""02/03/2024 10:00:00" may have the day or the month first"#,
        ),
        (on_days(["01/03/2024", "2024/03/01"]), "all one way"),
        (on_days(["13/03/2024", "03/14/2024"]), "all one way"),
        (CLEAN.replace(",20\n", ",20 kB\n"), "is not a duration"),
        (CLEAN.replace("1500.5", "\"1,500 ms\""), "--decimal"),
        (
            CLEAN.replace(",b,", ",\"b,").replace(",c,", ",\"c\","),
            "line 3: a quote opens",
        ),
        (CLEAN.replace(",20\n", ",1.2.3\n"), "is not a duration"),
        (CLEAN.replace(",20\n", ",\"1,25\"\n"), "all one way"),
        (CLEAN.replace("02.125", "02.125Z"), "write them all one way"),
        (
            CLEAN.replace("2024-03-01T10:00:02", "1970-01-01T00:00:00"),
            "366 days (line 5",
        ),
        (with_times(["1.70929E+12"; 4]), "lost its last digits"),
        (with_times(["45352.41667"; 4]), "--time-unit days"),
    ] {
        Dir::with_trace(trace).fails(REPLAY, 2, text);
    }
}

#[test]
fn a_file_past_the_limits_is_refused() {
    let dir = Dir::with_trace(format!("timestamp,cost\n{}", "0,0\n".repeat(2_500_000)));
    dir.fails(REPLAY, 2, "limit of 2500000 lines");
    let file = std::fs::File::create(dir.0.path().join("trace.csv")).unwrap();
    file.set_len((1 << 30) + 1).unwrap();
    dir.fails(REPLAY, 2, "limit of 1 GiB");
}
