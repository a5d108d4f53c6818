//! rocBLAS, Triton and llama.cpp's HIP backend on the CPU, beside OpenBLAS and llama.cpp's own backend.

use std::process::Command;

use anyhow::{Context, Result};
use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::{self, workspace_root};

use super::{Bench, Results, Table};
use crate::suites::debian::Debian;
use crate::suites::frameworks::TRITON;
use crate::suites::gtest::FAST_BLAS;
use crate::suites::models::{Agreement, Backend, Llama, Work};
use crate::suites::rig::{Outcome, Rig};

/// One with no matrix instructions, one with WMMA and one with MFMA.
pub(super) const ISAS: [&str; 3] = ["gfx1030", "gfx1100", "gfx90a"];

/// The backends round to four bits differently, and the HIP one alone moves by 3% with its batch size.
const ROUGH: Agreement = Agreement {
    tolerance: 0.05,
    tokens: 640,
};

/// What `llama-bench` prints of a test.
#[derive(serde::Deserialize)]
struct LlamaTest {
    samples_ns: Vec<f64>,
}

impl Bench<'_> {
    pub(super) fn libraries(&self) -> Result<()> {
        self.products().and(self.models())
    }

    pub(super) fn rig(&self, isa: &str) -> Result<Rig> {
        let mut rig = Rig::new(Dist::at_or_release(Some(self.folder.dist()))?)?;
        rig.isa = Some(isa.to_owned());
        Ok(rig)
    }

    fn products(&self) -> Result<()> {
        let debian = Debian::with(&["g++", "librocblas4", FAST_BLAS])?;
        let host = self.rig(ISAS[0])?;
        let build = |name: &str, options: &[&str]| {
            let (program, mut compiler) =
                (host.scratch().join(name), debian.command(&host, "g++")?);
            compiler.args(["-O2", "-std=c++17", "-o"]).arg(&program);
            compiler.arg(workspace_root().join("bench/gemm.cpp"));
            process::run(compiler.args(options)).map(|()| program)
        };
        let openblas = build("openblas", &["-DOPENBLAS", "-l:libopenblas.so.0"])?;
        let rocblas = build("rocblas", &["-l:librocblas.so.4", "-l:libamdhip64.so.6"])?;
        let mut table = Table::new("Ironstone", Some("OpenBLAS"));
        for isa in ISAS {
            let rig = self.rig(isa)?;
            let mut compare = |case: &str, program: &dyn Fn() -> Result<Command>| {
                let name = format!("{case}_{isa}");
                if self.wants(&name) {
                    self.measure(compiling_first(program()?), "cpu", &[case])?;
                    let theirs = self.measure(
                        at_its_best(debian.command(&rig, &openblas)?),
                        "cpu",
                        &["sgemm"],
                    )?;
                    let ours = self.measure(program()?, "cpu", &[case])?;
                    let theirs = theirs.renamed("sgemm", &name);
                    table.print_rows(&[&name], &ours.renamed(case, &name), Some(&theirs));
                }
                anyhow::Ok(())
            };
            for case in ["sgemm", "hgemm"] {
                compare(case, &|| debian.on(&rig, "cpu", &rocblas))?;
            }
            // Triton does not build for RDNA 2.
            if isa != ISAS[0] {
                let script = workspace_root().join("bench/triton_gemm.py");
                compare("triton", &|| TRITON.python(&rig)?.run(&rig, "cpu", &script))?;
            }
        }
        table.finish()
    }

    fn models(&self) -> Result<()> {
        let mut table = Table::new("Ironstone", Some("CPU backend"));
        for isa in ISAS {
            let rig = self.rig(isa)?;
            for weights in ["Q8_0", "Q4_0"] {
                let llama = Llama::new(&rig, weights)?;
                for work in Work::BOTH {
                    let name = format!("{weights}_{}_{isa}", work.name());
                    if !self.wants(&name) {
                        continue;
                    }
                    let program = |backend| self.llama_bench(&rig, &llama, backend, work);
                    llama_times(&name, compiling_first(program(Backend::Hip)?))?;
                    let [theirs, ours] = [Backend::Cpu, Backend::Hip]
                        .map(|backend| llama_times(&name, program(backend)?));
                    let mut ours = ours?;
                    // `llama-bench` checks no output.
                    if let Outcome::Fail(why) =
                        llama.compare_perplexity(&rig, "cpu", work, ROUGH)?.0
                    {
                        ours.fail(&name, why);
                    }
                    table.print_rows(&[&name], &ours, Some(&theirs?));
                }
            }
        }
        table.finish()
    }

    fn llama_bench(
        &self,
        rig: &Rig,
        llama: &Llama,
        backend: Backend,
        work: Work,
    ) -> Result<Command> {
        let [prompt, generated] = match (work, self.args.quick) {
            (Work::Prompt, false) => ["256", "0"],
            (Work::Prompt, true) => ["32", "0"],
            (Work::Decoding, false) => ["0", "32"],
            (Work::Decoding, true) => ["0", "2"],
        };
        let mut command = llama.command(rig, "cpu", "llama-bench", backend)?;
        command.args([
            "--n-prompt",
            prompt,
            "--n-gen",
            generated,
            "--output",
            "json",
        ]);
        Ok(command)
    }
}

/// OpenBLAS goes by the processor's model, and takes one that it does not know for one with AVX2.
fn at_its_best(mut openblas: Command) -> Command {
    if std::arch::is_x86_feature_detected!("avx512vl") {
        openblas.env("OPENBLAS_CORETYPE", "SkylakeX");
    }
    openblas
}

/// For an untimed run that fills the cache, so that the next has each kernel compiled.
fn compiling_first(mut program: Command) -> Command {
    program.env("IRONSTONE_CPU_TIER", "compiler");
    program
}

fn llama_times(name: &str, mut program: Command) -> Result<Results> {
    let text = process::output(&mut program)?;
    let tests: Vec<LlamaTest> = serde_json::from_str(&text).context(text)?;
    let mut results = Results::default();
    for nanoseconds in tests.iter().flat_map(|test| &test.samples_ns) {
        results.add(name, nanoseconds / 1e3);
    }
    Ok(results)
}
