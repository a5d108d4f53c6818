//! Folds what a launch provides: arguments, the dispatch packet, and the assumed workgroup size.

use super::Rewriter;
use crate::ir::{Input, IntCond, Op, Space, Type, Value, Width};

const PACKET_SIZE: u64 = 64;
/// Where the packet holds the workgroup size and the grid size.
const PACKET_WORKGROUP_SIZE: u32 = 4;
const PACKET_GRID_SIZE: u32 = 12;
/// The three 32-bit counts of full workgroups lie just before the hidden workgroup size.
const BLOCK_COUNTS_SIZE: u32 = 12;

impl Rewriter<'_> {
    pub(super) fn launch_rule(&mut self, op: Op, args: &[Value]) -> Option<Value> {
        match op {
            Op::Input(Input::LaneLive) => self.has_full_waves().then(|| self.boolean(true)),
            Op::Any if self.op(args[0]) == Op::Input(Input::LaneLive) => Some(self.boolean(true)),
            Op::Word(index) => {
                let (base, offset) = self.fixed_load(args[0])?;
                self.fixed_word(base, offset + 4 * u32::from(index))
            }
            Op::ICmp(IntCond::LtU) if self.is_full_group_test(args[0], args[1]) => {
                Some(self.boolean(true))
            }
            Op::ICmp(IntCond::LeU) if self.is_full_group_test(args[1], args[0]) => {
                Some(self.boolean(false))
            }
            Op::MinU if self.is_partial_group_size(args[0], args[1]) => Some(args[1]),
            _ => None,
        }
    }

    /// The value of a load of at most one word from the arguments or the packet.
    pub(super) fn fold_launch_load(&mut self, load: Value, width: Width) -> Option<Value> {
        let (base, offset) = self.fixed_load(load)?;
        if base == Input::DispatchAddress && self.function.constant(self.arg(load, 0)) != Some(1) {
            // Any lane may read the packet, and a load by all of them is uniform.
            self.function[load].args[0] = self.boolean(true);
        }
        if offset % 4 + width.bytes() > 4 {
            return None;
        }
        let word = self.fixed_word(base, offset & !3)?;
        let shifted = self.with_constant(Op::ShrU, word, (offset % 4 * 8).into());
        Some(self.with_constant(Op::And, shifted, (1 << (8 * width.bytes())) - 1))
    }

    fn has_full_waves(&self) -> bool {
        let fills =
            |size: [u32; 3]| size.iter().product::<u32>() % self.function.facts.wave_size == 0;
        self.assumptions.full_waves || self.assumptions.workgroup_size.is_some_and(fills)
    }

    /// Where `load` reads, if that is a fixed place in the arguments or the packet.
    fn fixed_load(&self, load: Value) -> Option<(Input, u32)> {
        if !matches!(self.op(load), Op::Load(access) if matches!(access.space, Space::Global | Space::Flat))
        {
            return None;
        }
        let (base, offset) = self.function.split_offset(self.arg(load, 1));
        let (input, size) = match self.op(base) {
            Op::Input(input @ Input::KernargAddress) => {
                (input, self.function.facts.kernarg_size.into())
            }
            Op::Input(input @ Input::DispatchAddress) => (input, PACKET_SIZE),
            _ => return None,
        };
        (offset < size).then_some((input, offset as u32))
    }

    fn fixed_word(&mut self, base: Input, offset: u32) -> Option<Value> {
        if !offset.is_multiple_of(4) {
            return None;
        }
        if base == Input::KernargAddress {
            // A load may be widened past the last argument.
            let is_inside = offset < self.function.facts.kernarg_size;
            return Some(self.emit(
                if is_inside {
                    Op::Argument(offset)
                } else {
                    Op::Undef
                },
                Type::I32,
                &[],
            ));
        }
        let [x, y, z] = self.assumptions.workgroup_size?;
        let word = match offset.checked_sub(PACKET_WORKGROUP_SIZE)? {
            0 => x | y << 16,
            4 => z,
            _ => return None,
        };
        Some(self.constant(Type::I32, word.into()))
    }

    /// Code object v5 asks `workgroup id < count of full workgroups` to choose a size.
    fn is_full_group_test(&self, id: Value, count: Value) -> bool {
        let (Op::Input(Input::WorkgroupId(axis)), Op::Argument(offset)) =
            (self.op(id), self.op(count))
        else {
            return false;
        };
        self.assumptions.workgroup_size.is_some()
            && self.function.facts.hidden_group_size[0].map(|size| size + 4 * u32::from(axis))
                == Some(offset + BLOCK_COUNTS_SIZE)
    }

    /// Code object v4 computes `min(grid size - workgroup id * size, size)`.
    fn is_partial_group_size(&self, left: Value, size: Value) -> bool {
        let matches = || {
            let [grid, done] = self.operands(left, Op::Sub)?;
            let size = self.function.constant(size)?;
            let (id, factor) = match self.op(done) {
                Op::Mul => (
                    self.arg(done, 0),
                    self.function.constant(self.arg(done, 1))?,
                ),
                Op::Shl => (
                    self.arg(done, 0),
                    1 << (self.function.constant(self.arg(done, 1))? % 32),
                ),
                _ => (done, 1),
            };
            let Op::Input(Input::WorkgroupId(axis)) = self.op(id) else {
                return None;
            };
            let (load, skipped) = match self.op(grid) {
                Op::Word(index) => (self.arg(grid, 0), 4 * u32::from(index)),
                Op::Load(access) if access.width == Width::Words(1) => (grid, 0),
                _ => return None,
            };
            let (base, offset) = self.fixed_load(load)?;
            Some(
                (base, offset + skipped)
                    == (
                        Input::DispatchAddress,
                        PACKET_GRID_SIZE + 4 * u32::from(axis),
                    )
                    && factor == size
                    && u64::from(self.assumptions.workgroup_size?[usize::from(axis)]) == size,
            )
        };
        matches() == Some(true)
    }
}
