//! RDNA 3's products of 16 × 16 matrices, which a whole wave holds.

use anyhow::{Context, Result};
use half::{bf16, f16};
use ironstone_core::{DeviceInfo, Grid, Module};

use super::types::{I32, Ty};
use super::wave_size;
use crate::Rig;
use crate::check::{random, same};
use crate::program::Program;

const SIDE: usize = 16;

type Matrix = [[i64; SIDE]; SIDE];
/// A lane's registers for one matrix, some of them unused.
type Registers = [u32; 8];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Element {
    Single,
    Half,
    BrainHalf,
    Integer(u32),
}
use Element::{BrainHalf, Half, Integer, Single};

impl Element {
    fn width(self) -> usize {
        match self {
            Single => 32,
            Half | BrainHalf => 16,
            Integer(width) => width as usize,
        }
    }

    fn encode(self, value: i64) -> u32 {
        match self {
            Single => (value as f32).to_bits(),
            Half => f16::from_f32(value as f32).to_bits().into(),
            BrainHalf => bf16::from_f32(value as f32).to_bits().into(),
            Integer(width) => value as u32 & u32::MAX >> (32 - width),
        }
    }

    /// Every sum is a small integer, but the hardware's can be off in its last place.
    fn decode(self, bits: u32) -> Option<i64> {
        let float = match self {
            Single => f32::from_bits(bits),
            Half => f16::from_bits(bits as u16).into(),
            BrainHalf => bf16::from_bits(bits as u16).into(),
            Integer(_) => return Some((bits as i32).into()),
        };
        ((float - float.round()).abs() < 1e-3).then_some(float.round() as i64)
    }
}

/// One way to write an instruction. Bit 0 of a modifier is for A, bit 1 for B and bit 2 for C.
#[derive(Clone, Copy)]
struct Form {
    types: &'static str,
    factor: Element,
    sum: Element,
    neg_lo: u8,
    neg_hi: u8,
    /// C and D are in the high halves of their registers.
    high: bool,
    clamp: bool,
    /// In place of C.
    constant: Option<i64>,
}

fn forms() -> Vec<Form> {
    let plain = |types, factor, sum| Form {
        types,
        factor,
        sum,
        neg_lo: 0,
        neg_hi: 0,
        high: false,
        clamp: false,
        constant: None,
    };
    let mut forms = Vec::new();
    for form in [
        plain("f32_16x16x16_f16", Half, Single),
        plain("f32_16x16x16_bf16", BrainHalf, Single),
        plain("f16_16x16x16_f16", Half, Half),
        plain("bf16_16x16x16_bf16", BrainHalf, BrainHalf),
        plain("i32_16x16x16_iu8", Integer(8), Integer(32)),
        plain("i32_16x16x16_iu4", Integer(4), Integer(32)),
    ] {
        let (is_narrow, is_integer) = (form.sum.width() == 16, form.sum == Integer(32));
        // An integer has no `neg_hi`. rocBLAS sets the third bit of its `neg_lo`, to no effect.
        let modifiers = [
            (0b000, 0b000, false, None),
            (0b111, 0b101, false, None),
            (0b001, 0b110, true, None),
            (0b010, 0b000, true, Some(-2)),
        ];
        forms.extend(modifiers.map(|(neg_lo, neg_hi, more, constant)| Form {
            neg_lo,
            neg_hi: if is_integer { 0 } else { neg_hi },
            high: more && is_narrow,
            clamp: more && is_integer,
            constant,
            ..form
        }));
    }
    forms
}

pub(super) fn opcodes() -> impl Iterator<Item = String> {
    forms().into_iter().map(|form| form.opcode())
}

impl Form {
    fn opcode(&self) -> String {
        format!("v_wmma_{}", self.types)
    }

    fn text(&self) -> String {
        let addend = match self.constant {
            None => "%3".into(),
            Some(value) if self.sum == Integer(32) => value.to_string(),
            Some(value) => format!("{value}.0"),
        };
        let mut text = format!("{} %0, %1, %2, {addend}", self.opcode());
        let high = u8::from(self.high) << 2;
        for (name, bits) in [
            ("op_sel", high),
            ("neg_lo", self.neg_lo),
            ("neg_hi", self.neg_hi),
        ] {
            if bits != 0 {
                text += &format!(" {name}:[{},{},{}]", bits & 1, bits >> 1 & 1, bits >> 2);
            }
        }
        text + if self.clamp { " clamp" } else { "" }
    }

