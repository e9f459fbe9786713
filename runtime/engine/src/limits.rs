//! The runtime's own bounds, beside those in a manifest. docs/running.md lists them for users.

use ampoule_admission::VerifiedImage;
use ampoule_admission::manifest::Limits;
use ampoule_base::{Size, Span};

/// A working KVM boots a guest in well under a second.
pub const KVM_BOOT: Span = Span::seconds(5);
pub const EMULATED_BOOT: Span = Span::seconds(60);

/// Files and folders in one call's input.
pub const INPUT_ENTRIES: usize = 10_000;
pub const OUTPUT_FILES: usize = 1024;
/// Of a path under `/input` or `/output`.
pub const PATH_DEPTH: usize = 32;
pub const PATH_BYTES: usize = 1024;

/// How much of a VMM's console, and of its own messages, is read at all.
pub const LOG_READ: Size = Size::mib(1);
/// How much of the end of each is kept, to explain a failure.
pub const LOG_KEPT: Size = Size::kib(8);

/// Guests restored from one snapshot share their kernel's secrets, such as its stack canary.
pub const SNAPSHOT_AGE: Span = Span::seconds(3600);
/// The snapshot cache, unless `AMPOULE_SNAPSHOT_LIMIT` says otherwise.
pub const SNAPSHOT_CACHE: Size = Size::mib(1024);
/// How many snapshots one process keeps in memory.
pub const SNAPSHOTS_LOADED: usize = 8;
/// A snapshot's processor and devices.
pub const DEVICE_STATE: Size = Size::mib(16);
/// All that a VMM says over its control socket.
pub const CONTROL_REPLIES: Size = Size::mib(1);

/// A pooled machine is replaced at this age, so that idling never uses up its processor time.
pub const POOLED_AGE: Span = Span::seconds(600);

/// Host folders in one call. Each is a device, and the machine has few.
pub const SHARES: usize = 4;

/// One module's compiled code, in the cache.
pub const DERIVED_FILE: Size = Size::mib(512);

/// A tmpfs stores whole pages.
const PAGE: u64 = 4096;

/// The host counts exact bytes; the guest only needs room for what it would accept.
pub(crate) fn output_room(limit: Size) -> u64 {
    limit.bytes() + PAGE * OUTPUT_FILES as u64
}

/// Returns the limits that apply when the caller sets none.
pub(crate) fn usual_limits(image: &VerifiedImage) -> Limits {
    let ceiling = image.manifest().capabilities.limits;
    Limits { memory: whole_mebibytes(ceiling.memory), ..ceiling }
}

/// No VMM sizes a machine more finely.
pub(crate) fn whole_mebibytes(memory: Size) -> Size {
    Size::mib(memory.bytes() >> 20)
}
