//! What load testers, proxies and monitors write by default. The files are made up.

use serde_json::json;

use crate::{Dir, POOL, figures, poisson, read, refused};

const HAPROXY: &str = include_str!("data/haproxy.log");
const TRAEFIK: &str = include_str!("data/traefik.log");
const ENVOY: &str = include_str!("data/envoy.log");
const ALB: &str = include_str!("data/alb.log");
const LOG: &str = "--format access-log --service-column";

#[test]
fn k6_has_a_row_for_each_metric_of_a_request() {
    for (name, text, columns, metric, left_out) in [
        (
            "k6.csv",
            include_str!("data/k6.csv"),
            "metric_value",
            "metric_name",
            9,
        ),
        (
            "k6.json",
            include_str!("data/k6.json"),
            "data.value --time-column data.time",
            "metric",
            5,
        ),
    ] {
        let options = format!("--service-scale 1ms --service-column {columns}");
        refused(name, text, &options, &format!("--where {metric}="));
        let options = format!("{options} --where {metric}=http_req_duration");
        assert_eq!(figures(&read(name, text, &options)), json!([3, 5e3, 20.0]));
        let ended = Dir::new()
            .with(name, text)
            .run(&format!("replay {name} {options} {POOL}"));
        assert!(
            ended
                .stdout
                .contains(&format!("; {left_out} rows left out"))
        );
    }
}

#[test]
fn locusts_history_has_rates() {
    let history = include_str!("data/locust-history.csv");
    let (header, rows) = history.split_once('\n').unwrap();
    let full = format!("{header}\n{}{rows}", rows.replace("Aggregated", "/login"));
    let (fixed, rates) = ("--service 1ms", "--service 1ms --rate-column Requests/s");
    for text in [history, &history.replace("Requests/s", "load"), &full] {
        refused("a.csv", text, fixed, "--rate-column");
    }
    assert_eq!(read("a.csv", history, rates)["arrivals"], 1000);
    assert_eq!(
        read("a.csv", history, "--service 1ms --one-per-row")["arrivals"],
        9
    );
    refused("a.csv", &full, rates, "--where");
    let total = format!("{rates} --where name=Aggregated");
    assert_eq!(read("a.csv", &full, &total)["arrivals"], 1000);
}

#[test]
fn a_status_page_has_a_counter() {
    let samples = include_str!("data/status-samples.jsonl");
    refused("a.jsonl", samples, "--service 1ms", "--counter-column");
    let options = "--service 1ms --counter-column requests.total";
    let restarted = samples.replace("1150}", "50}").replace("1200}", "100}");
    for text in [samples, &restarted] {
        let answer = read("a.jsonl", text, options);
        assert_eq!(answer["arrivals"], 200);
        assert!((19_500.0..20_420.0).contains(&answer["span_ms"].as_f64().unwrap()));
    }
}

/// Each log, and the options that read its service times.
fn proxies() -> Vec<(String, &'static str)> {
    let answered = ALB.replace("-1 -1 -1 504", "0.000 0.020 0.000 200");
    vec![
        (HAPROXY.to_owned(), "10 --service-scale 1ms"),
        (
            HAPROXY.replace("Mar 15 10:00:0", "2024-03-15T11:11:1"),
            "8 --service-scale 1ms",
        ),
        (
            HAPROXY.replace("0/0 \"", "0/0 {a b|c} \""),
            "10 --service-scale 1ms",
        ),
        (TRAEFIK.to_owned(), "last"),
        (ENVOY.to_owned(), "7 --service-scale 1ms"),
        // A Classic Load Balancer writes no protocol before the time.
        (
            answered.replace("http 2024", "2024"),
            "6 --service-scale 1s",
        ),
        (answered, "7 --service-scale 1s"),
    ]
}

#[test]
fn proxies_give_their_times_and_durations() {
    for (log, column) in proxies() {
        let answer = read("a.log", &log, &format!("{LOG} {column}"));
        assert_eq!(figures(&answer), json!([3, 5e3, 20.0]), "{log}");
    }
}

