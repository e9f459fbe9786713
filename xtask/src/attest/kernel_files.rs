//! States which of a kernel's source files were compiled, so that a scan can rule out the flaws in
//! the rest.

use ampoule_admission::statement::KernelFiles;
use ampoule_admission::statement::kernel_files::FileList;
use anyhow::Result;

use crate::cache::Cache;
use crate::image::compress;
use crate::image::kernel::KernelPlan;
use crate::steps::Runner;
use crate::steps::tree::read_output;

/// Returns the lists of files for the kernel that `plan` builds.
pub fn describe(plan: &KernelPlan, cache: &Cache) -> Result<KernelFiles> {
    let output = Runner::new(cache).output_of(&plan.list_files)?;
    let list = |name| {
        anyhow::Ok(FileList::from_compressed(&compress(cache, &read_output(&output, name)?)?))
    };
    Ok(KernelFiles::new(list("compiled")?, list("not-compiled")?))
}
