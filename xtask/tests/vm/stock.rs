//! Each stock tool does real work in a VM, with the same result as outside one.

use std::fs;
use std::process::Stdio;

use ampoule_admission::statement::Kind;
use ampoule_test_support::host::*;

/// Asserts that each call, given as arguments and stdin, has the same result and output files in a
/// VM as outside one. Returns each call's stdout.
#[track_caller]
fn assert_same_as_outside(host: &Host, tool: &str, calls: &[(&[&str], &str)]) -> Vec<String> {
    let image = SHARED.stock(tool);
    let inputs: String =
        host.names_in("input").iter().map(|name| format!(" --input input/{name}")).collect();
    let compare = |(arguments, stdin): &(&[&str], &str)| {
        let outside = host.outside_a_vm(&image, arguments).with_stdin(stdin.as_bytes());
        let inside = host
            .run(&image, &format!("--output-dir inside{inputs}"), arguments)
            .with_stdin(stdin.as_bytes());
        assert_eq!(inside, outside, "{arguments:?}");
        String::from_utf8_lossy(&inside.stdout).into()
    };
    let outputs = calls.iter().map(compare).collect();
    fs::create_dir_all(host.path("inside")).unwrap();
    host.command("diff", "-r inside outside").passes();
    outputs
}

fn with_samples(tool: &str, names: &[&str]) -> Host {
    let host = Host::trusting();
    fs::create_dir(host.path("input")).unwrap();
    names.iter().for_each(|name| {
        host.copy(checkout().join("tool-recipes").join(tool).join(name), &format!("input/{name}"))
    });
    host
}

#[test]
fn full_only_xmllint() {
    let host = with_samples("xmllint", &[]);
    let items: String =
        (1..=2000).map(|number| format!("<item n='{number}'>é &amp; {number}</item>")).collect();
    host.write("input/order.xml", format!("<order>{items}</order>"));
    let outputs = assert_same_as_outside(
        &host,
        "xmllint",
        &[
            (&["--xpath", "sum(//item[@n > 1000]/@n)", "order.xml"], ""),
            (&["--format", "--output", "/output/neat.xml", "order.xml"], ""),
            (&["--html", "--xpath", "//a/@href", "-"], "<p><a href=x>one<a href='y'>two"),
            (&["-"], "<a><b></a>"),
        ],
    );
    // Each document holds U+4E2D and U+D55C, as a reference where its encoding lacks one.
    for (encoding, text) in [
        ("GBK", &b"\xd6\xd0&#54620;"[..]),
        ("GB2312", b"\xd6\xd0&#54620;"),
        ("GB18030", b"\xd6\xd0\x83\x36\x84\x33"),
        ("BIG5", b"\xa4\xa4&#54620;"),
        ("EUC-KR", b"\xf1\xe9\xc7\xd1"),
        ("KOI8-R", b"&#20013;&#54620;"),
    ] {
        let document = [
            format!("<?xml version=\"1.0\" encoding=\"{encoding}\"?>\n<a>").as_bytes(),
            text,
            b"</a>\n",
        ]
        .concat();
        let formatted =
            host.run(SHARED.stock("xmllint"), "", &["--format", "-"]).with_stdin(&document);
        assert_eq!(formatted.stdout, document, "{encoding}");
    }
    assert_eq!((&*outputs[0], host.names_in("inside")), ("1.5005e+06\n", vec!["neat.xml".into()]));
}

#[test]
fn full_only_gm() {
    let host = with_samples("gm", &["sample.png", "sample.jpg", "sample.webp"]);
    let outputs = assert_same_as_outside(
        &host,
        "gm",
        &[
            (&["identify", "-format", "%m %wx%h", "sample.webp"], ""),
            (&["convert", "sample.png", "-resize", "640x480", "/output/large.jpg"], ""),
            (&["convert", "sample.jpg", "-resize", "50%", "/output/small.webp"], ""),
            (&["convert", "sample.webp", "-flip", "/output/flipped.png"], ""),
            (&["identify", "missing.png"], ""),
        ],
    );
    assert_eq!((&*outputs[0], host.names_in("inside").len()), ("WEBP 64x48\n", 3));
    let large = host
        .run(SHARED.stock("gm"), "--input inside/large.jpg", &["identify", "large.jpg"])
        .passes();
    assert!(large.text().starts_with("large.jpg JPEG 640x480"), "{large:?}");
}

