//! Facts about a function. [`Context`](crate::Context) caches those that several passes share.

mod bdd;
mod cfg;
pub(crate) mod hazards;
mod known_bits;
mod loops;
mod magnitudes;
mod mask_logic;
mod taint;
pub(crate) mod trip_counts;
mod uniformity;
mod waiting;

pub(crate) use bdd::{Diagrams, Formula};
pub use cfg::Cfg;
pub use known_bits::KnownBits;
pub use loops::{Loop, Loops};
pub use magnitudes::{Bound, Magnitudes};
pub(crate) use magnitudes::{least_beside_constant, tells_denormals};
pub(crate) use mask_logic::{MaskLogic, entry_exec};
pub(crate) use taint::tainted;
pub use uniformity::Uniformity;
pub use waiting::{polling_loops, waiting_loops};
