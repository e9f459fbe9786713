//! Makes small advisories, in the shapes that the public feeds have.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// A CVSS vector that scores 9.8.
pub const CRITICAL: &str = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H";

/// Returns the time `days` days ago, in whole seconds.
pub fn days_ago(days: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap()
        - SignedDuration::from_hours(24 * days)
}

/// Returns a CVE record about `products`. Like the kernel's own, it has no date.
pub fn cve(id: &str, products: Value) -> Value {
    json!({
        "dataType": "CVE_RECORD",
        "dataVersion": "5.1",
        "cveMetadata": { "cveId": id, "state": "PUBLISHED" },
        "containers": { "cna": { "title": format!("The title of {id}"), "affected": products } },
    })
}

/// Returns a kernel record with two lists of ranges, as the kernel writes them. One lists those
/// that are `affected`, with a start and an end. The other lists those that are `unaffected`, with
/// an end that is included if it has a `*`.
pub fn kernel_cve_with(
    id: &str,
    files: &[&str],
    affected: &[(&str, &str)],
    unaffected: &[(&str, &str)],
) -> Value {
    let product = |default: &str, status: &str, ranges: &[(&str, &str)]| {
        let range = |(start, end): &(&str, &str)| {
            let key = if end.contains('*') { "lessThanOrEqual" } else { "lessThan" };
            json!({ "version": start, key: end, "status": status, "versionType": "semver" })
        };
        let commits = json!({ "version": "1da177e4c3f4", "lessThan": "9f00000000aa", "status": "affected", "versionType": "git" });
        let commits = (status == "affected").then_some(commits);
        let versions: Value = commits.into_iter().chain(ranges.iter().map(range)).collect();
        json!({ "vendor": "Linux", "product": "Linux", "defaultStatus": default, "programFiles": files, "versions": versions })
    };
    cve(
        id,
        json!([
            product("unaffected", "affected", affected),
            product("affected", "unaffected", unaffected)
        ]),
    )
}

/// Returns a record of a flaw in `files` that every kernel before 99.0 has.
pub fn kernel_cve(id: &str, files: &[&str]) -> Value {
    kernel_cve_with(id, files, &[], &[("99.0", "*")])
}

/// Returns an OSV record from yesterday. `events` is as in `introduced 0, fixed 1.2`.
pub fn osv(id: &str, ecosystem: &str, package: &str, events: &str) -> Value {
    json!({ "id": id, "modified": days_ago(1), "affected": [osv_entry(ecosystem, package, events)] })
}

/// Returns one entry for the `affected` list of an OSV record.
pub fn osv_entry(ecosystem: &str, package: &str, events: &str) -> Value {
    let event = |text: &str| {
        let (kind, version) = text.trim().split_once(' ').unwrap();
        json!({ kind: version })
    };
    let events: Value = events.split(',').map(event).collect();
    json!({ "package": { "ecosystem": ecosystem, "name": package }, "ranges": [{ "type": "ECOSYSTEM", "events": events }] })
}

/// Returns `record` with `value` at `path`, whose keys are separated by dots.
pub fn with(mut record: Value, path: &str, value: Value) -> Value {
    *path.split('.').fold(&mut record, |parent, key| &mut parent[key]) = value;
    record
}

/// Returns an OSV record with a critical severity.
pub fn critical(record: Value) -> Value {
    with(record, "severity", json!([{ "type": "CVSS_V3", "score": CRITICAL }]))
}
