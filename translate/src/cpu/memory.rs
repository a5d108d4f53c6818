//! Chooses how each load and store reaches global or shared memory.

use super::Host;
use super::abi::SHARED_DISPLACEMENT_LIMIT;
use super::access::{Plan, Transfer, load_scalars};
use super::arithmetic::pack;
use super::emit::Emitter;
use super::llvm::{I1, I8, I64, Operand, Ty, Writer};
use super::scatter::{Scatter, pointer_at};
use super::shape::Linear;
use super::spread::Spread;
use super::values::Form;
use crate::ir::{Access, Function, Op, Space, Type, Value, Width};
use rustc_hash::FxHashSet;

/// The attributes of a call that is seldom made.
pub(super) const COLD: &str = "cold noinline";

const INLINED: &str = "alwaysinline";

/// The most lanes, over all of a kernel's scattered accesses, that are written out at each place.
pub(super) const INLINED_LANES: usize = 512;

/// An output this large would not stay in the caches, so reading it in to write it is a waste.
const STREAMING_BYTES: u64 = 16 << 20;

/// What the lanes of one load or store move, and where.
#[derive(Clone, Copy)]
pub(super) struct Move<'a> {
    pub transfer: Transfer,
    pub mask: Value,
    pub address: Value,
    /// A store's vector for each field. A load has none.
    pub data: &'a [Operand],
}

/// Whether an access can be made of 64-bit elements. Private memory interleaves its words.
fn can_pair(access: Access) -> bool {
    access.space != Space::Private && access.width.bytes().is_multiple_of(8)
}

pub(super) fn is_seldom_set(function: &Function, mask: Value) -> bool {
    let terms = function.operands(mask, Op::And).unwrap_or([mask; 2]);
    terms.iter().any(|&term| function[term].op == Op::Unlikely)
}

/// The load and its 64-bit field, if `value` just puts two of its words back together.
pub(super) fn loaded_pair(function: &Function, value: Value) -> Option<(Value, u8)> {
    let inst = &function[value];
    let (Op::Pack, &[low, high]) = (inst.op, &inst.args[..]) else {
        return None;
    };
    let (low, high) = (&function[low], &function[high]);
    let (Op::Word(first), Op::Word(second)) = (low.op, high.op) else {
        return None;
    };
    let is_pair = first % 2 == 0 && second == first + 1 && low.args == high.args;
    let can_pair = matches!(function[low.args[0]].op, Op::Load(access) if can_pair(access));
    (is_pair && can_pair).then(|| (low.args[0], first / 2))
}

/// The loads whose words are used in pairs, or whose pairs must not be torn apart.
pub(super) fn paired_loads(function: &Function) -> FxHashSet<Value> {
    let paired = |value: Value| match function[value].op {
        Op::Load(access) => (access.coherent && can_pair(access)).then_some(value),
        _ => loaded_pair(function, value).map(|(load, _)| load),
    };
    function.values().filter_map(paired).collect()
}

/// The global addresses that the kernel reads, or `None` if it synchronises with other workgroups.
pub(super) fn loaded_addresses(function: &Function) -> Option<FxHashSet<Value>> {
    let mut addresses = FxHashSet::default();
    for inst in function.values().map(|value| &function[value]) {
        match inst.op {
            Op::Atomic(Space::Global, _) => return None,
            Op::Load(access) | Op::Store(access)
                if access.coherent && access.space == Space::Global =>
            {
                return None;
            }
            Op::Load(_) => addresses.extend([inst.args[1]]),
            _ => {}
        }
    }
    Some(addresses)
}

