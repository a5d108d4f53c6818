//! Outside programs on the CPU with an empty cache, beside the same with a warm one.

use std::time::Instant;

use anyhow::{Result, ensure};
use ironstone_xtask::process;

use super::libraries::ISAS;
use super::{Bench, Results, Table};
use crate::suites::Sample;
use crate::suites::models::{Backend, Llama};
use crate::suites::rig::Rig;

const PROMPT: &str = "Count to twelve: one, two, three, four, five, six, seven, eight,";

/// Each suite's name in the table, its own name, and how many of its cases run.
const SAMPLES: [(&str, &str, usize); 3] = [
    ("rocblas", "rocblas-test", 400),
    ("ggml", "test-backend-ops", 200),
    ("rocfft", "rocfft-test", 20),
];

impl Bench<'_> {
    pub(super) fn cold(&self) -> Result<()> {
        let mut table = Table::new("cold", Some("warm"));
        for isa in ISAS {
            let name = format!("first_token_{isa}");
            if self.wants(&name) {
                let mut rig = self.rig(isa)?;
                let llama = Llama::new(&rig, "Q8_0")?;
                let expected = first_token(&rig, &llama, Backend::Cpu)?;
                cold_and_warm(&mut table, &name, &mut rig, 3, |rig| {
                    let found = first_token(rig, &llama, Backend::Hip)?;
                    ensure!(found == expected, "{found:?} is not {expected:?}");
                    Ok(())
                })?;
            }
        }
        for (name, suite, size) in SAMPLES {
            for isa in ISAS {
                let name = format!("{name}_{isa}");
                if self.wants(&name) {
                    let mut rig = self.rig(isa)?;
                    let sample = Sample::of(&rig, suite, if self.args.quick { 2 } else { size })?;
                    // rocFFT keeps its hipRTC builds there, so that no timed run makes them.
                    let builds = rig.scratch().join("rocfft.db");
                    rig.variables.insert("ROCFFT_RTC_CACHE_PATH", builds);
                    cold_and_warm(&mut table, &name, &mut rig, 1, |rig| sample.run(rig, "cpu"))?;
                }
            }
        }
        table.finish()
    }
}

fn first_token(rig: &Rig, llama: &Llama, backend: Backend) -> Result<String> {
    let mut command = llama.command(rig, "cpu", "llama-completion", backend)?;
    command.args(["--no-conversation", "--temp", "0", "--ctx-size", "512"]);
    process::output(command.args(["--predict", "1", "--prompt", PROMPT]))
}

/// Each cold run has a new cache. A first run that is not timed reads the program from the disk, and
/// the warm ones come after two, since a kernel that one run finds hot may be compiled by the next.
fn cold_and_warm(
    table: &mut Table,
    name: &str,
    rig: &mut Rig,
    samples: usize,
    run: impl Fn(&Rig) -> Result<()>,
) -> Result<()> {
    let [mut cold, mut warm, mut untimed] = <[Results; 3]>::default();
    let time = |rig: &Rig, results: &mut Results| {
        let start = Instant::now();
        match run(rig) {
            Ok(()) => results.add(name, start.elapsed().as_secs_f64() * 1e6),
            Err(error) => results.fail(name, format!("{error:#}")),
        }
    };
    for round in 0..=samples {
        let cache = tempfile::tempdir_in(rig.scratch())?.keep();
        rig.variables.insert("IRONSTONE_CACHE_DIR", cache);
        time(rig, if round == 0 { &mut untimed } else { &mut cold });
    }
    for round in 0..=samples {
        time(rig, if round == 0 { &mut untimed } else { &mut warm });
    }
    table.print_rows(&[name], &cold, Some(&warm));
    Ok(())
}
