//! Tests that builders who share nothing but the sources build the same images from scratch.

use std::os::unix::process::CommandExt;
use std::process::Command;

use ampoule_test_support::host::*;

/// A builder with a checkout, cache, time zone, locale and umask of their own. When the tests run
/// as root, each is also another user, and not root.
pub struct IndependentBuilder {
    pub host: Host,
    user: u32,
    /// The time zone, the locale and the umask.
    settings: [&'static str; 3],
}

impl IndependentBuilder {
    pub fn new(user: u32, settings: [&'static str; 3]) -> Self {
        let host = Host::new();
        // Building the shared images first fills the build cache.
        let _ = SHARED.jq();
        host.become_a_checkout();
        host.copy(builder(), "ampoule-build");
        host.copy(
            ampoule_store::cache_folder().unwrap().join("build/downloads"),
            "cache/build/downloads",
        );
        Self { host, user, settings }
    }

    fn first() -> Self {
        Self::new(61_001, ["Pacific/Kiritimati", "tr_TR.UTF-8", "077"])
    }

    pub fn xtask(&self, words: &str) -> Command {
        let [zone, locale, umask] = self.settings;
        let mut build = self.host.command(self.host.path("ampoule-build"), words);
        build.env("TZ", zone).env("LC_ALL", locale).env("AMPOULE_CACHE", self.host.path("cache"));
        let mut build =
            wrapped(&["sh", "-c", &format!("umask {umask}; exec \"$@\""), "sh"], &build);
        if rustix::process::geteuid().is_root() {
            self.host.command("chown", &format!("-R {0}:{0} .", self.user)).passes();
            build
                .uid(self.user)
                .gid(self.user)
                .env("HOME", self.host.path(""))
                .env("PATH", "/usr/bin:/bin");
        }
        build
    }
}

#[test]
#[ignore = "compiles a kernel"]
fn a_two_of_three_policy_admits_jq_only_after_a_second_party_rebuilds_it() {
    let operator = Host::trusting();
    let rebuilder = IndependentBuilder::first();
    for party in ["second", "third"] {
        rebuilder.host.xtask(&format!("keygen {party}")).passes();
        operator
            .ampoule(&format!("trust add --name {party}"))
            .arg(rebuilder.host.path(party).join("ampoule.pub"))
            .passes();
    }
    operator.add_to_policy("[require]\nquorum = 2");
    rebuilder.host.copy(SHARED.jq(), "dist/jq");
    let call = || operator.run(rebuilder.host.path("dist/jq"), "", &["-n", "1"]);
    call().fails(126, "1 of the 2 parties");

    let rebuild = rebuilder
        .xtask("rebuild dist/jq --key second/ampoule.key")
        .fails(0, "has the inputs that the provenance lists");
    assert!(rebuild.stderr.contains("Built kernel in"), "{rebuild:?}");
    assert!(
        rebuild.stderr.contains("compiled the kernel files that the image lists"),
        "{rebuild:?}"
    );
    assert_eq!(call().passes().text(), "1\n");
}

#[test]
#[ignore = "compiles a kernel"]
fn a_rebuild_that_differs_names_the_input_and_the_file() {
    let host = Host::new();
    host.hello_recipe();
    host.build_hello().passes();
    let before = host.names_in("dist/hello");
    host.edit("hello/recipe.toml", "$CC", "$CC -O0");
    host.edit("hello/recipe.toml", "revision = 1", "revision = 2");

    let message =
        host.xtask("rebuild dist/hello --recipe hello/").fails(1, "so nothing was signed").stderr;
    for part in [
        "inputs differ",
        "- step tool-hello:",
        "- initrd /bin/hello:",
        "- manifest.json tool revision: 1 there, 2 here",
    ] {
        assert!(message.contains(part), "{part}: {message}");
    }
    assert!(!message.contains("- kernel") && !message.contains("- initrd /sbin"), "{message}");
    assert_eq!(host.names_in("dist/hello"), before);
}

#[test]
#[ignore = "compiles every image"]
fn every_image_rebuilds_to_the_same_measurement() {
    let mut tools = Host::new().names_in(checkout().join("tool-recipes").to_str().unwrap());
    tools.retain(|name| name != "libraries");
    let ours = Vec::from_iter(tools.iter().map(|tool| SHARED.stock(tool)));
    // The rebuilder's cache starts with downloads only, so each step runs there exactly once.
    let rebuilder = IndependentBuilder::new(61_002, ["America/St_Johns", "C", "002"]);
    let mut log = String::new();
    for (tool, ours) in tools.iter().zip(ours) {
        log += &rebuilder.xtask(&format!("build-image {tool} --unsigned")).passes().stderr;
        let [theirs, ours] = [&format!("dist/{tool}"), ours.to_str().unwrap()]
            .map(|folder| rebuilder.host.measurement(folder));
        assert_eq!(theirs, ours, "{tool}");
    }
    let builds = |step: &str| log.matches(&format!("Built {step} in ")).count();
    for step in
        ["kernel", "kernel-net", "kernel-ordinary", "kernel-share", "tool_runner", "tool-python"]
    {
        assert_eq!(builds(step), 1, "{step}");
    }
    // Three Linux tools share one build of zlib, and WebAssembly needs its own.
    assert_eq!(builds("library-zlib"), 2);
}
