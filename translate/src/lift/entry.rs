//! What a wave's registers hold when it starts, as the kernel descriptor asks.

use std::ops::Range;

use ironstone_code_object::{ArgumentKind, Kernel, KernelProperties};

use super::expr::Expr;
use super::{KernelCode, Wave, mode};
use crate::decode::{EXEC, Operand, TTMP0};
use crate::ir::{Input, KernelFacts, Op};

/// A descriptor for swizzled memory at address zero. Accesses through it are recognised and become
/// private ones; the wave's offset is zero likewise.
const SCRATCH_DESCRIPTOR: [u32; 4] = [0, 1 << 31, u32::MAX, 1 << 23];

/// The first 256 bytes load the arguments, for firmware that cannot preload them.
pub(super) fn address(code: &KernelCode) -> u64 {
    let skipped = if preloaded_words(code).is_empty() {
        0
    } else {
        256
    };
    code.kernel.entry_address + skipped
}

/// The words of the arguments that start in SGPRs.
fn preloaded_words(code: &KernelCode) -> Range<u32> {
    let preload = u32::from(code.kernel.descriptor.kernarg_preload);
    match code.family.entry.preloads_arguments {
        true => preload >> 7..(preload >> 7) + (preload & 0x7f),
        false => 0..0,
    }
}

pub(super) fn facts(kernel: &Kernel) -> KernelFacts {
    use ArgumentKind::*;
    let offset = |kind| {
        let argument = kernel
            .hidden_arguments
            .iter()
            .find(|argument| argument.kind == kind)?;
        Some(argument.offset)
    };
    KernelFacts {
        name: kernel.name.clone(),
        wave_size: kernel.descriptor.wave_size(),
        shared_size: kernel.group_segment_fixed_size,
        private_size: kernel.private_segment_fixed_size,
        dynamic_stack: kernel.uses_dynamic_stack,
        knows_shared_aperture: offset(HiddenSharedBase).is_some(),
        knows_private_aperture: offset(HiddenPrivateBase).is_some(),
        vector_registers: kernel.vgpr_count,
        kernarg_size: kernel.kernarg_segment_size,
        hidden_group_size: [HiddenGroupSizeX, HiddenGroupSizeY, HiddenGroupSizeZ].map(offset),
        hidden_remainder: [HiddenRemainderX, HiddenRemainderY, HiddenRemainderZ].map(offset),
        ..KernelFacts::default()
    }
}

impl<'a> Wave<'a> {
    pub(super) fn start(&self) {
        let descriptor = &self.code.kernel.descriptor;
        let mut sgprs = self.user_sgprs();
        sgprs.resize(descriptor.user_sgpr_count() as usize, self.ir.word(0));
        for (axis, enabled) in (0..).zip(descriptor.enables_workgroup_id()) {
            sgprs.extend(enabled.then(|| self.ir.input(Input::WorkgroupId(axis))));
        }
        if descriptor.enables_workgroup_info() {
            let wave = self.ir.input(Input::WaveId);
            sgprs.push((wave.eq(0).count() << 31) | (wave << 20));
        }
        sgprs.extend(
            descriptor
                .enables_private_segment()
                .then(|| self.ir.word(0)),
        );
        for (index, value) in (0..).zip(sgprs) {
            self.write(Operand::Sgpr(index), value);
        }

        if self.code.family.entry.has_ids_in_ttmps {
            let [x, y, z] = [0, 1, 2].map(|axis| self.ir.input(Input::WorkgroupId(axis)));
            let has_z = descriptor.enables_workgroup_id()[2];
            self.write(Operand::Sgpr(TTMP0 + 7), if has_z { y.join(z) } else { y });
            self.write(Operand::Sgpr(TTMP0 + 8), self.ir.input(Input::WaveId) << 25);
            self.write(Operand::Sgpr(TTMP0 + 9), x);
        }

        let ids = (0..descriptor.workitem_id_dimensions() as u8)
            .map(|axis| (axis, self.ir.input(Input::LocalId(axis))));
        if self.code.family.entry.packs_workitem_ids {
            let packed = ids.fold(self.ir.word(0), |all, (axis, id)| {
                all | (id << (10 * i64::from(axis)))
            });
            self.write(Operand::Vgpr(0), packed);
        } else {
            ids.for_each(|(axis, id)| self.write(Operand::Vgpr(axis.into()), id));
        }

        self.set(
            self.registers.mode,
            self.ir.word(mode::on_entry(descriptor)),
        );
        self.write(Operand::Sgpr(EXEC + 1), self.ir.word(0));
        self.write(
            Operand::Sgpr(EXEC),
            self.ir
                .input(Input::LaneLive)
                .to(Op::Ballot, self.mask_type()),
        );
        self.commit();
    }

    /// Sets the registers in which a function finds its arguments and its stack.
    pub(super) fn prepare_call(&self, arguments: &[u32]) {
        const HIDDEN_ARGUMENTS: Operand = Operand::Sgpr(8);
        const STACK_POINTER: Operand = Operand::Sgpr(32);
        self.write(HIDDEN_ARGUMENTS, self.ir.input(Input::KernargAddress));
        self.write(STACK_POINTER, self.ir.word(0));
        for (register, &word) in (0..).zip(arguments) {
            self.write(Operand::Vgpr(register), self.ir.word(word));
        }
        self.commit();
    }

    fn user_sgprs(&self) -> Vec<Expr<'a>> {
        let kernel = &self.code.kernel;
        let wants = |property| kernel.descriptor.properties.contains(property);
        let mut sgprs = Vec::new();
        if wants(KernelProperties::PRIVATE_SEGMENT_BUFFER) {
            sgprs.extend(SCRATCH_DESCRIPTOR.map(|word| self.ir.word(word)));
        }
        for (property, input) in [
            (KernelProperties::DISPATCH_PTR, Input::DispatchAddress),
            (KernelProperties::QUEUE_PTR, Input::QueueAddress),
            (KernelProperties::KERNARG_SEGMENT_PTR, Input::KernargAddress),
            (KernelProperties::DISPATCH_ID, Input::DispatchId),
        ] {
            if wants(property) {
                let value = self.ir.input(input);
                sgprs.extend([value.low(), value.high()]);
            }
        }
        if wants(KernelProperties::FLAT_SCRATCH_INIT) {
            sgprs.extend([self.ir.word(0); 2]);
        }
        if wants(KernelProperties::PRIVATE_SEGMENT_SIZE) {
            sgprs.push(
                self.ir
                    .word(kernel.private_segment_fixed_size.next_multiple_of(4)),
            );
        }
        let arguments = self.ir.input(Input::KernargAddress);
        let preload = |word: u32| self.scalar_load(arguments + 4 * i64::from(word), 4)[0];
        sgprs.extend(preloaded_words(self.code).map(preload));
        sgprs
    }
}
