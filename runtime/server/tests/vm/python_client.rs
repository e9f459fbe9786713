//! Builds the Python client as a wheel, and runs its own tests on that, against real servers.

use ampoule_test_support::host::*;

#[test]
#[ignore = "needs Python's packages"]
fn its_wheel_passes_its_tests() {
    let host = Host::with_stored_tools(&["jq-wasm", "probe"]);
    let client = checkout().join("clients/python");
    host.python("-m pip wheel --quiet --no-deps --no-build-isolation --no-index --wheel-dir dist")
        .arg(&client)
        .passes();
    host.python("-m pip install --quiet --no-deps --no-index --target site --find-links dist ampoule-client").passes();
    assert!(host.path("site/ampoule/py.typed").exists());

    let (certificate, key) = certificate_for(&["127.0.0.1"], 2999);
    host.write("tls/server.pem", certificate.pem());
    host.write("tls/server.key", key.serialize_pem());
    host.write("tls/root.pem", AUTHORITY.pem());
    let mut pytest =
        host.python("-B -m pytest -p no:cacheprovider --quiet --tb=short --basetemp pytest");
    pytest.env(
        "PYTHONPATH",
        std::env::join_paths([host.path("site"), installed("AMPOULE_TEST_PYTHON")]).unwrap(),
    );
    pytest
        .env("AMPOULE_PROGRAM", runtime())
        .env("AMPOULE_CERTIFICATES", host.path("tls"))
        .env("no_proxy", "*");
    pytest.arg(client.join("tests")).passes();
}
