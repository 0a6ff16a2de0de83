//! `cql://[user[:password]@]host[:port][,host...]/keyspace[.table]`

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::settings::Password;

const DEFAULT_PORT: u16 = 9042;

/// `cql://[user[:password]@]host[:port][,host...]/keyspace[.table]`
///
/// The user and password may be percent-encoded. Names are case-sensitive. `Display` and `Debug` omit the credentials.
/// A command line should accept the URL as a string and parse it afterwards, because clap echoes a value that it
/// rejects.
///
/// ```
/// let url: throng_cql::CqlUrl = "cql://ada:secret@db1,db2:9142/chat.messages".parse()?;
/// assert_eq!(url.to_string(), "cql://db1:9042,db2:9142/chat.messages");
/// assert_eq!((url.keyspace(), url.table()), ("chat", Some("messages")));
/// # Ok::<(), throng_cql::UrlError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct CqlUrl {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<Password>,
    hosts: Vec<String>,
    keyspace: String,
    table: Option<String>,
}

/// A URL parse error. It does not quote the input, because any part of a malformed URL may be a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    /// Another scheme, or none.
    #[error("a CQL URL looks like cql://[user[:password]@]host[:port][,host...]/keyspace")]
    Scheme,
    /// Credentials that cannot be decoded.
    #[error("the user or password in the CQL URL is not UTF-8 once decoded: write a % in it as %25")]
    Credentials,
    /// A malformed host or port.
    #[error("each host in a CQL URL is a name, an IPv4 address or [an IPv6 address], with an optional :port")]
    Host,
    /// No keyspace.
    #[error("the CQL URL names no keyspace: end it in /keyspace")]
    NoKeyspace,
    /// A name that no server accepts.
    #[error("in a CQL URL, a keyspace (up to 48 characters) or table is named with letters, digits and underscores")]
    Name,
}

impl CqlUrl {
    /// The nodes to contact first, each as `host:port`.
    pub fn hosts(&self) -> &[String] {
        &self.hosts
    }

    /// The keyspace.
    pub fn keyspace(&self) -> &str {
        &self.keyspace
    }

    /// The table, if the URL names one.
    pub fn table(&self) -> Option<&str> {
        self.table.as_deref()
    }

    /// `keyspace`, or `keyspace.table`.
    pub fn path(&self) -> String {
        self.table.as_ref().map_or_else(|| self.keyspace.clone(), |table| format!("{}.{table}", self.keyspace))
    }
}

impl FromStr for CqlUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let (_, rest) = (text.trim().split_once("://"))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("cql"))
            .ok_or(UrlError::Scheme)?;
        // The last `@` ends the credentials, so a password may contain unescaped `@` and `/`.
        let (credentials, rest) =
            rest.rsplit_once('@').map_or((None, rest), |(credentials, rest)| (Some(credentials), rest));
        let (user, password) = match credentials.and_then(|credentials| credentials.split_once(':')) {
            Some((user, password)) => (Some(user), Some(password)),
            None => (credentials, None),
        };
        let (hosts, path) = rest.split_once('/').ok_or(UrlError::NoKeyspace)?;
        let path = path.trim_end_matches('/');
        let (keyspace, table) = path.split_once('.').map_or((path, None), |(keyspace, table)| (keyspace, Some(table)));
        if keyspace.is_empty() {
            return Err(UrlError::NoKeyspace);
        }
        if keyspace.len() > 48 || !is_valid_name(keyspace) || !table.is_none_or(is_valid_name) {
            return Err(UrlError::Name);
        }
        Ok(Self {
            user: user.map(decode_percent_encoding).transpose()?,
            password: password.map(decode_percent_encoding).transpose()?.map(Password),
            hosts: hosts.split(',').map(normalize_host).collect::<Option<_>>().ok_or(UrlError::Host)?,
            keyspace: keyspace.to_owned(),
            table: table.map(str::to_owned),
        })
    }
}

fn is_valid_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn decode_percent_encoding(text: &str) -> Result<String, UrlError> {
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| UrlError::Credentials)
}

fn normalize_host(text: &str) -> Option<String> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok().filter(|&port| port != 0)?),
        _ => (text, DEFAULT_PORT),
    };
    let valid = match host.strip_prefix('[') {
        Some(address) => address.strip_suffix(']')?.parse::<Ipv6Addr>().is_ok(),
        None => is_valid_name(&host.replace(['.', '-'], "")),
    };
    valid.then(|| format!("{host}:{port}"))
}

impl fmt::Display for CqlUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cql://{}/{}", self.hosts.join(","), self.path())
    }
}

impl fmt::Debug for CqlUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn password_may_contain_any_character_and_is_hidden() {
        let url: CqlUrl = "CQL://a%40b:p@s/s:w%25rd@[::1],[::1]:1,db-2.example/Chat/".parse().unwrap();
        assert_eq!(url.user.as_deref(), Some("a@b"));
        assert_eq!(url.password.as_ref().unwrap().0, "p@s/s:w%rd");
        assert_eq!(
            format!("{url:?} {:?}", url.password),
            "cql://[::1]:9042,[::1]:1,db-2.example:9042/Chat Some(<hidden>)"
        );
    }

    #[test]
    fn rejects_malformed_url_with_specific_error() {
        for (text, error) in [
            ("db/chat", UrlError::Scheme),
            ("http://db/chat", UrlError::Scheme),
            ("cql://db", UrlError::NoKeyspace),
            ("cql://db/", UrlError::NoKeyspace),
            ("cql:///chat", UrlError::Host),
            ("cql://db,/chat", UrlError::Host),
            ("cql://ada:secret/chat", UrlError::Host),
            ("cql://db:65536/chat", UrlError::Host),
            ("cql://::1/chat", UrlError::Host),
            ("cql://db/chat.", UrlError::Name),
            ("cql://db/chat?tls=1", UrlError::Name),
            ("cql://ada:%ff@db/chat", UrlError::Credentials),
        ] {
            assert_eq!(text.parse::<CqlUrl>(), Err(error), "{text}");
        }
    }
}
