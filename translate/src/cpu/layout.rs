//! How a workgroup's threads are dealt to the lanes of the host's vectors.

use super::shape::{MIN_PART, Shape, Shapes};
use super::{Host, prefetch};
use crate::analysis::Loops;
use crate::ir::{Function, Op, Space, Terminator, Type, Value};
use rustc_hash::FxHashSet;

/// The widest mask that fits an integer register.
const MAX_LANES: usize = 64;

/// The registers a value that keep two multipliers busy, when each result waits for the last.
const CHAINS: usize = 8;

/// Past this many instructions, wider vectors cost more to compile than they gain.
const LARGE_KERNEL: usize = 6000;

/// The operations per scattered access at which vectors begin to pay.
const BREAK_EVEN: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) struct Layout {
    /// How many threads run in lockstep. It is the wave size only if the kernel can tell.
    pub lanes: usize,
    /// The size of every workgroup, if the code is for one size.
    pub workgroup_size: Option<[u32; 3]>,
}

impl Layout {
    /// The widest layout whose values mostly fit the host's registers: several independent
    /// vectors hide each other's latency, and share the scalar work.
    pub fn choose(
        function: &Function,
        loops: &Loops,
        host: Host,
        workgroup_size: Option<[u32; 3]>,
    ) -> Layout {
        let wave = function.facts.wave_size as usize;
        let natural = Layout {
            lanes: wave,
            workgroup_size,
        };
        let narrowest = if function.needs_other_lanes {
            wave
        } else {
            host.lanes()
        };
        // Waves that wait for each other must not be tied together.
        let widest = if function.has(|op| op == Op::Sleep) || workgroup_size.is_none() {
            wave
        } else {
            MAX_LANES
        };
        if function.exchanges_registers {
            return natural;
        }
        let shapes = Shapes::new(function, natural);
        let may_part = may_part(function, workgroup_size);
        let looped: Vec<_> = (function
            .block_ids()
            .filter(|&block| loops.is_in_loop(block)))
        .flat_map(|block| function[block].values())
        .collect();
        if natural.threads() == Some(1) || (may_part && walks_lists(function, &shapes, loops)) {
            return Layout {
                lanes: 1,
                workgroup_size,
            };
        }
        // A workgroup that is less than a wave is in lockstep at any width that holds it.
        if let Some(threads) = natural.threads().filter(|&threads| threads <= wave / 2)
            && function.needs_other_lanes
        {
            return Layout {
                lanes: threads.next_power_of_two().max(MIN_PART),
                workgroup_size,
            };
        }
        let live = peak_live(function, &shapes, |ty| ty.bits() as isize / 32);
        if may_part && let Some(lanes) = fewer_lanes(function, &shapes, &looped, host, live) {
            return Layout {
                lanes,
                workgroup_size,
            };
        }
        // Going lane by lane gains nothing from width, and loses by the lanes that are idle.
        let (most_registers, widest) = if shapes.scattered_accesses(function) > 0 {
            (1, widest)
        } else if may_part && only_calculates(function, &shapes, &looped) {
            (CHAINS, CHAINS * host.lanes())
        } else {
            (4, widest)
        };
        let suits = |lanes: usize| {
            let registers = lanes / host.lanes();
            lanes <= widest
                && registers <= most_registers
                && 2 * registers * live <= 3 * host.registers()
                && (registers < CHAINS || registers * live <= host.registers())
                && registers * function.insts.len() <= 2 * LARGE_KERNEL
                && natural.threads().is_none_or(|threads| {
                    threads.is_multiple_of(lanes) || (lanes <= wave && lanes < threads)
                })
        };
        let mut lanes = narrowest;
        while suits(2 * lanes) {
            lanes *= 2;
        }
        Layout {
            lanes,
            workgroup_size,
        }
    }

    pub fn threads(self) -> Option<usize> {
        self.workgroup_size
            .map(|size| size.iter().product::<u32>() as usize)
    }

    /// The most waves in a workgroup.
    pub fn waves(self) -> usize {
        self.threads()
            .unwrap_or(super::abi::MAX_WORKGROUP_THREADS as usize)
            .div_ceil(self.lanes)
    }

    /// How many neighbouring lanes are expected to be in one row of the workgroup.
    pub fn row(self) -> usize {
        match self.workgroup_size {
            Some([x, y, z]) if y * z > 1 && x % 8 == 0 => self.lanes.min(1 << x.trailing_zeros()),
            _ => self.lanes,
        }
    }

    /// A thread's id on `axis` is its flat index divided by the first number, modulo the second.
    /// The outermost axis has no modulus, which keeps it linear in lanes that hold no thread.
    pub fn id_formula(size: [u32; 3], axis: usize) -> (u64, Option<u64>) {
        let wraps = size[axis] == 1 || size[axis + 1..].iter().any(|&outer| outer > 1);
        (
            size[..axis].iter().product::<u32>().into(),
            wraps.then_some(size[axis].into()),
        )
    }

    /// The id on `axis` of each lane of each wave.
    pub fn ids(self, axis: usize) -> Option<Vec<u64>> {
        let (divisor, modulus) = Layout::id_formula(self.workgroup_size?, axis);
        let flat = 0..(self.waves() * self.lanes) as u64;
        Some(
            flat.map(|flat| flat / divisor % modulus.unwrap_or(u64::MAX))
                .collect(),
        )
    }
}

/// Whether a wave's threads may be dealt to vectors of any width.
pub(super) fn may_part(function: &Function, workgroup_size: Option<[u32; 3]>) -> bool {
    !function.needs_other_lanes && workgroup_size.is_some()
}

