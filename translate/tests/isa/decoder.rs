//! The decoder reads what `llvm-objdump` reads.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::process::Command;

use ironstone_code_object::CodeObject;
use ironstone_translate::decode::decode;
use ironstone_translate::isa::{Family, GFX10, GFX11};
use ironstone_translate::lift::{KernelCode, lift};

use crate::corpus;
use crate::harness::{self, Random, Target};

/// What only graphics and trap handlers use, and opcodes whose register no result depends on.
const LEFT_OUT: [&str; 12] = [
    "v_interp",
    "_format_",
    "_lds_",
    "src_pops",
    "src_lds",
    " lds",
    " tfe",
    "ttmp",
    "s_waitcnt_",
    "s_subvector",
    "s_atc_probe",
    "ds_gws",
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
        let is_register = token
            .strip_prefix(['s', 'v'])
            .is_some_and(|index| index.parse::<u16>().is_ok());
        if is_register && !found.iter().any(|seen| seen == token) {
            found.push(token.to_owned());
        }
    }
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

#[derive(Default)]
struct Comparison {
    problems: BTreeMap<String, String>,
    opcodes: BTreeSet<String>,
    /// LLVM's text, and the same with the decoder's mnemonic, where those differ.
    renamed: BTreeMap<String, [String; 2]>,
}

impl Comparison {
    fn add(&mut self, family: &'static Family, bytes: &[u8], expected: &str, size: usize) {
        let name = stem(expected);
        let problem = match decode(family, bytes) {
            Ok(inst)
                if inst.size() == size && registers(&inst.to_string()) == registers(expected) =>
            {
                self.opcodes.insert(name.to_owned());
                // This one has no alias, since its operands changed places.
                if inst.mnemonic() != name.replace("cmpstore", "cmpst") {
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
        assert!(self.problems.is_empty(), "{:#?}", self.problems.values());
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

/// Fixed bits, the opcode's position and count, and the fields of both words.
type Encoding<'a> = (u32, u32, u32, &'a [u32], &'a [u32]);

/// Words of every opcode number of every encoding, with random fields. Many are left clear, as
/// LLVM insists on that for those that an opcode does not use.
fn samples(family: &'static Family) -> Vec<[u32; 4]> {
    let vector_fields = [0xff, 0xff00, 0xff_0000, 0xff00_0000];
    let long_fields = [0x1ff, 0x1ff << 9, 0x1ff << 18, 0x1f << 27];
    let flat_fields = if family == &GFX10 {
        [0xfff, 0xc000, 1 << 16]
    } else {
        [0x1fff, 0x3_0000, 1 << 14]
    };
    let encodings: [Encoding; 15] = [
        (0x8000_0000, 23, 96, &[0xff, 0xff00, 0x7f_0000], &[!0]),
        (0xb000_0000, 23, 29, &[0xffff, 0x7f_0000], &[!0]),
        (0xbe80_0000, 8, 112, &[0xff, 0x7f_0000], &[!0]),
        (0xbf00_0000, 16, 96, &[0xff, 0xff00], &[!0]),
        (0xbf80_0000, 16, 64, &[0xf], &[]),
        (0xf400_0000, 18, 64, &[0x3e, 0x1c00], &[0xffff, 0xfe00_0000]),
        (0x0000_0000, 25, 62, &[0x1ff, 0xff << 9, 0xff << 17], &[!0]),
        (0x7e00_0000, 9, 128, &[0x1ff, 0xff << 17], &[!0]),
        (0x7c00_0000, 17, 256, &[0x1ff, 0xff << 9], &[!0]),
        (0xd400_0000, 16, 1024, &[0xff], &long_fields),
        (0xcc00_0000, 16, 72, &[0xff, 0x4000], &long_fields),
        (0xc800_0000, 17, 512, &[0x1ff, 0xff << 9], &[!0]),
        (0xd800_0000, 18, 256, &[0xffff], &vector_fields),
        (0xdc00_0000, 18, 100, &flat_fields, &vector_fields),
        (
            0xe000_0000,
            18,
            120,
            &[0xfff, 0x3000, 0x4000],
            &[0xff, 0xff00, 0x5f_0000, 0xff00_0000],
        ),
    ];
    let mut random = Random(7);
    let mut samples = Vec::new();
    for (fixed, shift, count, first, second) in encodings {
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
            // Vector memory says "no base register" with a code of its own.
            let no_base = if family == &GFX10 {
                0x7d_0000
            } else {
                0x7c_0000
            };
            let second = match fixed {
                0xdc00_0000 if second & 0xff_0000 == 0 => second | no_base,
                ..0xc000_0000 => NOP | second >> 16,
                _ => second,
            };
            samples.push([
                fixed | opcode << shift | first,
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

#[test]
fn every_opcode_of_every_encoding() {
    for (target, family, at_least) in [
        (Target("gfx1030", 32), &GFX10, 940),
        (Target("gfx1150", 32), &GFX11, 1000),
    ] {
        let samples = samples(family);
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
            if !writes_constant && !LEFT_OUT.iter().any(|part| text.contains(part)) {
                comparison.add(family, object.code_at(address).unwrap(), text, *size);
            }
        }
        let opcodes = comparison.finish(target).len();
        assert!(opcodes >= at_least, "only {opcodes} opcodes were compared");
    }
}

/// Compares each distinct instruction in the files' functions. If all have LLVM's length, the
/// decoder also splits the functions where LLVM does. Gives the number of opcodes seen.
fn compare_libraries(files: &[PathBuf]) -> usize {
    let (mut distinct, mut total) = (corpus::ISAS.map(|_| HashSet::new()), 0);
    for object in files.iter().flat_map(|file| corpus::objects(file)) {
        let isa = corpus::ISAS
            .iter()
            .position(|&isa| isa == object.target().processor().name());
        for function in object.functions() {
            for (_, bytes) in corpus::instructions(&object, function.address) {
                distinct[isa.unwrap()].insert(bytes.to_vec());
                total += 1;
            }
        }
    }
    let mut opcodes = 0;
    for (isa, encodings) in corpus::ISAS.into_iter().zip(distinct) {
        let (target, family) = (Target(isa, 32), Family::of(isa).unwrap());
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
            comparison.add(family, bytes, text, *size);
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