impl Emitter<'_> {
    pub fn load(&mut self, value: Value, access: Access) {
        let (mask, address) = (self.function[value].args[0], self.function[value].args[1]);
        let transfer = self.transfer(access, self.paired_loads.contains(&value), false);
        let is_uniform = self.shapes.is_uniform(value);
        self.keep_in_place(access);
        let mut fields = if is_uniform {
            let is_wanted = if transfer.is_local {
                None
            } else {
                self.any_lane(mask)
            };
            let pointer = self.pointer(access.space, address, 0);
            load_scalars(&mut self.w, transfer, &pointer, is_wanted.as_ref())
        } else {
            self.move_lanes(
                access,
                Move {
                    transfer,
                    mask,
                    address,
                    data: &[],
                },
            )
        };
        self.keep_in_place(access);
        if self.function[value].ty == Type::I32 {
            let word = self.w.resize(&fields.remove(0), Ty::int(32));
            self.define(
                value,
                if is_uniform {
                    Form::Base(0)
                } else {
                    Form::Vector
                },
                word,
            );
        }
        for (field, index) in fields.into_iter().zip(0..) {
            self.define(value, Form::Field(index), field);
        }
    }

    pub fn store(&mut self, value: Value, access: Access) {
        let args = &self.function[value].args;
        let words = &args[2..];
        // A relaxed atomic store is a plain one in AMD's code, and its reader must not see half.
        let coherent = access.coherent
            || (access.space == Space::Global
                && (self.polls_global_memory || self.shapes.is_uniform(args[1])));
        let is_paired = can_pair(access)
            && (coherent || words.chunks(2).any(|pair| self.halved(pair).is_some()));
        let transfer = self.transfer(Access { coherent, ..access }, is_paired, true);
        let field = |words: &[Value]| match (self.halved(words), words) {
            (Some(whole), _) => self.vector(whole),
            (None, &[low, high]) => {
                let (low, high) = (self.vector(low), self.vector(high));
                pack(&mut self.w, &low, &high)
            }
            (None, _) => {
                let word = self.vector(words[0]);
                self.w.resize(&word, transfer.element)
            }
        };
        let data: Vec<_> = words
            .chunks(words.len() / transfer.fields)
            .map(field)
            .collect();
        self.keep_in_place(access);
        self.move_lanes(
            access,
            Move {
                transfer,
                mask: args[0],
                address: args[1],
                data: &data,
            },
        );
        self.keep_in_place(access);
    }

    /// The 64-bit value whose halves are `words`.
    fn halved(&self, words: &[Value]) -> Option<Value> {
        let &[low, high] = words else { return None };
        let (low, high) = (&self.function[low], &self.function[high]);
        (low.op == Op::Lo && high.op == Op::Hi && low.args == high.args).then(|| low.args[0])
    }

    pub fn transfer(&self, access: Access, is_paired: bool, is_store: bool) -> Transfer {
        let element = match access.width {
            Width::Words(_) if is_paired => I64,
            width => Ty::int(8 * width.bytes().min(4)),
        };
        let fields = (8 * access.width.bytes() / element.bits()) as usize;
        Transfer {
            host: self.host,
            element,
            fields,
            is_local: access.space != Space::Global,
            is_store,
            is_racing: access.coherent && access.space == Space::Global,
        }
    }

    /// Stops LLVM from moving or merging an access that other threads can see.
    fn keep_in_place(&mut self, access: Access) {
        if access.coherent && access.space == Space::Global {
            self.w.line(format_args!(
                "call void asm sideeffect \"\", \"~{{memory}}\"()"
            ));
        }
    }

    /// Whether any lane of `mask` is set, or `None` if all always are.
    pub fn any_lane(&mut self, mask: Value) -> Option<Operand> {
        if self.shapes.is_uniform(mask) {
            return (self.function.constant(mask) != Some(1)).then(|| self.scalar(mask));
        }
        let mask = self.vector(mask);
        Some(self.w.any(&mask))
    }

    /// The lanes of `mask`, or `None` if all are always set.
    pub fn lanes_of(&mut self, mask: Value) -> Option<Operand> {
        (self.function.constant(mask) != Some(1)).then(|| self.vector(mask))
    }

    fn move_lanes(&mut self, access: Access, moved: Move) -> Vec<Operand> {
        let Move {
            transfer,
            mask,
            address,
            data,
        } = moved;
        if access.space == Space::Private {
            return self.move_private(access, moved);
        }
        if is_seldom_set(self.function, mask) {
            return self.move_seldom(moved);
        }
        if !transfer.is_local && !transfer.is_store {
            self.prefetch_next_tile(address, transfer.bytes());
        }
        let Some(linear) = self.shapes.linear(address) else {
            let (row, inlining) = (Some(self.layout.row()), self.inlining());
            return self.scatter(moved, row, inlining);
        };
        let is_near =
            |offset: &i64| !transfer.is_local || offset.abs() < SHARED_DISPLACEMENT_LIMIT / 2;
        let is_masked = self.function.constant(mask) != Some(1);
        let spread = Spread::new(transfer, &linear, is_masked)
            .filter(|_| linear.offsets.iter().all(is_near));
        let offsets = linear.offsets.iter().fold(0, |bits, offset| bits | offset);
        if offsets % transfer.element_bytes() != 0
            && transfer.bytes() <= 4
            && !access.coherent
            && !spread.as_ref().is_some_and(Spread::is_sieve)
        {
            return self.move_bytes(access, moved);
        }
        let plan = Plan::new(transfer, &linear.offsets, linear.parts, is_masked)
            .filter(|_| linear.offsets.iter().all(is_near));
        let sieve_cost = spread.as_ref().and_then(Spread::sieve_cost);
        let plan = plan.filter(|plan| sieve_cost.is_none_or(|it| plan.cost(is_masked) <= it));
        let mut plan = match (plan, spread) {
            (Some(plan), _) => plan,
            (None, Some(spread)) => return self.move_spread(access, moved, &spread, &linear),
            (None, None) => {
                let inlining = self.inlining();
                return self.scatter(moved, None, inlining);
            }
        };

        let pointers = self.pointers(access.space, address, &linear);
        let is_one_pass = !transfer.is_local && !self.flow.loops.is_in_loop(self.block);
        if is_one_pass && transfer.is_store && self.may_bypass_caches(address) {
            let least_threads = STREAMING_BYTES / transfer.bytes() as u64;
            plan.bypass_caches_if(self.w.compare_to(
                "icmp uge",
                &self.schedule.grid_threads,
                least_threads,
            ));
        } else if !transfer.is_local
            && let Some(distance) = self.prefetch_distance(address)
        {
            plan.prefetch(&mut self.w, &pointers, &distance);
        }
        let lanes = self.lanes_of(mask);
        let holds = self.guard(moved, &pointers, &linear);
        self.if_holds(holds, moved, |w| {
            plan.run(w, &pointers, lanes.as_ref(), data)
        })
    }

    fn move_spread(
        &mut self,
        access: Access,
        moved: Move,
        spread: &Spread,
        linear: &Linear,
    ) -> Vec<Operand> {
        let mut pointers = self.pointers(access.space, moved.address, linear);
        let mut holds = self.guard(moved, &pointers, linear);
        if let Some(mask) = self
            .lanes_of(moved.mask)
            .filter(|_| !moved.transfer.is_local)
        {
            let may = spread.may_ignore_mask(&mut self.w, &mut pointers, &mask);
            holds = Some(holds.map_or(may.clone(), |holds| self.w.binary("and", &holds, &may)));
        }
        if spread.is_sieve() && !moved.transfer.is_local {
            self.prefetch_structures(moved.address, linear);
        }
        let inlining = if spread.is_sieve() {
            INLINED
        } else {
            self.inlining()
        };
        self.if_holds(holds, moved, |w| {
            spread.run(w, inlining, &pointers, moved.data)
        })
    }

    /// Whether the lanes are where `linear` says, and a store to shared memory is in range.
    fn guard(&mut self, moved: Move, pointers: &[Operand], linear: &Linear) -> Option<Operand> {
        let Move {
            transfer, address, ..
        } = moved;
        let is_checked = transfer.is_local
            && transfer.is_store
            && self.may_leave_shared(address, transfer.bytes());
        let fits = is_checked.then(|| self.is_within_shared(pointers, linear, transfer.bytes()));
        let guards = self.holds(address).into_iter().chain(fits);
        guards.reduce(|a, b| self.w.binary("and", &a, &b))
    }

    /// Takes the `usual` way if its guard holds, and otherwise goes lane by lane.
    fn if_holds(
        &mut self,
        guard: Option<Operand>,
        moved: Move,
        usual: impl FnOnce(&mut Writer) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let Some(holds) = guard else {
            return usual(&mut self.w);
        };
        let (mut join, planned, fallback) = (self.w.new_join(), self.w.label(), self.w.label());
        self.w.branch_likely(&holds, planned, fallback);
        self.w.begin(planned);
        let fields = usual(&mut self.w);
        self.w.arrive(&mut join, fields);
        self.w.begin(fallback);
        let fields = self.aside(|this| this.scatter(moved, None, COLD));
        self.w.arrive(&mut join, fields);
        self.w.join(join)
    }

    fn move_seldom(&mut self, moved: Move) -> Vec<Operand> {
        let is_wanted = self.any_lane(moved.mask).unwrap_or(I1.constant(1));
        let is_idle = self.w.not(&is_wanted);
        let zero = moved.transfer.element.times(self.layout.lanes).constant(0);
        let zeros = vec![zero; moved.transfer.fields - moved.data.len()];
        self.if_holds(Some(is_idle), moved, |_| zeros)
    }

    /// Moves one element as its bytes, for lanes that are not whole elements apart: AMD's compiler
    /// joins the neighbouring bytes of a pixel or a stencil.
    fn move_bytes(&mut self, access: Access, moved: Move) -> Vec<Operand> {
        let Move { transfer, data, .. } = moved;
        let shifts = || (0..8 * transfer.bytes() as u64).step_by(8);
        let mut bytes = Vec::new();
        for (element, shift) in data.iter().cycle().zip(shifts()) {
            let shifted = self.w.immediate("lshr", element, shift);
            bytes.push(self.w.resize(&shifted, I8));
        }
        let narrow = Transfer {
            element: I8,
            fields: transfer.bytes() as usize,
            ..transfer
        };
        let bytes = self.move_lanes(
            access,
            Move {
                transfer: narrow,
                data: &bytes,
                ..moved
            },
        );
        let mut joined = None;
        for (byte, shift) in bytes.iter().zip(shifts()) {
            let wide = self.w.resize(byte, transfer.element);
            let placed = self.w.immediate("shl", &wide, shift);
            joined = Some(joined.map_or(placed.clone(), |low| self.w.binary("or", &low, &placed)));
        }
        Vec::from_iter(joined)
    }

    /// The attributes for the call of a scattered access. A call spills every vector, but inlining
    /// takes time to compile, so the second half of the budget is kept for loops.
    pub fn inlining(&mut self) -> &'static str {
        let reserve = if self.flow.loops.is_in_loop(self.block) {
            0
        } else {
            INLINED_LANES / 2
        };
        if self.inlining_budget < reserve + self.layout.lanes {
            return "noinline";
        }
        self.inlining_budget -= self.layout.lanes;
        INLINED
    }

    /// Such stores are weakly ordered, and slow if the kernel reads the same lines.
    fn may_bypass_caches(&self, address: Value) -> bool {
        self.host != Host::Portable
            && self
                .loaded_addresses
                .as_ref()
                .is_some_and(|loaded| !loaded.contains(&address))
    }

    fn scatter(&mut self, moved: Move, row: Option<usize>, attributes: &str) -> Vec<Operand> {
        let Move {
            transfer,
            mask,
            address,
            data,
        } = moved;
        let is_shared_store = transfer.is_local && transfer.is_store;
        let mask = match is_shared_store {
            true => self.lanes_within_shared(mask, address, transfer.bytes()),
            false => self.vector(mask),
        };
        let steady = self
            .steady_part(address)
            .filter(|_| !transfer.is_local && attributes == INLINED);
        let address = self.vector(steady.as_ref().map_or(address, |steady| steady.0));
        let (origin, offsets) = self.locate(transfer.is_local, &address);
        let shift = steady.map(|(_, terms)| {
            terms.into_iter().fold(I64.constant(0), |sum, term| {
                let term = self.scalar(term);
                self.w.binary("add", &sum, &term)
            })
        });
        let fields = Scatter {
            transfer,
            origin: &origin,
            offsets: &offsets,
            shift: shift.as_ref(),
            mask: &mask,
            row,
        }
        .run(&mut self.w, attributes, data);
        if is_shared_store {
            self.clear_shared_edges(moved);
        }
        fields
    }

    /// An address as lanes that a loop leaves alone, plus the uniform terms by which it moves them.
    fn steady_part(&self, mut address: Value) -> Option<(Value, Vec<Value>)> {
        let mut terms = Vec::new();
        while self.function[address].op == Op::Add {
            let args = &self.function[address].args;
            let at = args.iter().position(|&arg| self.shapes.is_uniform(arg))?;
            terms.push(args[at]);
            address = args[1 - at];
            if self.function[args[at]].op == Op::Phi {
                let is_steady = self.flow.loops.is_in_loop(self.block)
                    && self.flow.precedes(address, self.block);
                return is_steady.then_some((address, terms));
            }
        }
        None
    }

    fn pointers(&mut self, space: Space, address: Value, linear: &Linear) -> Vec<Operand> {
        (0..self.layout.lanes)
            .step_by(linear.part_length())
            .map(|lane| self.pointer(space, address, lane))
            .collect()
    }

    /// A pointer to what one lane of `address` names.
    pub fn pointer(&mut self, space: Space, address: Value, lane: usize) -> Operand {
        let is_shared = space == Space::Shared;
        // A constant is added last, so that neighbouring accesses share the rest.
        let (rest, constant) = self.function.split_offset(address);
        let (address, displacement) = match i64::from(constant as i32) {
            small if is_shared && small.abs() < SHARED_DISPLACEMENT_LIMIT / 2 => (rest, small),
            _ => (address, 0),
        };
        let address = self.lane(address, lane);
        let (origin, offset) = self.locate(is_shared, &address);
        let pointer = pointer_at(&mut self.w, is_shared, &origin, &offset);
        self.w.offset_by(&pointer, displacement)
    }
}
