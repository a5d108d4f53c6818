//! Conversions between floats of 4 to 32 bits. Each one's mnemonic says what it does.

use super::table::Table;
use super::types::{Record, Ty, U32};

/// The field of a record whose low bits choose the scale.
const SCALE: usize = 2;
/// The field that is the seed of stochastic rounding.
const SEED: usize = 1;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Format {
    pub bits: u32,
    fraction_bits: u32,
    bias: i32,
    specials: Specials,
}

#[derive(Clone, Copy, PartialEq)]
enum Specials {
    None,
    /// The greatest magnitude is a NaN.
    Nan,
    /// A NaN takes the place of -0.
    UnsignedZero,
    Ieee,
}

impl Format {
    /// `is_fnuz` for CDNA 3's bytes.
    pub fn named(name: &str, is_fnuz: bool) -> Option<Self> {
        let (bits, fraction_bits, bias, specials) = match name {
            "f32" | "xf32" => (32, 23, 127, Specials::Ieee),
            "f16" => (16, 10, 15, Specials::Ieee),
            "bf16" => (16, 7, 127, Specials::Ieee),
            "fp8" if is_fnuz => (8, 3, 8, Specials::UnsignedZero),
            "bf8" if is_fnuz => (8, 2, 16, Specials::UnsignedZero),
            "fp8" => (8, 3, 7, Specials::Nan),
            "bf8" => (8, 2, 15, Specials::Ieee),
            "fp6" => (6, 3, 1, Specials::None),
            "bf6" => (6, 2, 3, Specials::None),
            "fp4" => (4, 1, 1, Specials::None),
            _ => return None,
        };
        Some(Format {
            bits,
            fraction_bits,
            bias,
            specials,
        })
    }

    fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    /// The first magnitude that is no finite number.
    fn end(self) -> u64 {
        match self.specials {
            Specials::None | Specials::UnsignedZero => self.sign(),
            Specials::Nan => self.sign() - 1,
            Specials::Ieee => self.sign() - (1 << self.fraction_bits),
        }
    }

    /// As if there were no special values.
    fn size(self, magnitude: u64) -> f64 {
        let steps = (1_u64 << self.fraction_bits) as f64;
        let fraction = magnitude as f64 % steps / steps;
        match (magnitude >> self.fraction_bits) as i32 {
            0 => fraction * 2_f64.powi(1 - self.bias),
            exponent => (1.0 + fraction) * 2_f64.powi(exponent - self.bias),
        }
    }

    pub fn decode(self, bits: u64) -> f64 {
        let (magnitude, is_negative) = (bits % self.sign(), bits & self.sign() != 0);
        let size = match self.specials {
            Specials::UnsignedZero if is_negative && magnitude == 0 => f64::NAN,
            Specials::Ieee if magnitude == self.end() => f64::INFINITY,
            _ if magnitude >= self.end() => f64::NAN,
            _ => self.size(magnitude),
        };
        if is_negative { -size } else { size }
    }

    /// The nearest, or with a seed the next one up if the seed's top bits carry the rest over.
    pub fn encode(self, value: f64, seed: Option<u32>) -> u64 {
        if value.is_nan() {
            return self.sign() - 1;
        }
        let higher = |below: u64, bit: u32| {
            let tried = below | 1 << bit;
            if self.size(tried) <= value.abs() {
                tried
            } else {
                below
            }
        };
        let below = (0..self.bits - 1).rev().fold(0, higher);
        let rest = (value.abs() - self.size(below)) / (self.size(below + 1) - self.size(below));
        let goes_up = match seed {
            None => rest > 0.5 || rest == 0.5 && below % 2 == 1,
            Some(seed) => {
                let used = 23 - self.fraction_bits;
                rest + f64::from(seed >> (32 - used)) / f64::from(1 << used) >= 1.0
            }
        };
        let limit = self.end() - u64::from(self.specials == Specials::None);
        match (below + u64::from(goes_up)).min(limit) {
            0 if self.specials == Specials::UnsignedZero => 0,
            magnitude if value.is_sign_negative() => magnitude | self.sign(),
            magnitude => magnitude,
        }
    }
}

#[derive(Clone, Copy)]
struct Conversion {
    count: usize,
    to: Format,
    from: Format,
    is_scaled: bool,
    is_stochastic: bool,
}

