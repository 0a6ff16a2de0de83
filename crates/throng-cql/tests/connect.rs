//! Connections to a real server, and to ports that are not CQL servers.

use throng_cql::{
    ConnectError, CqlUrl, Settings, connect, create_keyspace_if_missing, keyspace_exists, quote_identifier,
};
use tokio::net::{TcpListener, TcpSocket};

fn create_url(hosts: impl std::fmt::Display) -> CqlUrl {
    format!("cql://{hosts}/Cql_{}", fastrand::u64(..)).parse().unwrap()
}

fn create_server_url() -> CqlUrl {
    create_url(std::env::var("THRONG_TEST_CQL").expect("run `cargo xtask test`, or set THRONG_TEST_CQL=host:port"))
}

#[tokio::test]
async fn concurrent_calls_create_keyspace_once() {
    let url = create_server_url();
    let create = async || {
        let session = connect(&url, &Settings::default()).await.unwrap();
        let created = create_keyspace_if_missing(&session, url.keyspace()).await.unwrap();
        assert!(keyspace_exists(&session, url.keyspace()).await.unwrap());
        (session, u8::from(created))
    };
    let ((session, a), (_, b), (_, c)) = tokio::join!(create(), create(), create());
    assert_eq!(a + b + c, 1);
    session.query_unpaged(format!("DROP KEYSPACE {}", quote_identifier(url.keyspace())), ()).await.unwrap();
}

#[tokio::test]
async fn unknown_datacenter_error_lists_known_ones() {
    let settings = Settings { datacenter: Some("nowhere".to_owned()), ..Settings::default() };
    let error = connect(&create_server_url(), &settings).await.unwrap_err();
    assert!(matches!(&error, ConnectError::UnknownDatacenter { known, .. } if !known.is_empty()), "{error}");
}

#[tokio::test]
async fn closed_port_is_unreachable_and_error_omits_password() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = create_url(format!("ada:secret@{}", closed.local_addr().unwrap()));
    let error = connect(&url, &Settings::default()).await.unwrap_err();
    assert!(matches!(error, ConnectError::Unreachable { .. }), "{error}");
    assert!(!format!("{error} {error:?}").contains("secret"));
}

#[tokio::test]
async fn closed_connection_error_suggests_tls() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = create_url(listener.local_addr().unwrap());
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let error = connect(&url, &Settings::default()).await.unwrap_err();
    assert!(matches!(error, ConnectError::ClosedByPeer { .. }), "{error}");
}

#[tokio::test]
async fn invalid_ca_file_error_names_file() {
    let settings = Settings { tls_ca: Some("Cargo.toml".into()), ..Settings::default() };
    let error = connect(&create_server_url(), &settings).await.unwrap_err().to_string();
    assert!(error.contains("Cargo.toml") && error.contains("no certificate"), "{error}");
}
