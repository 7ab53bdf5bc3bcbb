use std::time::Duration;

use ringpool::{Batch, BuildError, Failure, Pool};

fn exporter(url: String) -> Result<Pool<String>, BuildError> {
    let batch = Batch::new(500).linger(Duration::from_millis(200));
    Pool::single("logs", 65_536).build_batched(batch, move |_| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("the system has room for a runtime");
        let (client, url) = (reqwest::Client::new(), url.clone());
        move |lines: &[String]| runtime.block_on(post(client.post(&url), lines))
    })
}

async fn post(request: reqwest::RequestBuilder, lines: &[String]) -> Result<(), Failure> {
    let request = request
        .timeout(Duration::from_secs(10))
        .body(lines.concat());
    let response = request.send().await.map_err(Failure::retry)?;
    let status = response.status();
    let wait = response.headers().get("retry-after");
    let wait = wait.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    match status.as_u16() {
        200..300 => Ok(()),
        400 | 413 | 422 => Err(Failure::permanent(status)),
        _ => Err(Failure::retry_after(
            Duration::from_secs(wait.unwrap_or(0)),
            status,
        )),
    }
}
