//! The ways to write each matrix instruction.

use super::layout::{Layout, Unit};
use crate::instructions::narrow_floats::Format;
use crate::instructions::table::Table;

/// What CBSZ and BLGP choose among in an `f8f6f4` instruction.
const CHOICES: [&str; 5] = ["fp8", "bf8", "fp6", "bf6", "fp4"];

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Double,
    Float(Format),
    Integer(usize),
}

impl Element {
    fn named(name: &str, is_fnuz: bool) -> Option<Self> {
        match name {
            "f64" => Some(Element::Double),
            "f8f6f4" => Self::named(CHOICES[0], false),
            _ if name.starts_with('i') => name
                .trim_start_matches(['i', 'u'])
                .parse()
                .ok()
                .map(Element::Integer),
            _ => Format::named(name, is_fnuz).map(Element::Float),
        }
    }

    pub fn bits(self) -> usize {
        match self {
            Element::Double => 64,
            Element::Float(format) => format.bits as usize,
            Element::Integer(bits) => bits,
        }
    }

    pub fn encode(self, value: f64) -> u64 {
        match self {
            Element::Double => value.to_bits(),
            Element::Float(format) => format.encode(value, None),
            Element::Integer(bits) => value as i64 as u64 % (1 << bits),
        }
    }

    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Element::Double => f64::from_bits(bits),
            Element::Float(format) => format.decode(bits),
            Element::Integer(_) => (bits as i32).into(),
        }
    }
}

/// Bit 0 of a modifier is for A, bit 1 for B and bit 2 for C.
#[derive(Clone, Copy, Default)]
pub struct Modifiers {
    pub neg_lo: u8,
    pub neg_hi: u8,
    /// C and D are in the high halves of their registers.
    pub high: bool,
    pub clamp: bool,
    /// In place of C.
    pub constant: Option<i8>,
    pub cbsz: usize,
    pub abid: usize,
    pub blgp: usize,
    /// Which of a register's sets of sparse indices is used.
    pub index_set: usize,
    /// The bytes that hold the scales.
    pub scales: Option<[usize; 2]>,
    pub in_accumulators: bool,
}

#[derive(Clone)]
pub struct Form {
    pub opcode: String,
    pub layout: Layout,
    pub depth: usize,
    pub factors: [Element; 2],
    pub sum: Element,
    pub is_sparse: bool,
    pub modifiers: Modifiers,
}

pub fn all(t: &Table) -> Vec<Form> {
    let plain = t.opcodes.iter().filter_map(|name| Form::plain(t, name));
    plain.flat_map(|form| form.variations(t)).collect()
}

impl Form {
    /// As its mnemonic describes it, such as `v_mfma_f32_32x32x4_2b_f16` or `v_mfma_f32_4x4x2bf16`.
    pub fn plain(t: &Table, name: &str) -> Option<Self> {
        let parts = Vec::from_iter(name.split('_'));
        let &[
            "v",
            kind @ ("mfma" | "smfmac" | "wmma" | "swmmac"),
            sum,
            shape,
            ref rest @ ..,
        ] = &parts[..]
        else {
            return None;
        };
        let (shape, joined) = shape.split_at(shape.find(['b', 'i']).unwrap_or(shape.len()));
        let sizes = Vec::from_iter(shape.split('x').filter_map(|it| it.parse().ok()));
        let &[side, _, depth] = &sizes[..] else {
            return None;
        };
        let (blocks, factors) = match rest {
            [] => (if depth == 2 { 64 / side } else { 1 }, [joined; 2]),
            [count, both] if count.ends_with('b') => {
                (count.trim_end_matches('b').parse().ok()?, [*both; 2])
            }
            [first, ..] => (1, [*first, rest[rest.len() - 1]]),
        };
        let [a, b, sum] =
            [factors[0], factors[1], sum].map(|it| Element::named(it, t.is(&["gfx942"])));
        let unit = match kind {
            "mfma" | "smfmac" => Unit::Cdna,
            _ if t.is(&["gfx11"]) => Unit::Rdna3,
            _ => Unit::Rdna4,
        };
        Some(Form {
            opcode: name.into(),
            layout: Layout {
                unit,
                lanes: t.wave_size as usize,
                side,
                blocks,
            },
            depth,
            factors: [a?, b?],
            sum: sum?,
            is_sparse: kind.starts_with('s'),
            modifiers: Modifiers {
                in_accumulators: t.is(&["gfx908"]),
                ..Modifiers::default()
            },
        })
    }

