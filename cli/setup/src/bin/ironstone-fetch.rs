//! `ironstone-fetch NAME PREFIX [PART]...`: the package client, for programs that were built without it.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail};
use ironstone_setup::environment::ALL;

fn main() -> Result<()> {
    let [name, prefix, parts @ ..] = &Vec::from_iter(std::env::args_os().skip(1))[..] else {
        bail!("Ironstone starts this program itself: use `ironstone setup`");
    };
    let environment = ALL
        .into_iter()
        .find(|environment| name == environment.name)
        .with_context(|| format!("no environment is called `{}`", name.display()))?;
    let part = |name: &OsString| {
        let part = environment.part(&name.to_string_lossy());
        part.with_context(|| format!("no part is called `{}`", name.display()))
    };
    let parts = parts.iter().map(part).collect::<Result<Vec<_>>>()?;
    ironstone_setup::fetch::install(environment, Path::new(prefix), &parts)
}
