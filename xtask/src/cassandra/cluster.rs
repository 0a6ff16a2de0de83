//! A cluster whose nodes are killed when it is dropped or this process exits.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{Certificates, Node, Options, Tls};
use crate::maven;
use crate::workspace::create_command;

/// Leads the nodes' process group, and kills it when its standard input closes, which happens however this process
/// exits.
const WATCHDOG: &str = r#"read -r _; rm -rf "$0"; kill -KILL 0"#;

/// Running nodes. Dropping it kills them and deletes their data.
pub struct Cluster {
    nodes: Vec<Node>,
    options: Options,
    certificates: Option<Certificates>,
    watchdog: Child,
    directory: TempDir,
}

impl Cluster {
    /// Fetches Cassandra if need be, and returns once every node serves CQL and sees the others.
    pub fn start(options: Options) -> Result<Self> {
        let jars = maven::fetch_jars("cassandra", include_str!("pom.xml"))?;
        let started = Instant::now();
        let directory = TempDir::with_prefix("throng-cassandra-")?;
        let ips: Vec<IpAddr> = (1..=options.nodes).map(|n| Ipv4Addr::new(127, 0, 0, n).into()).collect();
        let certificates =
            (options.tls != Tls::Off).then(|| Certificates::create(directory.path(), &ips)).transpose()?;
        let watchdog = create_command("sh")
            .args(["-c", WATCHDOG])
            .arg(directory.path())
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let mut cluster = Self { nodes: Vec::new(), options, certificates, watchdog, directory };

        let (port, seed) = find_free_ports(options.port)?;
        for ip in ips {
            let address = SocketAddr::new(ip, port);
            let yaml = options.render_yaml(address, seed, cluster.directory.path());
            let node_directory = cluster.directory.path().join(ip.to_string());
            cluster.nodes.push(Node::spawn(address, node_directory, &yaml, &options, &jars, cluster.watchdog.id())?);
        }
        let addresses: Vec<_> =
            cluster.nodes.iter().map(|node| SocketAddr::new(node.address().ip(), seed.port())).collect();
        for node in &mut cluster.nodes {
            node.wait_until_serving()?;
            let own_ip = node.address().ip();
            for peer in addresses.iter().filter(|peer| peer.ip() != own_ip) {
                node.wait_for_log(|log| log.contains(&format!("{peer} is now UP")))?;
            }
        }
        if options.password {
            // Any one of the nodes creates the default superuser.
            let logs: Vec<_> = cluster.nodes.iter().map(Node::get_log_path).collect();
            let created = |log| fs::read_to_string(log).is_ok_and(|log| log.contains("Created default superuser"));
            cluster.nodes[0].wait_for_log(|_| logs.iter().any(created))?;
        }
        eprintln!("Cassandra is up at {} after {:.0?}", cluster.format_contact_points(), started.elapsed());
        Ok(cluster)
    }

    /// The nodes, in the order of their addresses.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The nodes, to kill, pause or restart.
    pub fn nodes_mut(&mut self) -> &mut [Node] {
        &mut self.nodes
    }

    /// Returns every node's `host:port`, separated by commas.
    pub fn format_contact_points(&self) -> String {
        self.nodes.iter().map(|node| node.address().to_string()).collect::<Vec<_>>().join(",")
    }

    /// The `cql://` URL of `keyspace` or `keyspace.table`, with the password if there is one.
    pub fn format_url(&self, path: &str) -> String {
        let login = if self.options.password { "cassandra:cassandra@" } else { "" };
        format!("cql://{login}{}/{path}", self.format_contact_points())
    }

    /// The files that a client needs, if TLS is enabled.
    pub fn certificates(&self) -> Option<&Certificates> {
        self.certificates.as_ref()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.nodes.clear();
        // Waiting closes the watchdog's input first.
        let _ = self.watchdog.wait();
    }
}

/// Returns the CQL port, and the address on which the first node listens for internode connections.
fn find_free_ports(cql_port: u16) -> Result<(u16, SocketAddr)> {
    let cql = TcpListener::bind((Ipv4Addr::LOCALHOST, cql_port))
        .with_context(|| format!("port {cql_port} is in use: choose another with --port"))?;
    let storage = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    Ok((cql.local_addr()?.port(), storage.local_addr()?))
}
