//! A batch request distributed over three workers, each with a buffer that it allocates once.
//!
//! ```sh
//! cargo run -p throng-patterns --example batch_request
//! curl localhost:3000/alice/primes --json '[10, 1000, 10000000]'    # the number of primes below each limit
//! ```

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use throng_patterns::{BlockingPool, Ticket};
use tokio::time::Instant;

const MAX_LIMIT: usize = 10_000_000;

fn count_primes_below(sieve: &mut Vec<bool>, limit: usize) -> usize {
    sieve.resize(limit, true);
    for factor in 2..=limit.isqrt() {
        if sieve[factor] {
            sieve.iter_mut().skip(factor * factor).step_by(factor).for_each(|prime| *prime = false);
        }
    }
    sieve.iter().skip(2).filter(|&&prime| prime).count()
}

async fn handle_batch(
    State(pool): State<Arc<BlockingPool<Vec<bool>>>>,
    Path(customer): Path<String>,
    Json(limits): Json<Vec<usize>>,
) -> Result<Json<Vec<usize>>, (StatusCode, String)> {
    if limits.iter().any(|&limit| limit > MAX_LIMIT) {
        return Err((StatusCode::BAD_REQUEST, format!("the maximum limit is {MAX_LIMIT}\n")));
    }
    let ticket = Ticket::new(customer).deadline(Instant::now() + Duration::from_secs(5));
    let counts: Result<_, _> = pool.batch(ticket, limits, count_primes_below).await.into_iter().collect();
    counts.map(Json).map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")))
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let pool = BlockingPool::builder(3, || Vec::with_capacity(MAX_LIMIT)).reset(Vec::clear).queue(100).build()?;
    let app = axum::Router::new().route("/{customer}/primes", post(handle_batch)).with_state(Arc::new(pool));
    axum::serve(tokio::net::TcpListener::bind("127.0.0.1:3000").await?, app).await
}
