//! Matrix products, which a whole wave holds.

mod form;
mod layout;

use anyhow::{Context, Result};
use ironstone_core::{DeviceInfo, Grid, Module};

use super::captures::{Capture, rounds_as_hardware};
use super::table::Table;
use super::{processor, wave_size};
use crate::Rig;
use crate::check::same;
use crate::program::Program;
use form::{Element, Form};
use layout::{Place, Unit};

/// A lane's registers for one operand, some of them unused.
type Registers = [u32; 32];
/// D as it starts, A, B, C, and two more.
type Lane = [Registers; 6];

const FIRST_FACTOR: usize = 1;
const ADDEND: usize = 3;
const FIRST_OTHER: usize = 4;

pub(super) fn opcodes(t: &Table) -> impl Iterator<Item = String> {
    form::all(t).into_iter().map(|form| form.opcode)
}

fn get(registers: &Registers, first: usize, bits: usize) -> u64 {
    let bit = |at: usize| u64::from(registers[at / 32] >> (at % 32) & 1);
    (0..bits).map(|at| bit(first + at) << at).sum()
}

fn put(registers: &mut Registers, first: usize, bits: usize, value: u64) {
    for (at, from) in (first..first + bits).zip(0..) {
        registers[at / 32] &= !(1 << (at % 32));
        registers[at / 32] |= (value >> from & 1) as u32 * (1 << (at % 32));
    }
}

fn triples([a, b, c]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..a * b * c).map(move |at| [at / (b * c), at / c % b, at % c])
}

