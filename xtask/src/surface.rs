//! `cargo xtask surface`: what Ironstone has promised, against what it has.

mod rust;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ironstone_xtask::dist::{Dist, Profile};
use ironstone_xtask::process::workspace_root;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::SymbolIndex;
use object::read::elf::{FileHeader, Sym};

#[derive(clap::Args)]
pub struct Args {
    /// Add what is new to the snapshots. Nothing is ever taken out
    #[arg(long)]
    update: bool,
    /// Use this packaged tree, in place of a fresh development build
    #[arg(long, value_name = "FOLDER")]
    dist: Option<PathBuf>,
}

type Lines = BTreeSet<String>;

pub fn run(args: &Args) -> Result<()> {
    let dist = match &args.dist {
        Some(root) => Dist::at_or_release(Some(root))?,
        None => Dist::build(Profile::Dev)?,
    };
    let c = compare("c-symbols.txt", &c_symbols(dist.root())?, args.update);
    c.and(compare("rust-api.txt", &rust::items()?, args.update))
}

fn compare(name: &str, present: &Lines, update: bool) -> Result<()> {
    let path = workspace_root().join("xtask/snapshots").join(name);
    let text =
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let promised: Lines = text.lines().map(str::to_owned).collect();
    let new = present.difference(&promised).count();
    if update {
        let lines = promised.union(present).flat_map(|line| [line, "\n"]);
        fs::write(&path, lines.collect::<String>())?;
    } else if new > 0 {
        println!("{name}: {new} lines are new; `cargo xtask surface --update` records them");
    }
    let gone = Vec::from_iter(promised.difference(present).map(String::as_str));
    ensure!(
        gone.is_empty(),
        "{name} promises these, and they are gone or changed:\n{}",
        gone.join("\n")
    );
    println!("{name}: all {} are kept", promised.len());
    Ok(())
}

/// `LIBRARY SYMBOL@VERSION`, for the libraries that programs name.
fn c_symbols(root: &Path) -> Result<Lines> {
    let mut lines = Lines::new();
    for folder in ["lib", "lib/hsa-cpu", "lib/ironstone", "lib/ironstone/stubs"] {
        for entry in fs::read_dir(root.join(folder))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.contains(".so.") || name == "libironstone_opencl.so" {
                let exports = exports(&fs::read(&path)?).with_context(|| name.to_string())?;
                // The other libraries jump to these. Programs do not.
                let public = exports
                    .iter()
                    .filter(|name| !name.starts_with("ironstone_"));
                lines.extend(public.map(|symbol| format!("{name} {symbol}")));
            }
        }
    }
    Ok(lines)
}

fn exports(file: &[u8]) -> Result<Vec<String>> {
    let sections = FileHeader64::<LE>::parse(file)?.sections(LE, file)?;
    let symbols = sections.symbols(LE, file, SHT_DYNSYM)?;
    let versions = sections.versions(LE, file)?.unwrap_or_default();
    let describe = |(index, symbol): (SymbolIndex, _)| {
        let mut name = String::from_utf8_lossy(symbols.symbol_name(LE, symbol)?).into_owned();
        if let Some(version) = versions.version(versions.version_index(LE, index))? {
            name.extend(["@", &String::from_utf8_lossy(version.name())]);
        }
        Ok(name)
    };
    let defined = symbols
        .enumerate()
        .filter(|(_, symbol)| symbol.is_definition(LE));
    defined.map(describe).collect()
}
