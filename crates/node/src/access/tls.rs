//! A process's own certificate, and its trust in the others of its cluster.

use std::io;
use std::sync::Arc;

use millrace_tls::{ClientConfig, ServerConfig, client_config, server_config};

use super::secret;
use crate::TlsConfig;

#[derive(Clone)]
pub(crate) struct Tls {
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
}

impl Tls {
    pub fn read(TlsConfig { certificate, key, authority }: &TlsConfig) -> io::Result<Self> {
        let server = server_config(certificate, key, &secret::read(key)?)?;
        Ok(Self { server, client: client_config(authority.as_deref())? })
    }
}