    fn variations(self, t: &Table) -> Vec<Form> {
        let mut all = vec![self.clone()];
        let mut add = |change: &dyn Fn(&mut Form, &mut Modifiers)| {
            let (mut form, mut modifiers) = (self.clone(), self.modifiers);
            change(&mut form, &mut modifiers);
            all.push(Form { modifiers, ..form });
        };
        let Layout {
            unit, side, blocks, ..
        } = self.layout;
        let is_integer = self.sum == Element::Integer(32);
        let has_halves = self.factors[0].bits() == 16;
        if self.is_sparse {
            let last_set = 32 / self.index_bits() - 1;
            let neg_lo = if unit == Unit::Rdna4 && (is_integer || has_halves) {
                1
            } else {
                0
            };
            if last_set > 0 || neg_lo != 0 {
                let neg_hi = if has_halves { 2 * neg_lo } else { 0 };
                add(&|_, it| (it.index_set, it.neg_lo, it.neg_hi) = (last_set, neg_lo, neg_hi));
            }
        } else if self.opcode.ends_with("f8f6f4") {
            for (a, b) in [(1, 4), (2, 3), (4, 0)] {
                add(&|form, it| {
                    (it.cbsz, it.blgp) = (a, b);
                    it.scales = (a != 2).then_some([a % 4 + 1, 3]);
                    form.factors =
                        [a, b].map(|at| Element::named(CHOICES[at], false).unwrap_or(form.sum));
                });
            }
        } else if self.sum == Element::Double {
            add(&|_, it| {
                (it.constant, it.neg_lo) = (Some(-2), if t.is(&["gfx90a"]) { 0 } else { 0b101 })
            });
        } else if blocks > 1 && self.factors[0].bits() == 32 {
            for blgp in (1..8).filter(|blgp| side == 4 || blgp % 4 == 1) {
                add(&|_, it| {
                    (it.blgp, it.cbsz, it.abid) = (blgp, blgp % blocks.ilog2() as usize + 1, 1)
                });
            }
        } else if unit == Unit::Cdna && has_halves && blocks == 1 && !t.is(&["gfx908"]) {
            add(&|_, it| (it.in_accumulators, it.constant) = (true, (side == 16).then_some(4)));
        } else if unit != Unit::Cdna {
            // An integer has no `neg_hi`. rocBLAS sets the third bit of its `neg_lo`, to no effect.
            let [low, high] = match (is_integer, unit) {
                (true, Unit::Rdna3) => [7, 0],
                (true, _) => [3, 0],
                _ if has_halves => [7, 7],
                _ => [4, 4],
            };
            for (neg_lo, neg_hi, more, constant) in [
                (7, 5, false, None),
                (1, 6, true, None),
                (2, 0, true, Some(-2)),
            ] {
                add(&|_, it| {
                    (it.neg_lo, it.neg_hi, it.constant) = (neg_lo & low, neg_hi & high, constant);
                    it.high = more && unit == Unit::Rdna3 && self.sum.bits() == 16;
                    it.clamp = more && is_integer;
                });
            }
        }
        all
    }

    /// How many terms of each row of A (0), or column of B (1), are held.
    pub fn terms(&self, operand: usize) -> usize {
        if self.is_sparse && operand == 0 {
            self.depth / 2
        } else {
            self.depth
        }
    }

    /// How many elements of A, B or C a lane holds.
    fn elements(&self, operand: usize) -> usize {
        let Layout {
            unit,
            lanes,
            side,
            blocks,
        } = self.layout;
        match (operand, unit) {
            (2, _) => blocks * side * side / lanes,
            (_, Unit::Rdna3) => self.depth,
            _ => {
                (blocks * side * self.terms(operand) / lanes).max(32 / self.factors[operand].bits())
            }
        }
    }

    pub fn index_bits(&self) -> usize {
        2 * self.elements(0)
    }

    /// The distance in bits from one element of C to the next.
    pub fn sum_stride(&self) -> usize {
        if self.layout.unit == Unit::Rdna3 {
            32
        } else {
            self.sum.bits()
        }
    }

    /// The registers of A, B and C.
    pub fn words(&self) -> [usize; 3] {
        let strides = [
            self.factors[0].bits(),
            self.factors[1].bits(),
            self.sum_stride(),
        ];
        [0, 1, 2].map(|operand| self.elements(operand) * strides[operand] / 32)
    }

    /// With D, A, B, C and the two other operands as `%0` to `%5`.
    pub fn text(&self) -> String {
        let it = self.modifiers;
        let third = match it.constant {
            None if self.is_sparse => "%4".into(),
            None => "%3".into(),
            Some(value) if self.sum == Element::Integer(32) => value.to_string(),
            Some(value) => format!("{value}.0"),
        };
        let mut text = format!("{} %0, %1, %2, {third}", self.opcode);
        let (mut op_sel, mut op_sel_hi) = (u8::from(it.high) << 2, 0);
        if let Some([a, b]) = it.scales {
            text = text.replace("v_mfma", "v_mfma_scale") + ", %4, %5";
            [op_sel, op_sel_hi] = [0, 1].map(|bit| (a >> bit & 1 | (b >> bit & 1) << 1) as u8);
        }
        let is_cdna = self.layout.unit == Unit::Cdna;
        for (name, bits) in [
            ("op_sel", op_sel),
            ("op_sel_hi", op_sel_hi),
            (if is_cdna { "neg" } else { "neg_lo" }, it.neg_lo),
            ("neg_hi", it.neg_hi),
        ] {
            if bits != 0 {
                text += &format!(" {name}:[{},{},{}]", bits & 1, bits >> 1 & 1, bits >> 2);
            }
        }
        let set = if is_cdna { "abid" } else { "index_key" };
        for (name, number) in [("cbsz", it.cbsz), ("abid", it.abid), ("blgp", it.blgp)] {
            if number != 0 {
                text += &format!(" {name}:{number}");
            }
        }
        if it.index_set != 0 {
            text = text.replacen("%4", &format!("%4 {set}:{}", it.index_set), 1);
        }
        text + if it.clamp { " clamp" } else { "" }
    }
}
