//! TLS configuration from PEM files, for inbound connections and for outbound connections to peers.

use std::{fmt::Display, path::Path, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::options::{StartError, TlsFiles};

const DEFAULT_VERSIONS_SUPPORTED: &str = "the default provider has the default versions";

pub(crate) fn build_acceptor(files: &TlsFiles) -> Result<TlsAcceptor, StartError> {
    let chain = read_certificates(&files.cert, "the TLS certificate")?;
    let role = "the TLS certificate's private key";
    let key = PrivateKeyDer::from_pem_file(&files.key).map_err(to_file_error(&files.key, role))?;
    let builder = ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let builder = builder.expect(DEFAULT_VERSIONS_SUPPORTED).with_no_client_auth();
    let mut config = builder.with_single_cert(chain, key).map_err(to_file_error(&files.key, role))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

pub(crate) fn build_connector(files: &TlsFiles) -> Result<TlsConnector, StartError> {
    let builder = ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let builder = builder.expect(DEFAULT_VERSIONS_SUPPORTED);
    let builder = match &files.ca {
        Some(ca) => {
            let mut roots = RootCertStore::empty();
            let role = "the TLS authorities";
            for authority in read_certificates(ca, role)? {
                roots.add(authority).map_err(to_file_error(ca, role))?;
            }
            builder.with_root_certificates(roots)
        }
        None => builder.with_platform_verifier().map_err(StartError::Authorities)?,
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}

fn read_certificates(path: &Path, role: &'static str) -> Result<Vec<CertificateDer<'static>>, StartError> {
    let chain: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(to_file_error(path, role))?;
    if chain.is_empty() { Err(to_file_error(path, role)("it contains no PEM certificate")) } else { Ok(chain) }
}

fn to_file_error<E: Display>(path: &Path, role: &'static str) -> impl FnOnce(E) -> StartError {
    move |cause| StartError::File { path: path.into(), role, cause: cause.to_string() }
}
