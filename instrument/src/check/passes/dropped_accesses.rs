//! Probes the lanes whose buffer access is outside the descriptor's range.

use ironstone_translate::ir::{BufferOperands, Function, Op, Type};

use crate::check::site::{Event, Site};
use crate::editor::Editor;

pub(super) fn run(function: &mut Function) {
    let blocks = function.block_ids();
    let mut editor = Editor::new(function);
    for block in blocks {
        editor.rewrite(block, |editor, value| {
            let inst = editor.function[value].clone();
            let (event, bytes) = match inst.op {
                Op::BufferLoad(access) => (Event::Load, access.width.bytes()),
                Op::BufferStore(access) => (Event::Store, access.width.bytes()),
                Op::BufferAtomic(_) => (Event::Atomic, inst.bytes_moved()),
                _ => return editor.keep(value),
            };
            let (buffer, _) = BufferOperands::split(&inst.args[1..]).expect("it has a buffer");
            let mut operands = buffer.to_array().to_vec();
            let address = editor.emit(Op::BufferAddress, Type::I64, &operands);
            operands.push(editor.constant(Type::I32, bytes.into()));
            let is_inside = editor.emit(Op::BufferContains, Type::Bool, &operands);
            let is_outside = editor.not(is_inside);
            let lanes = editor.apply(Op::And, inst.args[0], is_outside);
            let site = Site {
                bytes: bytes as u8,
                detail: event as u16,
                ..Site::new(inst.origin, Event::Dropped)
            };
            editor.probe(site, 0, &[lanes, address]);
            editor.keep(value);
        });
    }
}
