//! The decoder reads what `llvm-objdump` reads.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::process::Command;

use ironstone_code_object::CodeObject;
use ironstone_translate::decode::decode;
use ironstone_translate::isa::Family;
use ironstone_translate::lift::{KernelCode, lift};

use crate::corpus;
use crate::harness::{self, Random, Target};

/// What only graphics and trap handlers use, and opcodes whose register no result depends on.
const LEFT_OUT: [&str; 24] = [
    "s_get_waveid",
    "_src2_",
    "ordered_count",
    "ordered_add",
    "_gs_reg",
    "bvh",
    "prefetch",
    "s_dcache_discard",
    "s_scratch",
    "i_fork",
    "_ld_scale",
    "flat_scratch",
    "v_interp",
    "_format_",
    "store_lds",
    "src_pops",
    "src_lds",
    " lds",
    " tfe",
    "xnack_mask",
    "s_waitcnt_",
    "s_subvector",
    "s_atc_probe",
    "ds_gws_sema",
];

/// Serves as a literal too. LLVM's printer can crash on arbitrary words.
const NOP: u32 = 0xbf80_0000;

/// The instructions that LLVM finds, by address. Those it flags as malformed are left out.
fn disassemble(object: &CodeObject) -> BTreeMap<u64, (String, usize)> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), object.bytes()).unwrap();
    let listing = harness::output_of(
        Command::new(harness::toolchain("bin/llvm-objdump"))
            .arg("-d")
            .arg(file.path()),
    );
    let parse = |line: &str| {
        let (text, encoding) = line.split_once("// ")?;
        let (address, words) = encoding.split_once(':')?;
        let size = 4 * words
            .split_whitespace()
            .take_while(|word| !word.starts_with(['<', ';']))
            .count();
        let is_sound = !text.contains("/*") && !text.contains(".long") && !words.contains(';');
        is_sound.then_some((
            u64::from_str_radix(address, 16).ok()?,
            (text.trim().to_owned(), size),
        ))
    };
    String::from_utf8(listing)
        .unwrap()
        .lines()
        .filter_map(parse)
        .collect()
}

/// The first register of each operand: memory operands in any order, the others in theirs.
fn registers(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for token in text
        .replace('[', "")
        .split(|c: char| !c.is_alphanumeric() && c != '_')
    {
        let is_register = (token
            .strip_prefix("ttmp")
            .or(token.strip_prefix(['s', 'v', 'a'])))
        .is_some_and(|index| index.parse::<u16>().is_ok());
        if is_register && !found.iter().any(|seen| seen == token) {
            found.push(token.to_owned());
        }
    }
    // GCN has no registers of these numbers, but FLAT_SCRATCH and XNACK_MASK.
    found.retain(|name| !matches!(&**name, "s102" | "s103" | "s104" | "s105"));
    if !text.starts_with("v_") {
        found.sort();
    }
    found
}

fn stem(text: &str) -> &str {
    let name = text.split(' ').next().unwrap();
    ["_dpp", "_sdwa", "_e32", "_e64"]
        .iter()
        .fold(name, |name, suffix| name.trim_end_matches(suffix))
}

/// Whether LLVM's name is the decoder's, or one for which its assembler has no alias.
fn is_other_name(theirs: &str, ours: &str) -> bool {
    const SPELLINGS: [(&str, &str); 10] = [
        ("atomic_sub_clamp_u32", "atomic_csub"),
        ("cmpstore", "cmpst"),
        ("addc_co", "add_co_ci"),
        ("subb_co", "sub_co_ci"),
        ("subbrev_co", "subrev_co_ci"),
        ("atomic_min_f64", "atomic_fmin_x2"),
        ("atomic_max_f64", "atomic_fmax_x2"),
        ("mfma_scale", "mfma"),
        ("_num_", "_"),
        ("_1k", ""),
    ];
    let plain = |name: &str| {
        let name = SPELLINGS
            .iter()
            .fold(name.to_owned(), |name, (from, to)| name.replace(from, to));
        let is_significant = |part: &&str| !matches!(*part, "nc" | "2b" | "4b" | "16b");
        String::from_iter(name.split('_').filter(is_significant))
    };
    plain(theirs) == plain(ours)
}

