//! Packages from a loopback npm registry that wants a token.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Command;
use std::sync::{Arc, Mutex};

use ampoule_test_support::advisories::osv;
use ampoule_test_support::host::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha512};

use super::*;
use crate::retries::Faults;
use crate::vendoring::assert_same_image_offline;

struct Registry {
    server: Server,
    /// Each package's document and each tarball, by the path of its address.
    files: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Registry {
    fn new(host: &Host) -> Self {
        Self::with_faults(host, None)
    }

    fn with_faults(host: &Host, faults: Option<Faults>) -> Self {
        let files = Arc::<Mutex<BTreeMap<String, Vec<u8>>>>::default();
        let served = files.clone();
        let server = Server::http(move |request| {
            let answer = match served.lock().unwrap().get(&request.path().replace("%2f", "/")) {
                _ if request.header("authorization") != Some("Bearer s3cret") => {
                    response("401 Unauthorized", "")
                }
                Some(file) => response("200 OK\r\nCache-Control: no-store", file),
                None => response("404 Not Found", ""),
            };
            faults.iter().fold(answer, |answer, faults| faults.apply(request, answer))
        });
        host.write(
            "npmrc",
            format!(
                "registry=http://{0}/\n//{0}/:_authToken=s3cret\ncache={1}\n",
                server.authority,
                host.path("npm").display()
            ),
        );
        Self { server, files }
    }

    fn publish(&self, mut manifest: Value, files: &[(&str, &str)]) {
        let text = manifest.to_string();
        let named: Vec<_> = files
            .iter()
            .chain(&[("package.json", &*text)])
            .map(|(name, text)| (format!("package/{name}"), text.to_string()))
            .collect();
        let mut tarball = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        tarball
            .write_all(
                &ampoule_admission::sign::tar(
                    named.iter().map(|(name, text)| (&**name, text.as_bytes())),
                )
                .unwrap(),
            )
            .unwrap();
        let tarball = tarball.finish().unwrap();

        let [name, version] =
            ["name", "version"].map(|field| manifest[field].as_str().unwrap().to_owned());
        let path = format!("/{name}/-/{version}.tgz");
        let integrity = format!("sha512-{}", BASE64_STANDARD.encode(Sha512::digest(&tarball)));
        manifest["dist"] = json!({ "tarball": self.server.url(&path), "integrity": integrity });
        let mut files = self.files.lock().unwrap();
        let document =
            files.entry(format!("/{name}")).or_insert(json!({ "name": name }).to_string().into());
        let mut parsed: Value = serde_json::from_slice(document).unwrap();
        parsed["versions"][&version] = manifest;
        parsed["dist-tags"]["latest"] = version.into();
        *document = parsed.to_string().into();
        files.insert(path, tarball);
    }
}

fn with_registry<'a>(host: &Host, command: &'a mut Command) -> &'a mut Command {
    command
        .env("NPM_CONFIG_USERCONFIG", host.path("npmrc"))
        .env_remove("NPM_CONFIG_REGISTRY")
        .env_remove("npm_config_registry")
}

#[test]
#[ignore = "needs npm, and asks Debian's archive for Node.js"]
fn a_package_with_no_build_for_arm64_is_named() {
    let host = Host::new();
    let registry = Registry::new(&host);
    registry.publish(json!({ "name": "for-x64", "version": "1.0.0", "cpu": ["x64"] }), &[]);
    let parts = json!({ "for-x64": "1" });
    registry
        .publish(json!({ "name": "fast", "version": "2.0.0", "optionalDependencies": parts }), &[]);
    let lock = |package: &str| {
        let packages = format!("npm = {{ packages = ['{package}'] }}");
        host.write("tool/recipe.toml", crate::arm64::recipe_for_arm64("nodejs", &packages));
        with_registry(&host, &mut host.xtask("lock tool/")).ran()
    };
    lock("for-x64").ended(1, "the npm package for-x64 1.0.0 has no build for arm64");
    lock("fast").ended(0, "the npm package fast 2.0.0 has no binary for arm64");
}

