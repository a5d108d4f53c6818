//! `ironstone env`: the variables for building and running, for a whole shell or CI job.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use ironstone_setup::environment::{OPENCL, path_variable};

use crate::environment::{Environment, Variable, set, with_head};
use crate::installation;

#[derive(clap::Args)]
#[command(after_help = "In a shell:  eval \"$(ironstone env)\"")]
pub struct Args {
    #[command(flatten)]
    environment: Environment,
    /// How to write them
    #[arg(long, value_enum, default_value = "sh")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Commands for sh, bash and zsh
    Sh,
    /// Commands for fish
    Fish,
    /// Unquoted NAME=VALUE lines, for $GITHUB_ENV or docker's --env-file
    Lines,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let root = installation::root_for_builds()?;
    let mut variables = args.environment.variables(&root)?;
    let path = variables.extract_if(.., |(name, _)| *name == "PATH").last();
    let path = path.map_or_else(|| std::env::var_os("PATH"), |(_, value)| value);
    let mut packages = std::env::var_os("CMAKE_PREFIX_PATH");
    if let Some(opencl) = OPENCL.find() {
        packages = Some(with_head(&opencl, packages));
    }
    variables.extend([
        set("PATH", with_head(&root.join("bin"), path)),
        set("HIP_PATH", &root),
        set("HIPCXX", root.join("bin/amdclang++")),
        set("CMAKE_PREFIX_PATH", with_head(&root, packages)),
    ]);
    // An installed ROCm has libraries that this tree lacks, and the runtime uses its compiler.
    if path_variable("ROCM_PATH").is_none() && !Path::new("/opt/rocm").exists() {
        variables.push(set("ROCM_PATH", &root));
    }
    // All or nothing, since a shell evaluates whatever it gets.
    let mut text = Vec::new();
    for variable in variables {
        args.format.write(variable, &mut text)?;
    }
    io::stdout().write_all(&text)?;
    Ok(ExitCode::SUCCESS)
}

impl Format {
    fn write(self, (name, value): Variable, out: &mut Vec<u8>) -> Result<()> {
        match (self, value.as_ref().map(|value| value.as_encoded_bytes())) {
            (Self::Sh, None) => write!(out, "unset {name}")?,
            (Self::Fish, None) => write!(out, "set -e {name}; or true")?,
            (Self::Sh, Some(value)) => {
                write!(out, "export {name}=")?;
                out.extend(&*shlex::bytes::try_quote(value)?);
            }
            (Self::Fish, Some(value)) => {
                write!(out, "set -gx {name} ")?;
                out.extend(&*shlex::bytes::try_quote(value)?);
            }
            (Self::Lines, value) => {
                let value = value.unwrap_or_default();
                ensure!(!value.contains(&b'\n'), "{name} has a line break in it");
                write!(out, "{name}=")?;
                out.extend(value);
            }
        }
        Ok(writeln!(out)?)
    }
}