#[test]
fn full_only_python() {
    let host = with_samples("python", &[]);
    host.write("input/sales.csv", "city,amount\nOslo,1.10\nLima,2.20\nOslo,3.30\n");
    let script = "import collections, csv, decimal, json\n\
                  totals = collections.defaultdict(decimal.Decimal)\n\
                  for row in csv.DictReader(open('sales.csv')): totals[row['city']] += decimal.Decimal(row['amount'])\n\
                  json.dump(totals, open('/output/totals.json', 'w'), default=str)\nprint(max(totals.values()))";
    let outputs = assert_same_as_outside(
        &host,
        "python",
        &[
            (&[], script),
            (
                &[
                    "-c",
                    "import sys; print(sys.stdin.read().upper(), sys.argv[1:]); sys.exit(3)",
                    "a b",
                ],
                "straße",
            ),
            (&["-m", "json.tool", "--sort-keys"], r#"{"b": 1, "a": [true]}"#),
            (&["-c", "1 / 0"], ""),
        ],
    );
    assert_eq!(outputs[..2], ["4.40\n", "STRASSE ['a b']\n"]);
}

#[test]
fn rg() {
    let host = with_samples("rg", &[]);
    host.copy(checkout().join("init-runner/src"), "input/src");
    let outputs = assert_same_as_outside(
        &host,
        "rg",
        &[
            (&["--sort=path", "--line-number", "--context=1", r"fn \w+\(", "src"], ""),
            (&["--replace", "$2 $1", r"(\w+) (\w+)"], "one two\n"),
            (&["nothing has this", "src"], ""),
            (&["(", "src"], ""),
        ],
    );
    let mut without_stdin =
        host.run(SHARED.stock("rg"), "--input input/src/main.rs", &["--count", "fn main"]);
    assert_eq!(without_stdin.stdin(Stdio::null()).output().unwrap().stdout, b"main.rs:1\n");
    assert!(outputs[0].contains("fn main(") && outputs[1] == "two one\n");
    let sbom = host.statement(SHARED.stock("rg").to_str().unwrap(), Kind::Sbom).to_json();
    let sbom = String::from_utf8(sbom).unwrap();
    assert!(sbom.contains("pkg:cargo/regex-automata@") && !sbom.contains("pkg:cargo/tikv"));
}

#[test]
fn sqlite3_reads_and_changes_only_a_copy_of_the_callers_database() {
    let host = Host::trusting();
    let sqlite3 = |options: &str, sql: &str| {
        host.run(SHARED.stock("sqlite3"), options, &["shop.db", sql]).passes()
    };
    host.run(
        SHARED.stock("sqlite3"),
        "--output-dir .",
        &["/output/shop.db", "create table t(n); insert into t values (42)"],
    )
    .passes();
    let before = fs::read(host.path("shop.db")).unwrap();
    assert_eq!(
        sqlite3("--input shop.db", "select n from t; delete from t; select count(*) from t").text(),
        "42\n0\n"
    );
    assert_eq!(fs::read(host.path("shop.db")).unwrap(), before);
}

#[test]
fn full_only_git_works_on_a_real_repository() {
    let host = Host::trusting();
    host.write("repo/README.md", "one\n");
    host.write("repo/docs/run", "");
    std::os::unix::fs::symlink("../README.md", host.path("repo/docs/index.md")).unwrap();
    host.command("chmod", "+x repo/docs/run").passes();
    for words in
        ["init --quiet", "add .", "-c user.name=a -c user.email=a@example.org commit -qm first"]
    {
        host.command("git", &format!("-C repo {words}")).passes();
    }
    host.write("repo/README.md", "one\ntwo\n");
    for words in ["status --short", "diff --stat", "grep two", "log --oneline"] {
        let expected = host.command("git", &format!("-C repo {words}")).passes();
        for way in ["--backend gvisor --input", "--accel tcg --input", "--accel tcg --share"] {
            let mut call = host.ampoule(&format!("run {way} repo"));
            let ran = call
                .arg(SHARED.stock("git"))
                .args(format!("-- -C repo {words}").split(' '))
                .passes();
            assert_eq!(ran.text(), expected.text(), "{way} {words}");
        }
    }
}

#[test]
fn full_only_node_and_python_data() {
    let host = Host::trusting();
    host.write("a.csv", "n\n40\n2\n");
    for (tool, arguments) in [
        (
            "node",
            [
                "-p",
                "fs.readFileSync('a.csv', 'utf8').split('\\n').slice(1).reduce((sum, n) => sum + +n, 0)",
            ],
        ),
        ("python-data", ["-c", "import pandas; print(pandas.read_csv('a.csv').n.sum())"]),
    ] {
        assert_eq!(
            host.run(SHARED.stock(tool), "--input a.csv", &arguments).passes().text(),
            "42\n"
        );
    }
}

#[test]
fn pdftotext() {
    let host = with_samples("pdftotext", &["sample.pdf"]);
    let outputs = assert_same_as_outside(
        &host,
        "pdftotext",
        &[
            (&["sample.pdf", "-"], ""),
            (&["-layout", "-f", "2", "sample.pdf", "/output/page.txt"], ""),
            (&["-", "-"], "no PDF"),
        ],
    );
    assert!(
        outputs[0].contains("An ampoule is sealed")
            && host.read("inside/page.txt").contains("used once")
    );
}

#[test]
fn a_prebuilt_image_says_so_and_holds_only_what_its_program_needs() {
    let host = Host::trusting();
    let image = SHARED.stock("pdftotext");
    let text =
        |kind| String::from_utf8(host.statement(image.to_str().unwrap(), kind).to_json()).unwrap();
    let sbom = text(Kind::Sbom);
    let provenance = text(Kind::Provenance);
    assert!(
        sbom.contains("pkg:deb/debian/poppler-utils@")
            && sbom.contains("\"prebuilt\"")
            && provenance.contains("\"prebuilt\"")
    );
    // poppler-utils needs these for its other programs, or for its installation.
    for unused in ["libcairo2", "debconf"] {
        assert!(provenance.contains(unused) && !sbom.contains(unused), "{unused}");
    }

    // The audit works out the libraries for itself, so one that nothing links is a finding.
    host.copy(&image, "changed");
    host.repack("changed", "initrd", |initrd| {
        replace(initrd, "x86_64-linux-gnu/libz.so.1\0", "x86_64-linux-gnu/liby.so.1\0")
    });
    let findings = host.xtask("audit changed/").fails(1, "needs libz.so.1").stderr;
    assert!(
        findings.contains("liby.so.1 is a program that the recipe does not declare"),
        "{findings}"
    );
}

#[test]
fn only_an_image_that_asks_for_a_network_or_shares_may_have_that_kernel() {
    let host = Host::new();
    for (tool, grant, without, option) in [
        ("curl", "\"*:*\"", "", "CONFIG_INET is y"),
        ("rg", "\"shares\": true", "\"shares\": false", "CONFIG_9P_FS is y"),
    ] {
        host.copy(SHARED.stock(tool), tool);
        host.xtask(&format!("audit {tool}/")).passes();
        host.repack(tool, "manifest.json", |manifest| replace(manifest, grant, without));
        host.xtask(&format!("audit {tool}/")).fails(1, option);
    }
}