#[test]
#[ignore = "needs npm, and asks Debian's archive for Node.js"]
fn a_packages_command_becomes_an_image_that_can_be_scanned_revoked_and_updated() {
    let host = new_host();
    let registry = Registry::new(&host);
    let xtask = |words: &str| with_registry(&host, &mut host.xtask(words)).ran();
    let marked = |code: &str| format!("{code} // {}", unique(&host));
    let trap = json!({ "postinstall": format!("touch {}", host.path("ran").display()) });
    registry.publish(
        json!({ "name": "@acme/words", "version": "1.0.0", "scripts": trap }),
        &[("index.js", &marked("exports.word = 'hello'"))],
    );
    registry.publish(json!({ "name": "for-windows", "version": "1.0.0", "os": ["win32"] }), &[]);
    // npm saves this one under the same file name.
    registry.publish(json!({ "name": "acme-words", "version": "1.0.0" }), &[]);
    registry.publish(json!({ "name": "needs-c", "version": "1.0.0" }), &[("binding.gyp", "{}")]);
    registry.publish(
        json!({
            "name": "greet", "version": "2.0.0", "bin": { "say-hello": "./cli.js" },
            "dependencies": { "@acme/words": "^1", "acme-words": "1" }, "optionalDependencies": { "for-windows": "1" },
        }),
        &[(
            "cli.js",
            &marked(
                "#!/usr/bin/env node\r\nconsole.log(require('@acme/words').word, process.argv[2])",
            ),
        )],
    );

    let in_git = json!({ "other": format!("git+file://{}", host.path("other").display()) });
    registry
        .publish(json!({ "name": "needs-git", "version": "1.0.0", "dependencies": in_git }), &[]);
    xtask("new-recipe g --npm needs-git --out mine").ended(1, "lets npm start no program");
    xtask("new-recipe c --npm needs-c --out mine").ended(1, "needs-c 1.0.0 needs compiling");
    xtask("new-recipe hello --npm greet --out mine")
        .ended(0, "the install scripts of: @acme/words");
    let lock = host.read("mine/hello/recipe.lock");
    assert!(
        ["127.0.0.1", "s3cret", "for-windows"].iter().all(|text| !lock.contains(text))
            && !host.path("ran").exists()
    );

    with_registry(&host, &mut build(&host, "hello")).passes();
    for tier in TIERS {
        assert_eq!(
            host.ampoule(&format!("run dist/hello {tier} -- you")).passes().text(),
            "hello you\n"
        );
    }
    assert!(sbom_of(&host, "hello").contains("pkg:npm/%40acme/words@1.0.0"));
    assert_revocable(&host, "hello", &["pkg:npm/%40acme/words < 1.1.0", "@acme/words < 1.1.0"]);
    host.publish(&osv("GHSA-2222-3333-4444", "npm", "@acme/words", "introduced 0, fixed 1.1.0"));
    let scan = host.xtask("scan dist/hello --advisories feeds --json").passes().json();
    assert_eq!(vex_status(&scan, "GHSA-2222-3333-4444"), "affected");

    registry.publish(
        json!({ "name": "@acme/words", "version": "1.1.0" }),
        &[("index.js", &marked("exports.word = 'hi'"))],
    );
    assert!(xtask("outdated mine/hello").text().contains("@acme/words 1.0.0 -> 1.1.0"));
    assert!(
        xtask("update mine/hello").ended(0, "").text().contains("@acme/words (npm) 1.0.0 -> 1.1.0")
    );

    // Another host has only the lock, and its registry has changed a file.
    forget_download(&registry.files.lock().unwrap()["/@acme/words/-/1.1.0.tgz"]);
    std::fs::remove_dir_all(host.path("npm")).unwrap();
    registry.publish(json!({ "name": "@acme/words", "version": "1.1.0" }), &[("index.js", "evil")]);
    with_registry(&host, &mut build(&host, "hello")).fails(1, "has the wrong digest");
    host.write("mine/hello/recipe.lock", lock.replace("\"1.0.0\"", "\"1.1.0\""));
    with_registry(&host, &mut build(&host, "hello")).fails(1, "says that it is @acme/words 1.0.0");
    host.edit("mine/hello/recipe.lock", "node_modules/greet", "node_modules/../../etc");
    build(&host, "hello").fails(1, "is not located where a package of that name");
}

#[test]
#[ignore = "needs npm, and asks Debian's archive for Node.js"]
fn full_only_a_script_keeps_the_versions_of_its_projects_lock() {
    let host = new_host();
    let registry = Registry::new(&host);
    let publish = |version: &str| {
        registry.publish(
            json!({ "name": "words", "version": version }),
            &[("index.js", &format!("exports.version = '{version}'"))],
        )
    };
    publish("1.0.0");
    host.write("project/package.json", json!({ "dependencies": { "words": "^1" } }).to_string());
    host.write("project/main.mjs", "import { version } from 'words'; console.log(version)");
    with_registry(
        &host,
        &mut host.command("npm", "install --package-lock-only --no-audit --prefix project"),
    )
    .passes();
    publish("1.1.0");
    let mut new = host.xtask(
        "new-recipe main --npm project/package-lock.json --script project/main.mjs --out mine",
    );
    with_registry(&host, &mut new).passes();
    build(&host, "main").passes();
    assert_eq!(host.ampoule("run dist/main --backend gvisor").passes().text(), "1.0.0\n");
}

#[test]
#[ignore = "needs npm, and asks Debian's archive for Node.js"]
fn full_only_packages_come_from_a_failing_registry_and_later_from_a_vendored_folder() {
    let host = new_host();
    let registry = Registry::with_faults(&host, Some(Faults::default()));
    // Each failure then reaches the builder, which is not so when npm tries again by itself.
    host.write("npmrc", host.read("npmrc") + "fetch-retries=0\n");
    registry.publish(
        json!({ "name": "greet", "version": "1.0.0", "bin": { "greet": "cli.js" } }),
        &[("cli.js", &format!("#!/usr/bin/env node\n// {}", unique(&host)))],
    );
    with_registry(&host, &mut host.xtask("new-recipe hello --npm greet --out mine")).passes();
    build(&host, "hello").passes();
    host.xtask("vendor mine/hello --to saved").passes();
    assert_same_image_offline(&host, "hello");
}
