//! Buffer instructions: their addresses and range checks, under each kind of descriptor.

use anyhow::{Context, Result};
use ironstone_core::Grid;

use super::table::Table;
use super::{processor, wave_size};
use crate::Rig;
use crate::check::{random, same};
use crate::program::Program;

const THREADS: usize = 64;
/// The bytes behind each descriptor. No access that is in range goes further.
const SIZE: usize = 8192;
const IMMEDIATE: u32 = 8;
/// What the data registers hold before a load.
const DATA: [u32; 4] = [0x1234_5678, 0x9abc_def0, 0x0fed_cba9, 0x8765_4321];

#[derive(Clone, Copy, Debug)]
struct Descriptor {
    oob_select: u32,
    records: u32,
    stride: u32,
    /// Elements of 4 bytes, from groups of 16 records.
    swizzled: bool,
    adds_lane: bool,
    has_format: bool,
    scalar_offset: u32,
}

impl Descriptor {
    /// All but the address, and then the scalar offset.
    fn words(&self, t: &Table) -> [u32; 4] {
        let is_gfx11 = t.is(&["gfx11", "gfx12"]);
        let swizzle = u32::from(self.swizzled) << if is_gfx11 { 30 } else { 31 };
        let flags = if self.has_format { 20 << 12 } else { 0 }
            | 1 << 21
            | u32::from(self.adds_lane) << 23
            | u32::from(t.is(&["gfx10"])) << 24
            | if t.is(&["gfx9"]) {
                0
            } else {
                self.oob_select << 28
            };
        [
            self.stride << 16 | swizzle,
            self.records,
            flags,
            self.scalar_offset,
        ]
    }

    /// Whether GCN, where the instruction chooses the range check, would choose this one.
    fn is_implied(&self, has_index: bool) -> bool {
        match self.oob_select {
            1 => has_index,
            3 => self.stride == 0,
            _ => false,
        }
    }

    /// Where `bytes` at `part` bytes into an access lie, if they are in range.
    fn locate(&self, index: u32, offset: u32, part: usize, bytes: usize) -> Option<usize> {
        let [index, records, stride, scalar_offset] =
            [index, self.records, self.stride, self.scalar_offset].map(i64::from);
        let offset = i64::from(offset.wrapping_add(IMMEDIATE)) + part as i64;
        let end = offset + bytes as i64;
        let is_outside = match self.oob_select {
            0 => index >= records || end > stride,
            1 => index >= records,
            2 => records == 0,
            _ if self.swizzled => index >= records - scalar_offset || end > stride,
            _ => end > records - scalar_offset,
        };
        let within = if self.swizzled {
            (index / 16 * stride + offset / 4 * 4) * 16 + index % 16 * 4 + offset % 4
        } else {
            index * stride + offset
        };
        (self.has_format && !is_outside).then_some((scalar_offset + within) as usize)
    }
}

fn descriptors() -> Vec<Descriptor> {
    let new = |oob_select, records, stride, scalar_offset| Descriptor {
        oob_select,
        records,
        stride,
        swizzled: false,
        adds_lane: false,
        has_format: true,
        scalar_offset,
    };
    let (raw, structured) = (new(3, 522, 0, 0), new(0, 40, 24, 128));
    let swizzled = Descriptor {
        swizzled: true,
        ..structured
    };
    vec![
        raw,
        new(3, 613, 0, 100),
        new(3, 64, 0, 100),
        Descriptor {
            has_format: false,
            ..raw
        },
        structured,
        Descriptor {
            adds_lane: true,
            ..new(0, 20, 24, 0)
        },
        new(0, 4096, 0, 0),
        new(1, 40, 48, 128),
        new(2, 1, 48, 128),
        new(2, 0, 48, 0),
        swizzled,
        Descriptor {
            oob_select: 3,
            scalar_offset: 0,
            ..swizzled
        },
    ]
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    /// Into these bits of the first register, with zeros above the data.
    Load(u32),
    /// From this bit of the first register up.
    Store(u32),
    Add,
}
use Action::{Add, Load, Store};

/// Each one's name, its bytes, and what it does.
const INSTRUCTIONS: [(&str, usize, Action); 9] = [
    ("load_ubyte", 1, Load(!0)),
    ("load_ubyte_d16", 1, Load(0xffff)),
    ("load_short_d16_hi", 2, Load(0xffff_0000)),
    ("load_dword", 4, Load(!0)),
    ("load_dwordx4", 16, Load(!0)),
    ("store_short_d16_hi", 2, Store(16)),
    ("store_dword", 4, Store(0)),
    ("store_dwordx4", 16, Store(0)),
    ("atomic_add", 4, Add),
];

