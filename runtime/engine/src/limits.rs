//! The runtime's own bounds, beside those in a manifest. docs/running.md lists them for users.

use ampoule_admission::VerifiedImage;
use ampoule_admission::manifest::Limits;
use ampoule_base::{Size, Span};

/// How long a boot under KVM may take. A working KVM boots a guest in well under a second.
pub const KVM_BOOT: Span = Span::seconds(5);
/// How long a boot without KVM may take.
pub const EMULATED_BOOT: Span = Span::seconds(60);

/// The most files and folders in one call's input.
pub const INPUT_ENTRIES: usize = 10_000;
/// The most files and folders in one call's output.
pub const OUTPUT_FILES: usize = 1024;
/// How many folders deep a path under `/input` or `/output` may be.
pub const PATH_DEPTH: usize = 32;
/// The most bytes in a path under `/input` or `/output`.
pub const PATH_BYTES: usize = 1024;

/// How much of a VMM's console, and of its own messages, is read at all.
pub const LOG_READ: Size = Size::mib(1);
/// How much of the end of a VMM's console, and of its own messages, is kept to explain a failure.
pub const LOG_KEPT: Size = Size::kib(8);

/// The age at which a snapshot is replaced. Guests restored from one snapshot share their kernel's
/// secrets, such as its stack canary.
pub const SNAPSHOT_AGE: Span = Span::seconds(3600);
/// The size of the snapshot cache, unless `AMPOULE_SNAPSHOT_LIMIT` says otherwise.
pub const SNAPSHOT_CACHE: Size = Size::mib(1024);
/// How many snapshots one process keeps in memory.
pub const SNAPSHOTS_LOADED: usize = 8;
/// The most that a snapshot's record of the processor and the devices may take.
pub const DEVICE_STATE: Size = Size::mib(16);
/// The most that is read of a VMM's replies on its control socket.
pub const CONTROL_REPLIES: Size = Size::mib(1);

/// The age at which a pooled sandbox is replaced, so that idling never uses up its processor time.
pub const POOLED_AGE: Span = Span::seconds(600);

/// The most time that a preparation may take. A pool refills no other image meanwhile.
pub const PREPARATION_TIME: Span = Span::seconds(180);
/// The most that a preparation may print, on stdout and stderr together.
pub const PREPARATION_OUTPUT: Size = Size::kib(256);
/// The memory in which a pool keeps admitted images, unless its options say otherwise.
pub const IMAGE_CACHE: Size = Size::mib(2048);

/// The most shared host folders in one call. Each is a device, and the machine has few.
pub const SHARES: usize = 4;

/// The largest message to or from an MCP server. A call's output limit applies too.
pub const MCP_MESSAGE: Size = Size::mib(32);
/// The most JSON values in such a message.
pub const MCP_VALUES: usize = 200_000;
/// The most requests that an MCP server may make of its client during one call.
pub const MCP_REQUESTS: usize = 100;

/// The most that one module's compiled code may take in the cache.
pub const DERIVED_FILE: Size = Size::mib(512);

/// The size of a page. A tmpfs stores whole pages.
const PAGE: u64 = 4096;

/// Returns the size of the guest's `/output` for the output limit `limit`, with a spare page for
/// each file. The host counts exact bytes, so the guest only needs room for what the host would
/// accept.
pub(crate) fn output_room(limit: Size) -> u64 {
    limit.bytes() + PAGE * OUTPUT_FILES as u64
}

/// Returns the size of an `/input` that the tool may write to: room for the caller's files, each
/// with a spare page, and as much again as `/tmp` has.
pub(crate) fn workdir_room(limits: &Limits) -> u64 {
    let spare = PAGE * INPUT_ENTRIES as u64;
    limits.input.bytes().saturating_add(limits.tmp.bytes()).saturating_add(spare)
}

/// Returns the limits that apply when the caller sets none.
pub(crate) fn default_limits(image: &VerifiedImage) -> Limits {
    let ceiling = image.manifest().capabilities.limits;
    Limits { memory: whole_mebibytes(ceiling.memory), ..ceiling }
}

/// Rounds `memory` down to whole mebibytes, since no VMM sizes a machine more finely.
pub(crate) fn whole_mebibytes(memory: Size) -> Size {
    Size::mib(memory.bytes() >> 20)
}
