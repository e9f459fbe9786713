//! Who is calling, what they may do, and what they are using now.

mod entry;
mod file;
mod issuer;
mod parse;
mod places;
mod rate;
mod rights;
mod usage;

use std::sync::Arc;

pub use self::entry::Identity;
pub use self::file::CallersFile;
pub use self::issuer::{Issuer, KeySource};
pub use self::places::{Place, Places};
pub use self::rights::{Keeping, Rights};
pub use self::usage::{Usage, Usages};

/// An authenticated caller, with the rights that they had when their request came.
#[derive(Clone)]
pub struct Caller {
    /// The name by which their files and their limits are kept apart from others'.
    pub name: String,
    /// Their name in the call log.
    pub logged_as: String,
    /// Their name in the metrics. It is the operator's text, so the number of such names is bounded.
    pub label: String,
    pub rights: Arc<Rights>,
    pub usage: Arc<Usage>,
    /// The place of the request that this was made for, which all work on that request keeps taken.
    pub _place: Option<Arc<Place>>,
}
