//! Images for arm64 are built on x86-64, and do real work under emulation.

use std::path::{Path, PathBuf};
use std::process::Command;

use ampoule_admission::Manifest;
use ampoule_admission::statement::Kind;
use ampoule_test_support::host::*;
use serde_json::json;

use crate::containers::write_layout_for;
use crate::heavy::reproducibility::IndependentBuilder;

fn stock(tool: &str) -> PathBuf {
    SHARED.for_arm64(tool, tool.as_ref())
}

fn probe() -> PathBuf {
    SHARED.for_arm64("probe", &checkout().join("xtask/tests/probe"))
}

fn emulated(host: &Host, image: &Path, options: &str, arguments: &[&str]) -> Command {
    let mut call = host.ampoule(&format!("run --accel tcg {options}"));
    call.arg(image).arg("--").args(arguments);
    call
}

/// Writes the folder `name`, with a recipe that has `rest` after its first fields and one `case`.
fn write_recipe(host: &Host, name: &str, rest: &str, case: &str) {
    let start =
        format!("format = 1\nname = '{name}'\nversion = '1'\nrevision = 1\ndescription = 'A test'");
    host.write(&format!("{name}/recipe.toml"), format!("{start}\nprofile = 'ordinary'\n{rest}"));
    host.write(
        &format!("{name}/cases.toml"),
        format!("format = 1\n[[case]]\nname = 'runs'\n{case}"),
    );
}

/// Returns a recipe for arm64 alone, with Debian's `interpreter` and a line that asks for `packages`.
pub fn recipe_for_arm64(interpreter: &str, packages: &str) -> String {
    format!(
        "format = 1\nname = 'tool'\nversion = '1'\nrevision = 1\ndescription = 'A test'\n\
         platform = 'linux/arm64'\nprogram = '/usr/bin/tool'\nprofile = 'ordinary'\n[build]\n\
         debian = {{ suite = 'trixie', packages = ['{interpreter}'], whole = true }}\n{packages}"
    )
}

fn build(host: &Host, folder: &str) -> Command {
    let mut build = host.xtask(&format!("build-image {folder} --platform linux/arm64 --key"));
    build.arg(SHARED.key());
    build
}

#[test]
#[ignore = "asks Debian's archive"]
fn packages_are_pinned_for_each_platform_and_one_that_arm64_lacks_is_named() {
    let host = Host::new();
    let debian = |package| {
        format!(
            "program = '/usr/bin/{package}'\n[build]\ndebian = {{ suite = 'trixie', packages = ['{package}'] }}"
        )
    };
    write_recipe(&host, "cpuid", &debian("cpuid"), "");
    host.xtask("lock cpuid/ --platform linux/arm64")
        .fails(1, "Debian's trixie has no package cpuid for arm64");

    write_recipe(&host, "tree", &debian("tree"), "");
    host.xtask("lock tree/").passes();
    let for_arm64 = "vendor tree/ --platform linux/arm64 --to inputs";
    host.xtask(for_arm64)
        .fails(1, "recipe.arm64.lock does not pin")
        .ended(1, "tree --platform linux/arm64`");
    host.xtask("lock tree/ --platform linux/arm64").passes();
    for (lock, own, other) in
        [("recipe.lock", "amd64", "arm64"), ("recipe.arm64.lock", "arm64", "amd64")]
    {
        let text = host.read(&format!("tree/{lock}"));
        assert!(text.contains(&format!("_{own}.deb")) && !text.contains(other), "{text}");
    }

    // A pin that moves on one platform alone raises the revision that both share.
    host.edit("tree/recipe.arm64.lock", "revision-pins", "# revision-pins");
    assert!(host.xtask("update tree/").passes().text().contains("revision 2"));
    for lock in ["recipe.lock", "recipe.arm64.lock"] {
        assert!(host.read(&format!("tree/{lock}")).contains("-r2\""), "{lock}");
    }
}

#[test]
fn a_container_image_that_has_no_build_for_arm64_says_what_it_has() {
    let host = Host::new();
    write_layout_for(&host, "tool/layout", json!({}), &[("amd64", &[tar_of([])])]);
    write_recipe(&host, "tool", "program = '/tool'\n[build]\noci = { path = 'layout' }", "");
    let lock = host.xtask("lock tool/ --platform linux/arm64").ran();
    lock.ended(1, "it has no image for linux/arm64, only for: linux/amd64");
}

