//! A lane's position, and the operations across lanes. [`crate::simt::LaneMap`] says where each lane is.

use super::emit::Emitter;
use super::module::{Ty, Val, Vals};
use crate::ir::{self, Input, Inst};
use crate::simt::{Lowering, Quirk};
use rspirv::spirv::{BuiltIn, Capability, GlslStd450Op, Op, Scope};

impl Emitter<'_> {
    /// One part of an input that depends on the lane's place in the workgroup.
    pub fn position(&self, input: Input, part: u32) -> Val {
        let m = self.module;
        match input {
            Input::WaveId => self.wave(),
            Input::LaneId => self.lane(part),
            Input::LocalId(axis) => match self.lanes.stride_and_size(self.launch.active_size, axis)
            {
                None => m.u32(0),
                Some((stride, size)) => {
                    let row = m.div(self.flat_id(part), stride);
                    size.map_or(row, |size| m.rem(row, size))
                }
            },
            _ if self.lanes.lanes() == self.launch.work_items() => m.bool(true),
            _ if part * self.lanes.subgroup_size >= self.launch.work_items() => m.bool(false),
            _ => m.below(self.flat_id(part), u64::from(self.launch.work_items())),
        }
    }

    /// The lane's index in its workgroup.
    pub fn flat_id(&self, part: u32) -> Val {
        match self.lanes.lowering {
            Lowering::PerThread => self.module.extract(
                self.module
                    .built_in(BuiltIn::LocalInvocationId, Ty::Words(3)),
                0,
            ),
            Lowering::WholeWave => self.module.add(
                self.module
                    .mul(self.wave(), u64::from(self.lanes.wave_size())),
                self.lane(part),
            ),
        }
    }

    /// The invocation's index in its subgroup.
    pub fn invocation(&self) -> Val {
        self.module.require(Capability::GroupNonUniform);
        self.module
            .built_in(BuiltIn::SubgroupLocalInvocationId, Ty::U32)
    }

    /// All the parts of an operation across lanes, or `None` if `inst` is not one.
    pub fn cross_lane(&self, inst: &Inst, ty: Ty) -> Option<Vals> {
        let m = self.module;
        let parts = 0..self.lanes.parts;
        let arg = |index: usize| self.all_parts(inst.args[index]);
        let uniform = match inst.op {
            ir::Op::Ballot => self.ballot(&arg(0), ty),
            // The votes that the whole wave takes have become ballots.
            ir::Op::Any => arg(0).into_iter().reduce(|a, b| m.or(a, b))?,
            ir::Op::ReadLane => self.read_lane(&arg(0), arg(1)[0]),
            ir::Op::ReadFirstLane => {
                let mask = self.ballot(
                    &arg(0),
                    if self.lanes.wave_size() == 64 {
                        Ty::U64
                    } else {
                        Ty::U32
                    },
                );
                let lowest_in = |word| m.glsl(GlslStd450Op::FindILsb, Ty::U32, &[word]);
                let first = m.split(mask).into_iter().enumerate().rev().fold(
                    m.u32(0),
                    |later, (index, word)| {
                        m.select(
                            m.equal(word, 0),
                            later,
                            m.add(lowest_in(word), 32 * index as u64),
                        )
                    },
                );
                self.read_lane(&arg(1), first)
            }
            ir::Op::LaneBit => {
                let bits = arg(0)[0];
                return Some(
                    parts
                        .map(|part| {
                            m.equal(m.and(m.resize(Ty::U32, m.shr(bits, self.lane(part))), 1), 1)
                        })
                        .collect(),
                );
            }
            ir::Op::WriteLane => {
                let (new, lane) = (arg(1)[0], m.rem(arg(2)[0], self.lanes.wave_size()));
                let written = |(part, old)| m.select(m.equal(self.lane(part), lane), new, old);
                return Some(parts.zip(arg(0)).map(written).collect());
            }
            ir::Op::Shuffle => {
                let sources = arg(0);
                let from = |lane: Val| {
                    let invocation = m.rem(lane, self.lanes.subgroup_size);
                    let fetched: Vals = sources
                        .iter()
                        .map(|&source| self.shuffle(source, invocation))
                        .collect();
                    self.part_of(&fetched, lane)
                };
                return Some(arg(1).into_iter().map(from).collect());
            }
            _ => return None,
        };
        Some(Vals::from_slice(&[uniform]))
    }

    /// `value` as the wave's first invocation has it.
    pub fn broadcast(&self, value: Val) -> Val {
        match self.lanes.lowering {
            Lowering::PerThread => value,
            Lowering::WholeWave => self.across(
                Capability::GroupNonUniformBallot,
                Op::GroupNonUniformBroadcastFirst,
                value.ty,
                &[value],
            ),
        }
    }

    pub fn wave(&self) -> Val {
        if self.lanes.waves == 1 {
            return self.module.u32(0);
        }
        self.module.require(Capability::GroupNonUniform);
        self.module.built_in(BuiltIn::SubgroupId, Ty::U32)
    }

    fn lane(&self, part: u32) -> Val {
        self.module.add(
            self.invocation(),
            u64::from(part * self.lanes.subgroup_size),
        )
    }

    fn across(&self, capability: Capability, op: Op, ty: Ty, args: &[Val]) -> Val {
        self.module.require(capability);
        self.module
            .op(op, ty, &[&[self.scope(Scope::Subgroup)], args].concat())
    }

    fn ballot(&self, mask: &[Val], ty: Ty) -> Val {
        let m = self.module;
        let size = self.lanes.subgroup_size;
        if self.has(Quirk::SlowBallots) {
            let word = |parts: &[Val]| {
                let own = (0..).zip(parts).fold(m.u32(0), |bits, (part, &vote)| {
                    m.or(m.select(vote, m.u32(1 << (part * size)), 0), bits)
                });
                self.union(m.shl(own, self.invocation()))
            };
            return m.join(
                ty,
                &mask.chunks(32 / size as usize).map(word).collect::<Vals>(),
            );
        }
        (0..)
            .zip(mask)
            .fold(m.constant(ty, 0), |bits, (part, &mask)| {
                let votes = self.across(
                    Capability::GroupNonUniformBallot,
                    Op::GroupNonUniformBallot,
                    Ty::Words(4),
                    &[mask],
                );
                let words: Vals = (0..size.div_ceil(32))
                    .map(|index| m.extract(votes, index))
                    .collect();
                m.or(m.shl(m.join(ty, &words), u64::from(part * size)), bits)
            })
    }

    /// The bits that any invocation has. lavapipe makes a loop of each vote or ballot, which is slow
    /// to run and very slow to compile, but one instruction of a shuffle.
    fn union(&self, bits: Val) -> Val {
        let m = self.module;
        let all = (0..self.lanes.subgroup_size.ilog2()).fold(bits, |bits, step| {
            let other = m.op(
                Op::BitwiseXor,
                Ty::U32,
                &[self.invocation(), m.u32(1 << step)],
            );
            m.or(bits, self.shuffle(bits, other))
        });
        self.broadcast(all)
    }

    fn shuffle(&self, value: Val, invocation: Val) -> Val {
        self.across(
            Capability::GroupNonUniformShuffle,
            Op::GroupNonUniformShuffle,
            value.ty,
            &[value, invocation],
        )
    }

    fn read_lane(&self, parts: &[Val], lane: Val) -> Val {
        let args = [
            self.part_of(parts, lane),
            self.module.rem(lane, self.lanes.subgroup_size),
        ];
        self.across(
            Capability::GroupNonUniformBallot,
            Op::GroupNonUniformBroadcast,
            Ty::U32,
            &args,
        )
    }

    /// The one of `parts` that holds `lane`.
    fn part_of(&self, parts: &[Val], lane: Val) -> Val {
        let m = self.module;
        if let [only] = parts {
            return *only;
        }
        self.choose(
            parts,
            m.rem(m.div(lane, self.lanes.subgroup_size), self.lanes.parts),
        )
    }

    /// The one of `parts` whose number is `wanted`.
    pub fn choose(&self, parts: &[Val], wanted: Val) -> Val {
        let m = self.module;
        match m.bits_of(wanted) {
            Some(part) => parts[part as usize],
            None => (1..)
                .zip(&parts[1..])
                .fold(parts[0], |other, (part, &value)| {
                    m.select(m.equal(wanted, part as u64), value, other)
                }),
        }
    }
}
