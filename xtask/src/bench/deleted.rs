//! The newest page of a channel that has one message left above very many deleted ones.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::harness::dataset::Dataset;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, measure_seconds};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of deleted messages
    #[arg(long, default_value_t = 1_000_000)]
    messages: u64,
}

pub(super) fn run(&Args { messages }: &Args, harness: &Harness) -> Result<()> {
    let dataset = Dataset { channels: 1, messages_per_channel: messages + 1 };
    let mut server = Server::start(harness, "")?;
    server.import(dataset)?;
    let mut ids: Vec<_> = dataset.generate_messages(&harness.corpus).map(|message| message.id.to_string()).collect();
    let remaining_id = ids.pop();
    let mut connection = server.connect();
    let delete_seconds = measure_seconds(|| {
        let bodies = ids.chunks(1_000).map(|ids| json!({ "ids": ids }).to_string());
        bodies.map(|body| connection.post("/v1/channels/0/messages/bulk-delete", &body)).collect::<Result<Vec<_>>>()
    })?;
    drop(connection);

    server.restart()?;
    let mut connection = server.connect();
    let mut page = String::new();
    let read_seconds = measure_seconds(|| connection.get("/v1/channels/0/messages").map(|body| page = body))?;
    let returned = &serde_json::from_str::<Value>(&page)?["messages"];
    ensure!(
        returned[0]["id"] == json!(remaining_id) && returned[1].is_null(),
        "the page does not contain only message {remaining_id:?}: {page}"
    );

    print_heading(&format!("One message above {messages} deleted ones"));
    Row::new("deletes/s, 1,000 per request", messages as f64 / delete_seconds).print();
    Row::new("ms for the newest page, from cold", read_seconds * 1e3).print_with_maximum(10.0);
    Ok(())
}
