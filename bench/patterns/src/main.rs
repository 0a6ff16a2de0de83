//! Compares throng-patterns with other libraries, and prints tables of nanoseconds per call with their ratios.
//!
//! `cargo run --release -p patterns-bench [cache] [coalescer] [pool]` needs Go on the `PATH`.
//!
//! `load` measures one implementation and `table` prints the results. `cache`, `coalescer` and `pool` list the
//! implementations, and `go` runs those that are written in Go.

mod cache;
mod coalescer;
mod go;
mod load;
mod pool;
mod table;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let mut parts: Vec<_> = std::env::args().skip(1).collect();
    if parts.is_empty() {
        parts = ["cache", "coalescer", "pool"].map(String::from).into();
    }
    let go = go::Baselines::build()?;
    for part in parts {
        match part.as_str() {
            "cache" => cache::print_comparison(&go)?,
            "coalescer" => coalescer::print_comparison(&go)?,
            "pool" => pool::print_comparison()?,
            _ => bail!("there is no part called {part:?}: choose from cache, coalescer and pool"),
        }
    }
    Ok(())
}
