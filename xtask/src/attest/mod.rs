//! Makes the statements about an image: its provenance, its SBOM, its audit and its kernel's files.

mod kernel_files;
pub mod provenance;
pub mod sbom;

use std::path::Path;

use ampoule_admission::archive::unpack_unverified;
use ampoule_admission::limits;
use ampoule_admission::manifest::Platform;
use ampoule_admission::statement::{Predicate, Statement};
use ampoule_base::Digest;
use ampoule_engine::BackendKind;
use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::audit::Requirements;
use crate::cache::Cache;
use crate::image::Plan;
use crate::image::architecture::BUILD_MACHINE;
use crate::recipe::Recipe;
use crate::recipe::cases::Cases;
use crate::{audit, process};

/// A build, from reading its inputs to the statements that are ready to sign.
pub struct Build {
    pub plan: Plan,
    cases: Cases,
    requirements: Requirements,
    /// The provenance. It is made as the inputs are read, so it describes the checkout as it was
    /// then.
    pub provenance: ampoule_admission::statement::Provenance,
}

impl Build {
    /// Reads and checks every input of the recipe's image, and builds nothing yet.
    pub fn prepare(checkout: &Path, recipe: Recipe) -> Result<Self> {
        if recipe.platform == Platform::WasiP1 {
            process::require_wasmtime()?;
        }
        // The cases come last, and another architecture's can run only in its QEMU.
        let foreign = recipe.platform.architecture().filter(|&own| own != BUILD_MACHINE);
        if let Some((qemu, architecture)) = BackendKind::named("qemu").zip(foreign) {
            qemu.locate(architecture)?;
        }
        let cases = Cases::read(&recipe)?;
        let requirements = Requirements::new(checkout, &recipe)?;
        let plan = Plan::new(checkout, recipe)?;
        Ok(Self { provenance: provenance::describe(checkout, &plan)?, plan, cases, requirements })
    }

    /// Audits and tests `image`, and returns the statements about it only if it passes.
    pub fn attest(mut self, cache: &Cache, image: &[u8]) -> Result<Vec<Statement>> {
        let contents = unpack_unverified(image)
            .map_err(|fault| anyhow::anyhow!("the image is unusable: {fault}"))?;
        let found =
            self.plan.root_disk(cache)?.map(|disk| disk.found()).transpose()?.unwrap_or_default();
        found.report();
        let audit = self.requirements.audit(&contents)?;
        audit::require_pass(&audit)?;
        self.cases.run(cache, image)?;

        let measurement = Digest::of(image);
        let sbom = sbom::describe(&self.plan, cache, measurement, &contents, &found)?;
        let kernel = self.plan.linux().map(|linux| kernel_files::describe(&linux.kernel, cache));
        let kernel_files = kernel.transpose()?.map(Predicate::KernelFiles);
        self.provenance.run_details.metadata.finished_on = Some(now());
        let predicates = [
            Predicate::Provenance(self.provenance.into()),
            Predicate::Sbom(sbom.into()),
            Predicate::Audit(audit),
        ];
        let statement = |predicate: &Predicate| {
            let statement = Statement::about_image(measurement, predicate);
            // A bundle holds its statement in base64, beside a signature and perhaps a certificate.
            let room = limits::BUNDLE.bytes() / 4 * 3 - (32 << 10);
            ensure!(
                statement.to_json().len() as u64 <= room,
                "the image's {} would be over a bundle's limit of {}; take fewer packages",
                predicate.kind(),
                limits::BUNDLE
            );
            Ok(statement)
        };
        predicates.iter().chain(&kernel_files).map(statement).collect()
    }
}

/// Returns the current time, in whole seconds.
pub fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}
