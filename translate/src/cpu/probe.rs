//! Calls from generated code to the host that watches it: [`Op::Probe`].

use super::emit::Emitter;
use super::llvm::{I1, I8, I32, I64, PTR};
use super::values::Form;
use crate::ir::{Input, Op, Type, Value};
use std::mem::offset_of;

/// The name of the exported variable that holds the [`Handler`]. The loader sets it.
pub const HANDLER_SYMBOL: &str = "ironstone_probe";

pub const MAX_LANES: usize = 64;
/// The most `I32` operands of a probe, and the most words of its answer.
pub const MAX_ROWS: usize = 40;

pub type Handler = extern "C" fn(&mut Probe);

/// One probe of one wave. What its operands leave out holds anything.
#[repr(C)]
pub struct Probe {
    /// The `I32` operands, in order. The handler leaves its answer here.
    pub rows: [[u32; MAX_LANES]; MAX_ROWS],
    /// The `I64` operand.
    pub wide: [u64; MAX_LANES],
    pub code: u64,
    /// The mask, with lane 0 lowest.
    pub lanes: u64,
    pub wave: u32,
}

fn row(index: usize) -> usize {
    assert!(index < MAX_ROWS);
    offset_of!(Probe, rows) + index * size_of::<[u32; MAX_LANES]>()
}

impl Emitter<'_> {
    pub(super) fn prepare_probes(&mut self) {
        let function = self.function;
        if !(function.values()).any(|value| matches!(function[value].op, Op::Probe(_))) {
            return;
        }
        self.w
            .global(&format!("@{HANDLER_SYMBOL} = global ptr null"));
        let back = self.w.go_to(self.schedule.prologue);
        let size = size_of::<Probe>();
        self.w
            .line(format_args!("%probe = alloca [{size} x i8], align 64"));
        let args = [
            &PTR.named("%probe"),
            &I8.constant(0),
            &I64.constant(size as u64),
            &I1.constant(0),
        ];
        self.w.call_void("llvm.memset.p0.i64", &args);
        self.w.go_to(back);
    }

    pub(super) fn probe(&mut self, value: Value, code: u64) {
        let inst = &self.function[value];
        let mask = self.vector(inst.args[0]);
        let lanes = self.w.mask_bits(&mask);
        let mut fields = vec![
            (offset_of!(Probe, code), I64.constant(code)),
            (offset_of!(Probe, lanes), self.w.resize(&lanes, I64)),
            (
                offset_of!(Probe, wave),
                self.schedule.input(&mut self.w, Input::WaveId, None),
            ),
        ];
        let mut rows = 0;
        for &arg in &inst.args[1..] {
            let offset = if self.function[arg].ty == Type::I64 {
                offset_of!(Probe, wide)
            } else {
                rows += 1;
                row(rows - 1)
            };
            fields.push((offset, self.vector(arg)));
        }

        let skip = (inst.ty == Type::Void).then(|| self.w.label());
        if let Some(skip) = skip {
            let is_wanted = self.w.compare_to("icmp ne", &lanes, 0);
            self.w.require(&is_wanted, skip);
        }
        let probe = PTR.named("%probe");
        for (offset, operand) in fields {
            let field = self.w.offset_by(&probe, offset as i64);
            self.w.store(&operand, &field);
        }
        let handler = self.w.load(PTR, &PTR.named(format!("@{HANDLER_SYMBOL}")));
        self.w
            .line(format_args!("call void {}({probe})", handler.name));
        if let Some(skip) = skip {
            self.w.jump(skip);
            self.w.begin(skip);
        }
        for index in 0..inst.ty.bits() as usize / 32 {
            let field = self.w.offset_by(&probe, row(index) as i64);
            let word = self.w.load(I32.times(self.layout.lanes), &field);
            self.define(value, Form::Field(index as u8), word);
        }
    }
}
