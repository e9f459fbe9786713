//! The one byte stream to the host.

use std::fs::File;
use std::io;
use std::time::Duration;

use ampoule_protocol::{Frame, FromGuest, FromHost, VSOCK_PORT, VSOCK_SWITCH};

use crate::sys;

const SERIAL_PORT: &str = "/dev/vport0p1";

/// Connects to the host, over vsock or the virtio serial port.
pub fn open() -> io::Result<File> {
    if is_vsock() {
        return sys::connect_to_host(VSOCK_PORT);
    }
    // The driver adds the port a moment after boot. The host's boot deadline bounds this wait.
    loop {
        match File::options().read(true).write(true).open(SERIAL_PORT) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                std::thread::sleep(Duration::from_millis(1));
            }
            opened => return opened,
        }
    }
}

/// Says that the guest is armed, and returns a call's first frame. The host takes its snapshot
/// during this wait.
pub fn await_call(channel: &mut File) -> io::Result<FromHost> {
    FromGuest::Armed.write_to(channel)?;
    loop {
        match FromHost::read_from(channel) {
            Ok(FromHost::Wake) => FromGuest::Armed.write_to(channel)?,
            // A warm-up may end before it has read these.
            Ok(FromHost::Stdin(_) | FromHost::StdinEnd) => {}
            // A restore resets every vsock connection.
            Err(_) if is_vsock() => *channel = open()?,
            first => return first,
        }
    }
}

/// Returns whether the kernel command line asks for vsock. The kernel hands PID 1 the arguments
/// that it does not know, as its environment.
fn is_vsock() -> bool {
    std::env::var_os(VSOCK_SWITCH).is_some()
}
