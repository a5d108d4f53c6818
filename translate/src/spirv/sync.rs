//! Barriers and fences.

use super::emit::Emitter;
use super::module::{Pointer, Ty, Val, Vals, ids};
use crate::ir::{FenceKind, Value};
use crate::simt::ordering::{self, Unordered};
use crate::simt::placement::Memory;
use crate::simt::{Lowering, Quirk, Reconvergence};
use rspirv::dr::Operand;
use rspirv::spirv::{Capability, ExecutionMode, MemorySemantics, Op, Scope};

const BOTH_WAYS: MemorySemantics = MemorySemantics::ACQUIRE_RELEASE
    .union(MemorySemantics::MAKE_AVAILABLE)
    .union(MemorySemantics::MAKE_VISIBLE);

/// Lets waves that have ended attend the barriers of those that have not. AMD hardware stops
/// counting an ended wave, but Vulkan needs every invocation at every barrier.
///
/// Waves count their barriers, and a running wave publishes its count before each. An ended wave
/// leaves after the first barrier for which none did so. The published word needs no initial
/// value: a stray one can only hold all ended waves, together, for two more rounds.
#[derive(Clone, Copy)]
pub(super) struct Attendance {
    pub count: Pointer,
    /// The published word's offset in shared memory.
    pub offset: u32,
}

impl Emitter<'_> {
    pub fn ask_for_reconvergence(&self) {
        let (extension, mode) = match self.target.features.reconvergence {
            _ if self.lanes.lowering == Lowering::PerThread => return,
            Reconvergence::Workgroup => return,
            Reconvergence::Subgroup => (
                "SPV_KHR_subgroup_uniform_control_flow",
                ExecutionMode::SubgroupUniformControlFlowKHR,
            ),
            Reconvergence::Maximal => (
                "SPV_KHR_maximal_reconvergence",
                ExecutionMode::MaximallyReconvergesKHR,
            ),
        };
        self.module.require_extension(extension, Capability::Shader);
        self.module.execution_mode(mode, &[]);
    }

    /// Orders the shared accesses of the wave's lanes.
    pub fn order_lanes(&self) {
        self.converge(Scope::Subgroup, BOTH_WAYS | self.shared_semantics());
    }

    pub fn fence(&self, kind: FenceKind, scope: ordering::Scope) {
        let scope = match scope {
            ordering::Scope::Subgroup => Scope::Subgroup,
            ordering::Scope::Workgroup => Scope::Workgroup,
            ordering::Scope::Device => Scope::Device,
        };
        let direction = match kind {
            FenceKind::Release => MemorySemantics::RELEASE | MemorySemantics::MAKE_AVAILABLE,
            FenceKind::Acquire | FenceKind::AcquireWorkgroup => {
                MemorySemantics::ACQUIRE | MemorySemantics::MAKE_VISIBLE
            }
            FenceKind::Wave => BOTH_WAYS,
        };
        self.converge(
            scope,
            direction | MemorySemantics::UNIFORM_MEMORY | MemorySemantics::WORKGROUP_MEMORY,
        );
    }

    pub fn barrier(&self, barrier: Value) {
        if let Some(counts) = &self.barrier_counts {
            return self.counted_barrier(counts);
        }
        if self.attendance.is_some() {
            return self.round();
        }
        let mut semantics = BOTH_WAYS | self.shared_semantics();
        if self.unordered[barrier.index()].contains(Unordered::GLOBAL_WRITE) {
            semantics |= MemorySemantics::UNIFORM_MEMORY;
        }
        if self.lanes.waves == 1 {
            return self.converge(Scope::Subgroup, semantics);
        }
        self.control_barrier(Scope::Workgroup, Scope::Workgroup, semantics);
    }

    /// A Vulkan barrier that ended waves attend.
    pub fn round(&self) {
        if let Some(attendance) = self.attendance {
            self.publish(
                self.module.u32(attendance.offset),
                self.count_barrier(attendance),
            );
            self.full_barrier();
        }
    }

    /// What a wave does after it has ended.
    pub fn attend_remaining_barriers(&self) {
        let Some(attendance) = self.attendance else {
            return;
        };
        let m = self.module;
        m.repeat(|| {
            let count = self.count_barrier(attendance);
            self.full_barrier();
            // A running wave may already be at the next barrier.
            m.below(
                m.sub(self.read_published(m.u32(attendance.offset)), count),
                2,
            )
        });
    }

    /// Stores a wave's word at `offset` in shared memory, for the other waves.
    pub fn publish(&self, offset: Val, value: Val) {
        let m = self.module;
        m.when(m.equal(self.invocation(), 0), || {
            let operands = [self.scope(Scope::Workgroup), m.u32(0), value];
            m.effect(
                Op::AtomicStore,
                self.published(offset).chain(ids(&operands)).collect(),
            );
            Vals::new()
        });
    }

    pub fn read_published(&self, offset: Val) -> Val {
        let operands = [self.scope(Scope::Workgroup), self.module.u32(0)];
        let operands = self.published(offset).chain(ids(&operands));
        self.module
            .instruction(Op::AtomicLoad, Ty::U32, operands.collect())
    }

    fn full_barrier(&self) {
        let semantics = BOTH_WAYS | self.shared_semantics() | MemorySemantics::UNIFORM_MEMORY;
        self.control_barrier(Scope::Workgroup, Scope::Workgroup, semantics);
    }

    pub fn scope(&self, scope: Scope) -> Val {
        self.module.u32(scope as u32)
    }

    fn count_barrier(&self, attendance: Attendance) -> Val {
        let count = self.module.add(self.module.get(attendance.count), 1);
        self.module.set(attendance.count, count);
        count
    }

    fn published(&self, offset: Val) -> impl Iterator<Item = Operand> {
        std::iter::once(Operand::IdRef(self.shared_word(offset).id))
    }

    fn shared_semantics(&self) -> MemorySemantics {
        match self.placement.shared.memory {
            Memory::Buffer => MemorySemantics::UNIFORM_MEMORY,
            _ => MemorySemantics::WORKGROUP_MEMORY,
        }
    }

    /// A memory barrier that all the wave's lanes pass together.
    fn converge(&self, scope: Scope, semantics: MemorySemantics) {
        if self.has(Quirk::NoSubgroupBarriers) {
            self.module.effect(
                Op::MemoryBarrier,
                ids(&[self.scope(scope), self.module.u32(semantics.bits())]).collect(),
            );
        } else {
            self.control_barrier(Scope::Subgroup, scope, semantics);
        }
    }

    fn control_barrier(&self, execution: Scope, memory: Scope, semantics: MemorySemantics) {
        let operands = [
            self.scope(execution),
            self.scope(memory),
            self.module.u32(semantics.bits()),
        ];
        self.module
            .effect(Op::ControlBarrier, ids(&operands).collect());
    }
}
