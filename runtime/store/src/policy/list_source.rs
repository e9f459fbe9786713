//! Fetches a revocation list from a file or a URL, and installs it.

use std::path::Path;

use ampoule_admission::limits;
use ampoule_admission::policy::{ListFault, ListUpdate};
use ampoule_base::files::{self, ReadError};

use super::HostPolicy;

/// Why a revocation list was not installed. The list that was installed stays in force.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ListSourceError {
    /// The file cannot be read.
    #[error(transparent)]
    File(#[from] ReadError),
    /// The download failed.
    #[cfg(feature = "remote")]
    #[error("cannot fetch the list: {0}")]
    Download(#[from] crate::download::RemoteError),
    /// The source is a URL, and this build lacks the `remote` feature.
    #[error("this build has no network code; download the list, and name the file")]
    NoNetwork,
    /// The policy refuses the list.
    #[error("refusing to install the list: {0}")]
    Refused(#[from] ListFault),
}

impl HostPolicy {
    /// Installs the revocation list at `source`, which is a file or an HTTP or HTTPS URL.
    pub fn install_revocation_list_from(
        &self,
        source: &Path,
    ) -> Result<ListUpdate, ListSourceError> {
        let is_url = |text: &&str| text.starts_with("https://") || text.starts_with("http://");
        let bundle = match source.to_str().filter(is_url) {
            #[cfg(feature = "remote")]
            Some(url) => crate::download::download(url, limits::BUNDLE)?,
            #[cfg(not(feature = "remote"))]
            Some(_) => return Err(ListSourceError::NoNetwork),
            None => files::read_text(source, limits::BUNDLE)?.into_bytes(),
        };
        Ok(self.install_revocation_list(&bundle)?)
    }
}