fn kernel(t: &Table, &(name, bytes, action): &(&str, usize, Action), has_index: bool) -> String {
    let (indexed, position) = if has_index { ("idxen", "") } else { ("", ".y") };
    let data = if bytes == 16 { "d" } else { "first" };
    let returning = if action == Add { " glc" } else { "" };
    let text = t.assembly(&format!(
        "buffer_{name} %0, %1, %2, %3 {indexed} offen offset:{IMMEDIATE}{returning}"
    ));
    format!(
        r#"kernel void on_{name}(global const uint2 *in, global uint4 *out, global uchar *memory, uint4 words) {{
            ulong base = (ulong)memory;
            uint thread = __builtin_amdgcn_workitem_id_x();
            uint4 descriptor = (uint4)((uint)base, (uint)(base >> 32) | words.x, words.y, words.z);
            uint4 d = (uint4)({}u, {}u, {}u, {}u);
            uint first = d.x;
            __asm__ volatile("{text}\n"
                "s_waitcnt vmcnt(0)" : "+&v"({data}) : "v"(in[thread]{position}), "s"(descriptor), "s"(words.w) : "memory");
            out[thread] = (uint4)(((uint4)({data})).x, d.yzw);
        }}
        "#,
        DATA[0], DATA[1], DATA[2], DATA[3]
    )
}

/// A thread's index and offset. No two threads touch the same bytes.
fn position(descriptor: &Descriptor, thread: u32, has_index: bool) -> [u32; 2] {
    let has_own_record = has_index || descriptor.adds_lane;
    // The first threads' offsets wrap when the immediate is added, and the last one's is negative.
    let offset = match descriptor.stride {
        0 if thread as usize == THREADS - 1 => 4_u32.wrapping_neg(),
        0 => thread * 16,
        _ if has_own_record => thread % 7 * 4,
        _ if descriptor.swizzled => thread * 4,
        _ => thread * 16,
    };
    let index = if has_index && !descriptor.adds_lane {
        thread
    } else {
        0
    };
    [index, offset.wrapping_sub(IMMEDIATE)]
}

/// Runs one thread's instruction on `memory`, and gives its data registers.
fn model(
    &(_, bytes, action): &(&str, usize, Action),
    locate: impl Fn(usize, usize) -> Option<usize>,
    memory: &mut [u8],
    keeps_other_half: bool,
) -> [u32; 4] {
    let (mut registers, length) = (DATA, bytes.min(4));
    for (part, register) in (0..bytes).step_by(4).zip(&mut registers) {
        let mut nowhere = [0; 4];
        let place = match locate(part, length) {
            Some(at) => &mut memory[at..at + length],
            None => &mut nowhere[..length],
        };
        let old = place
            .iter()
            .rfold(0, |word, &byte| word << 8 | u32::from(byte));
        let new;
        (*register, new) = match action {
            Load(field) if !keeps_other_half => (old << field.trailing_zeros(), old),
            Load(field) => (*register & !field | old << field.trailing_zeros(), old),
            Store(shift) => (*register, *register >> shift),
            Add => (old, old.wrapping_add(*register)),
        };
        place.copy_from_slice(&new.to_le_bytes()[..length]);
    }
    registers
}

pub(super) fn run(rig: &Rig) -> Result<()> {
    check(rig, true).context("with an index")?;
    check(rig, false).context("with no index")
}

fn check(rig: &Rig, has_index: bool) -> Result<()> {
    let t = &Table::new(processor(rig.context.info()), wave_size(rig));
    let module = rig.load(&Program {
        name: "buffers.cl",
        source: &String::from_iter(INSTRUCTIONS.iter().map(|it| kernel(t, it, has_index))),
        options: "",
    })?;
    let contents = random(SIZE, |rng| rng.u8(1..));
    for (instruction, descriptor) in INSTRUCTIONS
        .iter()
        .flat_map(|instruction| {
            descriptors()
                .into_iter()
                .map(move |each| (instruction, each))
        })
        // A swizzled access may be no wider than an element.
        .filter(|((_, bytes, _), descriptor)| *bytes <= 4 || !descriptor.swizzled)
        .filter(|(_, descriptor)| !t.is(&["gfx9"]) || descriptor.is_implied(has_index))
    {
        let threads = if descriptor.adds_lane {
            wave_size(rig)
        } else {
            THREADS as u32
        };
        let positions =
            Vec::from_iter((0..threads).map(|thread| position(&descriptor, thread, has_index)));
        let (input, output) = (rig.upload(&positions)?, rig.output(positions.len())?);
        let memory = rig.upload(&contents)?;
        rig.launch(
            &module.function(&format!("on_{}", instruction.0))?,
            Grid::linear(threads.into(), threads),
            &[&input, &output, &memory, &descriptor.words(t)],
        )?;
        let mut expected = contents.clone();
        let registers = (0..).zip(positions).map(|(lane, [index, offset])| {
            let index = index + if descriptor.adds_lane { lane } else { 0 };
            let locate = |part, bytes| descriptor.locate(index, offset, part, bytes);
            model(instruction, locate, &mut expected, !t.has_register_ecc())
        });
        same(&rig.read(&output)?, registers)
            .and(same(&rig.read(&memory)?, expected))
            .with_context(|| format!("buffer_{} with {descriptor:?}", instruction.0))?;
    }
    Ok(())
}
