//! The files by which an MCP server's Python and Node.js reach the gateway, whichever HTTP client it
//! uses. They are a convenience: a server that evades them has no network at all.

use std::collections::BTreeMap;

use ampoule_protocol::{GATEWAY_CERTIFICATE, PROXY_ADDRESS};

use super::initrd::{DATA_MODE, Files};

const FOLDER: &str = "/etc/ampoule";
const FOR_NODE: &str = "to-gateway.cjs";

pub fn files() -> Files {
    let sources = [
        (FOR_NODE, include_str!("to-gateway.cjs")),
        ("sitecustomize.py", include_str!("sitecustomize.py")),
    ];
    let file = |(name, source): (&str, &str)| {
        let text = source
            .replace("PROXY_ADDRESS", PROXY_ADDRESS)
            .replace("GATEWAY_CERTIFICATE", GATEWAY_CERTIFICATE);
        (format!("{FOLDER}/{name}"), (DATA_MODE, text.into()))
    };
    sources.map(file).into()
}

/// Has both interpreters load those files, and keeps what the recipe sets for them.
pub fn add_to_environment(environment: &mut BTreeMap<String, String>) {
    for (name, own, separator) in [
        ("NODE_OPTIONS", format!("--require={FOLDER}/{FOR_NODE}"), ' '),
        ("PYTHONPATH", FOLDER.into(), ':'),
    ] {
        let rest =
            environment.get(name).map(|rest| format!("{separator}{rest}")).unwrap_or_default();
        environment.insert(name.into(), own + &rest);
    }
}
