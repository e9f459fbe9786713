//! Tries a back end's program in the jail, without a guest.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use ampoule_admission::manifest::{Isolation, Limits};
use ampoule_base::text::printable;
use ampoule_base::{Architecture, Size, Span};
use ampoule_jail::{JailSpec, Program};

use super::role::Role;
use crate::{RunError, limits};

/// Starts `program` with only `--version`, in the jail of a back end that gives `isolation`, and returns
/// the line that has the version.
pub fn version_in_jail(
    program: &Program,
    architecture: Architecture,
    isolation: Isolation,
) -> Result<String, RunError> {
    let none = Size::new(0);
    let time = Span::seconds(1);
    let limits = Limits { time, memory: none, input: none, output: none, tmp: none, processes: 1 };
    let (output, output_end) = UnixStream::pair()?;
    let role = if isolation == Isolation::Gvisor { Role::UserSpaceKernel } else { Role::Boot };
    let mut spec = JailSpec::new(program, architecture, role.allowances(&limits, false, false));
    spec.arguments = vec!["--version".into()];
    spec.descriptors = vec![output_end.as_fd(); 3];
    let _process = ampoule_jail::start(spec)?;
    drop(output_end);

    output.set_read_timeout(Some(limits::EMULATED_BOOT.duration()))?;
    let mut text = Vec::new();
    output.take(limits::LOG_KEPT.bytes()).read_to_end(&mut text)?;
    // Some programs first complain of what the jail hides.
    let text = String::from_utf8_lossy(&text);
    let line = text.lines().find(|line| line.contains(" version ")).or(text.lines().next());
    Ok(printable(line.unwrap_or_default()))
}
