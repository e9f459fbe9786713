//! What an image holds, and whether a range from an advisory covers any of it.
//!
//! An [`Inventory`] lists the packages in an image under every name that an advisory might use for
//! them. A [`ComponentRange`] names a package and some of its versions.

mod age;
pub mod debian;
mod inventory;
mod names;
mod package;
mod range;
mod selector;
mod unmatched;
mod version_order;

pub use self::inventory::{Finding, Inventory};
pub use self::names::synonyms_of;
pub use self::package::{Package, Patch, property};
pub use self::range::ComponentRange;