#[test]
fn full_only_jq_gives_the_same_answers_and_has_the_same_evidence() {
    let host = Host::trusting();
    let image = stock("jq");
    host.write("data.json", r#"{"a": [1, 2.5, 1e300, -0.1], "é": "日本語 🦀"}"#);
    let calls: [(&[&str], &str); 6] = [
        (&[".a | add, map(sqrt, floor, tostring), sort, (.[1] | pow(.; 0.5))", "data.json"], ""),
        (
            &[
                r#".["é"] | [length, test("\\p{Han}+"), @base64, gsub("本"; "—"), explode]"#,
                "data.json",
            ],
            "",
        ),
        (&["-c", "--stream", "."], r#"{"a": [1, {"b": null}], "big": 12345678901234567890}"#),
        (&["-nr", r#"0 | strflocaltime("%H %Z"), todate"#], ""),
        (&[".a.b"], r#"{"a": 1}"#),
        (&[".", "missing.json"], ""),
    ];
    for (arguments, stdin) in calls {
        let options = "--input data.json --env TZ=Asia/Tokyo";
        let [theirs, ours] = [&image, &SHARED.jq()]
            .map(|image| emulated(&host, image, options, arguments).with_stdin(stdin.as_bytes()));
        assert_eq!(theirs, ours, "{arguments:?}");
    }
    let restored = host.report_of(|report| emulated(&host, &image, report, &["-n", "1"]));
    assert_eq!(restored["boot"], "snapshot");

    let [ours, theirs] = [&SHARED.jq(), &image]
        .map(|image| Manifest::from_json(&members(image)[0]).unwrap().capabilities.syscalls);
    let difference = Vec::from_iter(ours.symmetric_difference(&theirs).map(ToString::to_string));
    assert_eq!(difference, ["arch_prctl"]);
    host.copy(&image, "jq");
    let statement = |kind| String::from_utf8(host.statement("jq", kind).to_json()).unwrap();
    assert!(statement(Kind::Sbom).contains("libgcc-12-dev-arm64-cross"));
    assert!(statement(Kind::Provenance).contains("gcc-12-aarch64-linux-gnu"));
    let files = host.statement("jq", Kind::KernelFiles).predicate;
    let files: ampoule_admission::statement::KernelFiles = serde_json::from_value(files).unwrap();
    let compiled = files.compiled.paths().unwrap();
    assert!(
        compiled.contains("arch/arm64/kernel/entry.S")
            && !compiled.contains("arch/x86/entry/entry_64.S")
    );

    host.xtask("audit ./jq").passes();
    host.repack("jq", "kernel", |kernel| *kernel = members(&SHARED.jq())[1].clone());
    host.xtask("audit ./jq").fails(1, "CONFIG_ARM64_PAN is n, not y");
}

#[test]
#[ignore = "compiles a kernel"]
fn full_only_a_second_party_rebuilds_jq_to_the_same_measurement() {
    let image = stock("jq");
    let rebuilder = IndependentBuilder::new(61_003, ["Asia/Kathmandu", "C", "027"]);
    rebuilder.host.xtask("keygen keys").passes();
    rebuilder.host.copy(image, "dist/jq.arm64");
    let rebuild = rebuilder.xtask("rebuild dist/jq.arm64 --key keys/ampoule.key").ran();
    rebuild.ended(0, "Built kernel.arm64 in").ended(0, "Matched");
}

#[test]
fn full_only_a_translated_call_does_only_what_the_recipes_own_would() {
    let host = Host::trusting();
    let image = probe();
    host.write("a.txt", "opened");
    assert_eq!(
        emulated(&host, &image, "--input a.txt", &["cat", "a.txt"]).passes().text(),
        "opened"
    );
    // The probe may `open` and `mkdir`. These are their stand-ins, with a descriptor for a folder.
    for name in ["openat", "mkdirat"] {
        let number = ampoule_base::Architecture::Aarch64.syscall_number(name).unwrap().to_string();
        emulated(&host, &image, "", &["syscall", &number])
            .fails(159, &format!("system call: {name}"));
    }
}

#[test]
fn full_only_a_script_is_cross_compiled_and_learning_on_arm64_only_adds_calls() {
    let host = Host::trusting();
    host.hello_recipe();
    host.edit("hello/recipe.toml", "'ioctl', ", "");
    let learn = |flags| host.xtask(&format!("learn hello/ --platform linux/arm64 {flags}")).ran();
    learn("--afresh").ended(1, "only on the recipe's own platform");
    learn("--write").ended(0, "Needs ioctl");
    let both = "build-image hello/ --unsigned --platform linux/amd64,linux/arm64";
    assert_eq!(host.xtask(both).passes().text().lines().count(), 2);
    assert_eq!(host.names_in("dist"), ["hello", "hello.arm64"]);
}

#[test]
fn full_only_curl_fetches_through_the_gateway() {
    let host = Egress::with("").0;
    let server = Server::https(hello);
    let allowed = format!("--allow-host {}", server.authority);
    let fetch =
        |options| emulated(&host, &stock("curl"), options, &["-fsS", &server.url("/")]).ran();
    assert_eq!(fetch(&allowed).ended(0, "").text(), "hello");
    assert_ne!(fetch("").status, 0);
}

#[test]
fn full_only_python_gives_the_same_answers() {
    let host = Host::trusting();
    let script = "import decimal, hashlib, lzma, math, platform, sqlite3, ssl
print(platform.machine())
print(decimal.Decimal(2).sqrt(), math.fsum([0.1] * 10), repr(0.1 + 0.2), 2 ** 200)
print(hashlib.sha3_256(lzma.decompress(lzma.compress(b'a' * 9999))).hexdigest(), ssl.OPENSSL_VERSION)
print(sqlite3.connect(':memory:').execute('select round(exp(1), 9)').fetchone())";
    let [theirs, ours] = [stock("python"), SHARED.stock("python")]
        .map(|image| emulated(&host, &image, "", &["-c", script]).passes());
    assert_eq!(theirs.text(), ours.text().replace("x86_64", "aarch64"));
    assert!(theirs.text().starts_with("aarch64\n1.41421356"), "{theirs:?}");
}

/// Building an image runs its cases, so each of these has done real work once it exists.
#[test]
fn full_only_the_other_stock_tools_pass_their_cases() {
    let host = Host::trusting();
    for tool in ["gm", "pdftotext", "xmllint", "git", "node"] {
        assert!(host.ampoule("inspect").arg(stock(tool)).passes().text().contains("linux/arm64"));
    }
    host.write("shared/notes.txt", "one\nneedle\n");
    let found =
        emulated(&host, &stock("rg"), "--share shared", &["-n", "needle", "shared"]).passes();
    assert_eq!(found.text(), "shared/notes.txt:2:needle\n");
}

#[test]
fn full_only_a_recipe_from_debian_and_one_from_pypi_do_real_work() {
    let host = Host::trusting();
    host.write("sales.csv", "name,size\na,1\nb,2.5\na,3\n");
    let query = [":memory:", ".import --csv sales.csv sales", "select sum(size) from sales"];
    assert_eq!(
        emulated(&host, &stock("sqlite3"), "--input sales.csv", &query).passes().text(),
        "6.5\n"
    );
    let script = "import pandas; print(pandas.read_csv('sales.csv').groupby('name')['size'].sum().to_json())";
    let sums =
        emulated(&host, &stock("python-data"), "--input sales.csv", &["-c", script]).passes();
    assert_eq!(sums.text(), "{\"a\":4.0,\"b\":2.5}\n");
}

#[test]
#[ignore = "needs npm and its registry"]
fn full_only_an_npm_package_gets_its_binary_for_arm64() {
    let host = Host::trusting();
    let rest = r#"program = '/usr/bin/node'
grants = ['subprocesses']
limits = { memory = '1GiB', time = '5m' }
[build]
debian = { suite = 'trixie', packages = ['nodejs'], whole = true }
npm = { packages = ['@node-rs/crc32'] }"#;
    let case = r#"args = ['-p', "require('/app/node_modules/@node-rs/crc32').crc32('hello')"]
stdout = "907060870\n""#;
    write_recipe(&host, "crc", rest, case);
    host.xtask("lock crc/ --platform linux/arm64").passes();
    let lock = host.read("crc/recipe.arm64.lock");
    assert!(lock.contains("crc32-linux-arm64-gnu") && !lock.contains("x64"), "{lock}");
    build(&host, "crc/").passes();
}

#[test]
fn full_only_a_container_image_gives_its_build_for_arm64() {
    let host = Host::trusting();
    let layer =
        |image: &Path| [tar_of([("tool", Member::File(0o755, &file_in(image, "/bin/probe")))])];
    let images = [("amd64", &layer(&SHARED.probe())[..]), ("arm64", &layer(&probe()))];
    write_layout_for(&host, "tool/layout", json!({}), &images);
    write_recipe(
        &host,
        "tool",
        "program = '/tool'\n[build]\noci = { path = 'layout' }",
        "args = ['say', 'hi']\nstdout = 'hi'",
    );
    host.xtask("lock tool/ --platform linux/arm64").passes();
    build(&host, "tool/").passes();
    assert_eq!(
        emulated(&host, "dist/tool.arm64".as_ref(), "", &["say", "yes"]).passes().text(),
        "yes"
    );
}
