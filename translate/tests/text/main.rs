//! The IR's text form, and the tests that are written in it.
//!
//! Each file in `files/` holds a function, and these comments:
//!
//! - `; run: NAME, …` names the passes that it goes through, each alone, after which dead code is
//!   removed. `verify` runs none, `optimise` the whole pipeline, and `ptx` that and the
//!   generator;
//! - `; given: ITEM, …` sets what passes may assume: see `settings`;
//! - `; check: TEXT` must occur in the result or the error, after the check before it;
//! - `; not: TEXT` must not occur at all.

use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use ironstone_code_object::CodeObject;
use ironstone_translate::interpret::Interpreter;
use ironstone_translate::ir::{Function, verify};
use ironstone_translate::lift::{KernelCode, lift};
use ironstone_translate::lower::Abilities;
use ironstone_translate::simt::Launch;
use ironstone_translate::{Assumptions, Context, Mode, passes, ptx, translate_ir};
use ironstone_xtask::kernels;

fn directives<'a>(text: &'a str, kind: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.strip_prefix(kind))
}

fn items<'a>(text: &'a str, kind: &'a str) -> impl Iterator<Item = &'a str> {
    directives(text, kind).flat_map(|list| list.split(", "))
}

fn settings(text: &str) -> Result<(Assumptions, Abilities)> {
    let (mut assumptions, mut abilities) = <(Assumptions, Abilities)>::default();
    for item in items(text, "; given: ") {
        match Vec::from_iter(item.split(' '))[..] {
            ["workgroup", x, y, z] => {
                assumptions.workgroup_size = Some([x.parse()?, y.parse()?, z.parse()?])
            }
            ["byte_dot_products"] => abilities.byte_dot_products = true,
            ["divergence"] => abilities.divergence = true,
            ["flushing_spoils_halves"] => abilities.flushing_spoils_halves = true,
            ["conditional"] => assumptions.is_conditional = true,
            ["reconverges"] => abilities.reconverges = true,
            ["rare_paths"] => abilities.rare_paths = true,
            ["square_roots"] => abilities.square_roots = true,
            ["halves"] => abilities.halves = true,
            ["matrices"] => abilities.matrices = Some(|_| true),
            ["flushing"] => abilities.flushing = true,
            ["serial_waves"] => abilities.serial_waves = true,
            _ => bail!("`{item}` is no setting"),
        }
    }
    Ok((assumptions, abilities))
}

fn reprinted(text: &str) -> Result<String> {
    let function: Function = text.parse()?;
    verify(&function)?;
    Ok(function.to_string())
}

fn optimised(function: Function, assumptions: &Assumptions) -> Result<Function> {
    Ok(translate_ir(
        function,
        &Interpreter::WholeWaves,
        assumptions,
        Mode::Optimised,
    )?
    .code)
}

fn outcome(text: &str) -> Result<String> {
    let (assumptions, abilities) = settings(text)?;
    let mut cx = Context::new(text.parse()?, assumptions, abilities, Mode::Optimised);
    verify(cx.function())?;
    for name in items(text, "; run: ").chain(["remove_dead_code"]) {
        match passes::all().find(|pass| pass.name == name) {
            Some(pass) => cx.run(pass),
            None if name == "optimise" => {
                *cx.edit() = optimised(cx.function().clone(), &assumptions)?
            }
            None if name == "ptx" => {
                let (function, launch) = (cx.function().clone(), Launch::whole([64, 1, 1]));
                let module = translate_ir(function, &ptx::Target::HOPPER, &launch, Mode::Optimised);
                return Ok(module?.code.text);
            }
            None => ensure!(name == "verify", "`{name}` is no pass"),
        }
    }
    cx.verify()?;
    Ok(format!("{}{}", cx.notes().preconditions, cx.function()))
}

fn run_file(text: &str) -> Result<()> {
    for kind in ["; run: ", "; check: "] {
        ensure!(directives(text, kind).count() > 0, "it has no `{kind}`");
    }
    let result = outcome(text).unwrap_or_else(|error| format!("error: {error}"));
    let mut rest = &result[..];
    for wanted in directives(text, "; check: ") {
        (_, rest) = rest
            .split_once(wanted)
            .with_context(|| format!("`{wanted}` is missing from\n{result}"))?;
    }
    for unwanted in directives(text, "; not: ") {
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
fn each_pass_has_a_file_that_runs_it_alone() {
    let files = files();
    let is_run = |name: &str| {
        files
            .iter()
            .any(|(_, text)| items(text, "; run: ").eq([name]))
    };
    let untested = Vec::from_iter(
        passes::all()
            .map(|pass| pass.name)
            .filter(|name| !is_run(name)),
    );
    assert!(untested.is_empty(), "{untested:?}");
}

#[test]
fn compiled_kernels_read_back_as_they_were_printed() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/spirv/kernels.cl");
    let object =
        CodeObject::parse(kernels::code_object(&source, "gfx1100", 64, &["-O2"]).unwrap()).unwrap();
    for name in object.kernel_names() {
        let lifted = lift(&KernelCode::new(&object, name).unwrap()).unwrap();
        let optimised = optimised(lifted.clone(), &Assumptions::default()).unwrap();
        for text in [lifted, optimised].map(|function| function.to_string()) {
            let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert!(reprinted(&saved).unwrap() == text, "{name} changed");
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
            if let Ok(printed) = reprinted(&damaged) {
                assert_eq!(reprinted(&printed).unwrap(), printed);
            }
        }
    }
}
