//! `check`: the linters, and the tests that need no virtual machine.

use anyhow::Result;

use crate::checkout;
use crate::checks::{Checks, Depth};

pub fn run() -> Result<()> {
    let checks = Checks::prepare(&checkout::real()?)?;
    checks.lint()?;
    checks.run_tests(Depth::WithoutVms, &[], &[])
}
