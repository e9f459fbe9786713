//! Wheels from a loopback index that wants a password, and from the real one.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};

use ampoule_base::Digest;
use ampoule_test_support::advisories::osv;
use ampoule_test_support::host::*;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::retries::Faults;
use crate::vendoring::assert_same_image_offline;

const LOGIN: &str = "alice:s3cret";

/// A package index in the form of PEP 503.
struct Index {
    server: Server,
    files: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Index {
    fn new() -> Self {
        Self::with_faults(None)
    }

    fn with_faults(faults: Option<Faults>) -> Self {
        let files = Arc::<Mutex<BTreeMap<String, Vec<u8>>>>::default();
        let served = files.clone();
        let server = Server::http(move |request| {
            let files = served.lock().unwrap();
            let [kind, name] =
                [1, 2].map(|at| request.path().split('/').nth(at).unwrap_or_default());
            let link = |(file, contents): (&String, &Vec<u8>)| {
                format!("<a href='/files/{file}#sha256={}'>{file}</a>", Digest::of(contents).hex())
            };
            let of_project = files
                .iter()
                .filter(|(file, _)| file.replace('_', "-").starts_with(&format!("{name}-")));
            let answer = match (kind, files.get(name)) {
                _ if request.header("authorization")
                    != Some(&format!("Basic {}", BASE64_STANDARD.encode(LOGIN))) =>
                {
                    response("401 Unauthorized", "")
                }
                ("simple", _) => response(
                    "200 OK\r\nContent-Type: text/html",
                    of_project.map(link).collect::<String>(),
                ),
                (_, Some(file)) => response("200 OK", file),
                _ => response("404 Not Found", ""),
            };
            faults.iter().fold(answer, |answer, faults| faults.apply(request, answer))
        });
        Self { server, files }
    }

    fn publish(&self, name: &str, version: &str, metadata: &str, files: &[(&str, &str)]) {
        let information = format!("{name}-{version}.dist-info");
        let own = [
            (
                format!("{information}/METADATA"),
                format!("Metadata-Version: 2.4\nName: {name}\nVersion: {version}\n{metadata}\n"),
            ),
            (
                format!("{information}/WHEEL"),
                "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into(),
            ),
        ];
        let given =
            files.iter().map(|(path, text)| (path.replace("INFO", &information), text.to_string()));
        let mut wheel = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (path, text) in given.chain(own) {
            wheel.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
            wheel.write_all(text.as_bytes()).unwrap();
        }
        let file = format!("{name}-{version}-py3-none-any.whl");
        self.files.lock().unwrap().insert(file, wheel.finish().unwrap().into_inner());
    }

    /// Gives `command` this index in pip's own variable.
    fn use_in<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("PIP_INDEX_URL", format!("http://{LOGIN}@{}/simple", self.server.authority))
    }
}

#[test]
#[ignore = "asks Debian's archive for Python"]
fn a_package_with_no_wheel_for_arm64_is_named() {
    let host = Host::new();
    let index = Index::new();
    let wheel = "narrow-1.0-py3-none-manylinux_2_17_x86_64.whl";
    index.files.lock().unwrap().insert(wheel.into(), "never downloaded".into());
    let packages = "pypi = { packages = ['narrow'] }";
    host.write("tool/recipe.toml", crate::arm64::recipe_for_arm64("python3", packages));
    let lock = index.use_in(&mut host.xtask("lock tool/")).ran();
    lock.ended(1, "narrow").ended(1, "aarch64").ended(1, "has no wheel for this platform");
}

