//! Names that are safe in a path, a command line and a log.

use std::fmt;
use std::str::FromStr;

use ampoule_base::InvalidValue;
use unicode_normalization::UnicodeNormalization;

/// Defines a name of up to 64 characters that pass `$allowed`. The first is a letter or a digit.
macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $allowed:expr, $expected:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(String);

        impl $type {
            /// Returns the name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $type {
            type Err = InvalidValue;

            fn from_str(text: &str) -> Result<Self, InvalidValue> {
                // An accent can be typed in two ways that look the same.
                let name: String = text.trim().nfc().collect();
                let starts_well = name.starts_with(char::is_alphanumeric);
                if !starts_well || name.chars().count() > 64 || !name.chars().all($allowed) {
                    return Err(InvalidValue::new(text, $expected));
                }
                Ok(Self(name))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        ampoule_base::serde_as_text!($type);
    };
}

name!(
    /// The name of a tool, and of its image.
    ToolName,
    |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_'),
    "a tool name: up to 64 of a-z, 0-9, - and _, starting with a letter or digit"
);

name!(
    /// The name of a party in a policy.
    SignerName,
    |c| c.is_alphanumeric() || "-_.@ ".contains(c),
    "a signer name: up to 64 letters, digits, spaces and -_.@, starting with a letter or digit"
);
