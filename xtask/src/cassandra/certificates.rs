//! A throwaway certificate authority, with a certificate for the nodes and one for a client.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::tools::{self, OPENSSL};
use crate::workspace::{RunCommand, create_command};

/// The PEM files that a client needs.
#[derive(Debug)]
pub struct Certificates {
    /// The authority that signed the nodes' certificate.
    pub authority: PathBuf,
    /// A client certificate that the nodes trust.
    pub client: PathBuf,
    /// Its private key.
    pub client_key: PathBuf,
}

impl Certificates {
    /// Also writes `server.pem`: the key and certificate of the nodes at `ips`.
    pub(super) fn create(directory: &Path, ips: &[IpAddr]) -> Result<Self> {
        tools::require(&[OPENSSL])?;
        let issue = |name: &str, extra: &str| {
            let args = format!(
                "req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN={name} -keyout {name}.key -out {name}.crt {extra}"
            );
            create_command("openssl").current_dir(directory).args(args.split_whitespace()).capture_output()
        };
        let signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
        let names: String = ips.iter().map(|ip| format!(",IP:{ip}")).collect();
        issue("ca", "")?;
        issue("client", signed)?;
        issue("server", &format!("{signed} -addext subjectAltName=DNS:localhost{names}"))?;
        let server = [fs::read(directory.join("server.key"))?, fs::read(directory.join("server.crt"))?];
        fs::write(directory.join("server.pem"), server.concat())?;
        Ok(Self {
            authority: directory.join("ca.crt"),
            client: directory.join("client.crt"),
            client_key: directory.join("client.key"),
        })
    }
}
