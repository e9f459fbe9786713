//! Which HTTP requests may leave a guest. Manifests, policies and calls share one kind of rule.

mod rule;
mod target;

pub use self::rule::EgressRule;
pub use self::target::{Origin, Target};
