//! TLS to the store: the certificates that a URL names, and a client that uses them.

use redis::{Client, ConnectionInfo, RedisResult};

use crate::error::Error;

/// The contents of the PEM files that a `rediss://` URL names.
#[derive(Clone, Default)]
#[cfg_attr(not(feature = "tls"), expect(dead_code, reason = "only a TLS client reads them"))]
pub(crate) struct Tls {
    authorities: Option<Vec<u8>>,
    certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

impl Tls {
    /// Reads the files of the options with these names.
    pub fn read(ca: Option<&str>, cert: Option<&str>, key: Option<&str>) -> Result<Self, Error> {
        let authorities = ca.map(|path| read_pem("ca", path)).transpose()?;
        let certificate_and_key = match (cert, key) {
            (Some(cert), Some(key)) => Some((read_pem("cert", cert)?, read_pem("key", key)?)),
            (None, None) => None,
            _ => return Err(Error::in_url("must have both cert and key, or neither")),
        };
        Ok(Self { authorities, certificate_and_key })
    }

    #[cfg(feature = "tls")]
    pub fn client(&self, info: ConnectionInfo) -> RedisResult<Client> {
        // The redis crate uses the process's provider, and panics if none can be found.
        #[cfg(feature = "tls-ring")]
        #[allow(deprecated, reason = "a program that wants post-quantum TLS installs its own")]
        let _already_chosen = rustls::crypto::ring::default_provider().install_default();
        if rustls::crypto::CryptoProvider::get_default().is_none() {
            let advice = "rustls has no provider: install one first, or turn on the feature \
                          `tls-ring` of tidegate-redis";
            return Err(std::io::Error::other(advice).into());
        }
        let Self { authorities, certificate_and_key } = self.clone();
        let client_tls = certificate_and_key
            .map(|(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key });
        Client::build_with_tls(info, redis::TlsCertificates { client_tls, root_cert: authorities })
    }

    #[cfg(not(feature = "tls"))]
    pub fn client(&self, _: ConnectionInfo) -> RedisResult<Client> {
        Err(std::io::Error::other("turn on the feature `tls-ring` or `tls` of tidegate-redis")
            .into())
    }
}

fn read_pem(option: &str, path: &str) -> Result<Vec<u8>, Error> {
    let file = format!("names the {option} file {path:?}");
    let text =
        std::fs::read_to_string(path).map_err(|error| Error::in_url(&file).because(error))?;
    if text.contains("-----BEGIN") {
        Ok(text.into())
    } else {
        Err(Error::in_url(format_args!("{file}: it is not PEM")))
    }
}
