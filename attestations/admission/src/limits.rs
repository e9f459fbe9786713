//! Every bound on what this crate reads. docs/formats.md lists them for operators.

use ampoule_base::Size;

pub const IMAGE: Size = Size::mib(128);
/// All of an image's members together.
pub const UNPACKED_IMAGE: Size = Size::mib(512);
pub const MANIFEST: Size = Size::kib(64);
/// The zstd window, as a power of two: the memory that unpacking needs.
pub const ZSTD_WINDOW_LOG: u32 = 23;

/// One Sigstore bundle, a revocation list included.
pub const BUNDLE: Size = Size::mib(1);
pub const BUNDLES_PER_IMAGE: usize = 64;

pub const TRUSTED_ROOT: Size = Size::mib(1);
pub const KEY_FILE: Size = Size::kib(16);
