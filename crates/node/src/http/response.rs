//! A response, built in a buffer that its connection reuses.

use serde::Serialize;
use serde_json::json;

use super::head::Framing;

/// A larger buffer is not kept for the next response.
const KEPT_CAPACITY: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Status {
    #[default]
    Ok,
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed(&'static str),
    HeadTooLarge,
    Unavailable,
}

impl Status {
    /// The code and reason, and any header that goes with them up to its end or its last value.
    fn text(self) -> &'static str {
        match self {
            Self::Ok => "200 OK",
            Self::BadRequest => "400 Bad Request",
            Self::Unauthorized => "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"Millrace\"",
            Self::Forbidden => "403 Forbidden",
            Self::NotFound => "404 Not Found",
            Self::MethodNotAllowed(_) => "405 Method Not Allowed\r\nAllow: ",
            Self::HeadTooLarge => "431 Request Header Fields Too Large",
            Self::Unavailable => "503 Service Unavailable\r\nRetry-After: 1",
        }
    }
}

#[derive(Default)]
pub(super) struct Response {
    status: Status,
    content_type: &'static str,
    body: Vec<u8>,
}

impl Response {
    fn start(&mut self, status: Status, content_type: &'static str) -> &mut Vec<u8> {
        (self.status, self.content_type) = (status, content_type);
        self.body.clear();
        self.body.shrink_to(KEPT_CAPACITY);
        &mut self.body
    }

    pub fn json(&mut self, status: Status, value: &impl Serialize) {
        let body = self.start(status, "application/json");
        serde_json::to_writer(&mut *body, value).expect("a reply is plain data");
        body.push(b'\n');
    }

    /// JSON from another node.
    pub fn relay(&mut self, code: u16, json: Vec<u8>) {
        let status = match code {
            200 => Status::Ok,
            401 => Status::Unauthorized,
            403 => Status::Forbidden,
            404 => Status::NotFound,
            400..500 => Status::BadRequest,
            _ => Status::Unavailable,
        };
        *self.start(status, "application/json") = json;
    }

    pub fn body(&self) -> &[u8] {
        &self.body
    }

    pub fn text(&mut self, content_type: &'static str, text: &str) {
        self.start(Status::Ok, content_type).extend_from_slice(text.as_bytes());
    }

    /// Success in the shape that StarRocks' front end gives it, with `fields` added.
    pub fn succeed(&mut self, mut fields: serde_json::Value) {
        for (name, value) in
            [("status", "OK"), ("code", "0"), ("msg", "Success"), ("message", "OK")]
        {
            fields[name] = value.into();
        }
        self.json(Status::Ok, &fields);
    }

    /// An error in the shape that StarRocks' front end gives it.
    pub fn fail(&mut self, status: Status, cause: &str) {
        self.json(
            status,
            &json!({ "status": "FAILED", "code": "1", "msg": cause, "message": cause }),
        );
    }

    pub fn write(&self, out: &mut Vec<u8>, request: &Framing, goes_on: bool) {
        let allowed =
            if let Status::MethodNotAllowed(methods) = self.status { methods } else { "" };
        let connection = match goes_on {
            true if request.is_http_1_0 => "\r\nConnection: keep-alive",
            true => "",
            false => "\r\nConnection: close",
        };
        let mut digits = itoa::Buffer::new();
        let head = [
            "HTTP/1.1 ",
            self.status.text(),
            allowed,
            connection,
            "\r\nContent-Type: ",
            self.content_type,
            "\r\nContent-Length: ",
            digits.format(self.body.len()),
            "\r\n\r\n",
        ];
        head.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
        if !request.wants_headers_only {
            out.extend_from_slice(&self.body);
        }
    }
}
