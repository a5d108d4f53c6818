//! Turns a mnemonic and its meaning into a check.

use std::collections::BTreeSet;

use ironstone_translate::decode::opcodes;
use ironstone_translate::isa::Family;

use super::spelling::{row_name, spelled};
use super::types::{Bound, FLAG, Record, Ty, U32};

pub(super) type Model = Box<dyn Fn(&Record) -> Vec<u64>>;
pub(super) type Meaning<A> = fn(Operands) -> A;

type Choice = fn(f64, f64) -> f64;

pub(super) struct Check {
    pub opcode: String,
    /// Statements that append one value to `out` for each of `results`.
    pub code: String,
    /// The type and the field of each operand that is read.
    pub sources: Vec<(Ty, usize)>,
    pub results: Vec<Ty>,
    pub model: Model,
    pub bound: Bound,
}

/// An instruction's sources, as integers and as floats. If it has no third, that one is what its
/// destination held.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub a: i128,
    pub b: i128,
    pub c: i128,
    pub x: f64,
    pub y: f64,
    pub z: f64,
    /// SCC, or the lane's bit of VCC.
    pub flag: bool,
    /// Which are signalling NaNs. As floats, they are quiet.
    pub signalling: [bool; 3],
    /// `min` and `max` prefer a signalling NaN to a number.
    pub is_ieee: bool,
}

impl Operands {
    pub fn new(types: [Ty; 3], record: &Record, shift: u32, is_ieee: bool) -> Self {
        let bits = |position: usize| record[types[position].field(position)] >> shift;
        let [a, b, c] = [0, 1, 2].map(|at| types[at].integer(bits(at)));
        let [x, y, z] = [0, 1, 2].map(|at| types[at].float(bits(at)));
        let flag = record[FLAG] != 0;
        Operands {
            a,
            b,
            c,
            x,
            y,
            z,
            flag,
            is_ieee,
            signalling: [0, 1, 2].map(|at| types[at].is_signalling(bits(at))),
        }
    }

    /// The lesser or the greater of the first two floats, unless one is a signalling NaN.
    pub fn pick(self, choice: Choice) -> f64 {
        match self.signalling.map(|it| it && self.is_ieee) {
            [false, false, _] => choice(self.x, self.y),
            _ => f64::NAN,
        }
    }

    /// Picks between what was picked of the first two floats, and the third.
    pub fn pick_twice(self, first: Choice, second: Choice) -> f64 {
        match self.signalling[2] && self.is_ieee {
            false => second(self.pick(first), self.z),
            true => f64::NAN,
        }
    }
}

/// What a model says of the destination, and of the flag if that changes.
pub(super) trait Answer {
    fn bits(self, ty: Ty) -> (u64, Option<bool>);
}

/// It wraps.
impl Answer for i128 {
    fn bits(self, ty: Ty) -> (u64, Option<bool>) {
        (self as u64 & ty.mask(), None)
    }
}

impl Answer for f64 {
    fn bits(self, ty: Ty) -> (u64, Option<bool>) {
        (ty.rounded(self), None)
    }
}

impl Answer for (i128, bool) {
    fn bits(self, ty: Ty) -> (u64, Option<bool>) {
        (self.0.bits(ty).0, Some(self.1))
    }
}

/// A result that also sets SCC if it is not zero.
pub(super) struct NonZero(pub i128);

impl Answer for NonZero {
    fn bits(self, ty: Ty) -> (u64, Option<bool>) {
        (self.0, self.0.bits(ty).0 != 0).bits(ty)
    }
}

/// The checks for one processor and wave size.
pub(super) struct Table {
    pub processor: String,
    /// The names of its opcodes' rows.
    pub opcodes: BTreeSet<String>,
    pub wave_size: u32,
    pub checks: Vec<Check>,
}

impl Table {
    pub fn new(processor: &str, wave_size: u32) -> Self {
        let of_family = Family::of(processor).into_iter().flat_map(opcodes);
        let names = of_family.map(|inst| inst.mnemonic());
        Table {
            processor: processor.into(),
            opcodes: names.filter(|name| !lacks(processor, name)).collect(),
            wave_size,
            checks: Vec::new(),
        }
    }

