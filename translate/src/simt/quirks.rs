//! What drivers get wrong or do slowly, and a shader has to work around.

use serde::{Deserialize, Serialize};

/// The compiler that will read the generated code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Driver {
    /// Mesa's driver for CPUs.
    Lavapipe,
    Nvidia,
    /// One that shaders have not run on. It gets the workarounds that are cheap and keep results right.
    #[default]
    Other,
}

macro_rules! quirks {
    ($($(#[$doc:meta])+ $quirk:ident: $($driver:ident)|+,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Quirk {
            $($(#[$doc])+ $quirk,)+
        }

        impl Driver {
            pub fn has(self, quirk: Quirk) -> bool {
                match quirk {
                    $(Quirk::$quirk => matches!(self, $(Driver::$driver)|+),)+
                }
            }
        }
    };
}

quirks! {
    /// It runs a workgroup's subgroups one after another, and switches only at barriers.
    SerialSubgroups: Lavapipe,
    /// It takes any control barrier for the workgroup's. Its subgroups are in lockstep anyway.
    NoSubgroupBarriers: Lavapipe,
    /// It runs a short branch that no invocation takes, and masks a load there only if its address varies.
    UnmaskedUniformLoads: Lavapipe,
    /// It makes a loop of each vote or ballot, but one instruction of a shuffle.
    SlowBallots: Lavapipe,
    /// It spells out an atomic lane by lane, and compiles in time that grows with the square of the branches.
    SlowAtomics: Lavapipe,
    /// Each loop that it unrolls takes time that grows with the whole shader.
    SlowUnrolling: Lavapipe,
    /// Its accesses take any alignment, and tests of it would be most of its time to compile.
    AnyAlignment: Lavapipe,
    /// Its `exp2` is far from the rounded result.
    RoughExp2: Lavapipe,
    /// It rounds the product of two constants before it adds to it.
    UnfusedConstantFma: Lavapipe,
    /// It has no fused multiply-add of halves.
    UnfusedHalfFma: Lavapipe,
    /// It keeps the denormals of halves and rounds them to nearest, but has no controls that say so.
    NoHalfControls: Lavapipe,
    /// It has one mode for denormals: singles keep theirs in a shader that asks it of halves, and so do
    /// the sums and products of one that asks for `RoundingModeRTE`. Doubles always keep theirs.
    OneDenormalMode: Nvidia,
    /// Its multiply-add of singles flushes denormals in any mode.
    FlushingFma: Nvidia,
    /// It flushes the denormals of singles in a shader that asks for nothing, and has no control that says so.
    UnreportedFlushing: Nvidia | Lavapipe,
    /// Its square root of singles is an estimate, and so is its division without `RoundingModeRTE`.
    RoughSingleDivision: Nvidia | Other,
    /// Those of doubles are too, and it is not known that refining either gives the nearest result.
    RoughDivision: Other,
    /// Either zero may win its `min` and `max`.
    UnorderedZeros: Lavapipe | Other,
    /// It gives back a single unrounded from a narrowing to a half and a widening.
    DropsHalfRounding: Nvidia | Other,
    /// It gives zero for the swap of a 16-bit value's bytes.
    LosesByteSwaps: Nvidia | Other,
}
