//! The TLS configuration that the settings' files describe.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::error::ConnectError;
use crate::settings::Settings;

/// Returns `None` if TLS is off.
pub(crate) fn load_client_config(settings: &Settings) -> Result<Option<Arc<ClientConfig>>, ConnectError> {
    let (ca, cert) = match (&settings.tls_ca, &settings.tls_cert, &settings.tls_key) {
        (None, None, None) => return Ok(None),
        (None, ..) => return Err(ConnectError::Incomplete("a TLS client certificate needs the CA file too")),
        (_, None, Some(_)) => return Err(ConnectError::Incomplete("a TLS key needs its client certificate too")),
        (Some(ca), cert, _) => (ca, cert),
    };
    let mut roots = RootCertStore::empty();
    for authority in load_certificates(ca)? {
        roots.add(authority).map_err(convert_file_error(ca))?;
    }
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the default provider has the default versions")
        .with_root_certificates(roots);
    let Some(cert) = cert else { return Ok(Some(builder.with_no_client_auth().into())) };
    let key_file = settings.tls_key.as_ref().unwrap_or(cert);
    let key = PrivateKeyDer::from_pem_file(key_file).map_err(convert_file_error(key_file))?;
    Ok(Some(builder.with_client_auth_cert(load_certificates(cert)?, key).map_err(convert_file_error(key_file))?.into()))
}

fn load_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, ConnectError> {
    let chain: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(convert_file_error(path))?;
    if chain.is_empty() { Err(convert_file_error(path)("it contains no certificate")) } else { Ok(chain) }
}

fn convert_file_error<E: Display>(path: &Path) -> impl FnOnce(E) -> ConnectError {
    move |cause| ConnectError::TlsFile { path: path.to_owned(), cause: cause.to_string() }
}
