//! Keeps the statically linked program from loading the host's own C library.

use std::ffi::{c_char, c_int};

/// Makes glibc look up hosts and users only in the ways that are built into it. Otherwise it would
/// load the modules that `/etc/nsswitch.conf` names, and those of another glibc can crash it.
#[allow(unsafe_code)]
pub fn use_built_in_lookups() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both strings are static and end in a zero, and no other thread has started.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
