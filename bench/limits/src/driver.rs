//! Runs one load: its request alone, then from many clients, concurrently with small sends to another channel.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use http_body_util::BodyExt;
use hyper::{Method, Response, StatusCode, body::Incoming};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    http::{Connection, RequestSpec},
    loads::{Load, Pattern},
};

const PROBE_INTERVAL: Duration = Duration::from_millis(50);
/// A client waits this long after a rejection, which keeps the generator from taking the server's cores.
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// The status of a response, or `None` if its connection or stream was closed.
type Status = Option<StatusCode>;

fn get_status(response: &hyper::Result<Response<Incoming>>) -> Status {
    response.as_ref().ok().map(Response::status)
}

fn is_served(status: &Status) -> bool {
    status.is_some_and(|status| !status.is_server_error())
}

pub(crate) async fn run_load(address: &str, load: &Load, duration: Duration) -> Result<Value> {
    let mut connection = Connection::open_http1(address).await?;
    let response = connection.send(&load.request.with_index(0)).await;
    let status_alone = get_status(&response).map(|status| status.as_u16());
    if let Pattern::Repeated(_) = load.pattern {
        response?.collect().await?;
    } else {
        drop(response);
    }
    drop(connection);

    let deadline = Instant::now() + duration;
    let probe = RequestSpec::new(Method::POST, "/v1/channels/quiet/messages")
        .with_body(r#"{"author_id":"eve","content":"hi"}"#);
    let (statuses, probes) = tokio::try_join!(
        run_clients(address, load, deadline),
        repeat_request(address, probe, PROBE_INTERVAL, deadline)
    )?;
    Ok(json!({
        "status_alone": status_alone,
        "request_count": statuses.len(),
        "served_count": statuses.iter().filter(|status| is_served(status)).count(),
        "probe_count": probes.len(),
        "served_probe_count": probes.iter().filter(|status| is_served(status)).count(),
    }))
}

async fn run_clients(address: &str, load: &Load, deadline: Instant) -> Result<Vec<Status>> {
    let mut connections = Vec::new();
    let mut responses = Vec::new();
    match load.pattern {
        Pattern::Repeated(count) => {
            let run = |index| repeat_request(address, load.request.with_index(index), Duration::ZERO, deadline);
            return Ok(try_join_all((0..count).map(run)).await?.concat());
        }
        Pattern::Unread(count) => {
            for index in 0..count {
                let connection = connections.push_mut(Connection::open_http1(address).await?);
                responses.push(connection.send(&load.request.with_index(index)));
            }
        }
        Pattern::UnreadStreams(count) => {
            let connection = connections.push_mut(Connection::open_http2(address).await?);
            responses.extend((0..count).map(|index| connection.send(&load.request.with_index(index))));
        }
    }
    let responses = join_all(responses).await;
    sleep_until(deadline).await;
    Ok(responses.iter().map(get_status).collect())
}

async fn repeat_request(
    address: &str,
    request: RequestSpec,
    interval: Duration,
    deadline: Instant,
) -> Result<Vec<Status>> {
    let mut connection = Connection::open_http1(address).await?;
    let mut statuses = Vec::new();
    while Instant::now() < deadline {
        if connection.wait_until_ready().await.is_err() {
            connection = Connection::open_http1(address).await?;
        }
        let response = connection.send(&request).await;
        let status = statuses.push_mut(get_status(&response));
        if let Ok(mut response) = response {
            while let Some(Ok(_)) = response.frame().await {}
        }
        sleep(if is_served(status) { interval } else { RETRY_DELAY }).await;
    }
    Ok(statuses)
}