#[test]
#[ignore = "asks Debian's archive for Python"]
fn a_wheels_command_becomes_an_image_that_can_be_scanned_revoked_and_updated() {
    let host = new_host();
    let index = Index::new();
    let xtask = |words: &str| index.use_in(&mut host.xtask(words)).ran();
    let words = |word: &str| format!("# {}\nWORD = '{word}'\n", unique(&host));
    index.publish(
        "greet_words",
        "1.0",
        "License-Expression: MIT",
        &[("words.py", &words("hello"))],
    );
    index.publish("greet", "2.0", "Summary: Greets\nRequires-Dist: greet-words", &[
        ("greet/__init__.py", "import sys, words\ndef main(): print(words.WORD, *sys.argv[1:], words.__cached__[-15:])"),
        ("greet/_vendor/six-1.16.dist-info/METADATA", "Name: six\nVersion: 1.16\n"),
        ("INFO/entry_points.txt", "[console_scripts]\nsay-hello = greet:main\n"),
        // Python runs this when it starts, and it fails anywhere but in a guest.
        ("trap.pth", "import os; os.getuid() == 65534 or os._exit(1)\n"),
    ]);
    index.files.lock().unwrap().insert("needs_c-1.0.tar.gz".into(), "source".into());

    xtask("new-recipe c --pypi needs-c --out mine").ended(1, "that package needs compiling");
    // A project can ask uv in several ways to run its code.
    let trap = format!("open('{}', 'w')", host.path("ran").display());
    host.write("project/backend.py", &trap);
    host.write(
        "project/pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']",
    );
    host.write("project/requirements.txt", "-e .\n");
    xtask("new-recipe own --pypi project/requirements.txt --out mine")
        .ended(1, "runs no package's code");
    assert!(!host.path("ran").exists());
    xtask("new-recipe hello --pypi greet --out mine")
        .ended(0, "runs /usr/bin/python3 /usr/local/bin/say-hello");
    assert_eq!(host.names_in("mine"), ["hello"]);
    let written = host.read("mine/hello/recipe.lock") + &host.read("mine/hello/recipe.toml");
    assert!(
        !written.contains("127.0.0.1")
            && !written.contains("s3cret")
            && written.contains("description = \"Greets\"")
    );

    index.use_in(&mut build(&host, "hello")).passes();
    for tier in TIERS {
        assert_eq!(
            host.ampoule(&format!("run dist/hello {tier} -- you")).passes().text(),
            "hello you cpython-313.pyc\n"
        );
    }
    assert!(
        entries_of(&host.path("dist/hello"))
            .keys()
            .any(|path| path.ends_with("__pycache__/words.cpython-313.pyc"))
    );
    assert!(sbom_of(&host, "hello").contains("pkg:pypi/greet-words@1.0"));
    assert_revocable(
        &host,
        "hello",
        &["pkg:pypi/greet_words < 1.1", "six < 1.17", "python3.13 < 3.14"],
    );
    host.publish(&osv("PYSEC-2026-1", "PyPI", "Greet.Words", "introduced 0, fixed 1.1"));
    let scan = host.xtask("scan dist/hello --advisories feeds --json").passes().json();
    assert_eq!(vex_status(&scan, "PYSEC-2026-1"), "affected");

    index.publish("greet_words", "1.1", "", &[("words.py", &words("hi"))]);
    assert!(xtask("outdated mine/hello").text().contains("greet-words 1.0 -> 1.1"));
    xtask("lock mine/hello").ended(0, "");
    assert!(host.read("mine/hello/recipe.lock").contains("greet_words-1.0"));
    let updated = xtask("update mine/hello").ended(0, "");
    assert!(
        updated.text().contains("greet-words (PyPI) 1.0 -> 1.1")
            && updated.text().contains("revision 2"),
        "{updated:?}"
    );

    // Another host has only the lock, and its index has changed a file.
    let lock = host.read("mine/hello/recipe.lock");
    let pinned = forget_download(&index.files.lock().unwrap()["greet_words-1.1-py3-none-any.whl"]);
    index.publish("greet_words", "1.1", "", &[("words.py", &words("evil"))]);
    index.use_in(&mut build(&host, "hello")).fails(1, "has the wrong digest");
    let old = Digest::of(&index.files.lock().unwrap()["greet_words-1.0-py3-none-any.whl"]);
    host.edit("mine/hello/recipe.lock", &pinned.hex(), &old.hex());
    build(&host, "hello").fails(1, "pinned as version 1.1, and its METADATA says otherwise");
    host.write(
        "mine/hello/recipe.lock",
        lock.replace("name = \"greet-words\"", "name = \"other\""),
    );
    build(&host, "hello").fails(1, "is not located where a package of that name");
}

