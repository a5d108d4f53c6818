//! Prints kernels' IR, before and after optimisation.
//!
//! `cargo run -p ironstone-translate --example ir -- [--quiet] CODE_OBJECT [PART_OF_A_NAME]`
//!
//! With `--quiet` it only checks that each kernel translates to valid IR.

use std::error::Error;
use std::process::ExitCode;

use ironstone_code_object::CodeObject;
use ironstone_translate::lift::{KernelCode, lift};
use ironstone_translate::{ir, opt};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut args = std::env::args().skip(1).peekable();
    let quiet = args.next_if_eq("--quiet").is_some();
    let path = args
        .next()
        .ok_or("usage: ir [--quiet] CODE_OBJECT [PART_OF_A_NAME]")?;
    let filter = args.next().unwrap_or_default();
    let object = CodeObject::parse(std::fs::read(path)?)?;
    let (mut kernels, mut failures) = (0, 0);
    for name in object.kernel_names().filter(|name| name.contains(&filter)) {
        kernels += 1;
        if let Err(error) = translate(&object, name, quiet) {
            eprintln!("{error}");
            failures += 1;
        }
    }
    eprintln!("{failures} of {kernels} kernels failed");
    Ok(if failures == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn translate(object: &CodeObject, name: &str, quiet: bool) -> Result<(), Box<dyn Error>> {
    let mut function = lift(&KernelCode::new(object, name)?)?;
    if !quiet {
        println!("; lifted\n{function}");
    }
    ir::verify(&function)?;
    opt::optimise(&mut function, &opt::Assumptions::default())?;
    if !quiet {
        println!("; optimised\n{function}");
    }
    Ok(ir::verify(&function)?)
}
