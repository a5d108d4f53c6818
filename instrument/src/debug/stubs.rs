//! The x86 code that stands for a kernel's instructions in gdb, and how its frames unwind.
//!
//! A stub is `call *%rdx; jmp *%rax`. The call leaves for the runtime, and never returns. When gdb
//! steps over it, and so waits for that return, the thread's next presentation starts at the jump.
//! In that way a thread seems to go from stub to stub, whatever has run in between.

use std::arch::asm;
use std::io;
use std::mem::offset_of;

use gimli::write::{
    Address, CallFrameInstruction, CommonInformationEntry, Expression, FrameDescriptionEntry,
    FrameTable,
};
use gimli::{Encoding, Format, X86_64};
use memmap2::{Mmap, MmapOptions};

const STUB: [u8; 4] = [0xff, 0xd2, 0xff, 0xe0];
/// Where a stub's jump is.
pub(super) const RESUME: u64 = 2;
const BREAKPOINT: u8 = 0xcc;

/// The runtime's own functions, in place of the ELF header: each one's name, offset and code.
pub(super) const HELPERS: [(&str, u64, &[u8]); 3] = [
    // `pop %rax; ret`
    ("ironstone_leave_kernel", LEAVE, &[0x58, 0xc3]),
    // `jmp *%rax`. The extension has a breakpoint here, and takes the jump itself.
    ("ironstone_kernel_stop", STOP, &[0xff, 0xe0]),
    (
        "ironstone_thread_start",
        THREAD_START,
        &[0x90, 0x90, 0x90, 0x90, 0xff, 0xd2, 0xff, 0xe0],
    ),
];
const LEAVE: u64 = 16;
const STOP: u64 = 24;
const THREAD_START: u64 = 32;
/// Where a kernel seems to return to.
pub(super) const THREAD_END: u64 = THREAD_START + 4;
pub(super) const HELPERS_END: u64 = 48;

/// One call of a thread. Its caller's is the next in memory, and its address identifies it to gdb.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Frame {
    pub return_address: u64,
    /// What `s32` and `s33` point to.
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    /// The address of the registers. They are known for the innermost frame alone.
    pub registers: u64,
}

pub(super) struct Stubs(Mmap);

/// A thread at a stub.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub offset: u64,
    pub frame: *const Frame,
}

/// How a presentation reaches its stub.
#[derive(Clone, Copy)]
pub(super) enum Arrival {
    Directly,
    /// From the stub at which the thread was last presented.
    From(Position),
    ByStopping,
}

impl Stubs {
    pub fn new(image_size: u64) -> io::Result<Stubs> {
        let size = image_size.max(HELPERS_END).next_multiple_of(4) as usize;
        let mut code = MmapOptions::new().len(size).map_anon()?;
        code.as_chunks_mut().0.fill(STUB);
        for (_, offset, bytes) in HELPERS {
            code[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(Stubs(code.make_exec()?))
    }

    pub fn base(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    #[inline]
    pub fn has_breakpoint(&self, offset: u64) -> bool {
        // SAFETY: it is a byte of the mapping. Only the debugger changes it.
        (self.0.get(offset as usize))
            .is_some_and(|it| unsafe { std::ptr::read_volatile(it) } == BREAKPOINT)
    }

    /// Runs the stub at `position`, where gdb may stop for as long as the user likes.
    pub fn run(&self, position: Position, arrival: Arrival) {
        let at = |offset: u64| self.0[offset as usize..][..1].as_ptr();
        let (entry, left_frame) = match arrival {
            Arrival::Directly => (position.offset, position.frame),
            Arrival::From(earlier) => (earlier.offset + RESUME, earlier.frame),
            Arrival::ByStopping => (STOP, position.frame),
        };
        // SAFETY: offsets are those of stubs, from which every path leads to `LEAVE`. That drops the
        // stub's return address and returns here. None of this code reads the frames.
        unsafe {
            asm!(
                "call {entry}",
                entry = in(reg) at(entry),
                inout("rax") at(position.offset) => _,
                in("rdx") at(LEAVE),
                in("r12") position.frame,
                in("r13") left_frame,
            );
        }
    }
}

/// The address of a field of the frame that gdb has selected.
pub(super) fn frame_field(expression: &mut Expression, offset: usize) {
    expression.op(gimli::DW_OP_call_frame_cfa);
    expression.op_constu((size_of::<Frame>() - offset) as u64);
    expression.op(gimli::DW_OP_minus);
}

/// For stubs at `base`. `%r12` points to the frame at a stub's call, and `%r13` at its jump.
pub(super) fn unwinding(base: u64, size: u64) -> FrameTable {
    use CallFrameInstruction as Rule;
    let frame_size = size_of::<Frame>() as i32;
    let mut frame_end = Expression::new();
    frame_end.op_breg(X86_64::R13, frame_size.into());
    frame_end.op_breg(X86_64::R12, frame_size.into());
    frame_end.op_breg(X86_64::RA, 0);
    frame_end.op_constu(RESUME);
    frame_end.op(gimli::DW_OP_and);
    let at_jump = frame_end.op_bra();
    frame_end.op(gimli::DW_OP_swap);
    frame_end.set_target(at_jump, frame_end.next_index());
    frame_end.op(gimli::DW_OP_drop);
    let return_address = offset_of!(Frame, return_address) as i32 - frame_size;
    let in_kernel = vec![
        Rule::CfaExpression(frame_end.clone()),
        Rule::Offset(X86_64::RA, return_address),
        Rule::ValOffset(X86_64::R12, 0),
        Rule::ValOffset(X86_64::R13, 0),
    ];
    let outermost = vec![Rule::CfaExpression(frame_end), Rule::Undefined(X86_64::RA)];
    let mut stack_top = Expression::new();
    stack_top.op_breg(X86_64::RSP, 0);
    let called_by_stub = |return_address| {
        let frame = Rule::Register(X86_64::R13, X86_64::R12);
        vec![
            Rule::Cfa(X86_64::R12, 0),
            Rule::SameValue(X86_64::R12),
            frame,
            return_address,
        ]
    };
    let in_rax = Rule::Register(X86_64::RA, X86_64::RAX);

    let encoding = Encoding {
        format: Format::Dwarf32,
        version: 1,
        address_size: 8,
    };
    let mut table = FrameTable::default();
    let common = table.add_cie(CommonInformationEntry::new(encoding, 1, -8, X86_64::RA));
    for (range, rules) in [
        (
            LEAVE..LEAVE + 1,
            called_by_stub(Rule::Expression(X86_64::RA, stack_top)),
        ),
        (LEAVE + 1..THREAD_START, called_by_stub(in_rax)),
        (THREAD_START..HELPERS_END, outermost),
        (HELPERS_END..size, in_kernel),
    ] {
        let start = Address::Constant(base + range.start);
        let mut entry = FrameDescriptionEntry::new(start, (range.end - range.start) as u32);
        rules
            .into_iter()
            .for_each(|rule| entry.add_instruction(0, rule));
        table.add_fde(common, entry);
    }
    table
}
