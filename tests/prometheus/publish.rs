use metrics::{Label, counter, describe_counter, describe_gauge, gauge};
use ringpool::Remote;
use ringpool::series::{self, Series, Value};

fn publish(pools: &[Remote]) {
    for series in series::read(pools) {
        let Series { name, help, .. } = series;
        let labels: Vec<Label> = series.labels.iter().map(Label::from).collect();
        match series.value {
            Value::Counter(count) => {
                describe_counter!(name.clone(), help);
                counter!(name, labels).absolute(count);
            }
            Value::Gauge(level) => {
                describe_gauge!(name.clone(), help);
                gauge!(name, labels).set(level);
            }
            // `metrics` takes only single samples into a histogram, so write its parts.
            Value::Histogram {
                sum,
                count,
                buckets,
                ..
            } => {
                for (bound, count) in buckets {
                    let mut labels = labels.clone();
                    labels.push(Label::new("le", bound.to_string().replace("inf", "+Inf")));
                    counter!(format!("{name}_bucket"), labels).absolute(count);
                }
                counter!(format!("{name}_count"), labels.clone()).absolute(count);
                gauge!(format!("{name}_sum"), labels).set(sum);
            }
        }
    }
}
