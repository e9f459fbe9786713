//! What the tests of the server share.

use std::io::Write;
use std::net::TcpStream;

use ampoule_test_support::host::*;
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

/// A server, as one caller sees it.
pub struct Caller<'a> {
    pub server: &'a Serving,
    pub token: String,
}

/// Returns a call of jq that prints 1.
pub fn one() -> Value {
    json!({ "args": ["-n", "1"] })
}

/// Adds a token for `caller` to the file `tokens`, and returns it.
pub fn new_token(host: &Host, caller: &str) -> String {
    host.ampoule(&format!("token create {caller} --token-file tokens"))
        .passes()
        .text()
        .trim()
        .into()
}

/// Returns the status of `/readyz`, and the reason if it is not ready.
pub fn readiness(server: &Serving) -> (u16, String) {
    let (status, problem) = answer_to(server.get("/readyz"));
    let message = problem["message"].as_str().unwrap_or_default();
    (status, message.trim_start_matches("the server is not ready: ").into())
}

/// Asserts that an answer has `status`, and a message that contains `text`.
#[track_caller]
pub fn assert_problem((found, problem): (u16, Value), status: u16, text: &str) {
    assert!(
        found == status && problem["message"].as_str().unwrap().contains(text),
        "{found} {problem}"
    );
}

pub fn connect(server: &Serving) -> TcpStream {
    TcpStream::connect(server.url.split_once("://").unwrap().1).unwrap()
}

impl<'a> Caller<'a> {
    /// Returns the caller who holds [`TOKEN`].
    pub fn alice(server: &'a Serving) -> Self {
        Self { server, token: TOKEN.into() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.server
            .client
            .request(method, format!("{}{path}", self.server.url))
            .bearer_auth(&self.token)
    }

    pub fn get(&self, path: &str) -> (u16, Value) {
        answer_to(self.request(Method::GET, path))
    }

    pub fn call(&self, tool: &str, call: Value) -> (u16, Value) {
        answer_to(self.request(Method::POST, &format!("/v1/tools/{tool}")).body(call.to_string()))
    }

    pub fn tools(&self) -> Value {
        self.get("/v1/tools").1["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].clone())
            .collect()
    }

    pub fn try_upload(&self, name: &str, body: impl Into<reqwest::blocking::Body>) -> (u16, Value) {
        answer_to(self.request(Method::POST, &format!("/v1/files/{name}")).body(body))
    }

    /// Uploads a file, and returns the name under which it is stored.
    #[track_caller]
    pub fn upload(&self, name: &str, body: impl Into<reqwest::blocking::Body>) -> String {
        let (status, answer) = self.try_upload(name, body);
        assert_eq!(status, 201, "{answer}");
        answer["name"].as_str().unwrap().into()
    }

    /// Returns the status of a download, and its body as text.
    pub fn download(&self, name: &str) -> (u16, String) {
        let response = self.request(Method::GET, &format!("/v1/files/{name}")).send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    pub fn delete(&self, name: &str) -> u16 {
        answer_to(self.request(Method::DELETE, &format!("/v1/files/{name}"))).0
    }

    pub fn mcp(&self, host: &Host) -> McpClient {
        McpClient::start(
            host.mcp_client("auto").args([&format!("{}/mcp", self.server.url), &self.token]),
        )
    }

    /// Sends a POST whose head ends with `rest`, and returns its connection.
    pub fn raw_request(&self, path: &str, rest: &str) -> TcpStream {
        let mut stream = connect(self.server);
        write!(
            stream,
            "POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n{rest}",
            self.token
        )
        .unwrap();
        stream
    }

    /// Sends a call, and returns its connection without waiting for the answer.
    pub fn start_call(&self, tool: &str, call: &Value) -> TcpStream {
        let body = call.to_string();
        self.raw_request(
            &format!("/v1/tools/{tool}"),
            &format!("Content-Length: {}\r\n\r\n{body}", body.len()),
        )
    }

    /// Starts a call that lasts for as long as its connection.
    pub fn endless_call(&self) -> TcpStream {
        self.start_call("jq-wasm", &json!({ "args": ["-n", "until(false; .)"] }))
    }
}