    /// Keeps those of the checks that `fill` adds whose opcode the processor has.
    pub fn fill(&mut self, fill: fn(&mut Table)) {
        fill(self);
        (self.checks).retain(|check| self.opcodes.contains(&row_name(&check.opcode)));
    }

    /// Whether the processor's name starts with one of these.
    pub fn is(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|it| self.processor.starts_with(it))
    }

    /// Whether a load of half a register clears the other half.
    pub fn has_register_ecc(&self) -> bool {
        self.is(&["gfx906", "gfx908", "gfx90a", "gfx94", "gfx95", "gfx9-4"])
    }

    pub fn has_ieee_mode(&self) -> bool {
        !self.is(&["gfx12"])
    }

    /// An instruction whose mnemonic names its types: the destination's first, the sources' last.
    pub fn op<A: Answer>(
        &mut self,
        text: &str,
        arity: usize,
        model: impl Fn(Operands) -> A + 'static,
    ) -> &mut Check {
        let types: Vec<_> = mnemonic(text).split('_').filter_map(Ty::named).collect();
        let (dst, source) = (types[0], types[types.len() - 1]);
        self.typed(text, dst, &vec![source; arity], model)
    }

    /// `text` is a mnemonic, or lines with `$d`, `$a`, `$b` and `$c` as operands. Its subject is the
    /// line that starts with `*`, or else the first. `VCC`, `EXEC` and `bWAVE` follow the wave size.
    pub fn typed<A: Answer>(
        &mut self,
        text: &str,
        dst: Ty,
        sources: &[Ty],
        model: impl Fn(Operands) -> A + 'static,
    ) -> &mut Check {
        let opcode = mnemonic(text).to_owned();
        let (is_scalar, is_packed) = (
            opcode.starts_with("s_") || opcode.starts_with("v_s_"),
            opcode.starts_with("v_pk_"),
        );
        let types = [0, 1, 2].map(|at| sources.get(at).copied().unwrap_or(dst));
        let mut text = text.replace('*', "");
        if !text.contains(' ') {
            text += &" $d, $a, $b, $c"[..3 + 4 * sources.len()];
        }
        let has_flag = is_scalar || text.contains("VCC");
        if is_scalar {
            text = format!("s_cmp_lg_u32 $f, 0; {text}; s_cselect_b32 $f, 1, 0");
        } else if has_flag {
            text = format!("v_cmp_ne_u32 VCC, 0, $f; {text}; v_cndmask_b32 $f, 0, 1, VCC");
        }

        let (class, fetch) = if is_scalar {
            ("s", "SCALAR")
        } else {
            ("v", "")
        };
        let operand = |ty: Ty, field| format!("({}){fetch}(in[{field}])", ty.register());
        let read: Vec<_> = (0..)
            .zip(sources)
            .map(|(at, ty)| (*ty, ty.field(at)))
            .collect();
        let inputs: Vec<_> = (["a", "b", "c"].iter().zip(&read))
            .map(|(name, &(ty, field))| format!("[{name}] \"{class}\"({})", operand(ty, field)))
            .collect();
        let mut code = format!(
            "{} d = {}; uint f = {}; __asm__ volatile(\"{}\" : [d] \"+&{class}\"(d), [f] \"+&{class}\"(f) : {} : \"vcc\", \"scc\"); *out++ = d;",
            dst.register(),
            operand(dst, dst.field(2)),
            operand(U32, FLAG),
            self.assembly(&text),
            inputs.join(", "),
        );
        let mut results = vec![dst];
        if is_packed || has_flag {
            code += if is_packed {
                "*out++ = d >> 16;"
            } else {
                "*out++ = f;"
            };
            results.push(if is_packed { dst } else { U32 });
        }
        let is_ieee = self.has_ieee_mode();
        let model = move |record: &Record| {
            let answer = |shift| model(Operands::new(types, record, shift, is_ieee)).bits(dst);
            match answer(0) {
                (low, _) if is_packed => vec![low, answer(16).0],
                (bits, flag) if has_flag => vec![bits, flag.map_or(record[FLAG], u64::from)],
                (bits, _) => vec![bits],
            }
        };
        let old = (sources.len() < 3).then_some((dst, dst.field(2)));
        self.add(
            &opcode,
            code,
            read.into_iter().chain(old).collect(),
            results,
            Box::new(model),
        )
    }

    /// The second half of a dual-issue instruction. The halves' registers must lie in different
    /// banks, so `half` names `v101` for its destination, and `v102` and `v103` for its sources.
    pub fn dual<A: Answer>(
        &mut self,
        half: &str,
        ty: Ty,
        model: impl Fn(Operands) -> A + 'static,
    ) -> &mut Check {
        let text = format!(
            "v_mov_b32 v101, $d; v_mov_b32 v102, $a; v_mov_b32 v103, $b; v_dual_mov_b32 v100, v101 :: *{half}; v_mov_b32 $d, v101"
        );
        let check = self.typed(&text, ty, &[ty; 2], model);
        check.code = check
            .code
            .replace(r#""scc""#, r#""v100", "v101", "v102", "v103""#);
        check
    }

    pub fn add(
        &mut self,
        opcode: &str,
        code: String,
        sources: Vec<(Ty, usize)>,
        results: Vec<Ty>,
        model: Model,
    ) -> &mut Check {
        let (opcode, bound) = (opcode.to_owned(), Bound::Exact);
        self.checks.push_mut(Check {
            opcode,
            code,
            sources,
            results,
            model,
            bound,
        })
    }

    /// `text` as the contents of a string for `__asm__`.
    pub fn assembly(&self, text: &str) -> String {
        let low = if self.wave_size == 32 { "_lo" } else { "" };
        let lines = text.split("; ").map(|line| spelled(&self.processor, line));
        let text = (Vec::from_iter(lines)
            .join("\\n")
            .replace("bWAVE", &format!("b{}", self.wave_size)))
        .replace("VCC", &format!("vcc{low}"))
        .replace("EXEC", &format!("exec{low}"));
        "abcdfp".chars().fold(text, |text, name| {
            text.replace(&format!("${name}"), &format!("%[{name}]"))
        })
    }
}

