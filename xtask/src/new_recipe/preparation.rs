//! Writes a new recipe's `[prepare]`, which has only work that the tool would do first anyway.

use std::path::Path;

use toml::Value;

use crate::recipe::Interpreter;

const COMMENT: &str =
    "# What a server does before a call arrives. It must not read arguments, stdin or /input.";

/// Returns the table for an MCP server, which is started and greeted whatever it is written in.
pub fn for_server(program: &str) -> String {
    let hook =
        Interpreter::of(program).map(|interpreter| format!("{} = \"\"\n", interpreter.key()));
    format!(
        "\n# The server is started and greeted before a call arrives.\n[prepare]\n{}",
        hook.unwrap_or_default()
    )
}

/// Returns the table for a script, if Ampoule can prepare its interpreter.
pub fn for_script(program: &str, script: &Path, text: &str) -> Option<String> {
    let interpreter = Interpreter::of(program)?;
    let modules = match interpreter {
        Interpreter::Python => leading_imports(text, script.file_stem()?.to_str()?),
        Interpreter::Node => leading_requires(text),
    };
    let code = Value::from(modules.join("; "));
    Some(format!("\n{COMMENT}\n[prepare]\n{} = {code}\nvariables = [\"TZ\"]\n", interpreter.key()))
}

/// Returns an `import` for each module that a Python script loads before it does anything else.
fn leading_imports(text: &str, own_name: &str) -> Vec<String> {
    let mut imports = Vec::new();
    // A docstring or a list of names in brackets is passed over, up to this.
    let mut awaited = None;
    for line in text.lines() {
        if let Some(end) = awaited {
            awaited = awaited.filter(|_| !line.contains(end));
            continue;
        }
        if let Some(quotes) = ["\"\"\"", "'''"].into_iter().find(|quotes| line.starts_with(quotes))
        {
            awaited = Some(quotes).filter(|_| line.matches(quotes).count() == 1);
            continue;
        }
        let code = line.split('#').next().unwrap_or_default().trim_end();
        let modules = match code.split_once(' ') {
            _ if code.is_empty() => continue,
            Some(("import", modules)) => modules,
            Some(("from", rest)) => rest.split_whitespace().next().unwrap_or_default(),
            _ => break,
        };
        awaited = (code.contains('(') && !code.contains(')')).then_some(")");
        let names =
            Vec::from_iter(modules.split(',').filter_map(|one| one.split_whitespace().next()));
        let is_plain = |name: &&str| {
            name.split('.').next().is_some_and(|top| !top.is_empty() && top != own_name)
                && name.chars().all(|c| c.is_alphanumeric() || "._".contains(c))
        };
        if code.contains([';', '\\']) || !names.iter().all(is_plain) {
            break;
        }
        imports.extend(
            names.iter().filter(|name| **name != "__future__").map(|name| format!("import {name}")),
        );
    }
    imports
}

/// Returns a `require` for each package that a CommonJS script loads before it does anything else.
fn leading_requires(text: &str) -> Vec<String> {
    let says_nothing = |line: &&str| {
        line.is_empty()
            || ["#!", "//", "/*", "*"].iter().any(|start| line.starts_with(start))
            || line.contains("use strict")
    };
    let package = |line: &str| {
        let (declaration, rest) = line.split_once("= require(")?;
        let name = rest
            .trim_end_matches(';')
            .strip_suffix(')')?
            .strip_prefix(['"', '\''])?
            .strip_suffix(['"', '\''])?;
        let is_declaration =
            ["const ", "let ", "var "].iter().any(|start| declaration.starts_with(start));
        let is_package = !name.starts_with(['.', '/']) && !name.contains(['"', '\'', '\\']);
        (is_declaration && is_package).then(|| format!("require('{name}')"))
    };
    text.lines().map(str::trim).filter(|line| !says_nothing(line)).map_while(package).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_script_loads_before_its_first_statement_is_prepared() {
        let python = "#!/usr/bin/env python3\r\n\"\"\"Sums.\r\nimport not_this\r\n\"\"\"\r\n\
            from __future__ import annotations\nimport os, numpy as np  # both\n\n\
            from pandas.api import (\n    types,\n)\nos.environ['A'] = '1'\nimport matplotlib\n";
        assert_eq!(
            leading_imports(python, "sums"),
            ["import os", "import numpy", "import pandas.api"]
        );
        assert_eq!(
            leading_imports("import os\nfrom . import near\nimport re\n", "sums"),
            ["import os"]
        );
        assert_eq!(leading_imports("import os; os.chdir('/')\nimport re\n", "sums"), [""; 0]);

        let node = "'use strict';\n// Sums.\nconst { sum } = require(\"lodash\");\nlet fs = require('fs')\n\
            const near = require('./near');\nconst yaml = require('yaml');\n";
        assert_eq!(leading_requires(node), ["require('lodash')", "require('fs')"]);
    }
}
