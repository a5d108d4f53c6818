//! What fits `--check` to gate a job: kinds, groups, suppressions, SARIF and leaks.

use std::fs;

use serde_json::{Value, json};

use crate::checking::{Outcome, hip};
use crate::program::{self, assert_in_order, finish, ironstone};

#[test]
fn memory_that_is_still_reachable_is_no_leak() {
    let program = [hip("reachable.hip", "gfx1030", &["-g"])];
    let outcome = Outcome::with(&["--check"], &program);
    let [leak] = outcome.findings() else {
        panic!("there is not one finding");
    };
    assert_eq!(leak["leaked"], json!({"allocations": 1, "bytes": 300}));
    let reachable = &outcome.summary["still_reachable"];
    assert_eq!(reachable, &json!({"allocations": 3, "bytes": 2100}));
    assert_eq!(outcome.status, Some(1));
    assert_eq!(
        Outcome::with(&["--check=no-leak"], &program).status,
        Some(0)
    );
}

#[test]
fn findings_with_one_cause_are_one_error() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("found é.sarif");
    let program = [hip("one_cause.hip", "gfx1030", &["-g"])];
    let outcome = Outcome::with(&["--check", "--sarif", file.to_str().unwrap()], &program);
    assert!(outcome.findings().len() >= 3);
    assert!(outcome.findings().iter().all(|it| it["group"] == 0));
    assert_eq!(outcome.text.matches("ironstone: race: ").count(), 1);
    assert_in_order(&outcome.text, &["more places in kernel", "found 1 error"]);

    let log: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let [result] = &log["runs"][0]["results"].as_array().unwrap()[..] else {
        panic!("there is not one result");
    };
    assert_eq!([&result["ruleId"], &result["level"]], ["race", "error"]);
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(
        place["artifactLocation"]["uri"],
        "programs/check/one_cause.hip"
    );
    assert_eq!(place["region"]["startLine"], outcome.findings()[0]["line"]);
    assert!(result["relatedLocations"].as_array().unwrap().len() >= 3);
}

#[test]
fn kinds_can_be_chosen() {
    let program = [hip("one_cause.hip", "gfx1030", &["-g"])];
    Outcome::with(&["--check=out-of-bounds,leak"], &program).assert_is_clean();
    assert_eq!(Outcome::with(&["--check=Race"], &program).status, Some(1));
    let ([_, error], status) = finish(&mut ironstone(&["run", "--check=races", "true"]));
    assert_in_order(&error, &["`races` is no kind of finding", "race, "]);
    assert_eq!(status, Some(2));
}

#[test]
fn a_suppression_file_covers_only_what_it_names() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("known bugs.txt");
    let options = ["--check", "--suppressions", file.to_str().unwrap()];
    let program = [hip("one_cause.hip", "gfx1030", &["-g"])];
    for (text, covers) in [
        ("\u{feff}# theirs\r\n\r\nrace: sten*l(\r\n", true),
        ("*:check/one_cause.hip", true),
        ("leak:stencil", false),
        ("race:another", false),
    ] {
        fs::write(&file, text).unwrap();
        let outcome = Outcome::with(&options, &program);
        assert_eq!(outcome.status, Some((!covers).into()), "{text}");
        assert_eq!(outcome.summary["suppressed"] != 0, covers);
        assert_eq!(outcome.text.contains("race: "), !covers);
    }
    fs::write(&file, "race:a\nstencil\n").unwrap();
    let ([_, error], status) = finish(ironstone(&["run"]).args(options).arg("true"));
    assert_in_order(&error, &["known bugs.txt", "line 2", "KIND:PATTERN"]);
    assert_ne!(status, Some(0));
}

#[test]
#[ignore = "debian: needs python3"]
fn debian_python_programs_pass_and_their_allocations_have_lines() {
    let code = program::hip(
        "debug/kernels.hip",
        "gfx1030",
        &["-g", "--offload-device-only", "-c"],
    );
    let script = program::source("check/allocations.py");
    let run = |threads: &str| {
        let command = [
            "python3".as_ref(),
            script.as_os_str(),
            code.as_os_str(),
            threads.as_ref(),
        ];
        Outcome::with(&["--check"], &command)
    };
    run("64").assert_is_clean();
    let outcome = run("65");
    let place = &outcome.findings()[0]["allocation"]["allocated_at"];
    assert_eq!(place["file"], script.to_str().unwrap());
    assert_eq!(place["function"], "allocate");
    assert_eq!(
        place["line"],
        program::line("check/allocations.py", "allocates")
    );
}
