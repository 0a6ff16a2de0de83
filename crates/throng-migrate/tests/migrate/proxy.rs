//! A CQL proxy that applies a test's rule to each request.
//!
//! It proxies one node. In a cluster of several, the driver connects to the others directly.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use throng_migrate::Endpoint;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::OwnedReadHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::fixture::{create_endpoint, get_server_address};

const HEADER_BYTES: usize = 9;

#[derive(Clone, Copy)]
pub(crate) enum InjectedError {
    Overloaded,
    WriteTimeout,
    ReadTimeout,
    Invalid,
}

pub(crate) enum ProxyAction {
    Forward,
    /// Responds with an error, without forwarding the request.
    Reject(InjectedError),
    /// Forwards the request, and replaces the response with an error.
    ApplyAndReject(InjectedError),
    /// Forwards the request, and closes the connection in place of the response.
    ApplyAndDisconnect,
    /// Responds with no rows and this paging state.
    EmptyPage(Vec<u8>),
}

pub(crate) struct Request<'a>(&'a [u8]);

impl Request<'_> {
    pub(crate) fn is_write(&self) -> bool {
        self.0[4] == 0x0D
    }

    pub(crate) fn contains(&self, text: &str) -> bool {
        self.0.windows(text.len()).any(|window| window == text.as_bytes())
    }

    /// For a page of a token range: its page size, and its paging state if it has one.
    pub(crate) fn parse_scan(&self) -> Option<(i32, Option<Vec<u8>>)> {
        // An EXECUTE with a 16-byte id, a consistency, flags, and two values of 8 bytes.
        let (&flags, rest) = self.0.get(HEADER_BYTES + 20..).filter(|_| self.0[4] == 0x0A)?.split_first()?;
        let (size, rest) = rest.strip_prefix(&[0, 2, 0, 0, 0, 8])?.get(20..)?.split_first_chunk()?;
        let state = rest.split_first_chunk().filter(|_| flags & 0x08 != 0);
        let state = state.map(|(length, rest)| rest[..u32::from_be_bytes(*length) as usize].to_vec());
        (flags & 0x04 != 0).then_some((i32::from_be_bytes(*size), state))
    }
}

/// Starts a proxy that runs until the test ends, and returns the endpoint of `keyspace` behind it.
pub(crate) async fn start_proxy(
    keyspace: &str,
    rule: impl FnMut(&Request<'_>) -> ProxyAction + Send + 'static,
) -> Endpoint {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let rule = Arc::new(Mutex::new(rule));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let rule = rule.clone();
            tokio::spawn(relay(client, move |request| rule.lock()(request)));
        }
    });
    create_endpoint(&address, keyspace)
}

async fn relay(client: TcpStream, rule: impl Fn(&Request<'_>) -> ProxyAction) -> io::Result<()> {
    let server = TcpStream::connect(get_server_address().split(',').next().unwrap()).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    let (response_sender, mut response_receiver) = mpsc::unbounded_channel::<Vec<u8>>();
    let forwarded = Mutex::new(HashMap::new());
    let requests = async {
        loop {
            let frame = read_frame(&mut from_client).await?;
            match rule(&Request(&frame)) {
                ProxyAction::Reject(injected_error) => drop(response_sender.send(encode_error(&frame, injected_error))),
                ProxyAction::EmptyPage(state) => {
                    let rows = [2, 0x06, 0, state.len() as u32].map(u32::to_be_bytes).concat();
                    drop(response_sender.send(encode_response(&frame, 0x08, &[&rows, &state, &[0; 4]])));
                }
                action => {
                    forwarded.lock().insert([frame[2], frame[3]], action);
                    to_server.write_all(&frame).await?;
                }
            }
        }
    };
    let responses = async {
        loop {
            let frame = read_frame(&mut from_server).await?;
            match forwarded.lock().remove(&frame[2..4]) {
                Some(ProxyAction::ApplyAndDisconnect) => return Ok(()),
                Some(ProxyAction::ApplyAndReject(injected_error)) => {
                    drop(response_sender.send(encode_error(&frame, injected_error)))
                }
                _ => drop(response_sender.send(frame)),
            }
        }
    };
    let delivery = async {
        while let Some(frame) = response_receiver.recv().await {
            to_client.write_all(&frame).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = requests => result,
        result = responses => result,
        result = delivery => result,
    }
}

async fn read_frame(socket: &mut OwnedReadHalf) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; HEADER_BYTES];
    socket.read_exact(&mut frame).await?;
    frame.resize(HEADER_BYTES + u32::from_be_bytes(*frame.last_chunk().unwrap()) as usize, 0);
    socket.read_exact(&mut frame[HEADER_BYTES..]).await?;
    Ok(frame)
}

fn encode_error(request_frame: &[u8], injected_error: InjectedError) -> Vec<u8> {
    let none_of_one_at_quorum = &[0, 4, 0, 0, 0, 0, 0, 0, 0, 1][..];
    let (code, details): (u32, _) = match injected_error {
        InjectedError::Overloaded => (0x1001, Vec::new()),
        InjectedError::WriteTimeout => (0x1100, [none_of_one_at_quorum, b"\0\x06SIMPLE"].concat()),
        InjectedError::ReadTimeout => (0x1200, [none_of_one_at_quorum, &[0]].concat()),
        InjectedError::Invalid => (0x2200, Vec::new()),
    };
    encode_response(request_frame, 0x00, &[&code.to_be_bytes(), b"\0\x08injected", &details])
}

fn encode_response(request_frame: &[u8], opcode: u8, body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    [&[0x84, 0, request_frame[2], request_frame[3], opcode][..], &(body.len() as u32).to_be_bytes(), &body].concat()
}
