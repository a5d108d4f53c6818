//! What HIP's calls cost the host, beside AMD's library. Both run on Ironstone's HSA runtime.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ironstone_xtask::process::{cargo, run, target_dir, workspace_root};
use ironstone_xtask::toolchain::Toolchain;

use super::folder::Denormals;
use super::{Bench, Results, Table};

const CALLS: [&str; 4] = [
    "launch_call",
    "small_async_copy",
    "event_record",
    "graph_node",
];
const LIBRARY: &str = "lib/libamdhip64.so.6";

/// What criterion keeps of a benchmark: the calls in each sample, and its nanoseconds.
#[derive(serde::Deserialize)]
struct Samples {
    iters: Vec<f64>,
    times: Vec<f64>,
}

impl Bench<'_> {
    pub(super) fn host(&self) -> Result<()> {
        let folder = &self.folder;
        let build = [
            "--package",
            "ironstone-host-costs",
            "--features",
            "criterion",
        ];
        run(cargo("build").arg("--release").args(build))?;
        let (source, bundle) = (
            workspace_root().join("bench/host/src/count.hip"),
            folder.path("count.bundle"),
        );
        let mut compile = Command::new(folder.dist().join("bin/ironstone"));
        compile.args(["compile", "--target", "gfx1030,gfx1100", "-o"]);
        run(compile.arg(&bundle).arg(source))?;

        let program = target_dir().join("release/host-costs");
        let toolchain = Toolchain::ensure()?;
        let ours = calls(folder.on_ironstone("cpu", &program), folder.dist(), &bundle)?;
        let amd = calls(
            folder.on_amds_library(&program),
            toolchain.prefix(),
            &bundle,
        )?;
        let mut table = Table::new("Ironstone", Some("AMD's"));
        table.print_rows(&CALLS, &ours, Some(&amd));

        let runtimes = [
            &folder.hip_on_ironstone("cpu", Denormals::Kept)?,
            &folder.hip_on_amds_library()?,
        ];
        let [ours, amd] = self.warm_starts(runtimes, "first_kernel")?;
        table.print_rows(&["first_kernel"], &ours, Some(&amd));
        table.finish()?;
        let mut streams = folder.on_ironstone("cpu", &program);
        let library = folder.dist().join(LIBRARY);
        run(streams.args([&library, &bundle]).arg("--streams"))
    }
}

fn calls(mut program: Command, prefix: &Path, bundle: &Path) -> Result<Results> {
    let (folder, mut results) = (tempfile::tempdir()?, Results::default());
    program.args([&prefix.join(LIBRARY), bundle, folder.path()]);
    // Criterion's own report would only repeat the table.
    let output = program.output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    for name in CALLS {
        let file = fs::read(folder.path().join(name).join("new/sample.json"));
        let samples: Samples = serde_json::from_slice(&file.context("criterion left no samples")?)?;
        for (calls, nanoseconds) in samples.iters.iter().zip(samples.times) {
            results.add(name, nanoseconds / calls / 1e3);
        }
    }
    Ok(results)
}
