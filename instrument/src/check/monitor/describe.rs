//! Turns a violation into a finding, with source locations, thread ids and the allocation.

use std::ops::Range;

use ironstone_code_object::ArgumentKind;
use ironstone_core::demangle;
use ironstone_translate::ir::Space;

use super::arrays::Arrays;
use super::violations::{Doubt, Violation};
use super::{ThreadOp, global};
use crate::Dispatch;
use crate::check::allocation_log;
use crate::check::arena::{Arena, Block};
use crate::check::finding::{
    Access, Allocation, Finding, Kind, Memory, Operation, Related, Severity,
};
use crate::check::site::Event;
use crate::debug_info::{self, Lines};

/// Further than this from every allocation, an address is attributed to none: a 32-bit index times
/// the size of a large element.
const MAX_DISTANCE: u64 = 1 << 38;

/// Within this of an allocation, an address is taken to be meant for it.
const CLOSE: u64 = 1 << 16;

/// A workgroup of a launch.
pub(super) struct Workgroup<'a> {
    pub dispatch: Dispatch<'a>,
    pub arrays: &'a Arrays,
    pub group: [u32; 3],
}

impl Workgroup<'_> {
    pub fn describe(&self, violation: &Violation) -> Finding {
        let object = self.dispatch.object();
        let lines = Lines::of(object.bytes());
        let frames_of = |origin: u32| debug_info::frames(object, lines.as_ref(), origin.into());
        let mut frames = frames_of(violation.thread_op.origin);
        let mut finding = Finding::new(violation.kind, frames.remove(0));
        finding.inlined_at = frames;
        finding.kernel = Some(demangle(&self.dispatch.code.kernel().name));
        finding.block = Some(self.group);
        finding.thread = Some(
            self.dispatch
                .thread_id(self.group, violation.thread_op.thread),
        );
        finding.register = violation.register.map(|register| register.to_string());
        let is_doubted = match violation.doubt {
            Doubt::None => false,
            // Merging instructions leaves them no column of their own.
            Doubt::IfMerged(origin) => frames_of(origin).iter().any(|it| it.column.is_none()),
            Doubt::Always => true,
        };
        if is_doubted {
            finding.severity = Severity::Warning;
        }
        let relate = |thread_op: ThreadOp, operation, block| Related {
            operation,
            block,
            thread: self.dispatch.thread_id(block, thread_op.thread),
            location: frames_of(thread_op.origin).remove(0),
        };
        let other_group = violation.other_group.unwrap_or(self.group);
        let other = (violation.other).map(|it| relate(it, operation(it), other_group));
        let user = (violation.used_by).map(|it| relate(it, Operation::Use, self.group));
        finding.related.extend(other.into_iter().chain(user));
        if violation.kind != Kind::DivergentBarrier && violation.register.is_none() {
            let local = |memory, size: u32| {
                let offset = violation.address as i32 as u64;
                let within = (violation.kind != Kind::OutOfBounds).then_some(offset as u32);
                let array = violation.array.or(within);
                let array = array.and_then(|offset| self.arrays.at(violation.space, offset));
                let range = array.map_or(0..size, |array| array.range.clone());
                let allocation = Allocation {
                    name: array.and_then(|array| array.name.clone()),
                    is_whole: range == (0..size),
                    ..Allocation::around(memory, range.start.into()..range.end.into(), offset)
                };
                (memory, offset, Some(allocation))
            };
            let (memory, address, allocation) = match violation.space {
                Space::Shared => local(Memory::Shared, self.dispatch.shared_size),
                Space::Private => local(Memory::Private, self.dispatch.private_size),
                _ => (
                    Memory::Global,
                    violation.address,
                    self.near(violation.address),
                ),
            };
            finding.allocation = allocation.filter(|_| violation.kind != Kind::DroppedBufferAccess);
            finding.access = Some(Access {
                operation: operation(violation.thread_op),
                memory,
                address: address as i64,
                bytes: violation.bytes.into(),
            });
        }
        finding
    }

    /// The variable or the allocation that a global address was most likely meant for.
    fn near(&self, address: u64) -> Option<Allocation> {
        let (object, image_base) = (self.dispatch.object(), self.dispatch.image_base());
        if let Some(variable) = global::overrun_variable(object, address.wrapping_sub(image_base)) {
            let start = image_base + variable.address;
            return Some(Allocation {
                name: Some(demangle(&variable.name)),
                ..Allocation::around(Memory::Global, start..start + variable.size, address)
            });
        }
        let arena = Arena::get()?;
        let gap = |Range { start, end }: Range<u64>| {
            start.saturating_sub(address) + address.saturating_sub(end)
        };
        // A large index passes over other slots, so those that the kernel was given come first.
        let arguments = self.arguments(arena);
        let own = arena.block_near(address).filter(|block| block.size > 0);
        let given = arguments.iter().map(|&(block, ..)| block);
        let block = (own.filter(|block| gap(block.range()) < CLOSE))
            .or(given.min_by_key(|block| gap(block.range())))
            .or(own)
            .filter(|block| gap(block.range()) < MAX_DISTANCE)?;
        let argument = arguments.into_iter().find(|it| it.0.start == block.start);
        let [allocated_at, freed_at] = allocation_log::history(block.start);
        Some(Allocation {
            argument: argument.as_ref().map(|it| it.1),
            name: argument.and_then(|it| it.2),
            allocated_at,
            freed_at: freed_at.filter(|_| !block.is_live),
            ..Allocation::around(Memory::Global, block.range(), address)
        })
    }

    /// The allocations that the kernel's pointer arguments lead to, with their indices and names.
    fn arguments(&self, arena: &Arena) -> Vec<(Block, usize, Option<String>)> {
        let arguments = self.dispatch.code.kernel().arguments.iter().enumerate();
        let pointers = arguments.filter(|(_, it)| it.kind == ArgumentKind::GlobalBuffer);
        let blocks = pointers.filter_map(|(index, argument)| {
            let block = arena.block_near(self.dispatch.argument(argument))?;
            (block.size > 0).then(|| (block, index, argument.name.clone()))
        });
        blocks.collect()
    }
}

fn operation(thread_op: ThreadOp) -> Operation {
    match thread_op.event {
        Event::Load => Operation::Read,
        Event::Store => Operation::Write,
        Event::Atomic => Operation::Atomic,
        Event::Barrier => Operation::Barrier,
        Event::ExecMarker | Event::Start | Event::Use | Event::Dropped => Operation::Use,
    }
}
