//! The kernel descriptor: how the hardware sets a wave up.

bitflags::bitflags! {
    /// The descriptor's `kernel_code_properties`. The first seven flags each load user SGPRs,
    /// in this order from `s0`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct KernelProperties: u16 {
        /// Four SGPRs: the buffer descriptor of scratch.
        const PRIVATE_SEGMENT_BUFFER = 1 << 0;
        /// Two SGPRs: the address of the AQL dispatch packet.
        const DISPATCH_PTR = 1 << 1;
        /// Two SGPRs: the address of the `amd_queue_t`.
        const QUEUE_PTR = 1 << 2;
        /// Two SGPRs: the address of the arguments.
        const KERNARG_SEGMENT_PTR = 1 << 3;
        /// Two SGPRs: the packet's index in its queue.
        const DISPATCH_ID = 1 << 4;
        /// Two SGPRs: the address of scratch, for flat access.
        const FLAT_SCRATCH_INIT = 1 << 5;
        /// One SGPR: the bytes of scratch that each work-item has.
        const PRIVATE_SEGMENT_SIZE = 1 << 6;
        const WAVEFRONT_SIZE32 = 1 << 10;
        const USES_DYNAMIC_STACK = 1 << 11;
    }
}

/// The 64 bytes that an AQL packet's `kernel_object` points at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct KernelDescriptor {
    pub group_segment_fixed_size: u32,
    pub private_segment_fixed_size: u32,
    /// Zero in older code objects; the metadata always has it.
    pub kernarg_size: u32,
    /// From the descriptor to the first instruction.
    pub entry_offset: i64,
    pub rsrc1: u32,
    pub rsrc2: u32,
    pub rsrc3: u32,
    pub properties: KernelProperties,
    pub kernarg_preload: u16,
}

impl KernelDescriptor {
    pub const SIZE: usize = 64;

    pub fn decode(bytes: &[u8; Self::SIZE]) -> Self {
        let word = |offset: usize| u32::from_le_bytes(bytes.as_chunks().0[offset / 4]);
        Self {
            group_segment_fixed_size: word(0),
            private_segment_fixed_size: word(4),
            kernarg_size: word(8),
            entry_offset: i64::from_le_bytes(bytes.as_chunks().0[2]),
            rsrc3: word(44),
            rsrc1: word(48),
            rsrc2: word(52),
            properties: KernelProperties::from_bits_retain(word(56) as u16),
            kernarg_preload: (word(56) >> 16) as u16,
        }
    }

    /// 32 or 64.
    pub fn wave_size(&self) -> u32 {
        if self.properties.contains(KernelProperties::WAVEFRONT_SIZE32) {
            32
        } else {
            64
        }
    }

    /// The low byte of the MODE register at entry. From bit 0, two bits each: f32 rounding,
    /// f16 and f64 rounding, f32 denormals, f16 and f64 denormals.
    pub fn float_mode(&self) -> u8 {
        (self.rsrc1 >> 12) as u8
    }

    /// Whether clamping turns NaN into zero.
    pub fn dx10_clamp(&self) -> bool {
        self.rsrc1 >> 21 & 1 != 0
    }

    /// Whether signalling NaNs are treated as IEEE 754 says.
    pub fn ieee_mode(&self) -> bool {
        self.rsrc1 >> 23 & 1 != 0
    }

    /// From gfx10 on: whether a workgroup may spread over a pair of compute units.
    pub fn workgroup_processor_mode(&self) -> bool {
        self.rsrc1 >> 29 & 1 != 0
    }

    /// Whether scratch is enabled. Before architected flat scratch, the last system SGPR then
    /// holds the wave's offset into it.
    pub fn enables_private_segment(&self) -> bool {
        self.rsrc2 & 1 != 0
    }

    /// The number of user SGPRs, and so the index of the first system SGPR.
    pub fn user_sgpr_count(&self) -> u32 {
        self.rsrc2 >> 1 & 0x1f
    }

    /// Which of the workgroup's x, y and z IDs get a system SGPR, in that order.
    pub fn enables_workgroup_id(&self) -> [bool; 3] {
        [7, 8, 9].map(|bit| self.rsrc2 >> bit & 1 != 0)
    }

    /// Whether a system SGPR with the wave's place in its workgroup follows those IDs.
    pub fn enables_workgroup_info(&self) -> bool {
        self.rsrc2 >> 10 & 1 != 0
    }

    /// How many of the work-item's x, y and z IDs are put in VGPRs: 1 to 3.
    pub fn workitem_id_dimensions(&self) -> u32 {
        (self.rsrc2 >> 11 & 3).min(2) + 1
    }
}
