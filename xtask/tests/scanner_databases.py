"""Makes databases for grype and osv-scanner that hold the advisories given on stdin.

Each advisory has an `id`, a `package`, the version in which it is `fixed`, and either a Debian
`release`, a CPE's `vendor`, or neither for a crate.
"""

import json
import sqlite3
import subprocess
import sys
import zipfile
from pathlib import Path


def insert(database, table, **row):
    marks = ", ".join("?" * len(row))
    statement = f"insert into {table} ({', '.join(row)}) values ({marks})"
    return database.execute(statement, list(row.values())).lastrowid


def for_grype(grype, advisories):
    # Importing a database that has only its version makes grype create all the other tables.
    with sqlite3.connect("vulnerability.db") as seed:
        seed.execute("create table db_metadata (build_timestamp datetime, model, revision, addition)")
        seed.execute("insert into db_metadata values (datetime('now'), 6, 1, 0)")
    subprocess.run([grype, "db", "import", "vulnerability.db"], check=True)

    with sqlite3.connect("grype/6/vulnerability.db") as database:
        for provider in ["debian", "github", "nvd"]:
            insert(database, "providers", id=provider)
        systems, packages = {}, {}
        for advisory in advisories:
            name, release, vendor = advisory["package"], advisory.get("release"), advisory.get("vendor")
            provider, order = ("debian", "deb") if release else ("nvd", "") if vendor else ("github", "semver")
            affected = {"ranges": [{"version": {"type": order, "constraint": "< " + advisory["fixed"]}}]}
            described = insert(database, "blobs", value=json.dumps({"id": advisory["id"]}))
            row = {
                "blob_id": insert(database, "blobs", value=json.dumps(affected)),
                "vulnerability_id": insert(
                    database,
                    "vulnerability_handles",
                    name=advisory["id"],
                    status="active",
                    provider_id=provider,
                    blob_id=described,
                ),
            }
            if vendor:
                if (vendor, name) not in packages:
                    packages[vendor, name] = insert(database, "cpes", part="a", vendor=vendor, product=name)
                insert(database, "affected_cpe_handles", cpe_id=packages[vendor, name], **row)
                continue
            if release and release not in systems:
                systems[release] = insert(
                    database, "operating_systems", name="debian", release_id="debian", major_version=release,
                    minor_version="", label_version="", codename="", channel="",
                )
            ecosystem = "deb" if release else "rust-crate"
            if (ecosystem, name) not in packages:
                packages[ecosystem, name] = insert(database, "packages", ecosystem=ecosystem, name=name)
            insert(
                database,
                "affected_package_handles",
                package_id=packages[ecosystem, name],
                operating_system_id=systems.get(release),
                **row,
            )


def for_osv_scanner(advisories):
    for folder in ["Debian", "crates.io", "OSS-Fuzz"]:
        path = Path("osv/osv-scanner", folder, "all.zip")
        path.parent.mkdir(parents=True)
        with zipfile.ZipFile(path, "w") as archive:
            for advisory in advisories:
                ecosystem = f"Debian:{advisory['release']}" if "release" in advisory else "crates.io"
                if "vendor" in advisory or not ecosystem.startswith(folder):
                    continue
                events = [{"introduced": "0"}, {"fixed": advisory["fixed"]}]
                affected = {
                    "package": {"ecosystem": ecosystem, "name": advisory["package"]},
                    "ranges": [{"type": "ECOSYSTEM", "events": events}],
                }
                record = {"id": advisory["id"], "modified": "2026-01-01T00:00:00Z", "affected": [affected]}
                archive.writestr(advisory["id"] + ".json", json.dumps(record))


if __name__ == "__main__":
    given = json.load(sys.stdin)
    for_grype(sys.argv[1], given)
    for_osv_scanner(given)
