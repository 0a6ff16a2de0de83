//! TLS from PEM files, for clients and between nodes.

use std::{fs, path::PathBuf, process::Command};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use reqwest::{Certificate, Client, ClientBuilder, Method};
use tempfile::TempDir;

use crate::harness::{Api, Node, Store, build_serve_command, expect_startup_failure};

/// A new authority, and a certificate from it for 127.0.0.1.
struct Pki(TempDir);

impl Pki {
    fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
        let this = Self(TempDir::new().unwrap());
        for (name, pem) in [("ca", authority.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())] {
            fs::write(this.get_pem_path(name), pem).unwrap();
        }
        this
    }

    fn get_pem_path(&self, name: &str) -> PathBuf {
        self.0.path().join(format!("{name}.pem"))
    }

    fn build_serve_command(&self, store: &Store) -> Command {
        let mut command = build_serve_command(store);
        for name in ["ca", "cert", "key"] {
            command.env(format!("THRONG_TLS_{}", name.to_uppercase()), self.get_pem_path(name));
        }
        command
    }

    fn create_client_builder(&self) -> ClientBuilder {
        Client::builder().tls_certs_only([Certificate::from_pem(&fs::read(self.get_pem_path("ca")).unwrap()).unwrap()])
    }
}

#[tokio::test]
async fn serves_tls_and_rejects_plaintext() {
    let pki = Pki::new();
    let store = Store::new_directory();
    let node = Node::start(&mut pki.build_serve_command(&store));
    for client in [pki.create_client_builder().http1_only(), pki.create_client_builder().http2_prior_knowledge()] {
        let channel = Api::with_client(&node.url, client).new_channel();
        channel.send_text("hi").await;
        assert_eq!(channel.get_contents("").await, ["hi"]);
        channel.try_send_message(" ".repeat(5 << 20)).await.expect_problem(413, "4 MiB");
    }
    let plain = Api::new(&node.url.replace("https", "http"));
    assert!(plain.request(Method::GET, "/healthz").send().await.is_err());
}

#[test]
fn error_names_invalid_pem_file() {
    let pki = Pki::new();
    let other = Pki::new();
    let store = Store::new_directory();
    for (flag, file) in [
        ("--tls-cert", pki.get_pem_path("key")),
        ("--tls-cert", pki.get_pem_path("none")),
        ("--tls-key", other.get_pem_path("key")),
    ] {
        let output = expect_startup_failure(pki.build_serve_command(&store).arg(flag).arg(&file));
        assert!(output.contains(file.to_str().unwrap()), "{output}");
    }
    assert!(
        expect_startup_failure(build_serve_command(&store).arg("--tls-cert").arg(pki.get_pem_path("cert")))
            .contains("--tls-key")
    );
}

#[tokio::test]
async fn peers_use_tls_and_verify_certificates() {
    let pki = Pki::new();
    let store = Store::new_keyspace();
    let nodes = [(); 2].map(|()| Node::start(pki.build_serve_command(&store).args(["--timeout", "30s"])));
    let [one, other] = nodes.each_ref().map(|node| Api::with_client(&node.url, pki.create_client_builder()));
    crate::cluster::wait_until_balanced(&one, 2).await;
    for _ in 0..16 {
        let channel = one.new_channel();
        channel.send_text("hi").await;
        assert_eq!(other.channel(&channel.id).get_contents("").await, ["hi"]);
    }
    let untrusted = Pki::new();
    let output =
        expect_startup_failure(pki.build_serve_command(&store).arg("--tls-ca").arg(untrusted.get_pem_path("ca")));
    assert!(output.contains("certificate"), "{output}");
}