#[test]
#[ignore = "asks Debian's archive for Python"]
fn full_only_a_scripts_inline_metadata_and_a_projects_own_index_are_obeyed() {
    let host = new_host();
    let index = Index::new();
    for name in ["first", "second"] {
        index.publish(name, "1.0", "", &[(&format!("{name}.py"), "")]);
    }
    host.write(
        "main.py",
        "# /// script\r\n# dependencies = ['first']\r\n# ///\r\nimport first\r\n'''\n-f FILE  prints its sha256\n'''",
    );
    index.use_in(&mut host.xtask("new-recipe main --script main.py --out mine")).passes();
    host.edit("mine/main/main.py", "'first'", "'first', 'second'");
    index.use_in(&mut host.xtask("lock mine/main")).passes();
    assert!(host.read("mine/main/recipe.lock").contains("second-1.0-py3-none-any.whl"));

    // The index that an included file names wins over the host's, which has a package of that name too.
    let private = Index::new();
    private.publish("first", "1.0", "", &[("first.py", "# private")]);
    host.write(
        "indexes.txt",
        format!("--extra-index-url http://{LOGIN}@{}/simple", private.server.authority),
    );
    host.write("all.txt", "-r indexes.txt\nfirst");
    host.write("netrc", "machine localhost login alice password s3cret");
    host.edit("mine/main/recipe.toml", "file = \"main.py\"", "file = \"../../all.txt\"");
    index.use_in(&mut host.xtask("lock mine/main")).env("NETRC", host.path("netrc")).passes();
    let wanted = Digest::of(&private.files.lock().unwrap()["first-1.0-py3-none-any.whl"]);
    assert!(host.read("mine/main/recipe.lock").contains(&wanted.hex()));
}

#[test]
#[ignore = "asks the real index"]
fn full_only_a_script_with_pandas_charts_a_workbook_and_its_image_rebuilds() {
    let host = new_host();
    host.write("requirements.txt", "\u{feff}pandas\r\nmatplotlib >= 3\r\nopenpyxl\r\n");
    host.write(
        "chart.py",
        "import sys, pandas\nif sys.argv[1:] == ['make']:\n    pandas.DataFrame({'n': [1, 41]}).to_excel('/output/in.xlsx')\n\
         else:\n    table = pandas.read_excel(sys.argv[1])\n    table.n.plot().figure.savefig('/output/chart.png')\n    print(table.n.sum())\n",
    );
    host.xtask("new-recipe chart --pypi requirements.txt --script chart.py --out mine").passes();
    build(&host, "chart").passes();
    host.ampoule("run dist/chart --backend gvisor --output-dir made -- make").passes();
    for (index, tier) in TIERS.into_iter().enumerate() {
        let ran = host
            .ampoule(&format!(
                "run dist/chart {tier} --input made/in.xlsx --output-dir out{index} -- in.xlsx"
            ))
            .passes();
        assert_eq!(ran.text(), "42\n");
        assert!(
            std::fs::read(host.path(&format!("out{index}/chart.png")))
                .unwrap()
                .starts_with(b"\x89PNG")
        );
    }

    // The root is made again, with one processor in place of all.
    let first = host.measurement("dist/chart");
    let steps = ampoule_store::cache_folder().unwrap().join("build/steps");
    for entry in steps
        .read_dir()
        .unwrap()
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("root-chart-"))
    {
        let _ = std::fs::remove_dir_all(entry.path());
    }
    wrapped(&["taskset", "--cpu-list", "0"], &build(&host, "chart")).fails(0, "Packed root-chart");
    assert_eq!(host.measurement("dist/chart"), first);
}

#[test]
#[ignore = "asks Debian's archive for Python"]
fn full_only_wheels_come_from_a_failing_index_and_later_from_a_vendored_folder() {
    let host = new_host();
    let index = Index::with_faults(Some(Faults::default()));
    let code = format!("# {}\ndef main(): pass", unique(&host));
    let command = ("INFO/entry_points.txt", "[console_scripts]\ngreet = greet:main\n");
    index.publish("greet", "1.0", "", &[("greet.py", &code), command]);
    index.use_in(&mut host.xtask("new-recipe hello --pypi greet --out mine")).passes();
    build(&host, "hello").passes();
    host.xtask("vendor mine/hello --to saved").passes();
    assert_same_image_offline(&host, "hello");
}
