//! A sealed server reads the folders that it is given, and no others, and changes none.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use serde_json::json;

use super::*;

#[test]
#[ignore = "needs the MCP client"]
fn a_folder_is_read_only_at_its_own_path_and_nothing_beyond_it_is_there() {
    let host = host_with(&SHARED.sealed_server());
    host.write("my docs/a:b,c/note", "inside");
    host.write("private/key", "outside");
    let docs = host.path("my docs").display().to_string();
    let note = format!("{docs}/a:b,c/note");
    fs::set_permissions(&note, PermissionsExt::from_mode(0o600)).unwrap();
    symlink("../private/key", host.path("my docs/relative")).unwrap();
    symlink(host.path("private/key"), host.path("my docs/absolute")).unwrap();
    let _socket = UnixListener::bind(host.path("my docs/socket")).unwrap();
    let status = fs::metadata(&note).unwrap();

    for tier in TIERS {
        let mut command = client_command(&host, "auto", &format!("trial {tier} --output-dir out"));
        // One of these is below a folder that the image has, and one below a name that it lacks.
        command.args([
            "--folder",
            "my docs",
            "--folder",
            "/usr/share/given=my docs",
            "--folder",
            "/new/a:b=my docs",
        ]);
        let mut client = McpClient::start(&mut command);
        let mut read = |path: &str| client.call("read", json!({ "path": path }));
        let expected = format!("100600 {}{:09} inside", status.mtime(), status.mtime_nsec());
        assert_eq!(text_of(&read(&note)), expected);
        assert_eq!(text_of(&read("/usr/share/given/a:b,c/note")), expected);
        assert_eq!(text_of(&read("/new/a:b")), "['a:b,c', 'absolute', 'relative']");
        for beyond in ["../private/key", "relative", "absolute"] {
            assert_fails(&read(&format!("{docs}/{beyond}")), "No such file");
        }

        let mut write =
            |path: &str| client.call("write", json!({ "path": path, "contents": "changed" }));
        assert_fails(&write(&note), "Read-only file system");
        assert_fails(&write("/new/planted"), "Errno");
        let written = write("/output/report");
        let saved = written["content"][1]["name"].as_str().unwrap_or_else(|| panic!("{written}"));
        assert_eq!([host.read(&format!("out/{saved}")), host.read(&note)], ["changed", "inside"]);
    }
}

#[test]
#[ignore = "needs the images"]
fn a_folder_that_is_too_large_or_holds_a_secret_is_refused() {
    let host = host_with(&SHARED.sealed_server());
    host.write("large/file", "");
    fs::File::options()
        .write(true)
        .open(host.path("large/file"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    host.ampoule("mcp trial --folder large")
        .fails(125, "give only the subfolders that the server needs");
    host.write("keys/token", "secret");
    host.add_to_policy("[[egress.dummy]]\nname = 'API_TOKEN'\norigin = 'https://example.org'\nfile = '../keys/token'\ntools = ['trial']");
    host.ampoule("mcp trial --folder keys").fails(125, "holds one of the policy's secrets");
}

#[test]
#[ignore = "needs the MCP client"]
fn a_link_that_takes_a_folders_place_is_not_followed() {
    let host = host_with(&SHARED.sealed_server());
    host.write("docs/note", "");
    let mut client = start(&host, &format!("trial {GVISOR} --folder /docs=docs"));
    assert_eq!(text_of(&client.call("read", json!({ "path": "/docs" }))), "['note']");
    fs::rename(host.path("docs"), host.path("moved")).unwrap();
    symlink("home", host.path("docs")).unwrap();
    assert_fails(&client.call("read", json!({ "path": "/docs" })), "its path has a link in it");
}
