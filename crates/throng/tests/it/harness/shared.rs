//! One server per store back end, shared by all tests that neither stop nor configure it.

use std::sync::LazyLock;

use super::{
    node::{Node, build_serve_command},
    store::Store,
};

pub(crate) static SHARED_EMBEDDED: LazyLock<SharedServer> =
    LazyLock::new(|| SharedServer::start(Store::new_directory()));
pub(crate) static SHARED_CQL: LazyLock<SharedServer> = LazyLock::new(|| SharedServer::start(Store::new_keyspace()));

pub(crate) struct SharedServer {
    pub(crate) node: Node,
    pub(crate) store: Store,
}

impl SharedServer {
    fn start(store: Store) -> Self {
        Self { node: Node::start(build_serve_command(&store).args(["--timeout", "30s"])), store }
    }
}

/// Declares one test per store back end for each function.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test] async fn $test() { super::$test($crate::harness::SHARED_EMBEDDED.node.api()).await })*
        }
        mod cql {
            $(#[tokio::test] async fn $test() { super::$test($crate::harness::SHARED_CQL.node.api()).await })*
        }
    };
}
pub(crate) use on_both_stores;
