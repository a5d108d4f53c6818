//! `cargo xtask test`: the whole workspace's tests, against one build.

use std::process::Command;
use std::{env, panic, thread};

use anyhow::Result;
use ironstone_xtask::disguise::{self, HIGH_ADDRESSES, TWO_ADDRESSES};
use ironstone_xtask::dist::{DIST_VARIABLE, Dist, Profile};
use ironstone_xtask::process::{self, cargo, target_dir};
use ironstone_xtask::toolchain::Toolchain;

const RADV_MANIFEST: &str = "/usr/share/vulkan/icd.d/radeon_icd.x86_64.json";
const RADV_FAMILY: &str = "navi21";
/// The conformance cases that `--debian` has RADV compile: one group, without its variants.
const RADV_SAMPLE: [&str; 3] = ["radv::workgroups::", "--skip", "."];

/// The ignored tests with one of these in their names need more than time.
const NAMED_SETS: [&str; 4] = ["debian", "hardware", "nvidia", "radv::"];

/// The conformance suite runs one case at a time, so its slow subjects run beside the other tests.
const SLOW_SUBJECTS: [&str; 3] = ["cpu_gfx", "lavapipe::", "ptxas"];

/// Most tests' kernels are too short to be compiled by default, and some too long to stay interpreted.
const IN_EACH_CPU_TIER: [(&str, &str); 4] = [
    ("conformance", "cpu::"),
    ("generated_kernels", "on_cpu"),
    ("hip_programs", "on_cpu"),
    ("tools", ""),
];
/// Without `--long`, this many of those run, and only compiled.
const ROUTINELY_COMPILED: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    /// Also run the tests that need Debian's ROCm and OpenCL packages (.ci/run lists them)
    #[arg(long)]
    debian: bool,
    /// Also run the tests that need a GPU
    #[arg(long)]
    hardware: bool,
    /// Also run the Vulkan tests with the device addresses of AMD's driver, on a GPU too with --hardware
    #[arg(long)]
    disguised: bool,
    /// Also run all the long tests, and what --debian and --disguised do
    #[arg(long)]
    long: bool,
    /// Run only the tests whose names contain this
    #[arg(conflicts_with_all = ["debian", "hardware", "disguised", "long"])]
    filter: Option<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let toolchain = Toolchain::ensure()?;
    // Selecting what `cargo test` selects gives the same features, so nothing is compiled twice.
    process::run(cargo("build").args(["--workspace", "--lib", "--bins", "--tests"]))?;
    let dist = Dist::package(Profile::Dev)?;

    let tests = || -> Command {
        let mut command = cargo("test");
        command
            .args(["--workspace", "--no-fail-fast"])
            .env("IRONSTONE_TOOLCHAIN", toolchain.prefix())
            .env(DIST_VARIABLE, dist.root())
            .env_remove("IRONSTONE_CPU_TIER")
            .env_remove("IRONSTONE_DEVICE")
            .env_remove("IRONSTONE_ISA");
        if env::var_os("IRONSTONE_CACHE_DIR").is_none() {
            command.env("IRONSTONE_CACHE_DIR", target_dir().join("test-cache"));
        }
        command
    };
    // A named set is the ignored tests that have its name in theirs.
    let named_set = |name: &str| {
        let mut command = tests();
        command.args(["--tests", "--", "--ignored", name]);
        command
    };
    let on_lavapipe = |command: &mut Command| {
        process::run(command.env("VK_DRIVER_FILES", toolchain.lavapipe_manifest()))
    };

    if let Some(filter) = &args.filter {
        return on_lavapipe(tests().arg("--").arg(filter));
    }
    let mut result = thread::scope(|scope| {
        let slow = scope.spawn(|| {
            let results =
                SLOW_SUBJECTS.map(|name| on_lavapipe(tests().args(["--tests", "--", name])));
            results.into_iter().collect::<Result<()>>()
        });
        let skips = SLOW_SUBJECTS.iter().flat_map(|name| ["--skip", name]);
        let others = on_lavapipe(tests().arg("--").args(skips));
        others.and(
            slow.join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause)),
        )
    });
    let one_target = |target: &str, arguments: &[&str]| {
        let mut command = tests();
        command.args(["--test", target, "--"]).args(arguments);
        command
    };
    let (tiers, targets): (&[_], &[_]) = match args.long {
        true => (&["interpreter", "compiler"], &IN_EACH_CPU_TIER),
        false => (&["compiler"], &IN_EACH_CPU_TIER[..ROUTINELY_COMPILED]),
    };
    for tier in tiers {
        for (target, filter) in targets {
            let mut command = one_target(target, &[filter]);
            result = result.and(on_lavapipe(command.env("IRONSTONE_CPU_TIER", tier)));
        }
    }
    if args.debian || args.long {
        result = result.and(on_lavapipe(&mut named_set("debian")));
        let cases = if args.long {
            &["radv::"][..]
        } else {
            &RADV_SAMPLE
        };
        let mut radv = one_target("conformance", cases);
        radv.arg("--ignored");
        radv.env("VK_DRIVER_FILES", RADV_MANIFEST);
        result = result.and(process::run(radv.env("RADV_FORCE_FAMILY", RADV_FAMILY)));
    }
    if args.long {
        let mut long = tests();
        long.args(["--tests", "--", "--ignored"]);
        long.args(NAMED_SETS.iter().flat_map(|name| ["--skip", name]));
        result = result.and(on_lavapipe(&mut long));
    }
    if args.disguised || args.long {
        for traits in [HIGH_ADDRESSES, TWO_ADDRESSES] {
            let programs = ["--include-ignored", "on_vulkan", "--skip", "debian"];
            let mut programs = one_target("hip_programs", &programs);
            disguise::apply(&mut programs, traits)?;
            let mut suite = one_target("conformance", &["lavapipe::"]);
            result = result.and(on_lavapipe(disguise::apply(&mut suite, traits)?));
            result = result.and(on_lavapipe(&mut programs));
            if args.hardware {
                let mut suite = one_target("conformance", &["--ignored", "hardware_vulkan::"]);
                result = result.and(process::run(disguise::apply(&mut suite, traits)?));
                result = result.and(process::run(programs.env_remove("VK_DRIVER_FILES")));
            }
        }
    }
    if args.hardware {
        result = result.and(process::run(&mut named_set("hardware")));
    }
    result
}
