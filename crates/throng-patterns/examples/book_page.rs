//! A book's page, fetched once for all concurrent requests.
//!
//! ```sh
//! cargo run -p throng-patterns --example book_page
//! for reader in $(seq 20); do curl -s localhost:3000/books/7 & done; wait
//! curl localhost:3000/stats              # 20 calls, 1 run
//! ```

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use throng_patterns::Coalescer;

type Pages = Coalescer<u64, String, Infallible>;

async fn fetch_page(book: u64) -> Result<String, Infallible> {
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(format!("All about book {book}\n"))
}

async fn get_page(State(pages): State<Pages>, Path(book): Path<u64>) -> Result<String, StatusCode> {
    pages.join(book, || fetch_page(book)).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let app = axum::Router::new()
        .route("/books/{book}", get(get_page))
        .route("/stats", get(async |State(pages): State<Pages>| format!("{:?}\n", pages.stats())))
        .with_state(Pages::new());
    axum::serve(tokio::net::TcpListener::bind("127.0.0.1:3000").await?, app).await
}
