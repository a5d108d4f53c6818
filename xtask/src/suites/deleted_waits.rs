//! rocBLAS's assembly GEMMs, each with one `s_waitcnt` deleted. `--check` must report the next instruction.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ironstone_xtask::process;
use object::{Object, ObjectSection};
use serde_json::Value;

use super::debian::Debian;
use super::rig::{Case, Finished, Outcome, Rig};

const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu/rocblas";
const BENCH: &str = "/usr/libexec/rocm/librocblas4-bench/rocblas-bench";
const PROBLEM: &str = "-f gemm -m 256 -n 256 -k 256 -i 1 -j 0";
const S_NOP: u32 = 0xbf80_0000;

/// An ISA, a precision, and what the names of its files have.
const GEMMS: [(&str, &str, &str); 4] = [
    ("gfx906", "f64_r", "_DD_"),
    ("gfx908", "f32_r", "_SS_"),
    ("gfx90a", "f32_r", "_SS_"),
    ("gfx1030", "f32_r", "_SS_"),
];

/// What is waited for, its counter, and how the instruction that uses it starts.
const WAITS: [(&str, &str, &str); 3] = [
    ("arguments", "lgkmcnt(0)", "s_mov_b"),
    ("global", "vmcnt(0)", "ds_write"),
    ("shared", "lgkmcnt", "v_"),
];

pub fn cases(_: &Rig) -> Result<Vec<Case>> {
    let debian = Debian::with(&["librocblas4-bench"])?;
    let case = |(isa, precision, files), (awaited, counter, user)| {
        let debian = debian.clone();
        Case::new(format!("{isa}/{awaited}"), move |rig, device| {
            if device != "cpu" {
                return Ok(Outcome::Skip);
            }
            let gemm = Gemm::new(&debian, rig, isa, precision)?;
            let kernel = gemm.run("--profile")?["kernels"][0]["kernel"].take();
            let kernel = kernel.as_str().context("no kernel ran")?;
            let users = gemm.delete_wait(files, kernel, counter, user)?;
            let findings = gemm.run("--check")?["findings"].take();
            let is_expected = |it: &Value| {
                it["kind"] == "missing-wait" && users.iter().any(|&at| it["instruction"] == at)
            };
            Ok(
                match findings.as_array().into_iter().flatten().any(is_expected) {
                    true => Outcome::Pass,
                    false => Outcome::Fail(format!("nothing at {users:?} among {findings}")),
                },
            )
        })
    };
    Ok((GEMMS
        .iter()
        .flat_map(|&gemm| WAITS.map(|wait| case(gemm, wait))))
    .collect())
}

struct Gemm<'a> {
    debian: &'a Debian,
    rig: &'a Rig,
    isa: &'a str,
    precision: &'a str,
    /// The kernels' folder in the root, and one of links to its files that the program reads.
    installed: PathBuf,
    library: tempfile::TempDir,
}

impl<'a> Gemm<'a> {
    fn new(debian: &'a Debian, rig: &'a Rig, isa: &'a str, precision: &'a str) -> Result<Self> {
        let version = debian.host_path(LIBRARIES).read_dir()?.next();
        let version = version.context("rocBLAS has no kernels")??.file_name();
        let installed = Path::new(LIBRARIES).join(version).join("library");
        let library = tempfile::tempdir_in(rig.scratch())?;
        for entry in debian.host_path(&installed).read_dir()? {
            let name = entry?.file_name();
            symlink(installed.join(&name), library.path().join(name))?;
        }
        Ok(Self {
            debian,
            rig,
            isa,
            precision,
            installed,
            library,
        })
    }

    /// What `tool` says of the program.
    fn run(&self, tool: &str) -> Result<Value> {
        let report = tempfile::NamedTempFile::new_in(self.rig.scratch())?;
        let mut ironstone =
            (self.debian).command(self.rig, self.rig.dist().ironstone().get_program())?;
        ironstone.args(["run", tool, "--isa", self.isa]);
        ironstone.arg(process::joined("--json=", report.path()));
        ironstone
            .args(["--", BENCH, "-r", self.precision])
            .args(PROBLEM.split(' '));
        let finished = Finished::of(ironstone.env("ROCBLAS_TENSILE_LIBPATH", self.library.path()))?;
        serde_json::from_reader(report).context(finished.text)
    }

    /// Patches each file that holds the kernel, and gives the address after each one's deleted wait.
    fn delete_wait(
        &self,
        files: &str,
        kernel: &str,
        counter: &str,
        user: &str,
    ) -> Result<Vec<u64>> {
        let mut users = Vec::new();
        for entry in self.debian.host_path(&self.installed).read_dir()? {
            let (original, name) = entry.map(|it| (it.path(), it.file_name()))?;
            let text = name.to_string_lossy();
            if !(text.contains(files) && text.contains(self.isa) && text.ends_with(".co")) {
                continue;
            }
            let mut inspect = self.rig.dist().ironstone();
            inspect.args(["inspect", "--disassemble", "--kernel", kernel]);
            let listing = process::output(inspect.arg(&original))?;
            let Some(wait) = first_wait(&listing, counter, user) else {
                continue;
            };
            let mut bytes = fs::read(&original)?;
            let at = file_offset(&bytes, wait).context("the wait is in no code")?;
            bytes[at..at + 4].copy_from_slice(&S_NOP.to_le_bytes());
            let patched = self.library.path().join(name);
            fs::remove_file(&patched)?;
            fs::write(patched, bytes)?;
            users.push(wait + 4);
        }
        Ok(users)
    }
}

/// The address of the first wait on `counter` that comes straight before a `user`.
fn first_wait(listing: &str, counter: &str, user: &str) -> Option<u64> {
    let lines = Vec::from_iter(listing.lines().map(str::trim));
    let [wait, _] = lines.array_windows().find(|[wait, next]| {
        wait.starts_with("s_waitcnt ") && wait.contains(counter) && next.starts_with(user)
    })?;
    let (address, _) = wait.split_once("// ")?.1.split_once(':')?;
    u64::from_str_radix(address, 16).ok()
}

fn file_offset(elf: &[u8], address: u64) -> Option<usize> {
    let file = object::File::parse(elf).ok()?;
    let code = file.section_by_name(".text")?;
    usize::try_from(code.file_range()?.0 + address.checked_sub(code.address())?).ok()
}
