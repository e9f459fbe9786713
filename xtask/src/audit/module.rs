//! Audits a WebAssembly program by what it imports and exports.

use ampoule_base::text::excerpt;
use wasmparser::{Parser, Payload, TypeRef, Validator, WasmFeatures};

use super::Rule;

const WASI: &str = "wasi_snapshot_preview1";

pub(super) fn check(module: &[u8], mut report: impl FnMut(Rule, &str)) {
    if let Err(error) = examine(module, &mut report) {
        report(
            Rule::ValidModule,
            &format!("is not valid WebAssembly 2.0: {}", excerpt(error.message())),
        );
    }
}

fn examine(module: &[u8], report: &mut impl FnMut(Rule, &str)) -> wasmparser::Result<()> {
    Validator::new_with_features(WasmFeatures::WASM2).validate_all(module)?;
    let mut lacking = vec!["_start", "memory"];
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let import = import?;
                    if import.module != WASI || !matches!(import.ty, TypeRef::Func(_)) {
                        let name = excerpt(format!("{}.{}", import.module, import.name));
                        report(
                            Rule::ModuleImports,
                            &format!("imports {name}, which is no WASI function"),
                        );
                    }
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let name = export?.name;
                    lacking.retain(|required| *required != name);
                }
            }
            _ => {}
        }
    }
    lacking.iter().for_each(|name| report(Rule::ValidModule, &format!("exports no `{name}`")));
    Ok(())
}
