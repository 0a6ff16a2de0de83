//! The `Store` contract, on the embedded store.

use std::sync::Arc;
use std::time::Duration;

use throng_store::testing::conformance::assert_conformance;
use throng_store::testing::fixtures::*;
use throng_store::testing::model::Model;
use throng_store::testing::{FaultInjectingStore, Faults};
use throng_store_embedded::EmbeddedStore;

use crate::harness::MEMORY_BYTES;

#[tokio::test]
async fn passes_conformance_suite() {
    let data_directory = tempfile::tempdir().unwrap();
    assert_conformance(&EmbeddedStore::open(&data_directory, &SCHEMA, MEMORY_BYTES).unwrap()).await;
}

#[tokio::test]
async fn agrees_with_model_across_flushes_compactions_and_restarts() {
    let data_directory = tempfile::tempdir().unwrap();
    let mut model = Model::new(2, 20_000);
    for delay in [60_000, 60_000, 0, 60_000, 50, 60_000].map(Duration::from_millis) {
        model
            .run_rounds(
                &EmbeddedStore::open_with_compaction_delay(&data_directory, &SCHEMA, MEMORY_BYTES, delay).unwrap(),
                40,
            )
            .await;
    }
}

#[tokio::test]
async fn injects_partial_writes_only_into_distributed_store() {
    let data_directory = tempfile::tempdir().unwrap();
    let store =
        FaultInjectingStore::new(Arc::new(EmbeddedStore::open(&data_directory, &SCHEMA, MEMORY_BYTES).unwrap()), 1);
    store.set_faults(Faults { partial_write: 1.0, ..Faults::default() });
    write_posts(&store, "complete", 0..40, b"").await.unwrap();
    let store = store.into_distributed();
    write_posts(&store, "partial", 0..40, b"").await.unwrap_err();
    assert!((1..40).contains(&read_post_ids(&store, query_posts("partial")).await.len()));
}
