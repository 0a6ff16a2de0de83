//! The load generator of `cargo xtask bench limits`, which restarts the server for each load and reads its memory.
//!
//! `limits-bench ADDRESS` imports the data set and prints the name of each load. `limits-bench ADDRESS NAME SECONDS`
//! runs one load and prints its counts as JSON.

mod dataset;
mod driver;
mod http;
mod loads;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hyper::Method;
use serde_json::Value;

use self::http::{Connection, RequestSpec};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    rlimit::increase_nofile_limit(4096)?;
    let loads = loads::list_loads();
    match Vec::from_iter(std::env::args().skip(1)).as_slice() {
        [address] => {
            let mut connection = Connection::open_http1(address).await?;
            check_coverage(&mut connection, &loads).await?;
            dataset::import(&mut connection).await?;
            loads.iter().for_each(|load| println!("{}", load.name));
        }
        [address, name, seconds] => {
            let load = loads.iter().find(|load| load.name == *name).context("no load has this name")?;
            println!("{}", driver::run_load(address, load, Duration::from_secs(seconds.parse()?)).await?);
        }
        _ => bail!("usage: limits-bench ADDRESS [NAME SECONDS]"),
    }
    Ok(())
}

/// Fails if the server has an operation that no load calls.
async fn check_coverage(connection: &mut Connection, loads: &[loads::Load]) -> Result<()> {
    let document = connection.fetch(&RequestSpec::new(Method::GET, "/openapi.json")).await?;
    let document: Value = serde_json::from_slice(&document)?;
    let paths = document["paths"].as_object().context("the OpenAPI document has no paths")?;
    for operation in paths.values().filter_map(Value::as_object).flat_map(|item| item.values()) {
        let id = &operation["operationId"];
        ensure!(loads.iter().any(|load| id == load.operation_id), "no load calls the operation {id}");
    }
    Ok(())
}
