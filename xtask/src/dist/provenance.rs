//! Makes the SLSA provenance of the files that `dist` writes, and checks it before it is signed.
//!
//! It states no time, so the same sources give the same statement.

use std::path::Path;

use ampoule_admission::statement::provenance::{
    BuildDefinition, Builder, Checkout, ExternalParameters, InternalParameters, RunDetails,
};
use ampoule_admission::statement::{Kind, Provenance, Resource, Statement};
use ampoule_base::Digest;
use anyhow::{Context, Result, ensure};

use crate::attest::provenance::builder_version;

/// The SLSA build type of these files, which docs/formats.md defines.
const BUILD_TYPE: &str = "urn:ampoule:dist:v1";
/// What follows a file's name in the name of its unsigned statement.
pub const STATEMENT_SUFFIX: &str = ".provenance.json";

/// Returns the provenance of a file that the scripts in `parameters` made from `inputs`.
pub fn describe(
    root: &Path,
    source: Checkout,
    parameters: InternalParameters,
    inputs: Vec<Resource>,
) -> Provenance {
    Provenance {
        build_definition: BuildDefinition {
            build_type: BUILD_TYPE.into(),
            external_parameters: ExternalParameters {
                tool: "ampoule".into(),
                source,
                recipe_source: None,
            },
            internal_parameters: parameters,
            resolved_dependencies: inputs,
        },
        run_details: RunDetails {
            builder: Builder { id: "urn:ampoule:builder".into(), version: builder_version(root) },
            ..RunDetails::default()
        },
    }
}

/// Returns the statement that the file `name`, with this digest, has `provenance`.
pub fn statement(name: &str, digest: Digest, provenance: &Provenance) -> Statement {
    Statement::new(Resource::new(name, digest), Kind::Provenance.predicate_type(), provenance)
}

/// Reads the statement that `dist` wrote about the file `name`, and fails if it is anything else.
pub fn read_statement(json: &[u8], name: &str, digest: Digest) -> Result<Statement> {
    let found = Statement::from_json(json).filter(|found| found.kind() == Some(Kind::Provenance));
    let found = found.filter(|found| found.predicate["buildDefinition"]["buildType"] == BUILD_TYPE);
    let found = found.context("its statement is not the provenance that `dist` writes")?;
    ensure!(
        found.subject == [Resource::new(name, digest)],
        "its statement is about another file; run `cargo xtask dist` again"
    );
    Ok(found)
}