#[test]
fn status_method_and_path_are_found_in_every_layout() {
    for (log, column) in proxies() {
        let check = log.lines().next().unwrap().replace(" 200 ", " 503 ");
        let check = check
            .replace("GET", "HEAD")
            .replace("/ HTTP", "/health?x=1 HTTP");
        for filter in [
            "status!=503",
            "status=2*",
            "method=GET",
            "path!=/health",
            "path=/ --where method!=PUT",
        ] {
            let options = format!("{LOG} {column} --where {filter}");
            let answer = read("a.log", format!("{log}{check}"), &options);
            assert_eq!(figures(&answer), json!([3, 5e3, 20.0]), "{filter}: {log}");
            assert_eq!(answer["left_out"], 1);
        }
    }
    refused(
        "a.log",
        TRAEFIK,
        &format!("{LOG} last --where stauts!=503"),
        "\"stauts\"",
    );
    refused(
        "a.log",
        TRAEFIK,
        &format!("{LOG} last --where status=503"),
        "all 3 rows",
    );
}

#[test]
fn haproxys_queue_is_not_taken_for_service() {
    let queued = HAPROXY.replace("0/0/1/19/20", "0/300/1/19/320");
    let options = |column| format!("{LOG} {column} --service-scale 1ms");
    for (column, mean) in [("10.4", 19.0), ("10.5", 120.0)] {
        refused("a.log", &queued, &options("10"), column);
        assert_eq!(
            read("a.log", &queued, &options(column))["mean_service_ms"],
            mean
        );
    }
}

#[test]
fn an_aws_target_may_give_no_answer() {
    let options = format!("{LOG} 7 --service-scale 1s");
    refused("a.log", ALB, &options, "--missing-service");
    let answer = read("a.log", ALB, &format!("{options} --missing-service 20ms"));
    assert_eq!(figures(&answer), json!([3, 5e3, 20.0]));
}

#[test]
fn a_cut_field_matters_only_if_it_is_used() {
    let log = include_str!("data/cut-agent.log");
    let answer = read(
        "a.log",
        log,
        "--format access-log --service 1ms --where status=200",
    );
    assert_eq!(figures(&answer), json!([3, 5e3, 1.0]));
    let timed = log.replace(")\"", ")\" 5ms");
    refused("a.log", timed, &format!("{LOG} last"), "line 2");
}

/// Two workers and 20 slots get the work of nearly three, and a health check with each tenth task.
#[test]
fn the_manuals_recipe_sizes_an_overloaded_service_as_its_true_arrivals_do() {
    const START: f64 = 1_735_806_600.0;
    let (mut rng, mut free, mut starts) = (fastrand::Rng::with_seed(7), [0.0_f64; 2], Vec::new());
    let (mut log, mut truth) = (String::new(), "timestamp,work\n".to_owned());
    let mut write = |path, status, due: f64, end: f64, work: &str| {
        let time = jiff::Timestamp::from_second((START + end) as i64).unwrap();
        log += &format!(
            "::1 - - [{}] \"GET {path} HTTP/1.1\" {status} 9 msec={:.3} total={:.3} work={work}\n",
            time.strftime("%d/%b/%Y:%T %z"),
            START + end,
            end - due
        );
    };
    for (index, due) in poisson(1, 55.0, 3000).enumerate() {
        let work = 0.025 + 0.05 * rng.f64();
        truth += &format!("{due:.6},{work:.6}s\n");
        starts.retain(|&start| start > due);
        if starts.len() == 20 {
            write("/", 503, due, due, "-");
        } else {
            free.sort_by(f64::total_cmp);
            starts.push(free[0].max(due));
            free[0] = free[0].max(due) + work;
            write("/", 200, due, free[0], &format!("{work:.6}"));
        }
        if index % 10 == 0 {
            write("/health", 200, due, due, "0.000");
        }
    }
    let page = include_str!("../../docs/sizing.md")
        .replace("\r\n", "\n")
        .replace("\\\n", "");
    let recipe = page
        .lines()
        .find_map(|line| line.strip_prefix("ringpool fit access.log"));
    let dir = Dir::with_trace(truth).with("access.log", log);
    let found = dir.json(&format!(
        "fit access.log {}",
        recipe.unwrap().replace('\'', "")
    ));
    let right = dir.json("fit trace.csv --time-unit s --service-column work");
    assert_eq!([&found["arrivals"], &found["left_out"]], [3000, 300]);
    assert_eq!(found["max"], right["max"]);
    assert!(found["max"].as_u64().unwrap() > free.len() as u64);
}
