//! Shows gdb one thread, and takes back what the user did meanwhile.

use std::mem::offset_of;
use std::sync::Once;

use ironstone_code_object::KernelProperties;

use super::{Monitor, Switch};
use crate::debug::Reason;
use crate::debug::stubs::{Arrival, Frame, Position, RESUME, THREAD_END};
use crate::debug::view::{PRIVATE, SHARED, VIEW, View, WINDOWS, Windows};
use crate::dispatch::flatten;
use crate::journal;

/// The most calls that a backtrace shows.
const MAX_FRAMES: usize = 1024;

impl Monitor<'_> {
    /// Runs the stub at `offset` for a thread. Returns whether the user saw a stop there.
    pub(super) fn present(&mut self, thread: u16, offset: u64) -> bool {
        self.with_windows(|this, windows| this.present_until_resumed(windows, thread, offset, None))
    }

    /// Stops the program with `thread` in view, wherever its wave is.
    pub fn stop(&mut self, thread: u16, reason: Reason) {
        self.set_switch(None);
        if let Some(offset) = self.offset_of(thread) {
            self.with_windows(|this, windows| {
                this.present_until_resumed(windows, thread, offset, Some(reason))
            });
        }
    }

    pub(super) fn stop_at_fault(&mut self, thread: u16, address: u64) {
        self.with_windows(|_, windows| {
            windows.view.fault_address = address;
            false
        });
        self.stop(thread, Reason::Fault);
    }

    fn with_windows(&mut self, work: impl FnOnce(&mut Self, &mut Windows) -> bool) -> bool {
        static ONCE: Once = Once::new();
        match &*WINDOWS {
            Ok(windows) => work(self, &mut windows.lock()),
            Err(error) => {
                ONCE.call_once(|| journal::print(&format!("kernels cannot be debugged, as address {VIEW:#x} or one near it is taken: {error}\n")));
                false
            }
        }
    }

    /// Where a thread is, if it has started.
    fn offset_of(&self, thread: u16) -> Option<u64> {
        Some(
            self.waves
                .get(usize::from(thread) / self.wave_size())?
                .place
                .offset,
        )
    }

    fn set_switch(&mut self, switch: Option<Switch>) {
        (self.switch, *self.launch.switch.lock()) = (switch, switch);
    }

    /// Presents one thread, and then each other that the user asks for, as long as it has started.
    fn present_until_resumed(
        &mut self,
        windows: &mut Windows,
        mut thread: u16,
        mut offset: u64,
        mut reason: Option<Reason>,
    ) -> bool {
        let has_stopped = self.present_once(windows, thread, offset, reason);
        while std::mem::take(&mut windows.view.is_switching) != 0 {
            let (group, wanted) = (windows.view.wanted_block, windows.view.wanted_thread);
            match self.find(group, wanted) {
                Err(refusal) => reason = Some(refusal),
                Ok(wanted) => match self.offset_of(wanted).filter(|_| group == self.group) {
                    Some(its_offset) => {
                        (thread, offset, reason) = (wanted, its_offset, Some(Reason::Switched))
                    }
                    None => {
                        self.set_switch(Some(Switch {
                            group,
                            thread: wanted,
                            offset,
                        }));
                        break;
                    }
                },
            }
            self.present_once(windows, thread, offset, reason);
        }
        has_stopped
    }

    /// The position in its workgroup of a thread that can still be seen.
    fn find(&self, group: [u32; 3], thread: [u32; 3]) -> Result<u16, Reason> {
        let dispatch = self.launch.dispatch;
        let is_within =
            |id: [u32; 3], extents: [u32; 3]| (0..3).all(|axis| id[axis] < extents[axis]);
        if !is_within(group, dispatch.group_counts()) || !is_within(thread, dispatch.size_of(group))
        {
            return Err(Reason::NoSuchThread);
        }
        match dispatch.group_number(group) < dispatch.group_number(self.group) {
            true => Err(Reason::BlockHasRun),
            false => Ok(flatten(thread, dispatch.size_of(group)) as u16),
        }
    }

    fn present_once(
        &mut self,
        windows: &mut Windows,
        thread: u16,
        offset: u64,
        reason: Option<Reason>,
    ) -> bool {
        let Some(stubs) = self.launch.stubs else {
            return false;
        };
        let position = Position {
            offset,
            frame: self.build_frames(thread, offset == THREAD_END, stubs.base()),
        };
        let left = self
            .focus
            .filter(|focus| focus.0 == thread)
            .map(|focus| focus.1);
        let arrival = match left.filter(|it| stubs.has_breakpoint(it.offset + RESUME)) {
            _ if reason.is_some() => Arrival::ByStopping,
            Some(left) => Arrival::From(left),
            None => Arrival::Directly,
        };
        self.fill_view(windows.view, thread);
        windows.view.reason = reason.map_or(0, |it| it as u32);
        let private = self.private_offset(thread);
        let mut memories = [
            (
                &mut bytemuck::cast_slice_mut::<_, u8>(&mut self.shared)[..self.shared_size],
                &mut *windows.shared,
            ),
            (
                &mut bytemuck::cast_slice_mut(&mut self.private)[private..][..self.private_size],
                &mut *windows.private,
            ),
        ];
        for (memory, window) in &mut memories {
            window[..memory.len()].copy_from_slice(memory);
        }
        windows.view.is_presenting = 1;
        std::hint::black_box(&mut *windows.view);
        stubs.run(position, arrival);
        std::hint::black_box((&mut *windows.view, &mut memories));
        windows.view.is_presenting = 0;
        for (memory, window) in memories {
            memory.copy_from_slice(&window[..memory.len()]);
        }
        let has_stopped = std::mem::take(&mut windows.view.has_stopped) != 0;
        if has_stopped || left.is_some() {
            self.focus = Some((thread, position));
        }
        has_stopped
    }

    fn fill_view(&self, view: &mut View, thread: u16) {
        let (dispatch, size) = (self.launch.dispatch, self.wave_size());
        let (number, lane) = (usize::from(thread) / size, usize::from(thread) % size);
        let wave = &self.waves[number];
        (view.block, view.thread) = (self.group, dispatch.thread_id(self.group, thread));
        (view.block_size, view.block_counts) =
            (dispatch.size_of(self.group), dispatch.group_counts());
        (view.is_active, view.has_ended) = ((wave.lanes >> lane & 1) as u32, wave.has_ended.into());
        view.wave_size = size as u32;
        wave.show(lane, view.wave_size, &mut view.registers);
        (view.registers.wave, view.registers.lane) = (number as u32, lane as u32);
        view.registers.dynamic_shared = SHARED + u64::from(self.launch.tables.facts.shared_size);
    }

    /// Writes a thread's call stack, and gives the innermost frame. A frame keeps its address for as
    /// long as it lives.
    fn build_frames(&mut self, thread: u16, has_returned: bool, stubs: u64) -> *const Frame {
        let wave = &self.waves[usize::from(thread) / self.wave_size()];
        let descriptor = &self.launch.dispatch.code.kernel().descriptor;
        // Offsets into a swizzled buffer count the bytes of the whole wave.
        let is_swizzled = descriptor
            .properties
            .contains(KernelProperties::PRIVATE_SEGMENT_BUFFER);
        let scale = if is_swizzled {
            descriptor.wave_size()
        } else {
            1
        };
        let calls = &wave.calls[wave.calls.len().saturating_sub(MAX_FRAMES - 2)..];
        let returns = std::iter::once(THREAD_END).chain(calls.iter().map(|call| call.returns_to));
        let stacks = calls.iter().map(|call| call.stack).chain([wave.stack()]);
        let frames = self
            .frames
            .entry(thread)
            .or_insert_with(|| vec![Frame::default(); MAX_FRAMES].into());
        if has_returned {
            return &frames[MAX_FRAMES - 1];
        }
        for (frame, (returns_to, stack)) in frames.iter_mut().rev().skip(1).zip(returns.zip(stacks))
        {
            let [stack_pointer, frame_pointer] = stack.map(|it| PRIVATE + u64::from(it / scale));
            *frame = Frame {
                return_address: stubs + returns_to,
                stack_pointer,
                frame_pointer,
                registers: 0,
            };
        }
        let innermost = &mut frames[MAX_FRAMES - 2 - calls.len()];
        innermost.registers = VIEW + offset_of!(View, registers) as u64;
        innermost
    }
}
