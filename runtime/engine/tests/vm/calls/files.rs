//! `--input` and `--output-dir`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use ampoule_test_support::host::*;

#[test]
fn core_files_and_folders_appear_in_the_working_directory() {
    let host = Host::trusting();
    for (name, contents) in [
        ("one.json", "1"),
        ("far/two.json", "2"),
        ("tree/é x/three.json", "3"),
        ("a=b.json", "4"),
        ("tree/empty", ""),
    ] {
        host.write(name, format!("{contents}\n").trim_start());
    }
    let options = "--input one.json --input sub/2=far/two.json --input tree/ --input a=b.json";
    let arguments =
        ["-cs", ".", "one.json", "/input/sub/2", "tree/é x/three.json", "a=b.json", "tree/empty"];
    assert_eq!(host.run(SHARED.jq(), options, &arguments).passes().text(), "[1,2,3,4]\n");
}

#[test]
fn a_link_that_stays_inside_its_folder_works() {
    let host = Host::trusting();
    host.write("repo/one.json", "1\n");
    host.write("repo/data/two.json", "2\n");
    symlink("../one.json", host.path("repo/data/relative")).unwrap();
    symlink(host.path("repo/data/two.json"), host.path("repo/absolute")).unwrap();
    symlink("data", host.path("repo/folder")).unwrap();
    symlink("missing", host.path("repo/dangling")).unwrap();
    let arguments = ["-cs", ".", "r/data/relative", "r/absolute", "r/folder/relative"];
    assert_eq!(host.run(SHARED.jq(), "--input r=repo", &arguments).passes().text(), "[1,2,1]\n");
}

#[test]
fn a_large_binary_input_arrives_whole() {
    let host = Host::trusting();
    let contents = noise(20_000_001);
    host.write("large", &contents);
    assert!(host.probe("--input large", "cat large").passes().stdout == contents);
}

#[test]
fn an_input_that_could_lead_astray_is_refused() {
    let host = Host::trusting();
    host.write("secret", "secret");
    host.write("shared/file", "");
    symlink("../secret", host.path("shared/link")).unwrap();
    // By its text alone, the second link would seem to stay inside.
    host.write("twice/a/b/file", "");
    symlink("../../c", host.path("twice/a/b/up")).unwrap();
    fs::create_dir(host.path("twice/c")).unwrap();
    symlink("a/b/up/../../secret", host.path("twice/link")).unwrap();
    fs::create_dir(host.path("sockets")).unwrap();
    std::os::unix::net::UnixListener::bind(host.path("sockets/s")).unwrap();
    fs::File::create(host.path("huge")).unwrap().set_len(1 << 40).unwrap();
    for (options, message) in [
        ("--input shared", "shared/link is a link that leads out"),
        ("--input twice", "is a link that leads out"),
        ("--input sockets", "sockets/s is a device, a pipe or a socket"),
        ("--input ../x=secret", "cannot name an input"),
        ("--input /etc/x=secret", "cannot name an input"),
        ("--input absent", "cannot read the input absent"),
        ("--input secret --input secret=shared/file", "the name of two inputs"),
        ("--input secret --input secret/below=shared/file", "the name of two inputs"),
        ("--input huge", "over this call's limit of 48MiB"),
        ("--input endless=/dev/zero --memory 64MiB", "over this call's limit of 32MiB"),
    ] {
        host.probe(options, "say ran").fails(125, message);
    }
}

#[test]
fn a_failed_call_that_named_a_host_file_gets_a_hint() {
    let host = Host::trusting();
    host.write("data/x.json", "1");
    host.run(SHARED.jq(), "", &[".", "data/x.json"])
        .fails(2, "pass `--input data/x.json`, and call it x.json");
    host.run(SHARED.jq(), "--input data/x.json", &[".", "data/x.json"])
        .fails(2, "data/x.json is called x.json");
}

#[test]
fn core_output_files_come_back_plain_and_never_executable() {
    let host = Host::trusting();
    host.probe("--output-dir out/new", "write /output/a /output/deep/er/b").passes();
    for name in ["a", "deep/er/b"] {
        assert_eq!(host.read(&format!("out/new/{name}")), format!("/output/{name}"));
        assert_eq!(
            host.path("out/new").join(name).metadata().unwrap().permissions().mode() & 0o7111,
            0
        );
    }
}

#[test]
fn discarded_output_is_mentioned() {
    let host = Host::trusting();
    host.probe("", "write /output/a").fails(0, "`--output-dir DIR` keeps them");
    host.probe("--output-dir out", "odd-outputs")
        .fails(0, "discarding 2 link(s) or special file(s)");
    assert_eq!(host.names_in("out"), ["plain"]);
}

#[test]
fn output_never_replaces_a_file_or_follows_a_link() {
    let host = Host::trusting();
    host.write("out/mine", "mine");
    host.write("elsewhere/target", "mine");
    for (link, target) in [
        ("folder", "../elsewhere"),
        ("file", "../elsewhere/target"),
        ("dangling", "../elsewhere/new"),
    ] {
        symlink(target, host.path("out").join(link)).unwrap();
    }
    for name in ["mine", "file", "dangling", "folder/new"] {
        host.probe("--output-dir out", &format!("write /output/{name}"))
            .fails(125, "never replaces a file");
    }
    assert_eq!([host.read("out/mine"), host.read("elsewhere/target")], ["mine"; 2]);
    assert_eq!(host.names_in("elsewhere"), ["target"]);
}

#[test]
fn output_files_are_capped_in_count_and_size() {
    let host = Host::trusting();
    host.probe("--output-dir many", "many-outputs").fails(124, "1024 files");
    assert_eq!(host.names_in("many").len(), 1024);
    host.probe("--output-dir sparse", "sparse-output").fails(124, "output limit");
    host.probe("--output-dir full --max-output 1MiB", "fill /output/x")
        .fails(124, "output limit of 1MiB");
    assert!(!host.path("sparse").exists() && !host.path("full").exists());
}
