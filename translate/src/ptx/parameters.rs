//! The kernel's parameter: its arguments, and then what else the backend supplies.

use std::cell::RefCell;
use std::ops::Range;

use super::emit::Emitter;
use super::uses::Uses;
use super::writer::{Class, Operand, Operands, int, put};
use crate::ir::{self, Function, Op, Space, Value, Width};
use crate::simt::Input;
use crate::simt::inputs::packet_words;

/// Of the 32,764 bytes that a parameter can have, the rest is left for inputs.
const MAX_ARGUMENT_BYTES: u32 = 32_000;

pub(super) const NAME: &str = "parameters";

pub(super) struct Parameters {
    pub argument_bytes: u32,
    pub inputs: RefCell<Vec<(u32, Input)>>,
    /// By value: the addresses into the arguments, if they can all be the parameter's.
    is_address: Vec<bool>,
}

impl Parameters {
    pub fn new(function: &Function, uses: &Uses) -> Self {
        let size = function.facts.kernarg_size.next_multiple_of(16);
        let addresses = (size <= MAX_ARGUMENT_BYTES).then(|| argument_addresses(function, uses));
        let is_address = addresses.flatten().unwrap_or_default();
        let end_of = |value: Value| match function[value].op {
            Op::Argument(offset @ ..MAX_ARGUMENT_BYTES) if uses.is_live(value) => offset + 4,
            _ => 0,
        };
        Parameters {
            argument_bytes: match is_address.contains(&true) {
                true => size,
                false => function.values().map(end_of).max().unwrap_or(0),
            },
            inputs: RefCell::default(),
            is_address,
        }
    }

    pub fn is_address(&self, value: Value) -> bool {
        self.is_address.get(value.index()) == Some(&true)
    }

    pub fn bytes(&self) -> u32 {
        let end = |&(offset, input): &(u32, Input)| offset + input.size();
        (self.inputs.borrow().last().map_or(self.argument_bytes, end)).max(4)
    }

    fn offset_of(&self, wanted: Input) -> u32 {
        let next = self.bytes().next_multiple_of(wanted.size());
        let mut inputs = self.inputs.borrow_mut();
        match inputs.iter().find(|(_, input)| *input == wanted) {
            Some(&(offset, _)) => offset,
            None => inputs.push_mut((next, wanted)).0,
        }
    }
}

/// Marks the values that point into the arguments. `None` if one is more than an address to load from.
fn argument_addresses(function: &Function, uses: &Uses) -> Option<Vec<bool>> {
    let is_start = |&value: &Value| {
        function[value].op == Op::Input(ir::Input::KernargAddress) && uses.is_live(value)
    };
    let mut work = Vec::from_iter(function.values().filter(is_start));
    let mut marked = vec![false; function.insts.len()];
    let mut users: Vec<Value> = Vec::new();
    while let Some(value) = work.pop() {
        if !std::mem::replace(&mut marked[value.index()], true) {
            let derives =
                |user: &&Value| matches!(function[**user].op, Op::Add | Op::Phi | Op::Select);
            work.extend(uses.users(value).iter().filter(derives));
            users.extend(uses.users(value));
        }
    }
    let is_address = |value: &Value| marked[value.index()];
    let is_one_or_unused = |value: &Value| is_address(value) || function[*value].op == Op::Undef;
    let keeps_to_arguments = |&user: &Value| match (function[user].op, &function[user].args[..]) {
        (Op::Add, [a, b]) => is_address(a) != is_address(b),
        (Op::Phi, choices) | (Op::Select, [_, choices @ ..]) => {
            choices.iter().all(is_one_or_unused)
        }
        (Op::ICmp(_), pair) => pair.iter().all(is_address),
        (Op::Load(access), _) => access.space == Space::Global,
        _ => false,
    };
    users.iter().all(keeps_to_arguments).then_some(marked)
}

impl Emitter<'_> {
    pub fn input(&self, input: Input) -> Operand {
        let w = self.writer;
        let class = if input.size() == 4 {
            Class::B32
        } else {
            Class::B64
        };
        let value = w.register(class);
        match input {
            Input::Argument(offset) if offset < self.parameters.argument_bytes => {
                put!(w, "ld.param.b32 {value}, [{NAME}+{offset}]");
            }
            Input::Argument(offset) => {
                let block = self.input(Input::ArgumentsAddress);
                put!(w, "ld.global.b32 {value}, [{block}+{offset}]");
            }
            _ => put!(
                w,
                "ld.param.{class} {value}, [{NAME}+{}]",
                self.parameters.offset_of(input)
            ),
        }
        match input {
            Input::WorkgroupBase(axis) => {
                let block = format_args!("%ctaid.{}", ["x", "y", "z"][usize::from(axis)]);
                w.word("add.u32", &[w.copy(Class::B32, block), value])
            }
            _ => value,
        }
    }

    pub fn read_packet(&self, bytes: Range<u32>, width: Width) -> Operands {
        let field = [int(bytes.start % 4 * 8), int(8 * width.bytes())];
        let words = packet_words(bytes).map(|word| self.input(word));
        match width {
            Width::Words(_) => words.collect(),
            _ => (words.map(|word| self.writer.word("bfe.u32", &[word, field[0], field[1]])))
                .collect(),
        }
    }
}
