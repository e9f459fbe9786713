//! Uses every public path, field, variant, signature and trait of the release at commit 27f8f89.
//!
//! This folder compiles and passes unchanged at that commit, which a test under `--full` checks. So
//! if it stops compiling here, a released program has been broken: mend the code, never this test.
// The compiler does the checking, so most of what is here is never called.
#![allow(dead_code, drop_bounds, unused_qualifications)]
#![allow(clippy::extra_unused_lifetimes, clippy::type_complexity, clippy::unwrap_used)]

/// The type implements these traits.
macro_rules! implements {
    ($type:ty: $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            check::<$type>();
        };
    };
}

/// The struct has these public fields, and perhaps others.
macro_rules! has_fields {
    ($type:path { $($field:tt: $field_type:ty),+ $(,)? }) => {
        const _: fn(&$type) = |value| {
            $(let _: *const $field_type = &raw const value.$field;)+
        };
    };
}

/// The struct has exactly these fields, so a program can build it and take it apart.
macro_rules! is_struct {
    ($type:path { $($field:tt: $field_type:ty),+ $(,)? }) => {
        const _: fn($type) -> $type = |value| {
            type Struct = $type;
            Struct { $($field: identity::<$field_type>(value.$field)),+ }
        };
    };
}

/// The enum has these variants with exactly these fields, and perhaps other variants.
macro_rules! has_variants {
    ($type:path {
        $($variant:ident $(($($unnamed:ty),+))? $({ $($field:ident: $field_type:ty),+ })?),+ $(,)?
    }) => {
        const _: fn() = || {
            type Enum = $type;
            $(let _: fn() -> Enum = || {
                Enum::$variant $(($(any::<$unnamed>()),+))? $({ $($field: any::<$field_type>()),+ })?
            };)+
        };
    };
}

/// The enum has exactly these variants, so a program can match it with no wildcard.
macro_rules! is_enum {
    ($type:path { $($variant:ident $(($($unnamed:tt)+))? $({ $($named:tt)+ })?),+ $(,)? }) => {
        has_variants!($type { $($variant $(($($unnamed)+))? $({ $($named)+ })?),+ });
        const _: fn($type) = |value| {
            type Enum = $type;
            match value {
                $(Enum::$variant { .. })|+ => {}
            }
        };
    };
}

mod attestations;
mod behaviour;
mod names;
mod policy;
mod protocol;
mod runtime;
mod statements;
