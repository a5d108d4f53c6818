//! The variables that lead a program to Ironstone, for `ironstone run` and `ironstone env`.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use ironstone::Selector;
use ironstone_code_object::TargetId;
use ironstone_setup::tree::{AUDIT_MODULE, OPENCL_VENDORS};

use crate::installation;

const UCX_CACHE: &str = "UCX_MEMTYPE_CACHE";

/// A variable's name, and its value or `None` to unset it.
pub type Variable = (&'static str, Option<OsString>);

#[derive(clap::Args)]
pub struct Environment {
    /// amd, nvidia, vulkan, cpu or null, with an optional :INDEX [default: the best present]
    #[arg(long, env = "IRONSTONE_DEVICE", value_name = "SELECTOR")]
    device: Option<String>,
    /// The ISA that the device presents, such as gfx1030 [default: one that the program holds]
    #[arg(long, env = "IRONSTONE_ISA")]
    isa: Option<TargetId>,
    /// Use this build of the runtime, which has backends of its own
    #[arg(long, env = "IRONSTONE_RUNTIME", value_name = "LIBRARY")]
    runtime: Option<PathBuf>,
}

impl Environment {
    pub fn device(&self) -> Option<&str> {
        self.device.as_deref().filter(|device| !device.is_empty())
    }

    pub fn apply(&self, command: &mut Command) -> Result<()> {
        for (name, value) in self.variables(&installation::root()?)? {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Ok(())
    }

    pub fn variables(&self, root: &Path) -> Result<Vec<Variable>> {
        let mut variables = vec![
            prepend("LD_AUDIT", &root.join(AUDIT_MODULE)),
            prepend("LD_LIBRARY_PATH", &root.join("lib")),
            // Ironstone is the only OpenCL platform, since most programs take the first.
            set("OCL_ICD_VENDORS", root.join(OPENCL_VENDORS)),
            ("OCL_ICD_FILENAMES", None),
        ];
        // UCX learns of device memory by hooking the calls that AMD's HIP makes to HSA. Ironstone's
        // HIP passes no hook, so UCX must ask about each buffer.
        if env::var_os(UCX_CACHE).is_none() {
            variables.push(set(UCX_CACHE, "n"));
        }
        let device = self.device();
        variables.extend(device.map(|device| set("IRONSTONE_DEVICE", device)));
        variables.extend(self.isa.map(|isa| set("IRONSTONE_ISA", isa.to_string())));
        if let Some(runtime) = &self.runtime {
            let found = runtime.canonicalize();
            let found = found.with_context(|| format!("cannot use {}", runtime.display()))?;
            variables.push(set("IRONSTONE_RUNTIME", found));
            // It has no compiler worker beside it.
            variables.push(prepend("PATH", &root.join("lib/ironstone")));
        } else if let Some(Err(error)) = device.map(|device| device.parse::<Selector>()) {
            // Only another runtime can have backends that this command does not know.
            return Err(clap::Error::raw(ErrorKind::InvalidValue, format!("{error}\n")).into());
        }
        Ok(variables)
    }
}

pub fn set(name: &'static str, value: impl Into<OsString>) -> Variable {
    (name, Some(value.into()))
}

/// The path list in the variable `name`, with `first` at its head and nowhere else.
fn prepend(name: &'static str, first: &Path) -> Variable {
    (name, Some(with_head(first, env::var_os(name))))
}

pub fn with_head(first: &Path, old: Option<OsString>) -> OsString {
    let mut list = OsString::from(first);
    let old = old.filter(|old| !old.is_empty());
    for entry in old.iter().flat_map(env::split_paths) {
        if entry != first {
            list.push(":");
            list.push(entry);
        }
    }
    list
}
