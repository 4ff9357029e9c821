//! TLS for the links between sites. Making either end reads files, and so blocks.

use std::path::Path;
use std::sync::Arc;

use futures_rustls::pki_types::pem::PemObject;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer};
use futures_rustls::rustls::crypto::{CryptoProvider, ring};
use futures_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use futures_rustls::{TlsAcceptor, TlsConnector};

use crate::config::TlsConfig;

#[expect(deprecated, reason = "the other provider takes minutes to build")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn about<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |cause| format!("{}: {cause}", path.display())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    Some(all.map_err(about(path))?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| about(path)("it has no certificate in PEM"))
}

pub(crate) fn acceptor(TlsConfig { certificate, key }: &TlsConfig) -> Result<TlsAcceptor, String> {
    let (chain, secret) =
        (certificates(certificate)?, PrivateKeyDer::from_pem_file(key).map_err(about(key))?);
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let config =
        builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret));
    Ok(Arc::new(config.map_err(about(key))?).into())
}

/// Trusts the authorities in this file or, without one, the public ones.
pub(crate) fn connector(authority: Option<&Path>) -> Result<TlsConnector, String> {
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
    let builder = builder.map_err(|error| error.to_string())?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}
