//! The names of the files in an image folder.

/// The name of the image's file in an image folder.
pub const IMAGE_FILE: &str = "image.tar.zst";
/// The ending of a bundle's file name in an image folder.
pub const BUNDLE_SUFFIX: &str = ".sigstore.json";
