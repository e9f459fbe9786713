//! Lists a service's tools, and finds out whether any of them starts.

use std::sync::Arc;

use ampoule_admission::ToolName;
use ampoule_store::{ImageRef, Selector};

use crate::ServerError;
use crate::callers::Caller;
use crate::failure::Failure;
use crate::service::Service;
use crate::tools::{Listing, OfferedTool};

impl Service {
    /// Returns the tools under the policy as it is now, or fails for whatever would stop every call.
    pub(crate) fn listing(&self) -> Result<Listing<'_>, Failure> {
        Ok(Listing { list: &self.tools, home: &self.home, pool: &self.pool, policy: self.check()? })
    }

    /// Lists the tools that `caller` may run now.
    pub(crate) fn tools_of(&self, caller: &Caller) -> Result<Vec<Arc<OfferedTool>>, Failure> {
        let listing = self.listing()?;
        let mut names = listing.names()?;
        names.retain(|name| caller.rights.has_tool(name));
        Ok(listing.offers(&names).into_iter().filter_map(|(_, offer)| offer.ok()).collect())
    }

    /// Judges every tool, warns of each that is not offered, and returns the names of the others.
    pub(crate) fn survey(&self) -> Result<Vec<ToolName>, Failure> {
        let listing = self.listing()?;
        let offered = listing.offers(&listing.names()?).into_iter().filter_map(|(name, offer)| {
            let refusal = offer
                .inspect_err(|cause| self.warn(format_args!("{name} is not offered: {cause}")));
            refusal.is_ok().then_some(name)
        });
        let offered = offered.collect();
        self.report_snapshots();
        Ok(offered)
    }

    /// Tries the offered tools until one starts. Fails if there are some, and none does.
    pub(crate) fn start_any_tool(&self) -> Result<(), ServerError> {
        let Ok(listing) = self.listing() else { return Ok(()) };
        let names = listing.names().unwrap_or_default();
        let mut offered = names.iter().filter(|name| listing.is_offered(name)).peekable();
        match offered.peek().is_none() || offered.any(|name| self.start_tool(name, false)) {
            true => Ok(()),
            false => Err(ServerError::NoToolStarts),
        }
    }

    /// Starts a sandbox for the tool `name`, or all that the pool `keeps` ready, and returns whether
    /// that worked.
    pub(crate) fn start_tool(&self, name: &ToolName, keeps: bool) -> bool {
        let image = ImageRef::Stored(name.clone(), Selector::Current);
        let started = if keeps { self.pool.prepare(&image) } else { self.pool.try_boot(&image) };
        let fault = started
            .err()
            .map(|error| format!("{name} does not start: {}", Failure::from(error).message()));
        let has_started = fault.is_none();
        self.tools.note_start(name, has_started);
        self.report(&format!("tool {name}"), fault);
        has_started
    }
}
