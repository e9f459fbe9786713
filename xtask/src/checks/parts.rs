//! The parts of `test --full`. Each test is in exactly one, and each takes about an hour at most on
//! two processors.

/// A part of the full suite.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    /// What CI runs
    Usual,
    /// The other stock tools, and recipes of real packages
    Tools,
    /// Public MCP servers, and the two soaks
    Servers,
    /// The core suite with KVM, on Firecracker and on Debian 13
    Hosts,
    /// A second party's rebuilds, a release with two parties, and the released API
    Releases,
    /// A rebuild of every x86-64 and WebAssembly image from scratch
    Rebuilds,
    /// An install from git
    GitInstall,
    /// The tarball and the static runtime, and a rebuild of both
    Dist,
    /// The stock tools and other recipes for arm64, under emulation
    Arm64Images,
    /// The arm64 runtime in an emulated arm64 host, and what `dist` writes for it
    Arm64Host,
}

/// Each row is a part and its tests, as a nextest filterset. A test is in the first row that it
/// matches, and otherwise in [`Part::Usual`].
const SLOW: [(Part, &str); 9] = [
    (Part::Arm64Host, "test(arm64_host::)"),
    (Part::Arm64Images, "test(arm64::full_only_)"),
    (Part::GitInstall, "test(installing::from_scratch_cargo_install)"),
    (Part::Dist, "test(installing::from_scratch)"),
    (Part::Rebuilds, "test(reproducibility::every_image_)"),
    (Part::Releases, "test(/^heavy::(releasing|released_api|reproducibility)::/)"),
    (
        Part::Hosts,
        "test(/^heavy::(kvm_host|newer_host)::full_only_/) or test(passes_on_firecracker)",
    ),
    (Part::Servers, "test(soak::) or (package(ampoule-server) and test(full_only_))"),
    (Part::Tools, "test(full_only_)"),
];

impl Part {
    /// Returns the nextest filterset of this part's tests.
    pub fn filter(self) -> String {
        let earlier = SLOW.iter().take_while(|(part, _)| *part != self);
        let own = SLOW.iter().find(|(part, _)| *part == self).map_or("all()", |(_, own)| own);
        earlier.fold(format!("({own})"), |filter, (_, other)| format!("{filter} and not ({other})"))
    }
}
