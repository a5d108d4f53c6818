//! Checks each indexed access to shared or private memory against the bounds of its own array.
//!
//! An instruction's base only suggests its array, as compilers fold constant indices into it. So an
//! access is wrong only if the instruction has also been inside that array, or if it starts exactly
//! there and lands in none.

use std::sync::Arc;

use ironstone_code_object::ArgumentKind;
use ironstone_translate::cpu::probe::{MAX_LANES, Probe};
use ironstone_translate::ir::Space;
use rustc_hash::FxHashSet;

use super::WaveOp;
use super::violations::{Doubt, Reporter, Violation};
use crate::Dispatch;
use crate::check::finding::Kind;
use crate::check::site::Event;
use crate::debug_info::variables::{Array, Variables};
use crate::per_kernel::PerKernel;

/// A base this close below an array is taken for that array with a negative index.
const MAX_UNDERSHOOT: u32 = 16;

/// The arrays of one launch.
pub(super) struct Arrays {
    shared: Vec<Array>,
    declared: Arc<Variables>,
}

/// The instructions, each with its base, that have been inside their arrays.
pub(super) type SeenInBounds = FxHashSet<(u32, u32)>;

impl Arrays {
    pub fn new(dispatch: Dispatch) -> Self {
        static KNOWN: PerKernel<Variables> = PerKernel::new();
        let kernel = dispatch.code.kernel();
        let declared = KNOWN.get(dispatch.code, || Variables::of(dispatch.object(), kernel));

        let pointers = (kernel.arguments.iter())
            .filter(|argument| argument.kind == ArgumentKind::DynamicSharedPointer);
        let mut starts: Vec<_> = pointers
            .map(|argument| (dispatch.argument(argument) as u32, argument.name.clone()))
            .collect();
        if starts.is_empty() {
            starts.push((kernel.group_segment_fixed_size, None));
        }
        starts.sort();
        let ends = starts.iter().skip(1).map(|next| next.0);
        let dynamic = (starts
            .iter()
            .cloned()
            .zip(ends.chain([dispatch.shared_size])))
        .map(|((start, name), end)| Array {
            range: start..end,
            name,
        })
        .filter(|array| !array.range.is_empty());
        Arrays {
            shared: declared.shared.iter().cloned().chain(dynamic).collect(),
            declared,
        }
    }

    fn of(&self, space: Space) -> &[Array] {
        match space {
            Space::Shared => &self.shared,
            _ => &self.declared.private,
        }
    }

    pub fn at(&self, space: Space, offset: u32) -> Option<&Array> {
        self.of(space).iter().find(|it| it.range.contains(&offset))
    }

    fn intended_by(&self, space: Space, base: u32) -> Option<&Array> {
        let is_just_above = |array: &&Array| array.range.start.wrapping_sub(base) <= MAX_UNDERSHOOT;
        (self.of(space).iter().find(is_just_above)).or_else(|| self.at(space, base))
    }

    /// Reports or taints the lanes that leave their array, and returns the others.
    pub fn check_bounds(
        &self,
        op: WaveOp,
        offsets: &[u32; MAX_LANES],
        probe: &mut Probe,
        seen_in_bounds: &mut SeenInBounds,
        reporter: &mut Reporter,
    ) -> u64 {
        let (site, base) = (op.site, probe.wide[0] as u32);
        let Some(Array { range, .. }) = self.intended_by(site.space, base) else {
            return op.lanes;
        };
        // A compiler may read the last bytes as a whole word.
        let length = match site.event {
            Event::Load => 4 * site.detail.checked_ilog2().unwrap_or(0) + 1,
            _ => site.bytes.into(),
        };
        let room = (range.end - range.start + 1).saturating_sub(length);
        let leaves = |lane: &usize| offsets[*lane].wrapping_sub(range.start) >= room;
        let leaving = (op.each_lane().filter(leaves)).fold(0, |mask, lane| mask | 1 << lane);
        if leaving != op.lanes {
            seen_in_bounds.insert((site.origin, base));
        }
        if leaving == 0 {
            return op.lanes;
        }
        let was_in_bounds = seen_in_bounds.contains(&(site.origin, base));
        let mut lanes = op.lanes;
        for lane in op.each_lane().filter(leaves) {
            let offset = offsets[lane];
            if !was_in_bounds && (base != range.start || self.at(site.space, offset).is_some()) {
                continue;
            }
            lanes &= !(1 << lane);
            // `k < N ? a[k] : b[k - N]` is one load, and an `if` of two such stores can become one.
            let is_in_next =
                (self.at(site.space, offset)).is_some_and(|it| it.range.start == range.end);
            let outside = Violation {
                doubt: match (is_in_next, site.event) {
                    (false, _) => Doubt::None,
                    (true, Event::Load) => Doubt::Always,
                    (true, _) => Doubt::IfMerged(site.origin),
                },
                array: Some(range.start),
                ..op.violation(Kind::OutOfBounds, lane, offset.into())
            };
            if site.event != Event::Load {
                reporter.report(outside);
                continue;
            }
            for word in (0..site.words()).filter(|&word| site.uses_word(word)) {
                if !range.contains(&offset.wrapping_add(4 * word as u32)) {
                    probe.rows[word][lane] = reporter.taint(outside);
                }
            }
        }
        lanes
    }
}
