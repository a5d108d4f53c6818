//! Debian's hashcat. It runs its kernel's self-test, and then finds the last letter of a hashed word.

use anyhow::Result;

use super::rig::{Case, Finished, Rig, debian_files};

const WORD: &str = "granite";
const MASK: &str = "granit?l";

/// Each with hashcat's mode, and the hash of [`WORD`].
const ALGORITHMS: [(&str, &str, &str); 3] = [
    ("md5", "0", "bf3d3410b2bc149332279c8da3643fe3"),
    (
        "sha256",
        "1400",
        "ac7daf28fd6bfc7a5c3e4b83c7fc9fd51f92ddff10bdc848f99417eca6fafc7c",
    ),
    (
        "bcrypt",
        "3200",
        "$2b$04$abcdefghijklmnopqrstuumeKc6LjL7XzbeWktT7x0EX325o7kgTm",
    ),
];

pub fn cases(_: &Rig) -> Result<Vec<Case>> {
    debian_files("hashcat")?;
    let case = |(name, mode, hash): (&str, &'static str, &'static str)| {
        Case::new(name, move |rig, device| {
            let mut hashcat = rig.command(device, "hashcat")?;
            hashcat.args(["--hash-type", mode, "--attack-mode", "3", hash, MASK]);
            hashcat.args([
                "--potfile-disable",
                "--restore-disable",
                "--logfile-disable",
            ]);
            // The other kernels, and each workgroup size that tuning tries, take minutes to build.
            hashcat.args([
                "--optimized-kernel-enable",
                "--kernel-threads=32",
                "--force",
            ]);
            hashcat.args(["--backend-ignore-cuda", "--backend-ignore-hip"]);
            // It would otherwise take its kernels from an earlier run.
            hashcat.env("XDG_CACHE_HOME", rig.scratch());
            Ok(Finished::of(&mut hashcat)?.expect(&format!("{hash}:{WORD}")))
        })
    };
    Ok(ALGORITHMS.map(case).into())
}
