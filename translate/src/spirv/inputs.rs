//! What the backend supplies: which of it is pushed, and how the shader reads it.

use super::emit::Emitter;
use super::interface::PushConstant;
use super::memory::Flags;
use super::module::{Array, Module, Ty, Val, Vals};
use crate::ir::Width;
use crate::simt::Input;
use crate::simt::inputs::packet_words;
use rspirv::spirv::{BuiltIn, StorageClass};
use std::ops::Range;

/// The push constant range.
pub(super) struct Pushed {
    pub fields: Vec<PushConstant>,
    pub bytes: u32,
    words: Array,
}

impl Pushed {
    /// Lays out `wanted`. Words that do not fit in `limit` bytes are left to be read from memory.
    pub fn new(module: &Module, wanted: impl Iterator<Item = Input>, limit: u32) -> Self {
        let mut inputs: Vec<_> = wanted.collect();
        let arrange = |inputs: &mut Vec<Input>| {
            inputs.sort_unstable_by_key(|&input| {
                (input.size() == 4, in_memory(input).is_some(), input)
            });
            inputs.dedup();
        };
        arrange(&mut inputs);
        if inputs.iter().map(|input| input.size()).sum::<u32>() > limit {
            let blocks: Vec<_> = inputs
                .iter()
                .filter_map(|&input| Some(in_memory(input)?.0))
                .collect();
            inputs.extend(blocks);
            arrange(&mut inputs);
        }
        let (mut fields, mut bytes) = (Vec::new(), 0);
        for input in inputs {
            if bytes + input.size() <= limit || in_memory(input).is_none() {
                fields.push(PushConstant {
                    offset: bytes,
                    input,
                });
                bytes += input.size();
            }
        }
        let words = if bytes == 0 {
            module.array(StorageClass::Function, Ty::U32, 1)
        } else {
            module.block(StorageClass::PushConstant, Ty::U32, bytes / 4)
        };
        Pushed {
            fields,
            bytes,
            words,
        }
    }
}

/// The address and offset that a word can also be read from.
fn in_memory(input: Input) -> Option<(Input, u32)> {
    match input {
        Input::Argument(offset) => Some((Input::ArgumentsAddress, offset)),
        Input::PacketWord(offset) => Some((Input::PacketAddress, offset)),
        _ => None,
    }
}

impl Emitter<'_> {
    pub fn input(&self, input: Input) -> Val {
        let m = self.module;
        let value = match (
            self.pushed.fields.iter().find(|field| field.input == input),
            in_memory(input),
        ) {
            (Some(field), _) => {
                let word =
                    |index| m.get(m.element(self.pushed.words, m.u32(field.offset / 4 + index)));
                let words: Vals = (0..input.size() / 4).map(word).collect();
                m.join(if words.len() == 1 { Ty::U32 } else { Ty::U64 }, &words)
            }
            (None, Some((block, offset))) => self.read(
                m.at_address(Ty::U32, m.add(self.input(block), u64::from(offset))),
                Flags::PRIVATE,
            ),
            (None, None) => unreachable!("{input:?} is read, so it was laid out"),
        };
        match input {
            Input::WorkgroupBase(axis) => m.add(
                m.extract(m.built_in(BuiltIn::WorkgroupId, Ty::Words(3)), axis.into()),
                value,
            ),
            _ => value,
        }
    }

    pub fn read_packet(&self, bytes: Range<u32>, width: Width) -> Vals {
        let m = self.module;
        let shift = u64::from(bytes.start % 4 * 8);
        let words = packet_words(bytes).map(|word| self.input(word));
        match width {
            Width::Words(_) => words.collect(),
            _ => words
                .map(|word| m.and(m.shr(word, shift), (1 << (8 * width.bytes())) - 1))
                .collect(),
        }
    }
}
