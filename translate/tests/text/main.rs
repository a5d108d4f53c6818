//! The IR's text form, and the tests that are written in it.
//!
//! Each file in `files/` holds a function, and these comments:
//!
//! - `; run: verify`, `optimise` or `single-lane` says what is done to it, in that order and up to there;
//! - `; check: TEXT` must occur in the result or the error, after the check before it;
//! - `; not: TEXT` must not occur at all.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ironstone_code_object::CodeObject;
use ironstone_translate::ir::{Function, verify};
use ironstone_translate::lift::{KernelCode, lift};
use ironstone_translate::opt;
use ironstone_xtask::kernels;

fn outcome(text: &str, stage: &str) -> Result<String> {
    let mut function: Function = text.parse()?;
    verify(&function)?;
    if stage != "verify" {
        opt::optimise(&mut function, &opt::Assumptions::default())?;
    }
    if stage == "single-lane" {
        opt::to_single_lane(&mut function);
    }
    Ok(function.to_string())
}

fn run_file(text: &str) -> Result<()> {
    let directives =
        |kind: &'static str| text.lines().filter_map(move |line| line.strip_prefix(kind));
    let stage = directives("; run: ").next().context("it has no `run`")?;
    ensure!(
        ["verify", "optimise", "single-lane"].contains(&stage),
        "`{stage}` is no stage"
    );
    ensure!(directives("; check: ").count() > 0, "it has no `check`");
    let result = outcome(text, stage).unwrap_or_else(|error| format!("error: {error}"));
    let mut rest = &result[..];
    for wanted in directives("; check: ") {
        (_, rest) = rest
            .split_once(wanted)
            .with_context(|| format!("`{wanted}` is missing from\n{result}"))?;
    }
    for unwanted in directives("; not: ") {
        ensure!(
            !result.contains(unwanted),
            "`{unwanted}` occurs in\n{result}"
        );
    }
    Ok(())
}

fn files() -> Vec<(String, String)> {
    let folder = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/text/files"));
    let paths = folder.unwrap().map(|entry| entry.unwrap().path());
    paths
        .map(|path| {
            (
                path.display().to_string(),
                std::fs::read_to_string(path).unwrap(),
            )
        })
        .collect()
}

#[test]
fn each_file_gives_what_it_says() {
    let failure = |(name, text): (String, String)| {
        run_file(&text)
            .err()
            .map(|error| format!("{name}: {error}"))
    };
    let failures: Vec<_> = files().into_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn compiled_kernels_read_back_as_they_were_printed() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/spirv/kernels.cl");
    let object =
        CodeObject::parse(kernels::code_object(&source, "gfx1100", 64, &["-O2"]).unwrap()).unwrap();
    for name in object.kernel_names() {
        let lifted = lift(&KernelCode::new(&object, name).unwrap()).unwrap();
        let mut optimised = lifted.clone();
        opt::optimise(&mut optimised, &opt::Assumptions::default()).unwrap();
        for text in [lifted, optimised].map(|function| function.to_string()) {
            let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert!(outcome(&saved, "verify").unwrap() == text, "{name} changed");
        }
    }
}

#[test]
fn text_with_a_word_missing_is_refused_or_valid() {
    for (_, text) in files() {
        for (at, word) in text
            .match_indices(' ')
            .map(|(at, _)| (at, text[at + 1..].find([' ', '\n'])))
        {
            let damaged = [&text[..at], &text[at + 1 + word.unwrap_or(0)..]].concat();
            if let Ok(printed) = outcome(&damaged, "verify") {
                assert_eq!(outcome(&printed, "verify").unwrap(), printed);
            }
        }
    }
}
