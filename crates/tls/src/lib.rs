//! TLS as all parts of Millrace set it up. Making either end's settings reads files, and so blocks.

mod duplex;

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
pub use rustls::{ClientConfig, ServerConfig};

pub use self::duplex::Duplex;

/// The ciphers.
#[expect(deprecated, reason = "the other provider takes minutes to build")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn about<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> io::Error {
    move |cause| io::Error::other(format!("{}: {cause}", path.display()))
}

/// Those in a file of PEM, which has at least one.
pub fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let all = Some(all.map_err(about(path))?).filter(|all| !all.is_empty());
    all.ok_or_else(|| about(path)("it has no certificate in PEM"))
}

/// `key` is the text of the file at `key_path`.
pub fn server_config(
    certificate: &Path,
    key_path: &Path,
    key: &str,
) -> io::Result<Arc<ServerConfig>> {
    // The parser's own message could quote the key.
    let secret = PrivateKeyDer::from_pem_slice(key.as_bytes());
    let secret = secret.map_err(|_| about(key_path)("it has no private key in PEM"))?;
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(io::Error::other)?.with_no_client_auth();
    Ok(builder
        .with_single_cert(certificates(certificate)?, secret)
        .map_err(about(key_path))?
        .into())
}

/// Trusts the authorities in this file or, without one, the public ones.
pub fn client_config(authority: Option<&Path>) -> io::Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    match authority {
        Some(path) => certificates(path)?
            .into_iter()
            .try_for_each(|each| roots.add(each))
            .map_err(about(path))?,
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(builder
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth()
        .into())
}

/// What the certificate of the server at `HOST:PORT` must name.
pub fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    host.to_owned().try_into().map_err(|error| io::Error::other(format!("{host}: {error}")))
}
