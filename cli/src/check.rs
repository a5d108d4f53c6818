//! `--check`: its options, and the summing up of what was found.

mod sarif;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode};

use anyhow::{Context, Result};
use ironstone_instrument::check::{JOURNAL_VARIABLE, Settings, Summary};

use crate::observed::{self, Output};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Run on the CPU, and report memory errors, races, missing waits, divergent barriers and leaks.
    /// KINDS is a list such as `race,leak`, `no-leak` or `all`
    #[arg(
        long,
        value_name = "KINDS",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "default",
        value_parser = Settings::with_kinds
    )]
    check: Option<Settings>,
    /// Leave out the findings that a line of FILE matches, such as `race:rocsolver::*`; may be repeated
    #[arg(long, requires = "check", value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Also write the findings to FILE as SARIF
    #[arg(long, requires = "check", value_name = "FILE")]
    sarif: Option<PathBuf>,
}

/// A checked run.
pub struct Session {
    settings: Settings,
    journal: File,
    sarif: Option<Output>,
}

impl Session {
    /// Sets `command` up to be checked, if `args` ask for that.
    pub fn begin(args: &Args, device: Option<&str>, command: &mut Command) -> Result<Option<Self>> {
        let Some(mut settings) = args.check.clone() else {
            return Ok(None);
        };
        observed::use_cpu("--check", device, command)?;
        for path in &args.suppressions {
            let bytes =
                fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            (settings.suppress(&text)).with_context(|| path.display().to_string())?;
        }
        let (journal, path) = observed::journal(JOURNAL_VARIABLE, command)?;
        (settings.begin_journal(&path)).context("cannot write a temporary file")?;
        Ok(Some(Session {
            settings,
            journal,
            sarif: args.sarif.as_deref().map(Output::create).transpose()?,
        }))
    }

    /// Gives the program's own status if it failed, and otherwise fails if an error was found.
    pub fn finish(self, program: Child, json: Option<Output>) -> Result<ExitCode> {
        let failure = observed::wait(program)?;
        let summary = Summary::read(self.journal, &self.settings)?;
        eprintln!("{summary}");
        json.map(|it| it.write_json(&summary)).transpose()?;
        (self.sarif.map(|it| it.write_json(&sarif::log(&summary)))).transpose()?;
        Ok(failure.unwrap_or(ExitCode::from(u8::from(summary.fails()))))
    }
}
