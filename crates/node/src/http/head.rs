//! A request's line and headers.

use httparse::Header;

use super::response::Status;

pub(super) const HEADER_COUNT_MAX: usize = 100;
/// Longer than any name that means something here.
const NAME_LENGTH_MAX: usize = 32;

/// Why a request is not even routed.
pub(super) type Rejection = (Status, String);

pub(super) struct Head<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub headers: &'a [Header<'a>],
}

/// How a request is delimited, and what follows it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Framing {
    /// `None` for a chunked body.
    pub length: Option<u64>,
    pub expects_continue: bool,
    pub keeps_alive: bool,
    pub is_http_1_0: bool,
    pub wants_headers_only: bool,
}

impl<'a> Head<'a> {
    /// `request` is complete.
    pub fn new(request: &'a httparse::Request<'a, 'a>) -> Self {
        let target = request.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        Self { method: request.method.unwrap_or_default(), path, query, headers: request.headers }
    }

    /// Visits each header by its name in lower case. An empty one counts as absent.
    pub fn for_each_header(&self, mut visit: impl FnMut(&[u8], &'a [u8])) {
        let mut buffer = [0; NAME_LENGTH_MAX];
        for header in self.headers.iter().filter(|header| !header.value.is_empty()) {
            if let Some(name) = buffer.get_mut(..header.name.len()) {
                name.copy_from_slice(header.name.as_bytes());
                name.make_ascii_lowercase();
                visit(name, header.value);
            }
        }
    }

    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.values(name).find(|value| !value.is_empty())
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.headers
            .iter()
            .filter(move |header| header.name.eq_ignore_ascii_case(name))
            .map(|header| header.value)
    }

    fn has_token(&self, name: &str, token: &[u8]) -> bool {
        let mut tokens = self.values(name).flat_map(|value| value.split(|&byte| byte == b','));
        tokens.any(|each| each.trim_ascii().eq_ignore_ascii_case(token))
    }

    /// Anything doubtful is refused: a wrong guess would read one request's body as the next request.
    pub fn framing(&self, is_http_1_0: bool) -> Result<Framing, Rejection> {
        let bad = |cause: &str| Err((Status::BadRequest, cause.to_owned()));
        let (mut lengths, mut encodings) =
            (self.values("content-length"), self.values("transfer-encoding"));
        let length = match (lengths.next(), encodings.next()) {
            (None, None) => Some(0),
            (None, Some(encoding))
                if encoding.eq_ignore_ascii_case(b"chunked") && encodings.next().is_none() =>
            {
                None
            }
            (None, Some(_)) => return bad("the only Transfer-Encoding supported is chunked"),
            (Some(length), None) if lengths.all(|other| other == length) => {
                let digits = str::from_utf8(length).ok().filter(|text| !text.starts_with('+'));
                let Some(length) = digits.and_then(|text| text.parse().ok()) else {
                    return bad("Content-Length is not a number");
                };
                Some(length)
            }
            _ => return bad("the request gives its length in more than one way"),
        };
        Ok(Framing {
            length,
            expects_continue: !is_http_1_0 && self.has_token("expect", b"100-continue"),
            keeps_alive: if is_http_1_0 {
                self.has_token("connection", b"keep-alive")
            } else {
                !self.has_token("connection", b"close")
            },
            is_http_1_0,
            wants_headers_only: self.method == "HEAD",
        })
    }
}
