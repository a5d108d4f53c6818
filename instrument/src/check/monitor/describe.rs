//! Turns a violation into a finding, with source locations, thread ids and the allocation.

use std::ops::Range;

use ironstone_code_object::ArgumentKind;
use ironstone_core::demangle;
use ironstone_translate::ir::Space;

use super::arrays::Arrays;
use super::violations::Violation;
use super::{Dispatch, ThreadOp, global};
use crate::check::allocation_log;
use crate::check::arena::{Arena, Block};
use crate::check::finding::{Access, Allocation, Finding, Kind, Memory, Operation, Related};
use crate::check::site::Event;
use crate::debug_info::{Lines, Location};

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
        let lines = Lines::of(self.dispatch.object.bytes());
        let mut frames = self.frames(lines.as_ref(), violation.thread_op);
        let mut finding = Finding::new(violation.kind, frames.remove(0));
        finding.inlined_at = frames;
        finding.kernel = Some(demangle(self.dispatch.kernel));
        finding.block = Some(self.group);
        finding.thread = Some(self.thread(violation.thread_op));
        let relate = |thread_op: ThreadOp, operation| Related {
            operation,
            thread: self.thread(thread_op),
            location: self.frames(lines.as_ref(), thread_op).remove(0),
        };
        let other = violation
            .other
            .map(|thread_op| relate(thread_op, operation(thread_op)));
        let user = violation
            .used_by
            .map(|thread_op| relate(thread_op, Operation::Use));
        finding.related.extend(other.into_iter().chain(user));
        if violation.kind != Kind::DivergentBarrier {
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
            finding.allocation = allocation;
            finding.access = Some(Access {
                operation: operation(violation.thread_op),
                memory,
                address: address as i64,
                bytes: violation.bytes.into(),
            });
        }
        finding
    }

    /// At least one place, starting with the innermost that is in the user's own source.
    fn frames(&self, lines: Option<&Lines>, thread_op: ThreadOp) -> Vec<Location> {
        let instruction = thread_op.origin.into();
        let mut frames = lines.map_or(Vec::new(), |lines| lines.frames(instruction));
        let has_user_line = |frame: &Location| frame.is_user_code() && frame.line.is_some();
        frames.drain(..frames.iter().position(has_user_line).unwrap_or(0));
        if frames.is_empty() {
            frames.push(Location {
                instruction,
                ..Location::default()
            });
        }
        // Line tables name only the functions that hold inlined calls.
        if let Some(outermost) = frames.last_mut() {
            let symbol = self.dispatch.object.function_at(instruction);
            outermost.function = demangle(symbol.map_or(self.dispatch.kernel, |it| &it.name));
        }
        frames
    }

    fn thread(&self, thread_op: ThreadOp) -> [u32; 3] {
        let Dispatch {
            grid,
            workgroup_size,
            ..
        } = self.dispatch;
        let mut rest = u32::from(thread_op.thread);
        [0, 1, 2].map(|axis| {
            let left = grid[axis].saturating_sub(self.group[axis] * workgroup_size[axis]);
            let size = left.min(workgroup_size[axis]).max(1);
            let id = rest % size;
            rest /= size;
            id
        })
    }

    /// The variable or the allocation that a global address was most likely meant for.
    fn near(&self, address: u64) -> Option<Allocation> {
        let Dispatch {
            object, image_base, ..
        } = self.dispatch;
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
        let Ok(kernel) = self.dispatch.object.kernel(self.dispatch.kernel) else {
            return Vec::new();
        };
        let arguments = kernel.arguments.iter().enumerate();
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
        Event::ExecMarker | Event::Start | Event::Use => Operation::Use,
    }
}
