//! Tests publishing releases and following them. Most use tiny images, which are signed but never boot.

mod following;
mod platforms;
mod publishing;
mod registry;
pub mod two_parties;

use ampoule_test_support::host::*;

/// Returns a party that has published revision 1 of `tools` at `address`.
fn publisher_of(address: &str, tools: &[&str]) -> Signatory {
    let publisher = Signatory::new();
    publish(&publisher, address, tools, 1).passes();
    publisher
}

/// Returns a command that publishes `revision` of `tools`.
fn publish(
    publisher: &Signatory,
    address: &str,
    tools: &[&str],
    revision: u32,
) -> std::process::Command {
    let mut command = publisher.xtask(&format!("publish {address}"));
    for tool in tools {
        publisher.tiny_image(tool, revision);
        command.arg(format!("{tool}-{revision}"));
    }
    command
}

/// Returns the path of the publisher's folder `release`.
fn folder_of(publisher: &Signatory) -> String {
    publisher.host.path("release").display().to_string()
}

/// Returns a host that follows `address` on the word of `publisher` alone.
fn follower_of(publisher: &Signatory, address: &str) -> Host {
    let host = Host::new();
    host.ampoule(&format!("follow {address} --publisher {}", publisher.named("a"))).passes();
    host
}