#[derive(Default)]
struct Comparison {
    problems: BTreeMap<String, String>,
    opcodes: BTreeSet<String>,
    /// LLVM's text, and the same with the decoder's mnemonic, where those differ.
    renamed: BTreeMap<String, [String; 2]>,
}

impl Comparison {
    fn add(&mut self, target: Target, bytes: &[u8], expected: &str, size: usize) {
        let family = Family::of(target.0).unwrap();
        let name = stem(expected);
        let problem = match decode(family, bytes) {
            Ok(inst)
                if inst.size() == size && registers(&inst.to_string()) == registers(expected) =>
            {
                self.opcodes.insert(name.to_owned());
                if !is_other_name(name, &inst.mnemonic()) {
                    let ours = expected.replacen(name, &inst.mnemonic(), 1);
                    self.renamed
                        .entry(name.to_owned())
                        .or_insert([expected.to_owned(), ours]);
                }
                return;
            }
            Ok(inst) => format!("{inst} ({} bytes)", inst.size()),
            Err(error) => error.to_string(),
        };
        self.problems.insert(
            name.to_owned(),
            format!("{expected} ({size} bytes): {problem}"),
        );
    }

    /// A later family renames opcodes, and its assembler takes the old names for the same ones.
    fn finish(self, target: Target) -> BTreeSet<String> {
        assert!(
            self.problems.is_empty(),
            "{target:?}: {:#?}",
            self.problems.values()
        );
        let [theirs, ours] = [0, 1].map(|side| {
            let lines: Vec<_> = self
                .renamed
                .values()
                .map(|texts| texts[side].as_str())
                .collect();
            Vec::from_iter(
                disassemble(&harness::assemble(target, &[lines.join("\n")])).into_values(),
            )
        });
        assert_eq!(theirs, ours);
        self.opcodes
    }
}

/// Fixed bits, the opcode's position and count, and the fields of the first two words.
type Encoding = (u32, u32, u32, &'static [u32], &'static [u32]);

const BYTES: &[u32] = &[0xff, 0xff00, 0xff_0000, 0xff00_0000];
const SOURCES: &[u32] = &[0x1ff, 0x1ff << 9, 0x1ff << 18, 0x1f << 27];
const BUFFER: &[u32] = &[0xff, 0xff00, 0xdf_0000, 0xff00_0000];

const IN_EVERY_FAMILY: &[Encoding] = &[
    (0x8000_0000, 23, 96, &[0xff, 0xff00, 0x7f_0000], &[!0]),
    (0xb000_0000, 23, 29, &[0xffff, 0x7f_0000], &[!0]),
    (0xbe80_0000, 8, 112, &[0xff, 0x7f_0000], &[!0]),
    (0xbf00_0000, 16, 96, &[0xff, 0xff00], &[!0]),
    (0xbf80_0000, 16, 80, &[0xf], &[]),
    (0x0000_0000, 25, 62, &[0x1ff, 0xff << 9, 0xff << 17], &[!0]),
    (0x7e00_0000, 9, 128, &[0x1ff, 0xff << 17], &[!0]),
    (0x7c00_0000, 17, 256, &[0x1ff, 0xff << 9], &[!0]),
];

const GFX9: &[Encoding] = &[
    (
        0xc000_0000,
        18,
        176,
        &[0x3e, 0x1c00, 1 << 14, 1 << 16, 1 << 17],
        &[0x7f, 0xfe00_0000],
    ),
    (0xd000_0000, 16, 700, &[0xff], SOURCES),
    (0xd380_0000, 16, 128, &[0xfe, 0x4000, 0x8000], SOURCES),
    (0xd384_0000, 16, 124, &[0xe0, 0x8000], &[]),
    (0xd800_0000, 17, 256, &[0xffff, 1 << 25], BYTES),
    (
        0xdc00_0000,
        18,
        128,
        &[0x1fff, 0xc000, 1 << 16, 1 << 13],
        BYTES,
    ),
    (0xe000_0000, 18, 128, &[0xfff, 0x3000, 0x4000], BUFFER),
];

