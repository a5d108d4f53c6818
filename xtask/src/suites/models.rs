//! Whole models on llama.cpp and whisper.cpp from Debian unstable, beside ggml's CPU backend.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ironstone_xtask::process::{self, workspace_root};

use super::debian::Debian;
use super::ggml::HIP_BACKEND;
use super::rig::{Case, Finished, NUMPY, Outcome, Rig, kept_folder, python_packages};

const CONVERTERS_NEED: [&str; 5] = [
    NUMPY,
    "gguf==0.19.0",
    "huggingface-hub==2.9.0",
    "ml-dtypes==0.7.0",
    "safetensors==0.8.0",
];

const TEXT: &str = "/usr/share/common-licenses/GPL-3";
const SPEECH: &str = "/usr/share/sounds/debian/samples/en-Wikipedia-Ignore_All_Rules.wav";

/// How far the perplexity may be from the CPU backend's.
const TOLERANCE: f64 = 0.01;

pub fn llama_cases(rig: &Rig) -> Result<Vec<Case>> {
    let debian = Debian::with(&["llama.cpp-tools", "llama.cpp-tools-extra", HIP_BACKEND])?;
    let folder = kept_folder("SmolLM2-135M-Instruct", |folder| {
        let (model, halves) = ("HuggingFaceTB/SmolLM2-135M-Instruct", folder.join("F16"));
        convert("convert_llama.py", model, &halves)?;
        let mut quantize = debian.command(rig, "llama-quantize")?;
        process::output(quantize.arg(halves).arg(folder.join("Q8_0")).arg("Q8_0")).map(drop)
    })?;
    let mut cases = Vec::new();
    // Prompts are matrix products, and decoding one token at a time has kernels of its own.
    for (work, sizes) in [("prompt", ["512", "512"]), ("decoding", ["128", "1"])] {
        for weights in ["F16", "Q8_0"] {
            let (debian, model) = (debian.clone(), folder.join(weights));
            cases.push(Case::new(
                format!("{weights} {work}"),
                move |rig, device| {
                    compare_perplexity(|| debian.on(rig, device, "llama-perplexity"), &model, sizes)
                },
            ));
        }
    }
    Ok(cases)
}

fn compare_perplexity(
    program: impl Fn() -> Result<Command>,
    model: &Path,
    [context, batch]: [&str; 2],
) -> Result<Outcome> {
    let run = |backend: &str| {
        let mut command = program()?;
        command.arg("--model").arg(model).args(["--file", TEXT]);
        command.args([
            "--chunks",
            "2",
            "--ctx-size",
            context,
            "--batch-size",
            context,
        ]);
        command.args(["--ubatch-size", batch, "--device", backend]);
        Finished::of(command.args(["--gpu-layers", "all", "--verbosity", "4"]))
    };
    let perplexity = |run: &Finished| -> Option<f64> {
        let (_, rest) = run.text.split_once("Final estimate: PPL = ")?;
        rest.split(' ').next()?.parse().ok()
    };
    let (reference, ours) = (run("none")?, run("ROCm0")?);
    let expected = perplexity(&reference).with_context(|| reference.text.clone())?;
    let Some(found) = perplexity(&ours) else {
        return Ok(Outcome::Fail(ours.text));
    };
    let figures = format!("perplexity {found}, and {expected} on ggml's CPU backend");
    println!("        {figures}");
    Ok(match (found / expected - 1.0).abs() <= TOLERANCE {
        true => ours.expect("offloaded 31/31 layers to GPU"),
        false => Outcome::Fail(figures),
    })
}

pub fn whisper_cases(_: &Rig) -> Result<Vec<Case>> {
    let debian = Debian::with(&["whisper.cpp-tools", HIP_BACKEND])?;
    let fill = |folder: &Path| {
        convert(
            "convert_whisper.py",
            "openai/whisper-tiny",
            &folder.join("F16"),
        )
    };
    let model: PathBuf = kept_folder("whisper-tiny", fill)?.join("F16");
    Ok(vec![Case::new("transcript", move |rig, device| {
        let run = |name: &str, options: &[&str]| -> Result<(Finished, String)> {
            let mut command = debian.on(rig, device, "whisper-cli")?;
            command.arg("--model").arg(&model).args(["--file", SPEECH]);
            // On the licence that follows, the CPU backend disagrees with itself under `--no-flash-attn`.
            command.args(["--duration", "20000"]);
            command.args(["--output-txt", "--output-file", name]);
            let file = rig.scratch().join(name).with_extension("txt");
            std::fs::write(&file, "")?;
            let finished = Finished::of(command.args(options))?;
            Ok((finished, std::fs::read_to_string(file)?))
        };
        let ((_, expected), (ours, found)) = (run("reference", &["--no-gpu"])?, run("ours", &[])?);
        Ok(match found == expected && found.contains("rule") {
            true => ours.expect("using ROCm0 backend"),
            false => Outcome::Fail(format!("{}\n{found}\nis not\n{expected}", ours.text)),
        })
    })])
}

fn convert(script: &str, model: &str, file: &Path) -> Result<()> {
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", python_packages(&CONVERTERS_NEED)?);
    python.arg(workspace_root().join("tests/programs/python").join(script));
    process::run(python.arg(model).arg(file))
}
