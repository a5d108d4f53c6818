//! Prints a kernel's optimised IR, as comments, and the LLVM IR that runs it on this CPU.
//!
//! `cargo run -p ironstone-translate --example llvm -- CODE_OBJECT KERNEL [X Y Z]`
//!
//! With a workgroup size, the code is for that size alone. `VECTORS=avx2` or `VECTORS=avx512` names
//! another processor.

use std::error::Error;

use ironstone_code_object::CodeObject;
use ironstone_translate::cpu;
use ironstone_translate::lift::{KernelCode, lift};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let (path, name, workgroup_size) = match &args[..] {
        [path, name] => (path, name, None),
        [path, name, x, y, z] => (path, name, Some([x.parse()?, y.parse()?, z.parse()?])),
        _ => return Err("usage: llvm CODE_OBJECT KERNEL [X Y Z]".into()),
    };
    let host = match std::env::var("VECTORS").as_deref() {
        Ok("avx2") => cpu::Host::Avx2,
        Ok("avx512") => cpu::Host::Avx512,
        _ => cpu::Host::detect(),
    };
    let object = CodeObject::parse(std::fs::read(path)?)?;
    let mut function = lift(&KernelCode::new(&object, name)?)?;
    host.optimise(&mut function, workgroup_size)?;
    for line in function.to_string().lines() {
        println!("; {line}");
    }
    print!("{}", cpu::generate(&function, host, workgroup_size)?);
    Ok(())
}
