//! Opens a session, and classifies connection failures.

use std::collections::BTreeSet;

use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::errors::{
    ConnectionError, ConnectionPoolError, ConnectionSetupRequestErrorKind as Setup, DbError, MetadataError,
    NewSessionError,
};

use crate::error::ConnectError;
use crate::settings::Settings;
use crate::tls;
use crate::url::CqlUrl;

/// Opens a token-aware session whose requests have the settings' consistency. The keyspace need not exist yet.
pub async fn connect(url: &CqlUrl, settings: &Settings) -> Result<Session, ConnectError> {
    connect_with(url, settings, |builder| builder).await
}

/// Like [`connect`], but `adjust` can override the driver's configuration.
pub async fn connect_with(
    url: &CqlUrl,
    settings: &Settings,
    adjust: impl FnOnce(SessionBuilder) -> SessionBuilder,
) -> Result<Session, ConnectError> {
    let (consistency, serial) = settings.get_consistency_levels();
    let profile = ExecutionProfile::builder().consistency(consistency).serial_consistency(Some(serial)).build();
    let mut builder = SessionBuilder::new()
        .known_nodes(url.hosts())
        .keyspaces_to_fetch([url.keyspace()])
        .tls_context(tls::load_client_config(settings)?)
        .default_execution_profile_handle(profile.into_handle());
    let user = settings.user.as_ref().or(url.user.as_ref());
    match (user, settings.password.as_ref().or(url.password.as_ref())) {
        (Some(user), Some(password)) => builder = builder.user(user, &password.0),
        (Some(_), None) => return Err(ConnectError::Incomplete("a CQL user needs a password too")),
        (None, Some(_)) => return Err(ConnectError::Incomplete("a CQL password needs a user too")),
        (None, None) => {}
    }
    if let Some(datacenter) = &settings.datacenter {
        builder = builder.prefer_datacenter(datacenter.clone());
    }
    let built = adjust(builder).build().await;
    let session =
        built.map_err(|error| classify_error(error, url.hosts().join(","), user, settings.tls_ca.is_some()))?;

    let known: BTreeSet<_> =
        session.get_cluster_state().get_nodes_info().iter().filter_map(|node| node.datacenter.clone()).collect();
    match &settings.datacenter {
        Some(given) if !known.contains(given) => Err(ConnectError::UnknownDatacenter { given: given.clone(), known }),
        _ => Ok(session),
    }
}

fn classify_error(error: NewSessionError, hosts: String, user: Option<&String>, tls: bool) -> ConnectError {
    let error = match error {
        NewSessionError::MetadataError(MetadataError::ConnectionPoolError(ConnectionPoolError::Broken {
            last_connection_error,
        })) => last_connection_error,
        NewSessionError::FailedToResolveAnyHostname(_) => {
            return ConnectError::Unreachable { hosts, cause: "no such host".to_owned() };
        }
        other => return ConnectError::Other { hosts, cause: other.to_string() },
    };
    let cause = error.to_string();
    let is_closed_by_peer = match &error {
        ConnectionError::ConnectionSetupRequestError(setup) => match &setup.error {
            Setup::MissingAuthentication => return ConnectError::CredentialsRequired { hosts },
            Setup::DbError(DbError::AuthenticationError, _) => {
                return ConnectError::CredentialsRejected { hosts, user: user.cloned().unwrap_or_default() };
            }
            Setup::BrokenConnection(_) => true,
            _ => return ConnectError::Other { hosts, cause },
        },
        ConnectionError::BrokenConnection(_) => true,
        ConnectionError::IoError(io) => {
            use std::io::ErrorKind::{ConnectionReset, InvalidData, UnexpectedEof};
            matches!(io.kind(), ConnectionReset | InvalidData | UnexpectedEof)
        }
        _ => false,
    };
    match (is_closed_by_peer, tls) {
        (true, true) => ConnectError::Handshake { hosts, cause },
        (true, false) => ConnectError::ClosedByPeer { hosts, cause },
        (false, _) => ConnectError::Unreachable { hosts, cause },
    }
}
