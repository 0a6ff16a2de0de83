//! A list of popular films that is served while its database is down.
//!
//! ```sh
//! cargo run -p throng-patterns --example popular_films
//! curl -i localhost:3000/films           # one list for everyone
//! curl -i localhost:3000/films/horror    # a list for each genre
//! curl -X POST localhost:3000/outage     # stops the database, or starts it again: watch the Age header
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::extract::Path;
use axum::http::{StatusCode, header::AGE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use throng_patterns::{Aged, CacheBuilder, Refreshed, RunError};

const FILMS: [(&str, &str); 3] = [("Nosferatu", "horror"), ("The General", "comedy"), ("The Kid", "comedy")];

static IS_DATABASE_DOWN: AtomicBool = AtomicBool::new(false);

async fn query_films(genre: Option<String>) -> Result<Arc<str>, &'static str> {
    tokio::time::sleep(Duration::from_millis(500)).await;
    if IS_DATABASE_DOWN.load(Relaxed) {
        return Err("the database is down");
    }
    let films = FILMS.iter().filter(|film| genre.as_ref().is_none_or(|genre| genre == film.1));
    Ok(films.flat_map(|film| [film.0, "\n"]).collect::<String>().into())
}

fn build_response(list: Result<Aged<Arc<str>>, RunError<&str>>) -> Response {
    match list {
        Ok(Aged { value, age }) => ([(AGE, age.as_secs())], value.to_string()).into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")).into_response(),
    }
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let all = Refreshed::every(Duration::from_secs(2), || query_films(None));
    let by_genre = CacheBuilder::new(16 << 20, |genre: &String, list: &Arc<str>| genre.len() + list.len())
        .refresh_after(Duration::from_secs(2))
        .max_age(Duration::from_secs(60))
        .build(|genre| query_films(Some(genre)));

    let app = axum::Router::new()
        .route("/films", get(async move || build_response(all.get().await)))
        .route("/films/{genre}", get(async move |Path(genre): Path<String>| build_response(by_genre.get(&genre).await)))
        .route("/outage", post(async || if IS_DATABASE_DOWN.fetch_not(Relaxed) { "up\n" } else { "down\n" }));
    axum::serve(tokio::net::TcpListener::bind("127.0.0.1:3000").await?, app).await
}