impl Form {
    fn kernel(&self, t: &Table, name: &str) -> String {
        let [a, b, c] = self.words().map(|words| match words {
            1 => "uint".to_owned(),
            _ => format!("uint{words}"),
        });
        let class = if self.modifiers.in_accumulators {
            "a"
        } else {
            "v"
        };
        let text = t.assembly(&self.text());
        format!(
            r#"kernel void {name}(global const uint32 *in, global uint32 *out) {{
                uint lane = __builtin_amdgcn_workitem_id_x();
                in += 6 * lane;
                {c} d = *(global {c} *)in;
                __asm__ volatile("s_nop 7\n{text}\ns_nop 15\ns_nop 15" : "+&{class}"(d)
                    : "v"(*(global {a} *)(in + 1)), "v"(*(global {b} *)(in + 2)),
                      "{class}"(*(global {c} *)(in + 3)), "v"(in[4].x), "v"(in[5].x));
                *(global {c} *)(out + lane) = d;
            }}
            "#
        )
    }

    fn cells(&self) -> impl Iterator<Item = [usize; 3]> {
        triples([self.layout.blocks, self.layout.side, self.layout.side])
    }

    fn factor_place(&self, operand: usize, at: [usize; 3]) -> Place {
        (self.layout).factor(self.factors[operand].bits(), self.terms(operand), at)
    }

    /// The lane and the first bit of an element of C or D.
    fn sum_place(&self, cell: [usize; 3]) -> Place {
        let (lane, element) = self.layout.sum(self.sum.bits(), cell);
        (
            lane,
            element * self.sum_stride() + 16 * usize::from(self.modifiers.high),
        )
    }

    fn put_factor(&self, lanes: &mut [Lane], operand: usize, at: [usize; 3], value: u64) {
        let ((lane, index), bits) = (self.factor_place(operand, at), self.factors[operand].bits());
        let step = match self.layout.unit {
            Unit::Rdna3 => 16,
            _ => 64,
        };
        for copy in lanes.iter_mut().skip(lane).step_by(step) {
            put(&mut copy[FIRST_FACTOR + operand], index * bits, bits, value);
        }
    }

    /// Floats are small enough that no sum is rounded, and integer sums cross both limits.
    fn operands(&self) -> Vec<Lane> {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut lanes = vec![Lane::default(); self.layout.lanes];
        (lanes.as_flattened_mut().as_flattened_mut()).fill_with(|| rng.u32(..));
        let mut value = |element: Element| {
            element.encode(match element {
                Element::Integer(32) => {
                    ([0, 0x7fff_ffff, 0x8000_0000][rng.usize(..3)] + rng.i64(-99..=99)) as f64
                }
                Element::Integer(bits) => rng.u32(0..1 << bits).into(),
                _ => rng.i32(-3..=3).into(),
            })
        };
        for (operand, element) in self.factors.into_iter().enumerate() {
            for at in triples([self.layout.blocks, self.layout.side, self.terms(operand)]) {
                self.put_factor(&mut lanes, operand, at, value(element));
            }
        }
        for (lane, first) in self.cells().map(|cell| self.sum_place(cell)) {
            put(
                &mut lanes[lane][self.addend_operand()],
                first,
                self.sum.bits(),
                value(self.sum),
            );
        }
        for lane in &mut lanes {
            for other in &mut lane[FIRST_OTHER..] {
                other[0] = match self.is_sparse {
                    // The two indices of a pair go upwards.
                    true => {
                        (0..8).fold(0, |all, _| all << 4 | [4, 8, 12, 9, 13, 14][rng.usize(..6)])
                    }
                    false => u32::from_le_bytes([(); 4].map(|()| rng.u8(125..130))),
                };
            }
        }
        lanes
    }

    fn addend_operand(&self) -> usize {
        if self.is_sparse { 0 } else { ADDEND }
    }

    /// An element of A (0) or B (1), with its modifiers and its scale. It goes with A's `held` term.
    fn factor(
        &self,
        lanes: &[Lane],
        operand: usize,
        [mut block, line, k]: [usize; 3],
        held: usize,
    ) -> f64 {
        let (it, element) = (self.modifiers, self.factors[operand]);
        let broadcasts = self.layout.blocks > 1;
        if broadcasts && operand == 0 {
            block = (block >> it.cbsz << it.cbsz) + it.abid;
        }
        let (mut lane, index) = self.factor_place(operand, [block, line, k]);
        if broadcasts && operand == 1 {
            let groups = [
                [0, 1, 2, 3],
                [0, 1, 0, 1],
                [2, 3, 2, 3],
                [1, 2, 3, 0],
                [0; 4],
                [1; 4],
                [2; 4],
                [3; 4],
            ];
            lane = 16 * groups[it.blgp][lane / 16] + lane % 16;
        }
        let bits = element.bits();
        let raw = get(&lanes[lane][FIRST_FACTOR + operand], index * bits, bits);
        let is_set = |flags: u8| flags >> operand & 1 != 0;
        let value = match element {
            Element::Integer(_) if is_set(it.neg_lo) || self.layout.unit == Unit::Cdna => {
                ((raw << (64 - bits)) as i64 >> (64 - bits)) as f64
            }
            _ if bits == 16 && is_set([it.neg_lo, it.neg_hi][held % 2])
                || bits == 64 && is_set(it.neg_lo) =>
            {
                -element.decode(raw)
            }
            _ => element.decode(raw),
        };
        let scale = it.scales.map_or(127, |bytes| {
            let holder = &lanes[k / 32 * self.layout.side + line];
            get(&holder[FIRST_OTHER + operand], 8 * bytes[operand], 8)
        });
        value * 2_f64.powi(scale as i32 - 127)
    }

    fn result(&self, lanes: &[Lane], cell @ [block, row, column]: [usize; 3]) -> f64 {
        let it = self.modifiers;
        let product = |k: usize| {
            let (lane, index) = self.factor_place(0, [block, row, k]);
            let first = it.index_set * self.index_bits() + 2 * index;
            let chosen = match self.is_sparse {
                true => k / 2 * 4 + get(&lanes[lane][FIRST_OTHER], first, 2) as usize,
                false => k,
            };
            self.factor(lanes, 0, [block, row, k], k)
                * self.factor(lanes, 1, [block, column, chosen], k)
        };
        let products: f64 = (0..self.terms(0)).map(product).sum();
        let (lane, first) = self.sum_place(cell);
        let held = get(&lanes[lane][self.addend_operand()], first, self.sum.bits());
        let addend = it.constant.map_or(self.sum.decode(held), f64::from);
        if self.sum == Element::Integer(32) {
            let exact = products + addend;
            return f64::from(if it.clamp {
                exact as i32
            } else {
                exact as i64 as i32
            });
        }
        let addend = if it.neg_hi & 4 != 0 {
            addend.abs()
        } else {
            addend
        };
        products + if it.neg_lo & 4 != 0 { -addend } else { addend }
    }

    fn launch(rig: &Rig, module: &Module, name: &str, lanes: &[Lane]) -> Result<Vec<Registers>> {
        let (input, output) = (rig.upload(lanes)?, rig.output(lanes.len())?);
        let wave = Grid::linear(lanes.len() as u64, lanes.len() as u32);
        rig.launch(&module.function(name)?, wave, &[&input, &output])?;
        rig.read(&output)
    }

    /// The hardware saturates after every few terms, and RDNA 3 truncates a `bf16` sum as often.
    fn depends_on_steps(&self) -> bool {
        let truncates = self.layout.unit == Unit::Rdna3 && self.opcode.starts_with("v_wmma_bf16");
        truncates || self.modifiers.clamp
    }

    fn check(&self, rig: &Rig, module: &Module, name: &str) -> Result<()> {
        let lanes = self.operands();
        let outputs = Self::launch(rig, module, name, &lanes)?;
        // Every sum is a whole number of sixteenths, but the hardware's can be off in its last place.
        let sixteenths = |value: f64| value.is_finite().then(|| (value * 16.0).round() as i64);
        let (bits, spare) = (self.sum.bits(), self.sum_stride() - self.sum.bits());
        let got = self.cells().map(|cell| {
            let (lane, first) = self.sum_place(cell);
            let sum = self.sum.decode(get(&outputs[lane], first, bits));
            (sixteenths(sum), get(&outputs[lane], first ^ 16, spare))
        });
        let expected = self.cells().map(|cell| {
            let (lane, first) = self.sum_place(cell);
            (
                sixteenths(self.result(&lanes, cell)),
                get(&lanes[lane][0], first ^ 16, spare),
            )
        });
        same(&Vec::from_iter(got), expected)
    }
}

