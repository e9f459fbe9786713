//! A folder of advisories on a test's host, and scans against it.

use std::process::Command;

use serde_json::Value;

use super::{Host, SHARED};
use crate::advisories::{kernel_cve, osv};

/// A `[scan]` section under which only a critical finding refuses an image.
pub const SCAN_RULE: &str =
    "[scan]\nsigners = ['release']\nmax-age = '7d'\nmax-severity = 'high'\nunrated = 'allow'\n";

impl Host {
    /// Writes `feeds/`, which covers every component of a stock image and finds nothing open.
    pub fn write_feeds(&self) {
        self.publish(&kernel_cve("CVE-2026-0001", &["drivers/usb/core/hub.c"]));
        for (id, ecosystem) in
            [("TEST-1", "crates.io"), ("TEST-2", "Debian:12"), ("TEST-3", "Debian:13")]
        {
            self.publish(&osv(id, ecosystem, "another-package", "introduced 0"));
        }
    }

    /// Adds a record to `feeds/`, or replaces the one of the same name.
    pub fn publish(&self, record: &Value) {
        let id = record["id"].as_str().or(record["cveMetadata"]["cveId"].as_str()).unwrap();
        self.write(&format!("feeds/{id}.json"), record.to_string());
    }

    /// Returns a command that scans `image` against `feeds/`, and signs with the shared key.
    pub fn sign_scan(&self, image: &str) -> Command {
        let mut scan = self.xtask(&format!("scan {image} --advisories feeds --key"));
        scan.arg(SHARED.key());
        scan
    }
}

/// Returns the status that an OpenVEX document gives the advisory `id`, or `absent`.
pub fn vex_status<'a>(document: &'a Value, id: &str) -> &'a str {
    let mut statements = document["statements"].as_array().unwrap().iter();
    let statement = statements.find(|statement| statement["vulnerability"]["name"] == id);
    statement.map_or("absent", |statement| statement["status"].as_str().unwrap())
}
