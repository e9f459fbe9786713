//! Every bound on what this crate reads. docs/formats.md lists them for operators.

use ampoule_base::Size;

/// The largest image file, before it is unpacked. It bounds a root disk too, which is compressed
/// already.
pub const IMAGE: Size = Size::mib(2048);
/// The most that the files on a root disk may hold together.
pub const ROOT_CONTENTS: Size = Size::mib(4096);
/// The most files, folders and links on a root disk.
pub const ROOT_ENTRIES: usize = 250_000;
/// The most that an image's members may unpack to together, without its root disk.
pub const UNPACKED_IMAGE: Size = Size::mib(512);
/// The largest `manifest.json`.
pub const MANIFEST: Size = Size::kib(64);
/// The largest `manifest.json` of an MCP server, which holds its listing too.
pub const MCP_MANIFEST: Size = Size::mib(2);
/// The largest zstd window, as a power of two. It bounds the memory that unpacking needs.
pub const ZSTD_WINDOW_LOG: u32 = 23;

/// The largest Sigstore bundle. It applies to a revocation list too.
pub const BUNDLE: Size = Size::mib(1);
/// The most bundles that one image may have.
pub const BUNDLES_PER_IMAGE: usize = 64;

/// The most that a list of a kernel's files may unpack to.
pub const FILE_LIST: Size = Size::mib(16);

/// The largest Sigstore trusted root that a policy may name.
pub const TRUSTED_ROOT: Size = Size::mib(1);
/// The largest file that is read as a key.
pub const KEY_FILE: Size = Size::kib(16);
