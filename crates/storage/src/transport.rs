//! HTTP for `object_store`, by a client that blocks.
//!
//! Every caller has a thread to itself, so an asynchronous client would gain nothing, and the
//! library's own takes minutes to build.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::http::{Method, Request};
use ureq::tls::{Certificate, TlsConfig};
use ureq::typestate::AgentScope;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SILENCE_MAX: Duration = Duration::from_secs(15);
const IDLE_CONNECTIONS_MAX: usize = 64;

/// The start of an HTTP client that trusts the authorities in this file or, without one, the public
/// ones. It returns every status as it is.
pub fn http_agent(authority: Option<&Path>) -> io::Result<ConfigBuilder<AgentScope>> {
    let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(millrace_tls::provider());
    if let Some(all) = authority.map(millrace_tls::certificates).transpose()? {
        tls = tls.root_certs(all.iter().map(|each| Certificate::from_der(each).to_owned()).into());
    }
    Ok(Agent::config_builder().tls_config(tls.build()).http_status_as_error(false).max_redirects(0))
}

#[derive(Clone, Debug)]
pub(crate) struct Transport {
    /// Goes by `HTTPS_PROXY`.
    secure: Agent,
    /// Does not: such a store, or source of credentials, is near.
    plain: Agent,
}

impl Transport {
    pub fn new() -> io::Result<Self> {
        let authority = std::env::var_os("AWS_CA_BUNDLE");
        let config = || {
            Ok::<_, io::Error>(
                http_agent(authority.as_ref().map(Path::new))?
                    .timeout_connect(Some(CONNECT_TIMEOUT))
                    .timeout_per_read(Some(SILENCE_MAX))
                    .timeout_per_write(Some(SILENCE_MAX))
                    .max_idle_connections(IDLE_CONNECTIONS_MAX)
                    .max_idle_connections_per_host(IDLE_CONNECTIONS_MAX),
            )
        };
        Ok(Self { secure: config()?.build().into(), plain: config()?.proxy(None).build().into() })
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

/// The kind decides whether the library may send the request again.
fn classify(error: ureq::Error) -> HttpError {
    let kind = match &error {
        ureq::Error::Io(cause) => match cause.kind() {
            ErrorKind::ConnectionRefused => HttpErrorKind::Connect,
            // A certificate that is not trusted.
            ErrorKind::InvalidData => HttpErrorKind::Unknown,
            _ => HttpErrorKind::Interrupted,
        },
        ureq::Error::HostNotFound | ureq::Error::ConnectionFailed => HttpErrorKind::Connect,
        ureq::Error::Timeout(_) => HttpErrorKind::Timeout,
        _ => HttpErrorKind::Unknown,
    };
    HttpError::new(kind, error)
}

/// The library takes a reply for an error if it has one of these words anywhere, and those to POST
/// repeat the names of objects.
fn without_false_errors(reply: Vec<u8>) -> Vec<u8> {
    match str::from_utf8(&reply) {
        Ok(text) if text.contains("<Key>") && !text.contains("<Error>") => {
            text.replace("InternalError", "internalerror").replace("SlowDown", "slowdown").into()
        }
        _ => reply,
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let agent = if head.uri.scheme_str() == Some("https") { &self.secure } else { &self.plain };
        let is_post = head.method == Method::POST;
        let response = match head.method {
            Method::PUT | Method::POST => agent.run(Request::from_parts(head, &body[..])),
            _ => agent.run(Request::from_parts(head, ())),
        };
        let (head, mut body) = response.map_err(classify)?.into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_vec().map_err(classify)?;
        Ok(HttpResponse::from_parts(
            head,
            if is_post { without_false_errors(body) } else { body }.into(),
        ))
    }
}
