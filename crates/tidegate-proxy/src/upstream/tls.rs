//! Whom to trust, and who to say we are.

use std::{
    fmt,
    hash::{DefaultHasher, Hasher},
    path::Path,
    sync::Arc,
};

use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;

use super::{UpstreamOptions, trust::Trusted};

/// An upstream's setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpstreamError {
    setting: &'static str,
    problem: String,
}

impl UpstreamError {
    pub(super) fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }

    fn in_file(setting: &'static str, path: &Path, problem: impl fmt::Display) -> Self {
        Self::new(setting, format!("cannot use {}: {problem}", path.display()))
    }

    /// `ca`, `client_cert`, `client_key` or `upstream`.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

impl fmt::Display for UpstreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)
    }
}

impl std::error::Error for UpstreamError {}

/// Checks that a plain upstream has no TLS setting, which would promise what is not there.
pub(super) fn check_unused(options: &UpstreamOptions) -> Result<(), UpstreamError> {
    let UpstreamOptions { ca, client_cert, client_key, .. } = options;
    let files = [("ca", ca), ("client_cert", client_cert), ("client_key", client_key)];
    match files.into_iter().find_map(|(setting, path)| Some((setting, path.as_ref()?))) {
        Some((setting, path)) => {
            Err(UpstreamError::in_file(setting, path, "the upstream's URL is not https://"))
        }
        None => Ok(()),
    }
}

pub(super) fn config(options: &UpstreamOptions) -> Result<ClientConfig, UpstreamError> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions");
    let builder = match &options.ca {
        Some(path) => {
            let trusted = Trusted::new(certificates("ca", path)?, provider)
                .map_err(|error| UpstreamError::in_file("ca", path, error))?;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(trusted))
        }
        None => builder.with_platform_verifier().map_err(|error| {
            let problem = format!("the system's root certificates cannot be loaded: {error}");
            UpstreamError::new("upstream", problem)
        })?,
    };
    match (&options.client_cert, &options.client_key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (None, Some(key)) => {
            Err(UpstreamError::in_file("client_key", key, "no client certificate is given"))
        }
        (Some(chain), key) => {
            let (setting, path) =
                key.as_ref().map_or(("client_cert", chain), |key| ("client_key", key));
            let chain = certificates("client_cert", chain)?;
            // The parser's own errors quote the file.
            let key = PrivateKeyDer::from_pem_slice(&read(setting, path)?).map_err(|_| {
                UpstreamError::in_file(setting, path, "it holds no unencrypted private key in PEM")
            })?;
            (builder.with_client_auth_cert(chain, key))
                .map_err(|error| UpstreamError::in_file(setting, path, error))
        }
    }
}

/// A hash of the certificates that `options` name. A new key comes with a new certificate.
pub(super) fn hash_certificates(options: &UpstreamOptions) -> Result<u64, UpstreamError> {
    let mut hasher = DefaultHasher::new();
    for (setting, path) in [("ca", &options.ca), ("client_cert", &options.client_cert)] {
        if let Some(path) = path {
            hasher.write(&read(setting, path)?);
        }
    }
    Ok(hasher.finish())
}

fn read(setting: &'static str, path: &Path) -> Result<Vec<u8>, UpstreamError> {
    std::fs::read(path).map_err(|error| UpstreamError::in_file(setting, path, error))
}

fn certificates(
    setting: &'static str,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, UpstreamError> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(setting, path)?).collect();
    (all.ok().filter(|all| !all.is_empty()))
        .ok_or_else(|| UpstreamError::in_file(setting, path, "it holds no certificate in PEM"))
}
