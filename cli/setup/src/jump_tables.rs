//! Makes libraries that are jump tables into `libironstone.so`, which holds the state.
//!
//! A list of exports has one of these on each line:
//!
//! | line | means |
//! | --- | --- |
//! | `[VERSION]` | The symbol version of the names below. |
//! | `NAME` | A jump to the implementation's function, if it has one. |
//! | `NAME = OTHER` | Another name for a function. |
//! | `PREFIX*` | Every function of the implementation whose name starts so. |
//! | `NAME -> ANSWER` | A function that returns a number or a quoted string. |

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::elf::R_X86_64_TPOFF64;
use object::{Object, RelocationFlags};

use crate::process::run;

const IMPLEMENTATION: &str = "libironstone.so";

pub struct Library {
    /// Its place in `lib`.
    pub folder: &'static str,
    pub soname: &'static str,
    /// The name by which the linker finds it.
    pub alias: Option<&'static str>,
    pub exports: &'static str,
    /// It has only the exports whose names start so, and without their versions.
    pub only: Option<&'static str>,
    /// The first version of `exports` that it lacks.
    pub ends_before: Option<&'static str>,
    /// The prefixes under which a function is looked for, the preferred first.
    pub prefixes: &'static [&'static str],
    pub missing: Missing,
}

/// What a function does that the implementation lacks.
pub enum Missing {
    /// Passes its own name to this function.
    Call(&'static str),
    Return(i32),
}

/// Under an audit module, the dynamic loader has next to no room for it.
fn uses_static_tls(library: &object::File) -> bool {
    let mut relocations = library.dynamic_relocations().into_iter().flatten();
    let r_type = R_X86_64_TPOFF64;
    relocations.any(|(_, relocation)| relocation.flags() == RelocationFlags::Elf { r_type })
}

/// Makes `libraries` for the implementation in the folder `lib`.
pub fn link(lib: &Path, libraries: &[Library]) -> Result<()> {
    let bytes = fs::read(lib.join(IMPLEMENTATION))?;
    let implementation = object::File::parse(&*bytes)?;
    ensure!(
        !uses_static_tls(&implementation),
        "{IMPLEMENTATION} uses static TLS, so programs could not load it: code in \
         cli/src/libraries has a thread-local, perhaps a `HashMap`'s seed"
    );
    let exports = implementation.exports()?;
    let names = exports.iter().map(|export| str::from_utf8(export.name()));
    let defined = names.flatten().collect();
    let scratch = tempfile::tempdir_in(lib)?;
    for library in libraries {
        let (assembly, versions) = library.sources(&defined)?;
        fs::write(scratch.path().join("jumps.s"), assembly)?;
        fs::write(scratch.path().join("versions.map"), versions)?;
        let mut cc = Command::new("cc");
        cc.current_dir(&scratch)
            .args(["-shared", "-nostdlib", "jumps.s", "-o", library.soname])
            .arg(format!("-Wl,-soname,{}", library.soname))
            .arg("-Wl,--version-script,versions.map,-z,defs,-z,noexecstack");
        if !library.prefixes.is_empty() {
            let depth = library.folder.split('/').filter(|&name| name != ".");
            cc.args(["-L..", &format!("-l:{IMPLEMENTATION}")])
                .arg(format!("-Wl,-rpath,$ORIGIN{}", "/..".repeat(depth.count())));
        }
        run(&mut cc).with_context(|| format!("cannot link {}", library.soname))?;
        if let Some(alias) = library.alias {
            symlink(library.soname, scratch.path().join(alias))?;
        }
        let folder = lib.join(library.folder);
        fs::create_dir_all(&folder)?;
        // Renaming leaves programs that are running from the old file undisturbed.
        for name in [library.soname].into_iter().chain(library.alias) {
            fs::rename(scratch.path().join(name), folder.join(name))?;
        }
    }
    Ok(())
}

impl Library {
    /// Its assembly and its version script.
    fn sources(&self, defined: &BTreeSet<&str>) -> Result<(String, String)> {
        let (mut assembly, mut versions) = (String::new(), String::new());
        let lines = self.exports.lines().map(str::trim);
        let lines = lines.take_while(|&line| Some(line) != self.ends_before);
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let lines = lines.filter(|line| line.starts_with(self.only.unwrap_or_default()));
        for line in lines.flat_map(|line| self.expand(line, defined)) {
            if let Some(version) = line.strip_prefix('[') {
                let close = if versions.is_empty() { "" } else { "};\n" };
                writeln!(versions, "{close}{} {{", version.trim_end_matches(']'))?;
                continue;
            }
            let (name, body) = match (line.split_once(" -> "), line.split_once(" = ")) {
                (Some((name, answer)), _) => (name, returning(answer)),
                (_, Some((name, function))) => (name, self.jump(name, function, defined)),
                _ => (line, self.jump(line, line, defined)),
            };
            if versions.is_empty() {
                versions.push_str("{\n");
            }
            writeln!(versions, "  {name};")?;
            // The alignment leaves room for programs that hook a function by overwriting its start.
            writeln!(assembly, ".text\n.balign 16\n.globl {name}")?;
            writeln!(assembly, ".type {name}, @function\n{name}: {body}")?;
        }
        versions.push_str("};\n");
        Ok((assembly, versions))
    }

    fn expand<'a>(&self, line: &'a str, defined: &BTreeSet<&'a str>) -> Vec<&'a str> {
        let (Some(start), Some(prefix)) = (line.strip_suffix('*'), self.prefixes.last()) else {
            return vec![line];
        };
        let names = defined.iter().filter_map(|name| name.strip_prefix(prefix));
        names.filter(|name| name.starts_with(start)).collect()
    }

    fn jump(&self, name: &str, function: &str, defined: &BTreeSet<&str>) -> String {
        let mut candidates = self.prefixes.iter().map(|p| format!("{p}{function}"));
        let found = candidates.find(|symbol| defined.contains(symbol.as_str()));
        match (found, &self.missing) {
            (Some(symbol), _) => format!("jmp *{symbol}@GOTPCREL(%rip)"),
            (None, Missing::Return(status)) => returning(&status.to_string()),
            (None, Missing::Call(handler)) => format!(
                "lea 1f(%rip), %rdi\njmp *{handler}@GOTPCREL(%rip)\n\
                 .section .rodata\n1: .asciz \"{name}\""
            ),
        }
    }
}

fn returning(answer: &str) -> String {
    match answer.starts_with('"') {
        true => format!("lea 1f(%rip), %rax\nret\n.section .rodata\n1: .asciz {answer}"),
        false => format!("mov ${answer}, %rax\nret"),
    }
}
