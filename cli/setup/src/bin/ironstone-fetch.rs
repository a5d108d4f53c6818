//! `ironstone-fetch NAME PREFIX`: the package client, for programs that were built without it.

use std::path::Path;

use anyhow::{Context, Result, bail};
use ironstone_setup::environment::ALL;

fn main() -> Result<()> {
    let [name, prefix] = &Vec::from_iter(std::env::args_os().skip(1))[..] else {
        bail!("Ironstone starts this program itself: use `ironstone setup`");
    };
    let environment = ALL
        .into_iter()
        .find(|environment| name == environment.name)
        .with_context(|| format!("no environment is called `{}`", name.display()))?;
    ironstone_setup::fetch::install(environment, Path::new(prefix))
}