const RDNA: &[Encoding] = &[
    (0xd400_0000, 16, 1024, &[0xff], SOURCES),
    (0xcc00_0000, 16, 96, &[0xff, 0x4000], SOURCES),
    (0xc800_0000, 17, 512, &[0x1ff, 0xff << 9], &[!0]),
    (0xd800_0000, 18, 256, &[0xffff], BYTES),
];

const GFX10: &[Encoding] = &[
    (
        0xf400_0000,
        18,
        176,
        &[0x3e, 0x1c00],
        &[0xffff, 0xfe00_0000],
    ),
    (0xdc00_0000, 18, 100, &[0xfff, 0xc000, 1 << 16], BYTES),
    (0xe000_0000, 18, 120, &[0xfff, 0x3000, 0x4000], BUFFER),
];

const GFX11: &[Encoding] = &[
    GFX10[0],
    (0xdc00_0000, 18, 100, &[0x1fff, 0x3_0000, 1 << 14], BYTES),
    GFX10[2],
];

const GFX12: &[Encoding] = &[
    (0xf400_0000, 13, 64, &[0x3e, 0x1c00], &[0xffff, 0xfe00_0000]),
    (
        0xec00_0000,
        14,
        128,
        &[0x7e, 3 << 24],
        &[0xff, 1 << 17, 1 << 20, 0xff << 23],
    ),
    (
        0xc400_0000,
        14,
        128,
        &[0x7f],
        &[0xff, 0x7c << 9, 1 << 20, 1 << 23, 3 << 30],
    ),
];

/// Clears the lowest bit of each field of a second word that could be the literal's code.
fn without_literals(word: u32) -> u32 {
    let is_literal = |at: &u32| word >> at & 0xff == 0xff;
    (([0, 9, 18, 24].into_iter()).filter(is_literal)).fold(word, |word, at| word ^ 1 << at)
}

/// Words of every opcode number of every encoding, with random fields. Many are left clear, as
/// LLVM insists on that for those that an opcode does not use.
fn samples(processor: &str) -> Vec<[u32; 4]> {
    // Vector memory says "no base register" with a code of its own.
    let (own, no_base) = match &processor[..5] {
        "gfx10" => ([RDNA, GFX10], 0x7d_0000),
        "gfx11" => ([RDNA, GFX11], 0x7c_0000),
        "gfx12" => ([RDNA, GFX12], 0),
        _ => ([GFX9, &[]], 0x7f_0000),
    };
    let mut random = Random(7);
    let mut samples = Vec::new();
    for &(fixed, shift, count, first, second) in
        IN_EVERY_FAMILY.iter().chain(own.into_iter().flatten())
    {
        for (opcode, density) in
            (0..count).flat_map(|opcode| (0..24).map(move |density| (opcode, density)))
        {
            let [first, second] = [first, second].map(|fields| {
                fields.iter().fold(0, |word, field| {
                    word | if random.below(20) < density {
                        random.word() & field
                    } else {
                        0
                    }
                })
            });
            let second = match fixed {
                0xdc00_0000 if second & 0xff_0000 == 0 => second | no_base,
                // An MFMA's sources are aligned tuples of vector registers.
                0xd384_0000 => 0x0402_0100 | random.word() & 0x1b81_c0e0,
                ..0xc000_0000 => NOP | second >> 16,
                // LLVM crashes on a literal in GCN's long encodings, which cannot have one.
                _ if processor.starts_with("gfx9") => without_literals(second),
                _ => second,
            };
            let first = if fixed == 0xec00_0000 && density % 2 == 0 {
                first & !0x7f | 0x7c
            } else {
                first
            };
            samples.push([
                (fixed + (opcode << shift)) | first,
                second,
                NOP | random.word() >> 16,
                NOP,
            ]);
        }
        // SDWA, DPP and DPP8.
        for opcode in (0..count).filter(|_| fixed >> 31 == 0) {
            for (code, mask) in [(249, 0x8386_06ff), (250, 0xff08_ffff), (233, !0)] {
                samples.push([
                    fixed | opcode << shift | 5 << 17 & first[first.len() - 1] | code,
                    random.word() & mask,
                    0,
                    0,
                ]);
            }
        }
    }
    samples
}

