//! Runs curl in a VM, and reads what the gateway made of its requests.

use std::io::Read;
use std::process::Command;

use serde_json::Value;

use super::*;

/// A host whose policy lets the gateway reach the tests' servers.
pub struct Egress(pub Host);

/// The result of one curl call.
pub struct Fetched {
    pub ran: Ran,
    /// The gateway's record of each request, from the call's report.
    pub requests: Vec<Value>,
}

impl Egress {
    /// Returns a host whose policy has `rules` at the end of its `[egress]` table.
    pub fn with(rules: &str) -> Self {
        let host = Host::trusting();
        host.write("home/tests.pem", AUTHORITY.pem());
        host.add_to_policy(&format!(
            "[egress]\nallow-addresses = ['127.0.0.1']\nroots = ['tests.pem']\n{rules}"
        ));
        Self(host)
    }

    /// Returns a command that runs curl with `arguments`, and with `--allow-host` for each of
    /// `allowed`.
    pub fn command(&self, allowed: &[&str], arguments: &[&str]) -> Command {
        let mut call = self.0.ampoule(&format!("run {} --report report.json", backend_flags()));
        call.args(allowed.iter().flat_map(|rule| ["--allow-host", rule]));
        call.arg(SHARED.stock("curl")).args(["--", "-sS"]).args(arguments);
        call
    }

    /// Runs [`Self::command`], and reads its report.
    pub fn curl(&self, allowed: &[&str], arguments: &[&str]) -> Fetched {
        self.fetched(self.command(allowed, arguments).ran())
    }

    /// Pairs a finished call with the requests in its report.
    pub fn fetched(&self, ran: Ran) -> Fetched {
        let report: Value = serde_json::from_str(&self.0.read("report.json")).unwrap();
        Fetched { ran, requests: report["requests"].as_array().unwrap().clone() }
    }
}

impl Fetched {
    /// Asserts how each request went: the name of the rule that denied it, or `ok`, or `failed`.
    #[track_caller]
    pub fn went(self, expected: &[&str]) -> Self {
        let outcome = |request: &Value| match request["denied"]["rule"].as_str() {
            Some(rule) => rule.to_owned(),
            None => if request["error"].is_null() { "ok" } else { "failed" }.into(),
        };
        assert_eq!(
            Vec::from_iter(self.requests.iter().map(outcome)),
            expected,
            "{:?}\n{:#?}",
            self.ran,
            self.requests
        );
        self
    }

    /// Asserts that the call's stderr contains `text`.
    #[track_caller]
    pub fn said(self, text: &str) -> Self {
        assert!(self.ran.stderr.contains(text), "no `{text}` in {:?}", self.ran);
        self
    }
}

/// Answers any request with the plain text `hello`.
pub fn hello(_: &Received) -> Vec<u8> {
    response("200 OK\r\nContent-Type: text/plain", "hello")
}

pub fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzEncoder::new(text.as_ref(), flate2::Compression::best())
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}
