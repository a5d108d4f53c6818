//! The libraries that HIP programs link: jump tables into `libironstone.so`, which holds the
//! state. Each has its own soname, symbol versions and struct layouts.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use object::Object;

use crate::process::run;

const IMPLEMENTATION: &str = "libironstone.so";
const EXPORTS: &str = include_str!("../hip-exports.txt");

struct Library {
    soname: &'static str,
    /// The name by which the linker finds it.
    alias: Option<&'static str>,
    /// The prefixes under which a function is looked for, the preferred first.
    prefixes: &'static [&'static str],
    /// hipRTC's own library has only its functions, with no versions.
    only_rtc: bool,
    /// The first version of `hip-exports.txt` that it lacks.
    ends_before: Option<&'static str>,
}

const LIBRARIES: &[Library] = &[
    Library {
        soname: "libamdhip64.so.5",
        alias: None,
        prefixes: &["ironstone_hip5_", "ironstone_"],
        only_rtc: false,
        ends_before: Some("[hip_6.4]"),
    },
    Library {
        soname: "libamdhip64.so.6",
        alias: Some("libamdhip64.so"),
        prefixes: &["ironstone_"],
        only_rtc: false,
        ends_before: Some("[hip_6.5]"),
    },
    Library {
        soname: "libamdhip64.so.7",
        alias: None,
        prefixes: &["ironstone_hip7_", "ironstone_"],
        only_rtc: false,
        ends_before: None,
    },
    Library {
        soname: "libhiprtc.so.6",
        alias: Some("libhiprtc.so"),
        prefixes: &["ironstone_"],
        only_rtc: true,
        ends_before: None,
    },
    Library {
        soname: "libhiprtc.so.7",
        alias: None,
        prefixes: &["ironstone_"],
        only_rtc: true,
        ends_before: None,
    },
];

/// Makes the libraries beside the implementation in `folder`.
pub fn link(folder: &Path) -> Result<()> {
    let bytes = fs::read(folder.join(IMPLEMENTATION))?;
    let exports = object::File::parse(&*bytes)?.exports()?;
    let defined = exports.iter().map(|export| export.name()).collect();
    let scratch = tempfile::tempdir_in(folder)?;
    for library in LIBRARIES {
        let (assembly, versions) = sources(library, &defined)?;
        fs::write(scratch.path().join("jumps.s"), assembly)?;
        fs::write(scratch.path().join("versions.map"), versions)?;
        run(Command::new("cc")
            .current_dir(&scratch)
            .args(["-shared", "-nostdlib", "jumps.s", "-o", library.soname])
            .args(["-L..", &format!("-l:{IMPLEMENTATION}")])
            .arg(format!("-Wl,-soname,{},-rpath,$ORIGIN", library.soname))
            .arg("-Wl,--version-script,versions.map,-z,defs,-z,noexecstack"))
        .with_context(|| format!("cannot link {}", library.soname))?;
        if let Some(alias) = library.alias {
            symlink(library.soname, scratch.path().join(alias))?;
        }
        // Renaming leaves programs that are running from the old file undisturbed.
        for name in [library.soname].into_iter().chain(library.alias) {
            fs::rename(scratch.path().join(name), folder.join(name))?;
        }
    }
    Ok(())
}

/// The assembly and the version script of a library.
fn sources(library: &Library, defined: &HashSet<&[u8]>) -> Result<(String, String)> {
    let (mut assembly, mut versions) = (String::new(), String::new());
    let lines = EXPORTS.lines().map(str::trim);
    let lines = lines.take_while(|&line| Some(line) != library.ends_before);
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(version) = line.strip_prefix('[') {
            let close = if versions.is_empty() { "" } else { "};\n" };
            writeln!(versions, "{close}{} {{", version.trim_end_matches(']'))?;
            continue;
        }
        let (name, function) = line.split_once(" = ").unwrap_or((line, line));
        if library.only_rtc && !name.starts_with("hiprtc") {
            continue;
        }
        writeln!(versions, "  {name};")?;
        writeln!(assembly, ".text\n.globl {name}\n.type {name}, @function")?;
        let mut candidates = library.prefixes.iter().map(|p| format!("{p}{function}"));
        match candidates.find(|symbol| defined.contains(symbol.as_bytes())) {
            Some(symbol) => writeln!(assembly, "{name}: jmp *{symbol}@GOTPCREL(%rip)")?,
            None => writeln!(
                assembly,
                "{name}: lea 1f(%rip), %rdi\njmp *ironstone_not_supported@GOTPCREL(%rip)\n\
                 .section .rodata\n1: .asciz \"{name}\""
            )?,
        }
    }
    versions.push_str("};\n");
    if library.only_rtc {
        versions = "{ global: hiprtc*; local: *; };\n".into();
    }
    Ok((assembly, versions))
}
