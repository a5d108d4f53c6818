//! `ironstone conform`: runs the conformance suite on a device, and writes a report to send.
//!
//! Each case runs in a process of its own, so that a crash or a hang costs that case alone.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{self, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use ironstone::Selector;
use ironstone_code_object::TargetId;
use ironstone_tests::{Case, Entry, Outcome, Report};
use serde_json::{Value, json};

/// A case that takes longer has hung.
const TIME_LIMIT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Args {
    /// amd, nvidia, vulkan, cpu or null, with an optional :INDEX [default: the best present]
    #[arg(long, env = "IRONSTONE_DEVICE", value_name = "SELECTOR")]
    device: Option<Selector>,
    /// The ISA that the kernels are built for [default: the device's own]
    #[arg(long, env = "IRONSTONE_ISA")]
    isa: Option<TargetId>,
    /// Run every case in every variant: wave64, unoptimised and by way of SPIR-V
    #[arg(long)]
    all: bool,
    /// Also write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Keep the built kernels here, and use those that are, so that no compiler is needed
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
    /// Run only the cases whose names contain one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Run this one case in this process.
    #[arg(long, hide = true)]
    case: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let isa = args.isa.map(|isa| isa.to_string());
    let context = args
        .device
        .unwrap_or_default()
        .open(isa.as_deref())?
        .swap_remove(0);
    if let Some(name) = &args.case {
        let case = Case::all().into_iter().find(|case| case.name() == *name);
        thread::spawn(|| {
            thread::sleep(TIME_LIMIT);
            eprintln!("it had not ended after {TIME_LIMIT:?}");
            process::abort();
        });
        let case = case.context("there is no such case")?;
        ensure!(
            case.applies_to(context.info()),
            "{name} does not apply to this device"
        );
        case.run(
            context.device().clone(),
            isa.as_deref(),
            args.programs.as_deref(),
        )?;
        return Ok(ExitCode::SUCCESS);
    }

    let is_named = |case: &Case| {
        args.filters.is_empty() || args.filters.iter().any(|part| case.name().contains(part))
    };
    let mut cases = Case::all();
    cases.retain(|case| (args.all || case.is_routine()) && is_named(case));
    ensure!(
        !cases.is_empty(),
        "no case's name contains {}; the variants need --all",
        args.filters.join(" or ")
    );
    // A file that cannot be written should be known of before the run.
    let create = |path: &PathBuf| {
        fs::File::create(path).with_context(|| format!("cannot write {}", path.display()))
    };
    let file = args.report.as_ref().map(create).transpose()?;

    let (mut out, mut report) = (io::stdout(), Report::new(context.info()));
    writeln!(out, "{}", report.heading())?;
    for case in cases {
        writeln!(out, "{}", report.record(&case, || run_apart(args, &case)))?;
    }
    writeln!(out, "{}", report.summary())?;
    if let Some(file) = file {
        serde_json::to_writer_pretty(file, &as_json(&report))?;
    }
    Ok(ExitCode::from(u8::from(!report.passed())))
}

fn as_json(report: &Report) -> Value {
    let case = |entry: &Entry| {
        let outcome = match entry.outcome {
            Outcome::Passed => "passed",
            Outcome::Failed => "failed",
            Outcome::NotApplicable => "not_applicable",
        };
        json!({ "name": entry.name, "outcome": outcome, "reason": entry.reason, "seconds": entry.seconds })
    };
    let device = &report.device;
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "device": device.name,
        "driver": device.driver,
        "isa": device.isa(),
        "features": Vec::from_iter(device.features.iter_names().map(|(name, _)| name.to_lowercase())),
        "differences": device.differences,
        "cases": Vec::from_iter(report.cases.iter().map(case)),
    })
}

fn run_apart(args: &Args, case: &Case) -> Result<()> {
    let mut child = Command::new(env::current_exe()?);
    child.args(["conform", "--case", &case.name()]);
    child.args(args.device.map(|device| format!("--device={device}")));
    child.args(args.isa.map(|isa| format!("--isa={isa}")));
    if let Some(folder) = &args.programs {
        child.arg("--programs").arg(std::path::absolute(folder)?);
    }
    let output = child.stdout(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    let said = said.trim().trim_start_matches("ironstone: ");
    ensure!(
        output.status.code().is_some(),
        "it ended with {}\n{said}",
        output.status
    );
    ensure!(output.status.success(), "{said}");
    Ok(())
}
