//! The files that callers give to tools and get back from them.

mod inputs;
mod names;
mod outputs;
mod scratch;
mod storage;
mod upload;

pub use self::inputs::{MAX_NAMED_FILES, OpenInputs, Source, open_stored};
pub use self::names::open_checked_folder;
pub use self::outputs::{Kept, OutputFolder, check_output_folder};
pub use self::scratch::remove_abandoned_scratch;
pub use self::storage::{Storage, StoredFile};
pub use self::upload::Upload;
