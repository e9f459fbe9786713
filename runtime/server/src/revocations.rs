//! Keeps a server's revocation list current.

use std::error::Error;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use ampoule_base::error::describe;

use crate::service::{Notice, Service};

const INTERVAL: Duration = Duration::from_secs(60);
/// How long the first try may delay the server's start, so that a source which answers at once
/// applies from the first call.
const FIRST_WAIT: Duration = Duration::from_millis(500);

/// Installs the list from `source` now, and again every minute for as long as the service exists.
/// A list that cannot be had leaves the installed one in force, until that expires.
pub(crate) fn follow(service: &Arc<Service>, source: PathBuf) -> io::Result<()> {
    // A slow download must not keep the service, and so its sandboxes, from being dropped.
    let home = service.home.clone();
    let policy_path = service.policy_path.clone();
    let on_notice = Arc::clone(&service.on_notice);
    let service = Arc::downgrade(service);

    let install = move || -> Result<_, Box<dyn Error>> {
        Ok(home.policy(Some(&policy_path))?.install_revocation_list_from(&source)?)
    };
    let warn = move |text| on_notice(Notice::Warning(text));
    let (tried, first_try) = mpsc::channel();
    thread::Builder::new().name("revocations".into()).spawn(move || {
        while service.strong_count() > 0 {
            match install() {
                Ok(update) => {
                    for entry in update.no_longer_revoked {
                        warn(format!("no longer revoked: {entry}"));
                    }
                }
                Err(error) => {
                    warn(format!("cannot renew the revocation list: {}", describe(&*error)))
                }
            }
            let _ = tried.send(());
            thread::sleep(INTERVAL);
        }
    })?;
    let _ = first_try.recv_timeout(FIRST_WAIT);
    Ok(())
}
