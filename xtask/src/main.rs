//! `cargo xtask`: set-up, packaging, tests, outside suites and benchmarks.

mod bench;
mod demo;
mod lint;
mod suites;
mod surface;
mod test;

use anyhow::Result;
use clap::Parser;
use ironstone_xtask::dist::{Dist, Profile};
use ironstone_xtask::process::target_dir;
use ironstone_xtask::toolchain::Toolchain;

/// Ironstone's development commands. Each fetches the packages that it needs, once.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build a HIP program with clang, run it on the best device, and write its picture
    Demo(demo::Args),
    /// Run the tests
    Test(test::Args),
    /// Time kernels beside PoCL on the CPU, and beside CUDA on a GPU
    Bench(bench::Args),
    /// Run prebuilt outside libraries, and check their results
    Suites(suites::Args),
    /// Package Ironstone into target/dist, and into an archive beside it
    Dist {
        /// Make only the tree, without the package client, which takes long to compile
        #[arg(long)]
        no_archive: bool,
        /// Make only an unoptimised tree, in target/dist-dev
        #[arg(long)]
        dev: bool,
    },
    /// Run ruff and mypy, and check the dependencies' licences, sources and use
    Lint,
    /// Build the Rust documentation, and check that no public symbol or item has gone
    Surface(surface::Args),
    /// Fetch the toolchain, and print where it is
    Setup,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo(args) => demo::run(&args)?,
        Task::Test(args) => test::run(&args)?,
        Task::Bench(args) => bench::run(&args)?,
        Task::Suites(args) => suites::run(&args)?,
        Task::Dist {
            no_archive: false,
            dev: false,
        } => {
            let dist = Dist::build_standalone(Profile::Release)?;
            println!("{}", dist.root().display());
            println!("{}", dist.archive(&target_dir())?.display());
        }
        Task::Dist { dev, .. } => {
            let dist = Dist::build(if dev { Profile::Dev } else { Profile::Release })?;
            println!("{}", dist.root().display());
        }
        Task::Lint => lint::run()?,
        Task::Surface(args) => surface::run(&args)?,
        Task::Setup => println!("{}", Toolchain::ensure()?.prefix().display()),
    }
    Ok(())
}
