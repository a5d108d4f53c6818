//! The figures that the table and the page give for each line.

use ironstone_instrument::InstructionKind::{self, *};
use ironstone_instrument::profile::{Counts, KernelProfile, Resources};

/// Each heading, and what it means.
pub const HEADINGS: [(&str, &str); 11] = [
    ("instrs", "Instructions, each counted once for its wave"),
    ("VALU", "Vector arithmetic instructions"),
    ("matrix", "MFMA and WMMA instructions"),
    ("scalar", "Scalar arithmetic, loads and branches"),
    ("VMEM", "Global, buffer, image and scratch instructions"),
    ("LDS", "Shared memory instructions"),
    (
        "lanes",
        "The share of lanes that are active in vector instructions",
    ),
    ("lines", "Cache lines that global accesses touch"),
    (
        "/ideal",
        "Those lines, over the fewest that would hold the same bytes",
    ),
    ("conflicts", "Extra LDS cycles from bank conflicts"),
    (
        "scratch",
        "Loads and stores of spilled registers and private arrays",
    ),
];

pub struct Cell {
    pub text: String,
    /// Whether it shows waste.
    pub is_poor: bool,
}

pub fn cells(counts: &Counts, wave_size: u32) -> [Cell; HEADINGS.len()] {
    let cell = |text: String, is_poor| Cell { text, is_poor };
    let number = |count: u64| cell(abbreviate(count), false);
    let waste = |count: u64| cell(abbreviate(count), count > 0);
    let of = |kinds: &[InstructionKind]| {
        number(
            kinds
                .iter()
                .filter_map(|it| counts.instructions.get(it))
                .sum(),
        )
    };
    let ratio = |over: u64, under: u64| (under > 0).then(|| over as f64 / under as f64);
    let lanes = ratio(
        counts.active_lanes,
        counts.vector_instructions() * u64::from(wave_size),
    );
    let excess = ratio(counts.transactions, counts.ideal_transactions);
    [
        number(counts.all_instructions()),
        of(&[VectorAlu]),
        of(&[Matrix]),
        of(&[ScalarAlu, ScalarMemory, Branch]),
        of(&[VectorMemory]),
        of(&[Lds]),
        lanes.map_or(number(0), |it| {
            cell(format!("{:.0}%", 100.0 * it), it < 0.5)
        }),
        number(counts.transactions),
        excess.map_or(number(0), |it| cell(format!("{it:.1}x"), it >= 2.0)),
        waste(counts.lds_bank_conflicts),
        waste(counts.scratch_accesses),
    ]
}

/// In at most six characters. Zero is left blank.
pub fn abbreviate(count: u64) -> String {
    match count {
        0 => String::new(),
        1..100_000 => count.to_string(),
        _ => {
            let thousands = count.ilog10() / 3;
            let scaled = count as f64 / 1000_f64.powi(thousands as i32);
            format!(
                "{scaled:.1}{}",
                ["k", "M", "G", "T", "P", "E"][thousands as usize - 1]
            )
        }
    }
}

pub fn launches(kernel: &KernelProfile) -> String {
    let KernelProfile {
        isa,
        launches,
        waves,
        wave_size,
        ..
    } = kernel;
    let noun = if *launches == 1 { "launch" } else { "launches" };
    format!("{isa}, {launches} {noun}, {waves} waves of {wave_size} lanes")
}

pub fn resources(resources: &Resources) -> String {
    let Resources {
        vgprs,
        sgprs,
        spilled_vgprs,
        spilled_sgprs,
        lds_bytes,
        occupancy,
        max_occupancy,
        ..
    } = resources;
    let limit = match resources.occupancy_limiter.as_str() {
        "none" => String::new(),
        limiter => format!(", limited by {limiter}"),
    };
    format!(
        "occupancy {occupancy} of {max_occupancy} waves{limit}; {vgprs} VGPRs ({spilled_vgprs} spilled), \
         {sgprs} SGPRs ({spilled_sgprs} spilled), {lds_bytes} bytes of LDS"
    )
}
