//! Servers for the tests of commands: a real one with a typed client, and a mock.

use throng_client::{Client, Message, PageQuery};
use tokio::net::TcpListener;

use super::{
    node::{Node, build_serve_command},
    store::Store,
};

/// An empty server that only one test uses.
pub(crate) struct Server {
    pub(crate) node: Node,
    pub(crate) client: Client,
    _store: Store,
}

impl Server {
    pub(crate) fn start(store: Store) -> Self {
        let node = Node::start(build_serve_command(&store).args(["--timeout", "30s"]));
        Self { client: Client::new(&node.url).unwrap(), node, _store: store }
    }

    /// A channel's whole history, oldest first.
    pub(crate) async fn get_history(&self, channel: &str) -> Vec<Message> {
        let mut messages: Vec<Message> = Vec::new();
        loop {
            let query = PageQuery { limit: Some(100), before: messages.last().map(|m| m.id), ..PageQuery::default() };
            let page = self.client.page(&channel.parse().unwrap(), &query).await.unwrap();
            messages.extend(page.messages);
            if !page.has_older {
                messages.reverse();
                return messages;
            }
        }
    }
}

/// Serves `routes` and returns the URL, for responses that a real server cannot be made to return.
pub(crate) async fn start_mock_server(routes: axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes.route("/healthz", axum::routing::get(()))).into_future());
    url
}