/// A test for each processor, with its wave size and the least number of opcodes to be compared.
macro_rules! every_opcode_of_every_encoding {
    ($($processor:ident $wave_size:literal $at_least:literal;)*) => {
        mod every_opcode_of_every_encoding {
            $(#[test]
            fn $processor() {
                super::compare_samples(super::Target(stringify!($processor), $wave_size), $at_least);
            })*
        }
    };
}

every_opcode_of_every_encoding! {
    gfx900 64 925;
    gfx90a 64 985;
    gfx942 64 1000;
    gfx950 64 1000;
    gfx1012 32 1000;
    gfx1030 32 940;
    gfx1150 32 1000;
    gfx1201 32 1000;
}

fn compare_samples(target: Target, at_least: usize) {
    let samples = samples(target.0);
    // A symbol before each makes the disassembler start afresh.
    let lines = samples
        .iter()
        .enumerate()
        .map(|(index, [a, b, c, d])| format!("at{index}: .long {a}, {b}, {c}, {d}\n"));
    let object = harness::assemble(target, &[lines.collect()]);
    let start = object.kernel("k0").unwrap().entry_address;
    let listing = disassemble(&object);
    let mut comparison = Comparison::default();
    for address in (start..).step_by(16).take(samples.len()) {
        let Some((text, size)) = listing.get(&address) else {
            continue;
        };
        // LLVM also reads a constant as a destination.
        let writes_constant = text
            .split(' ')
            .nth(1)
            .is_some_and(|first| first.starts_with("src_"));
        // And a tuple that passes the last register.
        if !writes_constant
            && !text.contains(":256]")
            && !LEFT_OUT.iter().any(|part| text.contains(part))
        {
            comparison.add(target, object.code_at(address).unwrap(), text, *size);
        }
    }
    let opcodes = comparison.finish(target).len();
    assert!(
        opcodes >= at_least,
        "only {opcodes} opcodes of {target:?} were compared"
    );
}

/// Compares each distinct instruction in the files' functions. If all have LLVM's length, the
/// decoder also splits the functions where LLVM does. Gives the number of opcodes seen.
fn compare_libraries(files: &[PathBuf]) -> usize {
    let (mut distinct, mut total) = (corpus::ISAS.map(|_| HashSet::new()), 0);
    for object in files.iter().flat_map(|file| corpus::objects(file)) {
        let isa =
            (corpus::ISAS.iter()).position(|&isa| Some(isa) == corpus::isa_of(object.target()));
        for function in object.functions() {
            for (_, bytes) in corpus::instructions(&object, function.address) {
                distinct[isa.unwrap()].insert(bytes.to_vec());
                total += 1;
            }
        }
    }
    let mut opcodes = 0;
    for (isa, encodings) in corpus::ISAS
        .into_iter()
        .zip(distinct)
        .filter(|it| !it.1.is_empty())
    {
        let target = Target(isa, if isa.starts_with("gfx9") { 64 } else { 32 });
        let encodings = Vec::from_iter(encodings);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, encodings.concat()).unwrap();
        let object = harness::assemble(target, &[format!(".incbin {:?}", file.path())]);
        let listing = disassemble(&object);
        let mut address = object.kernel("k0").unwrap().entry_address;
        let mut comparison = Comparison::default();
        for bytes in &encodings {
            let listed = listing.get(&address);
            let (text, size) = listed.unwrap_or_else(|| panic!("LLVM refuses {bytes:x?} on {isa}"));
            comparison.add(target, bytes, text, *size);
            address += bytes.len() as u64;
        }
        opcodes += comparison.finish(target).len();
        eprintln!("{isa}: {} distinct instructions", encodings.len());
    }
    eprintln!("{total} instructions, {opcodes} opcodes");
    opcodes
}

#[test]
#[ignore = "debian: needs librocrand1"]
fn debian_rocrand_decodes_and_lifts() {
    assert!(compare_libraries(&[corpus::ROCRAND.into()]) > 100);
    for object in corpus::objects(corpus::ROCRAND.as_ref()) {
        for name in object.kernel_names() {
            lift(&KernelCode::new(&object, name).unwrap()).unwrap();
        }
    }
}

#[test]
#[ignore = "long: needs librocrand1 and librocsparse0, or CORPUS"]
fn long_every_instruction_decodes() {
    assert!(compare_libraries(&corpus::files()) > 0);
}
