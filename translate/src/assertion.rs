//! The message of a failed `assert`.
//!
//! HIP's `__assert_fail` prints and traps. It is larger than most kernels, and its calls to the host
//! need whole waves. So a kernel only notes the arguments in its [`Status`] and traps, and the
//! function is interpreted afterwards. It cannot be skipped, since the compiler folds those
//! arguments that are the same at every call into it.

use crate::interpret::{self, Dispatch, Fault, Memory};
use crate::lift::{self, KernelCode};

pub(crate) const FUNCTION: &str = "__assert_fail";

/// The words at [`Input::StatusAddress`](crate::ir::Input::StatusAddress). The first is the code
/// generator's own.
pub type Status = [u32; 12];

/// The word that the first thread to fail sets.
pub(crate) const CLAIM: usize = 1;
/// Where that thread puts the number of the image that holds the function, unless it is 0.
pub(crate) const IMAGE: usize = 2;
/// Where it puts the registers which can hold three pointers and a line.
pub(crate) const ARGUMENTS: std::ops::Range<usize> = 4..11;

/// More than the hidden arguments of any code object version take.
const HIDDEN_ARGUMENT_BYTES: usize = 256;

/// What the function would have sent to the host's `printf` service, if an assertion failed.
pub fn message(status: &Status, kernel: &KernelCode) -> Option<Vec<u8>> {
    if status[CLAIM] == 0 {
        return None;
    }
    let code = kernel
        .in_each_image()
        .into_iter()
        .nth(status[IMAGE] as usize)?;
    let (object, image_base) = (&code.image().object, code.image().base);
    let entry = object.functions().find(|symbol| symbol.name == FUNCTION)?;
    let function = lift::lift_call(&code, entry.address, &status[ARGUMENTS]).ok()?;

    let mut memory = Memory::default();
    for segment in object.segments().iter().filter(|it| !it.executable) {
        let contents = object.bytes_at(segment.address).unwrap_or_default();
        memory.place(image_base + segment.address, contents);
    }
    let mailbox = Mailbox::new(&mut memory);
    // The mailbox is the only hidden argument that it reads, wherever this version has it.
    let hidden = mailbox.buffer.to_le_bytes();
    let dispatch = Dispatch {
        grid_size: [1; 3],
        workgroup_size: [1; 3],
        kernarg_address: memory.allocate(&hidden.repeat(HIDDEN_ARGUMENT_BYTES / hidden.len())),
        image_base,
        ..Dispatch::default()
    };
    let mut message = Vec::new();
    let mut host = |memory: &mut Memory| message.extend(mailbox.take(memory).unwrap_or_default());
    let ending = interpret::run_beside(&function, &dispatch, &mut memory, &mut host);
    matches!(ending, Err(Fault::Trap(_))).then_some(message)
}

/// A hostcall buffer with one packet, for one thread.
struct Mailbox {
    buffer: u64,
    header: u64,
    slot: u64,
}

impl Mailbox {
    const READY_STACK: u64 = 32;
    const CONTROL: u64 = 20;

    fn new(memory: &mut Memory) -> Self {
        let [header, slot, doorbell] = [(); 3].map(|()| memory.allocate(&[0; 64]));
        let (free_stack, ready_stack, index_mask) = (1, 0, 0);
        let fields = [header, slot, doorbell, free_stack, ready_stack, index_mask];
        let buffer = memory.allocate(fields.map(u64::to_le_bytes).as_flattened());
        Self {
            buffer,
            header,
            slot,
        }
    }

    /// Answers the packet if it is ready, and gives the words that follow its descriptor.
    fn take(&self, memory: &mut Memory) -> Option<Vec<u8>> {
        let ready = memory.bytes(self.buffer + Self::READY_STACK, 8)?;
        if ready == [0; 8] {
            return None;
        }
        ready.fill(0);
        memory.bytes(self.header + Self::CONTROL, 4)?.fill(0);
        let slot = memory.bytes(self.slot, 64)?;
        let length = usize::from(slot[0] >> 5);
        Some(slot[8..][..8 * length].to_vec())
    }
}
