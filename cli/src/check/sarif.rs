//! Findings as a SARIF 2.1.0 log, which code review tools show beside the source.

use std::path::Path;

use ironstone_instrument::Location;
use ironstone_instrument::check::{Finding, Kind, Summary};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// It has one result for each cause.
pub fn log(summary: &Summary) -> Value {
    let rules = Kind::ALL
        .map(|kind| json!({"id": kind.name(), "shortDescription": {"text": kind.problem()}}));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "ironstone", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "invocations": [{"executionSuccessful": summary.incomplete.is_none()}],
            "results": Vec::from_iter(summary.groups().map(|group| result(&group))),
        }],
    })
}

fn result(group: &[&Finding]) -> Value {
    let first = group[0];
    let others = group[1..].iter().map(|it| &it.location);
    let related = (0..)
        .zip(first.related_locations().chain(others))
        .map(|(id, place)| {
            let mut related = location(place);
            related["id"] = json!(id);
            related
        });
    json!({
        "ruleId": first.kind.name(),
        "level": first.severity,
        "message": {"text": first.to_string().trim_end()},
        "locations": [location(&first.location)],
        "relatedLocations": Vec::from_iter(related),
    })
}

fn location(place: &Location) -> Value {
    let mut location = json!({"logicalLocations": [{"fullyQualifiedName": place.function}]});
    if let (Some(file), Some(line)) = (&place.file, place.line) {
        location["physicalLocation"] = json!({
            "artifactLocation": {"uri": uri(Path::new(file))},
            "region": {"startLine": line, "startColumn": place.column.unwrap_or(1)},
        });
    }
    location
}

/// Relative to the working folder where it can be, since review tools go by the repository's paths.
fn uri(file: &Path) -> String {
    let folder = std::env::current_dir().unwrap_or_default();
    let path = file.strip_prefix(folder).unwrap_or(file);
    let scheme = if path.is_absolute() { "file://" } else { "" };
    format!(
        "{scheme}{}",
        utf8_percent_encode(&path.to_string_lossy(), ESCAPED_IN_PATHS)
    )
}
