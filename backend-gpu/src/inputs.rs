//! What translated code is given at a launch, and what it gives back if it traps.

use ironstone_core::{Address, Dispatch, demangle, print_assertion};
use ironstone_translate::assertion::{self, Status};
use ironstone_translate::ir::Trap;
use ironstone_translate::lift::KernelCode;
use ironstone_translate::simt::Input;

use crate::{Gpu, Plan};

/// The size of what stands for the HSA queue.
pub const QUEUE_BYTES: usize = 256;

/// Where the packet holds the address of the arguments.
const PACKET_ARGUMENTS: usize = 40;

/// The values of one dispatch's inputs. An address that no variant asks for stays zero.
pub struct Inputs<'a> {
    arguments: &'a [u8],
    packet: [u8; 64],
    image_base: Address,
    arguments_address: Address,
    packet_address: Address,
    link_table: Address,
    pub id: u64,
    pub queue: Address,
    pub status: Address,
    pub spill: Address,
}

impl<'a> Inputs<'a> {
    /// `upload` puts bytes where the device reads them, at an alignment, for the inputs that it `needs`.
    pub fn new<G: Gpu, E>(
        plan: &Plan<'a, G>,
        needs: impl Fn(Input) -> bool,
        mut upload: impl FnMut(&[u8], u64) -> Result<Address, E>,
    ) -> Result<Self, E> {
        let code = plan.code();
        let mut this = Inputs {
            arguments: plan.dispatch.arguments,
            packet: packet(plan.dispatch, plan.kernel.descriptor_address()),
            image_base: code.image().base,
            arguments_address: 0,
            packet_address: 0,
            link_table: 0,
            id: 0,
            queue: 0,
            status: 0,
            spill: 0,
        };
        if needs(Input::ArgumentsAddress) || needs(Input::PacketAddress) {
            let address = upload(this.arguments, code.kernel().argument_alignment().into())?;
            this.packet[PACKET_ARGUMENTS..][..8].copy_from_slice(&address.to_le_bytes());
            this.arguments_address = address;
        }
        if needs(Input::PacketAddress) {
            this.packet_address = upload(&this.packet, 1)?;
        }
        if needs(Input::LinkTable) {
            this.link_table = upload(&code.link_table(), 1)?;
        }
        Ok(this)
    }

    /// For the part of the grid that starts at workgroup `first`.
    pub fn value(&self, input: Input, first: [u32; 3]) -> u64 {
        match input {
            Input::Argument(at) => Self::word(self.arguments, at),
            Input::ArgumentsAddress => self.arguments_address,
            Input::ImageBase => self.image_base,
            Input::LinkTable => self.link_table,
            Input::PacketWord(at) => Self::word(&self.packet, at),
            Input::PacketAddress => self.packet_address,
            Input::QueueAddress => self.queue,
            Input::DispatchId => self.id,
            Input::WorkgroupBase(axis) => first[usize::from(axis)].into(),
            Input::SpillBuffer => self.spill,
            Input::StatusAddress => self.status,
            Input::Zero => 0,
        }
    }

    /// The 32-bit word at `offset`. Kernels load past the end of their arguments, and get zeros.
    pub fn word(bytes: &[u8], offset: u32) -> u64 {
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        let bytes = rest.iter().take(4).rev();
        bytes.fold(0, |word, &byte| word << 8 | u64::from(byte))
    }
}

/// The AQL packet that AMD's runtime would write, without the arguments' address.
fn packet(dispatch: &Dispatch, descriptor: Address) -> [u8; 64] {
    const KERNEL_DISPATCH: u16 = 2;
    let [x, y, z] = dispatch.work_group;
    let halves = [KERNEL_DISPATCH, dispatch.dimensions.into(), x, y, z];
    let [x, y, z] = dispatch.grid;
    let words = [x, y, z, dispatch.private_size, dispatch.shared_memory_size];
    let mut packet = [0; 64];
    packet[..10].copy_from_slice(halves.map(u16::to_le_bytes).as_flattened());
    packet[12..32].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    packet[32..40].copy_from_slice(&descriptor.to_le_bytes());
    packet
}

/// Why the kernel that wrote `status` trapped, if it did. A failed assertion is printed too.
pub fn trap_message(status: &Status, code: &KernelCode) -> Option<String> {
    let trap = Trap::from_word(status[0])?;
    print_assertion(|| assertion::message(status, code));
    let (name, place) = (
        demangle(&code.kernel().name),
        trap.place_in(&code.image().object),
    );
    Some(format!("kernel `{name}` {trap}{place}"))
}
