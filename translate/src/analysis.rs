//! Facts about a function. [`Context`](crate::Context) caches those that several passes share.

mod aliasing;
pub(crate) mod barrier_intervals;
mod bdd;
mod cfg;
mod control;
mod demand;
pub(crate) mod hazards;
mod independence;
mod known_bits;
mod lane_offsets;
mod linear_forms;
mod loops;
mod magnitudes;
mod mask_logic;
mod provenance;
mod skips;
pub(crate) mod slice;
mod spills;
mod taint;
pub(crate) mod trip_counts;
mod uniformity;

pub(crate) use aliasing::Aliasing;
pub(crate) use bdd::{Diagrams, Formula};
pub use cfg::Cfg;
pub use control::Control;
pub(crate) use independence::Independence;
pub use known_bits::KnownBits;
pub(crate) use lane_offsets::{LaneOffsets, lane_offsets};
pub use loops::{Loop, Loops};
pub use magnitudes::{Bound, Magnitudes};
pub(crate) use magnitudes::{least_beside_constant, tells_denormals};
pub(crate) use mask_logic::{MaskLogic, entry_exec};
pub(crate) use provenance::Root;
pub(crate) use spills::spill_cost;
pub(crate) use taint::tainted;
pub use uniformity::Uniformity;
