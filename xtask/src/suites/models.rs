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

/// How far a perplexity may be from the CPU backend's, and over how much text.
///
/// With quantised weights both backends round activations too, so a last bit can move one token's
/// log-probability by 0.1, on the CPU backend alone as well. Only a mean over many tokens is steady.
#[derive(Clone, Copy)]
pub struct Agreement {
    pub tolerance: f64,
    /// Half of them are scored.
    pub tokens: u32,
}

/// The tolerance is about three standard errors.
const CLOSE: Agreement = Agreement {
    tolerance: 0.01,
    tokens: 2048,
};

/// Prompts are matrix products, and decoding one token at a time has kernels of its own.
#[derive(Clone, Copy)]
pub enum Work {
    Prompt,
    Decoding,
}

impl Work {
    pub const BOTH: [Work; 2] = [Work::Prompt, Work::Decoding];

    pub fn name(self) -> &'static str {
        match self {
            Work::Prompt => "prompt",
            Work::Decoding => "decoding",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Backend {
    Cpu,
    Hip,
}

/// llama.cpp's programs, and a small model for them.
#[derive(Clone)]
pub struct Llama {
    debian: Debian,
    model: PathBuf,
}

impl Llama {
    /// `weights` is the name of one of llama.cpp's formats.
    pub fn new(rig: &Rig, weights: &str) -> Result<Self> {
        const MODEL: &str = "SmolLM2-135M-Instruct";
        let debian = Debian::with(&["llama.cpp-tools", "llama.cpp-tools-extra", HIP_BACKEND])?;
        let source = format!("HuggingFaceTB/{MODEL}");
        let fill = |folder: &Path| convert("convert_llama.py", &source, &folder.join("F16"));
        let mut model = kept_folder(MODEL, fill)?.join("F16");
        if weights != "F16" {
            let folder = kept_folder(&format!("{MODEL}+{weights}"), |folder| {
                let mut quantize = debian.command(rig, "llama-quantize")?;
                quantize.arg(&model).arg(folder.join(weights));
                process::output(quantize.arg(weights)).map(drop)
            })?;
            model = folder.join(weights);
        }
        Ok(Self { debian, model })
    }

    pub fn command(
        &self,
        rig: &Rig,
        device: &str,
        program: &str,
        backend: Backend,
    ) -> Result<Command> {
        let mut command = self.debian.on(rig, device, program)?;
        let backend = match backend {
            Backend::Cpu => "none",
            Backend::Hip => "ROCm0",
        };
        command.arg("--model").arg(&self.model);
        command.args(["--device", backend]);
        Ok(command)
    }

    /// The verdict, and both backends' figures.
    pub fn compare_perplexity(
        &self,
        rig: &Rig,
        device: &str,
        work: Work,
        Agreement { tolerance, tokens }: Agreement,
    ) -> Result<(Outcome, String)> {
        let (context, batch) = match work {
            Work::Prompt => (512, 512),
            Work::Decoding => (128, 1),
        };
        let [chunks, context, batch] =
            &[tokens.div_ceil(context), context, batch].map(|it| it.to_string());
        let run = |backend| {
            let mut command = self.command(rig, device, "llama-perplexity", backend)?;
            command.args(["--file", TEXT, "--chunks", chunks, "--ctx-size", context]);
            command.args(["--batch-size", context, "--ubatch-size", batch]);
            Finished::of(command.args(["--gpu-layers", "all", "--verbosity", "4"]))
        };
        let perplexity = |run: &Finished| -> Option<f64> {
            let (_, rest) = run.text.split_once("Final estimate: PPL = ")?;
            rest.split(' ').next()?.parse().ok()
        };
        let (reference, ours) = (run(Backend::Cpu)?, run(Backend::Hip)?);
        let expected = perplexity(&reference).with_context(|| reference.text.clone())?;
        let found = perplexity(&ours).unwrap_or(f64::NAN);
        let figures = format!("perplexity {found}, and {expected} on ggml's CPU backend");
        let outcome = match (found / expected - 1.0).abs() <= tolerance {
            false if found.is_nan() => Outcome::Fail(ours.text),
            true => ours.expect("offloaded 31/31 layers to GPU"),
            false => Outcome::Fail(figures.clone()),
        };
        Ok((outcome, figures))
    }
}

pub fn llama_cases(rig: &Rig) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for work in Work::BOTH {
        for weights in ["F16", "Q8_0"] {
            let (llama, name) = (Llama::new(rig, weights)?, work.name());
            cases.push(Case::new(
                format!("{weights} {name}"),
                move |rig, device| {
                    let (outcome, figures) = llama.compare_perplexity(rig, device, work, CLOSE)?;
                    println!("        {figures}");
                    Ok(outcome)
                },
            ));
        }
    }
    Ok(cases)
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
