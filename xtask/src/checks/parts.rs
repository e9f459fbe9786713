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
    /// An install from git, and each feature of the library by itself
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
    (Part::GitInstall, "test(/installing::from_scratch_(cargo_install|each_feature)/)"),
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

/// Returns the nextest filterset of the tests in the parts that `is_chosen` accepts.
pub fn filter(is_chosen: impl Fn(Part) -> bool) -> String {
    let usual = if is_chosen(Part::Usual) { "all()" } else { "none()" };
    // A row decides for its own tests, and leaves the others to the rows below it.
    SLOW.iter().rev().fold(usual.into(), |below, (part, own)| match (is_chosen(*part), &*below) {
        (true, "all()") | (false, "none()") => below,
        (true, _) => format!("({own} or {below})"),
        (false, _) => format!("({below} and not ({own}))"),
    })
}