/// Whether a processor lacks an opcode that others of its family have.
fn lacks(processor: &str, name: &str) -> bool {
    let is_scalar_float =
        name.starts_with("s_") && (name.contains("_f16") || name.contains("_f32"));
    match processor {
        "gfx1100" | "gfx1101" | "gfx1102" | "gfx1103" | "gfx11-generic" => is_scalar_float,
        "gfx1010" | "gfx1013" | "gfx10-1-generic" => name.starts_with("v_dot"),
        "gfx904" => name.starts_with("v_dot") || matches!(name, "v_fmac_f32" | "v_xnor_b32"),
        "gfx9-generic" => name.starts_with("v_mad_mix"),
        "gfx9-4-generic" => ["fp8", "bf8", "xf32"].iter().any(|it| name.contains(it)),
        _ => false,
    }
}

fn mnemonic(text: &str) -> &str {
    let line = text.split_once('*').map_or(text, |(_, subject)| subject);
    line.split(' ').next().unwrap_or(line)
}

/// Bits `index * width` and up of `value`.
pub(super) fn element(value: i128, index: i128, ty: Ty) -> i128 {
    ty.integer((value >> (index * i128::from(ty.bits()))) as u64)
}

/// The value whose elements of `width` bits, from the lowest up, are these.
pub(super) fn gather(count: i128, width: i128, element: impl Fn(i128) -> i128) -> i128 {
    (0..count)
        .map(|index| (element(index) & ((1 << width) - 1)) << (index * width))
        .sum()
}

/// How many of `bits` come before the first that is true, or -1 if none is.
pub(super) fn first(mut bits: impl Iterator<Item = bool>) -> i128 {
    bits.position(|bit| bit).map_or(-1, |count| count as i128)
}

/// The low `count` bits of `value`, lowest first.
pub(super) fn bits(value: i128, count: i128) -> impl DoubleEndedIterator<Item = bool> {
    (0..count).map(move |index| value >> index & 1 != 0)
}

/// `width` bits of `value` from `offset` up, extended with the highest if `ty` is signed.
pub(super) fn extract(value: i128, offset: i128, width: i128, ty: Ty) -> i128 {
    let unused = 128 - width.min(ty.bits().into());
    match ty {
        _ if width == 0 => 0,
        Ty::Signed(_) => value >> offset << unused >> unused,
        _ => ((value >> offset << unused) as u128 >> unused) as i128,
    }
}
