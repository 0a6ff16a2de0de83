//! A server that sends predefined responses, one per connection, and records the requests.

use std::time::Instant;

use throng_client::{ApiError, Builder, ChannelId, Client, Code, Problem};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

pub(crate) const MESSAGE: &str =
    r#"{"id":"7","channel_id":"general","author_id":"ada","content":"hi","created_at":"2020-01-01T00:00:00Z"}"#;
/// The server reads the request, and closes the connection without a response.
pub(crate) const DISCONNECT: String = String::new();

pub(crate) struct Request {
    /// The request line and the headers.
    pub(crate) head: String,
    pub(crate) body: String,
    pub(crate) received_at: Instant,
}

pub(crate) struct MockServer {
    pub(crate) url: String,
    requests: mpsc::UnboundedReceiver<Request>,
}

impl MockServer {
    /// The last of `responses` is repeated for every later request.
    pub(crate) async fn start<const N: usize>(responses: [String; N]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (request_sender, requests) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            for index in 0..=usize::MAX {
                let mut connection = BufReader::new(listener.accept().await.unwrap().0);
                let _ = request_sender.send(read_request(&mut connection).await);
                connection.write_all(responses[index.min(N - 1)].as_bytes()).await.unwrap();
            }
        });
        Self { url, requests }
    }

    pub(crate) fn builder(&self) -> Builder {
        Client::builder(&self.url)
    }

    pub(crate) fn client(&self) -> Client {
        self.builder().build().unwrap()
    }

    pub(crate) fn requests(&mut self) -> Vec<Request> {
        std::iter::from_fn(|| self.requests.try_recv().ok()).collect()
    }
}

async fn read_request(connection: &mut BufReader<TcpStream>) -> Request {
    let mut head = String::new();
    while connection.read_line(&mut head).await.unwrap() > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = String::new();
    connection.take(length.unwrap_or(0)).read_to_string(&mut body).await.unwrap();
    Request { head, body, received_at: Instant::now() }
}

/// A response whose body ends when the connection closes.
pub(crate) fn create_response(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} Scripted\r\nconnection: close\r\n\r\n{body}")
}

pub(crate) fn create_problem(code: Code) -> String {
    create_response(code.status(), &serde_json::to_string(&Problem::from(ApiError::new(code, "as scripted"))).unwrap())
}

pub(crate) fn with_header(response: String, header: &str) -> String {
    response.replacen("\r\n", &format!("\r\n{header}\r\n"), 1)
}

pub(crate) fn create_channel_id() -> ChannelId {
    "general".parse().unwrap()
}
