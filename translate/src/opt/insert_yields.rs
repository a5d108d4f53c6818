//! Lets the other waves catch up before one overwrites shared memory that they may have yet to read.
//!
//! A load and a later store with no barrier between them are a race, but a GPU's waves advance together,
//! and so every wave's load comes first. Libraries rely on that. A target that runs each wave up to its
//! next barrier would have the first wave's store come before the second wave's load.

use super::Assumptions;
use super::hazards::{self, Effect, Footprint, Kind};
use super::known_bits::KnownBits;
use crate::ir::{Function, Op, Space, Uniformity, Value};

pub fn run(function: &mut Function, assumptions: &Assumptions) {
    let threads = assumptions.workgroup_size.map(|size| size.iter().product());
    let is_shared = |value: Value| function[value].op.space() == Some(Space::Shared);
    if threads.is_some_and(|threads: u32| threads <= function.facts.wave_size)
        || !function.values().any(is_shared)
    {
        return;
    }
    let known = KnownBits::new(function, assumptions);
    let uniformity = Uniformity::with_broadcast_loads(function);
    let effect = |function: &Function, value: Value| {
        let footprint = |kind, bytes: u32| {
            let address = function[value].args[1];
            let (base, offset) = match function.split_offset(address) {
                (base, offset) if known.of(base).max() + offset <= u32::MAX.into() => {
                    (known.of(base), offset)
                }
                _ => (known.of(address), 0),
            };
            Footprint {
                kind,
                buffers: 1,
                bytes: (base.ones + offset, base.max() + offset + u64::from(bytes)),
                own_place: (!uniformity.is_uniform(address)).then_some(address),
            }
        };
        match function[value].op {
            Op::Barrier => Effect::Orders,
            Op::Load(access) if access.space == Space::Shared => {
                Effect::Access(footprint(Kind::Load, access.width.bytes()))
            }
            Op::Store(access) if access.space == Space::Shared => {
                Effect::LastAccess(footprint(Kind::Store, access.width.bytes()))
            }
            _ => Effect::None,
        }
    };
    // Waves drift apart by more than an iteration, so no program can rely on their order across one.
    hazards::separate(function, Op::Yield, effect, |_, _, _| true);
}