/// Less than a register of lanes, for a kernel that a whole one would slow down.
fn fewer_lanes(
    function: &Function,
    shapes: &Shapes,
    looped: &[Value],
    host: Host,
    live_words: usize,
) -> Option<usize> {
    /// Rows that are a power of two apart share a set of the first cache, which has this many ways.
    const CACHE_WAYS: usize = 8;
    let rows = rows_walked(function, shapes, looped);
    let lanes = if rows > 0 {
        (CACHE_WAYS / rows.next_power_of_two()).max(MIN_PART)
    } else {
        // Half as many doubles still fill a register, and then may not spill.
        let live_values = peak_live(function, shapes, |_| 1);
        let is_crowded = 2 * live_words > 3 * host.registers() && 4 * live_words >= 7 * live_values;
        is_crowded.then_some(host.lanes() / 2)?
    };
    Some(lanes).filter(|lanes| (MIN_PART..host.lanes()).contains(lanes))
}

/// How many arrays the kernel's loops walk along, each lane in a row of its own, if they do little else.
fn rows_walked(function: &Function, shapes: &Shapes, looped: &[Value]) -> usize {
    const LEAST_ROW_BYTES: u64 = 512;
    let (mut rows, mut accesses, mut operations) = (FxHashSet::default(), 0, 0);
    for &value in looped {
        let inst = &function[value];
        if inst.op.space() != Some(Space::Global) {
            operations += usize::from(is_vector_work(inst.op, &shapes[value]));
            continue;
        }
        let address = inst.args[1];
        let are_lanes_apart = shapes
            .linear(address)
            .is_none_or(|linear| linear.offsets[1].unsigned_abs() >= LEAST_ROW_BYTES);
        if are_lanes_apart && prefetch::creeps(function, address) {
            rows.insert(function.split_displacement(address).0);
            accesses += 1;
        }
    }
    if operations < BREAK_EVEN * accesses {
        rows.len()
    } else {
        0
    }
}

/// Whether the kernel has loops, and they hold nothing but every lane's arithmetic.
fn only_calculates(function: &Function, shapes: &Shapes, looped: &[Value]) -> bool {
    let is_arithmetic = |value: Value| {
        let inst = &function[value];
        inst.op.space().is_none() && (inst.ty != Type::Bool || shapes.is_uniform(value))
    };
    // Atomics count their lanes in one word.
    let is_atomic = |value: Value| matches!(function[value].op, Op::Atomic(..));
    !looped.is_empty()
        && !function.values().any(is_atomic)
        && looped
            .iter()
            .all(|&value| function[value].op != Op::Any && is_arithmetic(value))
}

fn is_vector_work(op: Op, shape: &Shape) -> bool {
    *shape == Shape::Varying && !matches!(op, Op::Phi | Op::Bitcast | Op::Word(_))
}

/// Whether the kernel's loops do little but follow indices in memory, each lane for its own number
/// of rounds, as over a sparse matrix or a graph. Vectors would only be taken apart again.
fn walks_lists(function: &Function, shapes: &Shapes, loops: &Loops) -> bool {
    let mut from_memory = vec![false; function.insts.len()];
    let (mut scattered, mut operations, mut rounds_vary) = (0, 0, false);
    for block in function.block_ids() {
        for value in function[block].values() {
            let inst = &function[value];
            let varies = shapes[value] == Shape::Varying;
            from_memory[value.index()] = (varies && matches!(inst.op, Op::Load(_)))
                || inst.args.iter().any(|arg| from_memory[arg.index()]);
            match inst.op {
                _ if !loops.is_in_loop(block) => {}
                Op::Load(_) | Op::Store(_) | Op::Atomic(..)
                    if from_memory[inst.args[1].index()] =>
                {
                    scattered += 1
                }
                op => operations += usize::from(is_vector_work(op, &shapes[value])),
            }
        }
        if let Terminator::Branch {
            cond,
            then,
            otherwise,
        } = function[block].terminator
        {
            let repeats = loops
                .around(block)
                .any(|it| [then, otherwise].contains(&it.header()));
            rounds_vary |= repeats && from_memory[cond.index()];
        }
    }
    rounds_vary && operations < BREAK_EVEN * scattered
}

/// An estimate of the most that the vectors which are live at once weigh. Masks weigh nothing.
fn peak_live(function: &Function, shapes: &Shapes, weight: fn(Type) -> isize) -> usize {
    let mut born = vec![0; function.insts.len()];
    let mut ends = Vec::new();
    let mut time = 0;
    for block in &function.blocks {
        for value in block.values() {
            born[value.index()] = time;
            time += 1;
        }
        ends.push(time);
    }
    let mut dies = born.clone();
    for block in &function.blocks {
        for value in block.values() {
            let is_phi = block.phis.contains(&value);
            for (index, arg) in function[value].args.iter().enumerate() {
                let used = if is_phi {
                    ends[block.preds[index].index()]
                } else {
                    born[value.index()]
                };
                dies[arg.index()] = dies[arg.index()].max(used);
            }
        }
    }
    let mut change = vec![0; time + 1];
    for value in function
        .values()
        .filter(|&value| matches!(shapes[value], Shape::Varying))
    {
        let ty = function[value].ty;
        let words = if ty.bits() < 32 { 0 } else { weight(ty) };
        change[born[value.index()]] += words;
        change[dies[value.index()]] -= words;
    }
    let live = change.iter().scan(0, |live, change| {
        *live += change;
        Some(*live)
    });
    live.max().unwrap_or(0) as usize
}
