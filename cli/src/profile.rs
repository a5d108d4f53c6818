//! `--profile`: its options, and its reports.

mod columns;
mod page;
mod roofline;
mod table;

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode};

use anyhow::Result;
use ironstone_instrument::profile::{JOURNAL_VARIABLE, Profile};

use crate::observed::{self, Output};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Run on the CPU, and count what each kernel and source line would do on the AMD GPU
    #[arg(long)]
    profile: bool,
    /// Also write the profile to FILE as a web page, with the source and a roofline
    #[arg(long, requires = "profile", value_name = "FILE")]
    html: Option<PathBuf>,
}

/// A profiled run.
pub struct Session {
    journal: File,
    html: Option<Output>,
}

impl Session {
    /// Sets `command` up to be profiled, if `args` ask for that.
    pub fn begin(args: &Args, device: Option<&str>, command: &mut Command) -> Result<Option<Self>> {
        if !args.profile {
            return Ok(None);
        }
        observed::use_cpu("--profile", device, command)?;
        Ok(Some(Session {
            journal: observed::journal(JOURNAL_VARIABLE, command)?.0,
            html: args.html.as_deref().map(Output::create).transpose()?,
        }))
    }

    pub fn finish(self, program: Child, json: Option<Output>) -> Result<ExitCode> {
        let failure = observed::wait(program)?;
        let profile = Profile::read(self.journal)?;
        eprint!("{}", table::Table(&profile));
        json.map(|it| it.write_json(&profile)).transpose()?;
        (self.html.map(|it| it.write(&page::render(&profile).0))).transpose()?;
        Ok(failure.unwrap_or(ExitCode::SUCCESS))
    }
}
