//! Recognises the pictures that a model can be shown. It reads only their headers, since decoding one
//! is a job for a sandbox.

use imagesize::ImageType;

/// The largest picture that is shown, in bytes. It is five megabytes once encoded, which is the
/// most that common clients take.
pub const MAX_PICTURE_BYTES: u64 = 3_750_000;
/// The longest side of a picture that is shown. Model APIs reject a longer one, and with it the
/// whole conversation from then on.
pub const MAX_PICTURE_SIDE: usize = 8000;

/// A PNG, JPEG, GIF or WebP picture.
pub struct Picture {
    pub media_type: &'static str,
    /// Whether its header is whole, and it is within the limits.
    pub can_be_shown: bool,
}

impl Picture {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        // The library goes by fewer bytes, and would take text that starts with "GIF8" for a picture.
        let media_type = match imagesize::image_type(bytes).ok()? {
            ImageType::Png => "image/png",
            ImageType::Jpeg => "image/jpeg",
            ImageType::Gif if matches!(bytes.get(4..6)?, b"7a" | b"9a") => "image/gif",
            ImageType::Webp => "image/webp",
            _ => return None,
        };
        let sides = imagesize::blob_size(bytes).map(|size| [size.width, size.height]);
        let fits =
            sides.is_ok_and(|sides| sides.iter().all(|side| (1..=MAX_PICTURE_SIDE).contains(side)));
        Some(Self { media_type, can_be_shown: fits && bytes.len() as u64 <= MAX_PICTURE_BYTES })
    }
}