    fn kernel(&self, name: &str, lanes: usize) -> String {
        let (factor, sum) = (self.factor.width() / 2, SIDE * SIDE / lanes);
        format!(
            r#"kernel void {name}(global const uint8 *in, global uint8 *out) {{
                uint lane = __builtin_amdgcn_workitem_id_x();
                in += 4 * lane;
                uint{factor} a = *(global uint{factor} *)in, b = *(global uint{factor} *)(in + 1);
                uint{sum} c = *(global uint{sum} *)(in + 2), d = *(global uint{sum} *)(in + 3);
                __asm__ volatile("{}" : "+&v"(d) : "v"(a), "v"(b), "v"(c));
                *(global uint{sum} *)(out + lane) = d;
            }}
            "#,
            self.text()
        )
    }

    /// A, the transpose of B, and C. Floats are small enough that no sum is rounded, and integer
    /// sums cross both limits.
    fn operands(&self) -> [Matrix; 3] {
        let make = |rng: &mut fastrand::Rng, element| match element {
            Integer(32) => [0, 0x7fff_ffff, 0x8000_0000][rng.usize(..3)] + rng.i64(-99..=99),
            Integer(width) => rng.i64(0..1 << width),
            _ => rng.i64(-3..=3),
        };
        random(1, |rng| {
            [self.factor, self.factor, self.sum]
                .map(|element| [[(); SIDE]; SIDE].map(|row| row.map(|()| make(rng, element))))
        })[0]
    }

    /// Element `k` of a row of A (0) or a column of B (1), with its modifiers.
    fn factor(&self, operand: usize, k: usize, value: i64) -> i64 {
        let is_set = |bits: u8| bits >> operand & 1 != 0;
        match self.factor {
            Integer(width) if is_set(self.neg_lo) => Ty::Signed(width).integer(value as u64) as i64,
            Integer(_) => value,
            _ if is_set([self.neg_lo, self.neg_hi][k % 2]) => -value,
            _ => value,
        }
    }

    fn result(&self, row: &[i64; SIDE], column: &[i64; SIDE], addend: i64) -> i64 {
        let product = |k| self.factor(0, k, row[k]) * self.factor(1, k, column[k]);
        let products: i64 = (0..SIDE).map(product).sum();
        let addend = self.constant.unwrap_or(addend);
        if self.sum == Integer(32) {
            let exact = i128::from(products) + I32.integer(addend as u64);
            let kept = if self.clamp {
                I32.saturated(exact)
            } else {
                exact
            };
            return (kept as i32).into();
        }
        let addend = if self.neg_hi & 4 != 0 {
            addend.abs()
        } else {
            addend
        };
        products
            + if self.neg_lo & 4 != 0 {
                -addend
            } else {
                addend
            }
    }

    fn packed(&self, elements: &[i64; SIDE]) -> Registers {
        let mut registers = [0; 8];
        for (k, &value) in elements.iter().enumerate() {
            let bit = k * self.factor.width();
            registers[bit / 32] |= self.factor.encode(value) << (bit % 32);
        }
        registers
    }

    /// Every 16 lanes hold the rows of A and the columns of B, one in each lane. The elements of C
    /// and D run row by row through the lanes of the first register, then of the next.
    fn check(&self, rig: &Rig, module: &Module, name: &str, lanes: usize) -> Result<()> {
        let [rows, columns, addends] = self.operands();
        let shift = if self.high { 16 } else { 0 };
        let others = !(u32::MAX >> (32 - self.sum.width()) << shift);
        let old = |lane: usize| 0x4321_4567 + 0x1_0001 * lane as u32;
        let factors = |lane| [rows, columns].map(|matrix| self.packed(&matrix[lane % SIDE]));
        let mut inputs = Vec::from_iter((0..lanes).map(|lane| {
            let [a, b] = factors(lane);
            [a, b, [!old(lane) & others; 8], [old(lane); 8]]
        }));
        for (at, &addend) in addends.as_flattened().iter().enumerate() {
            inputs[at % lanes][2][at / lanes] |= self.sum.encode(addend) << shift;
        }
        let (input, output) = (rig.upload(&inputs)?, rig.output::<Registers>(lanes)?);
        let wave = Grid::linear(lanes as u64, lanes as u32);
        rig.launch(&module.function(name)?, wave, &[&input, &output])?;
        let outputs = rig.read(&output)?;
        let got = (0..SIDE * SIDE).map(|at| {
            let bits = outputs[at % lanes][at / lanes];
            (self.sum.decode(bits >> shift), bits & others)
        });
        let expected = (0..SIDE * SIDE).map(|at| {
            let (i, j) = (at / SIDE, at % SIDE);
            let sum = self.result(&rows[i], &columns[j], addends[i][j]);
            (Some(sum), old(at % lanes) & others)
        });
        same(&Vec::from_iter(got), expected)
    }
}

/// The first of a device's ISAs that has these instructions.
pub(super) fn isa(info: &DeviceInfo) -> Option<&String> {
    info.isas.iter().find(|isa| isa.starts_with("gfx11"))
}

pub(super) fn run(rig: &Rig) -> Result<()> {
    let isa = isa(rig.context.info()).or(isa(rig.device.info()));
    let rig = &rig.afresh_as(isa.context("the device runs no gfx11 code")?)?;
    let lanes = wave_size(rig) as usize;
    let named = Vec::from_iter((0..).map(|index| format!("k{index}")).zip(forms()));
    let source = String::from_iter(named.iter().map(|(name, form)| form.kernel(name, lanes)));
    let module = rig.load(&Program {
        name: "matrices.cl",
        source: &source,
        options: "",
    })?;
    named.iter().try_for_each(|(name, form)| {
        form.check(rig, &module, name, lanes)
            .with_context(|| form.text())
    })
}
