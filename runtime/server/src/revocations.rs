//! Keeps a server's revocation list current.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use ampoule_base::error::describe;

use crate::service::{Notice, Service};

const INTERVAL: Duration = Duration::from_secs(60);

/// Installs the list from `source` now, and again every minute for as long as the service exists.
/// A list that cannot be had leaves the installed one in force, until that expires.
pub(crate) fn follow(service: &Arc<Service>, source: PathBuf) -> io::Result<()> {
    // A slow download must not keep the service, and so its sandboxes, from being dropped.
    let home = service.home.clone();
    let policy_path = service.policy_path.clone();
    let on_notice = Arc::clone(&service.on_notice);
    let service = Arc::downgrade(service);

    let install = move || -> Result<_, Box<dyn Error>> {
        Ok(home.policy(policy_path.as_deref())?.install_revocation_list_from(&source)?)
    };
    let warn = move |text| on_notice(Notice::Warning(text));
    let renew = move || match install() {
        Ok(update) => {
            for entry in update.no_longer_revoked {
                warn(format!("no longer revoked: {entry}"));
            }
        }
        Err(error) => warn(format!("cannot renew the revocation list: {}", describe(&*error))),
    };
    renew();
    thread::Builder::new().name("revocations".into()).spawn(move || {
        loop {
            thread::sleep(INTERVAL);
            if service.strong_count() == 0 {
                break;
            }
            renew();
        }
    })?;
    Ok(())
}