pub(super) fn all(t: &mut Table) {
    let is_fnuz = t.processor == "gfx942";
    for name in t.opcodes.clone() {
        let parts = Vec::from_iter(name.split('_'));
        let &["v", "cvt", ref how @ .., to, from] = &parts[..] else {
            continue;
        };
        let [Some(to), Some(from)] = [to, from].map(|it| Format::named(it, is_fnuz)) else {
            continue;
        };
        if matches!(
            &*name,
            "v_cvt_f16_f32" | "v_cvt_f32_f16" | "v_cvt_pkrtz_f16_f32"
        ) {
            continue;
        }
        let conversion = Conversion {
            count: match how.last() {
                Some(&"pk") => 2,
                Some(&"pk32" | &"2xpk16") => 32,
                _ => 1,
            },
            to,
            from,
            is_scaled: how.contains(&"scalef32"),
            is_stochastic: how.contains(&"sr"),
        };
        let has_two_sources = how.contains(&"2xpk16")
            || (conversion.count, from.bits, conversion.is_stochastic) == (2, 32, false);
        let column = if to.bits > from.bits { Ty::F32 } else { U32 };
        let code = conversion.code(&name, 1 + usize::from(has_two_sources));
        let model = Box::new(move |record: &Record| conversion.results(record));
        t.add(
            &name,
            code,
            vec![(Ty::F32, 6), (U32, 0)],
            vec![column; conversion.count],
            model,
        );
    }
}

impl Conversion {
    /// The field, the shift and the bits to flip that give element `at`.
    fn origin(self, at: usize) -> (usize, usize, u64) {
        match (self.from.bits, self.from.fraction_bits) {
            (32, _) => (Ty::F32.field(at % 3), 0, (at as u64) << 18),
            (16, 7) => (Ty::F32.field(at % 3), 16, at as u64 * 4),
            (16, _) => (Ty::F16.field(at % 3), 0, at as u64 * 32),
            _ => (at % 3, at / 3, 0),
        }
    }

    /// Each element of the result is a column: a wider one as a single. A NaN is not narrowed,
    /// since its bits would be anyone's choice.
    fn code(self, name: &str, sources: usize) -> String {
        let (to, from) = (self.to, self.from);
        let tuple = |name: &str, bits: usize| match bits.div_ceil(32) {
            1 => format!("union {{ uint all, words[2]; }} {name} = {{}};"),
            words => format!(
                "union {{ uint{words} all; uint words[{words} + 1]; }} {name} = {{.words = {{}}}};"
            ),
        };
        let mut code = tuple("d", self.count * to.bits as usize);
        let mut inputs = Vec::new();
        for source in 0..sources {
            code += &tuple(
                &format!("s{source}"),
                self.count / sources * from.bits as usize,
            );
            inputs.push(format!("s{source}.all"));
        }
        for at in 0..self.count {
            let (field, shift, flips) = self.origin(at);
            let (sign, first) = (from.sign(), at / sources * from.bits as usize);
            code += &format!(
                "{{ ulong x = (in[{field}] >> {shift} ^ {flips}) % {}ul;",
                2 * sign
            );
            if to.bits < from.bits {
                code += &format!("if (x % {sign} > {}) x = 0;", from.end());
            }
            let (words, word) = (format!("s{}.words", at % sources), first / 32);
            code += &format!(
                "x <<= {}; {words}[{word}] |= x; {words}[{word} + 1] |= x >> 32; }}",
                first % 32
            );
        }
        inputs.extend(self.is_stochastic.then(|| format!("(uint)in[{SEED}]")));
        inputs.extend(
            self.is_scaled
                .then(|| format!("(124 + (uint)in[{SCALE}] % 8) << 23")),
        );
        let operands = String::from_iter((1..=inputs.len()).map(|at| format!(", %{at}")));
        let inputs = Vec::from_iter(inputs.iter().map(|it| format!("\"v\"({it})"))).join(", ");
        code += &format!("__asm__ volatile(\"{name} %0{operands}\" : \"+&v\"(d.all) : {inputs});");
        for first in (0..self.count).map(|at| at * to.bits as usize) {
            let (word, offset, span) = (first / 32, first % 32, 2 * to.sign());
            let bits = format!(
                "(uint)((upsample(d.words[{word} + 1], d.words[{word}]) >> {offset}) % {span}ul)"
            );
            code += &match (to.bits > from.bits, to.fraction_bits) {
                (true, 7) => format!("*out++ = {bits} << 16;"),
                (true, 10) => format!(
                    "*out++ = as_uint((float)__builtin_bit_cast(_Float16, (ushort){bits}));"
                ),
                _ => format!("*out++ = {bits};"),
            };
        }
        code
    }

    fn results(self, record: &Record) -> Vec<u64> {
        let scale = if self.is_scaled {
            2_f64.powi((record[SCALE] as i32 % 8) & 7) / 8.0
        } else {
            1.0
        };
        let mut seed = self.is_stochastic.then_some(record[SEED] as u32);
        let result = |at| {
            let (field, shift, flips) = self.origin(at);
            let value = self
                .from
                .decode((record[field] >> shift ^ flips) % (2 * self.from.sign()));
            if self.to.bits > self.from.bits {
                return Ty::F32.rounded(self.to.decode(self.to.encode(value * scale, None)));
            }
            let bits = self
                .to
                .encode(if value.is_nan() { 0.0 } else { value / scale }, seed);
            seed = seed.map(next_random);
            bits
        };
        (0..self.count).map(result).collect()
    }
}

pub(super) fn next_random(seed: u32) -> u32 {
    seed << 1 ^ if seed >> 31 == 1 { 197 } else { 0 }
}