/// The first of a device's ISAs that has these instructions.
pub(super) fn isa(info: &DeviceInfo) -> Option<&String> {
    let families = [
        "gfx11", "gfx12", "gfx908", "gfx90a", "gfx94", "gfx95", "gfx9-4",
    ];
    (info.isas.iter()).find(|isa| families.iter().any(|it| isa.starts_with(it)))
}

pub(super) fn run(rig: &Rig) -> Result<()> {
    let isa = isa(rig.context.info()).or(isa(rig.device.info()));
    let rig = &rig.afresh_as(isa.context("the device has no matrix instructions")?)?;
    let t = Table::new(processor(rig.context.info()), wave_size(rig));
    let is_stepwise = rounds_as_hardware(rig.context.info());
    let forms = form::all(&t).into_iter();
    let forms = Vec::from_iter(forms.filter(|form| !(is_stepwise && form.depends_on_steps())));
    let module = load(rig, &t, &forms)?;
    (forms.iter().enumerate()).try_for_each(|(index, form)| {
        (form.check(rig, &module, &format!("k{index}"))).with_context(|| form.text())
    })
}

/// With a kernel for each form, from `k0` on.
fn load(rig: &Rig, t: &Table, forms: &[Form]) -> Result<Module> {
    let kernels = (forms.iter().zip(0..)).map(|(form, index)| form.kernel(t, &format!("k{index}")));
    rig.load(&Program {
        name: "matrices.cl",
        source: &(include_str!("../instructions.cl").to_owned() + &String::from_iter(kernels)),
        options: "",
    })
}

/// Each capture takes a cell of the diagonal.
pub(super) fn check_captures(rig: &Rig, t: &Table, opcode: &str, all: &[Capture]) -> Result<()> {
    let mut form = Form::plain(t, opcode).context("it is no matrix instruction")?;
    if form.sum == Element::Integer(32) {
        (form.modifiers.clamp, form.modifiers.neg_lo) = (true, 3);
    }
    let sum_bits = form.sum.bits();
    let module = load(rig, t, std::slice::from_ref(&form))?;
    let diagonal = Vec::from_iter(form.cells().filter(|[_, row, column]| row == column));
    let mut results = Vec::new();
    for captures in all.chunks(diagonal.len()) {
        let mut lanes = vec![Lane::default(); form.layout.lanes];
        for (capture, &cell @ [block, line, _]) in captures.iter().zip(&diagonal) {
            for (operand, element) in form.factors.into_iter().enumerate() {
                for k in 0..form.terms(operand) {
                    let term = capture.term(operand, k, element.bits())?;
                    form.put_factor(&mut lanes, operand, [block, line, k], term.into());
                }
            }
            for k in (0..form.terms(0)).filter(|_| form.is_sparse) {
                let (lane, index) = form.factor_place(0, [block, line, k]);
                put(
                    &mut lanes[lane][FIRST_OTHER],
                    2 * index,
                    2,
                    capture.choice(k)?,
                );
            }
            let (lane, first) = form.sum_place(cell);
            put(
                &mut lanes[lane][form.addend_operand()],
                first,
                sum_bits,
                capture.addend.into(),
            );
        }
        let outputs = Form::launch(rig, &module, "k0", &lanes)?;
        let places = diagonal[..captures.len()]
            .iter()
            .map(|&it| form.sum_place(it));
        results.extend(places.map(|(lane, first)| get(&outputs[lane], first, sum_bits)));
    }
    same(&results, all.iter().map(|it| it.result.into()))
}
