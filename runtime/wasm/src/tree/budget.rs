//! Counts what an instance holds, as a guest kernel's memory and tmpfs mounts would.

use wasip1::ERRNO_NOSPC;

use super::contents::PAGE;
use crate::fault::{Fault, Stop};

const MAX_ENTRIES: u32 = 16_384;
/// The memory that is charged for each entry. It is more than a node and the longest name take.
const ENTRY_COST: u64 = 1024;

/// A folder that can be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Area {
    Tmp,
    Output,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Budget {
    pub memory_left: u64,
    pub areas: [Quota; 2],
}

#[derive(Debug, Clone, Default)]
pub(super) struct Quota {
    pub limit: u64,
    pub used: u64,
    pub entries: u32,
    /// Whether something did not fit, and nothing has been freed since.
    pub is_full: bool,
}

impl Budget {
    pub fn claim(&mut self, bytes: u64) -> Result<(), Stop> {
        self.memory_left = self.memory_left.checked_sub(bytes).ok_or(Stop::OutOfMemory)?;
        Ok(())
    }

    pub fn add_entry(&mut self, area: Area) -> Result<(), Fault> {
        self.require(area, self.areas[area as usize].entries < MAX_ENTRIES)?;
        self.claim(ENTRY_COST)?;
        self.areas[area as usize].entries += 1;
        Ok(())
    }

    pub fn remove_entry(&mut self, area: Area, length: u64) {
        self.release(area, round_up_to_page(length));
        self.areas[area as usize].entries -= 1;
        self.memory_left += ENTRY_COST;
    }

    pub fn resize(&mut self, area: Area, old: u64, new: u64) -> Result<(), Fault> {
        let old = round_up_to_page(old);
        let new = round_up_to_page(new);
        let quota = &self.areas[area as usize];
        if new < old {
            self.release(area, old - new);
        } else {
            self.require(area, new - old <= quota.limit.saturating_sub(quota.used))?;
            self.claim(new - old)?;
            self.areas[area as usize].used += new - old;
        }
        Ok(())
    }

    fn release(&mut self, area: Area, bytes: u64) {
        let quota = &mut self.areas[area as usize];
        quota.used -= bytes;
        quota.is_full = false;
        self.memory_left += bytes;
    }

    fn require(&mut self, area: Area, fits: bool) -> Result<(), Fault> {
        self.areas[area as usize].is_full |= !fits;
        if fits { Ok(()) } else { Err(ERRNO_NOSPC.into()) }
    }
}

/// Rounds a length in bytes up to whole pages.
fn round_up_to_page(length: u64) -> u64 {
    length.checked_next_multiple_of(PAGE as u64).unwrap_or(u64::MAX)
}
