//! Ironstone runs AMD GPU code on an AMD GPU, another vendor's GPU, or the CPU.
//!
//! ```
//! use ironstone::{Device, Grid, Source};
//!
//! const SAXPY: &str = "
//!     __global__ void saxpy(float a, const float *x, float *y, unsigned n) {
//!         unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
//!         if (i < n) y[i] += a * x[i];
//!     }";
//!
//! let device = Device::best()?;
//! let saxpy = device.build(&Source::hip(SAXPY))?.kernel("saxpy")?;
//! let x = device.buffer(&[1.0f32, 2.0, 3.0])?;
//! let mut y = device.buffer(&[10.0f32, 20.0, 30.0])?;
//!
//! let stream = device.stream()?;
//! // SAFETY: the kernel reads `x` and writes `y` below `n`, which is the length of both.
//! unsafe { stream.launch(&saxpy, Grid::covering([3], [64]), (2.0f32, &x, &mut y, 3u32)) }?;
//! assert_eq!(y.to_vec()?, [12.0, 24.0, 36.0]);
//! # Ok::<(), ironstone::Error>(())
//! ```
//!
//! A [`Device`] makes [`Program`]s, [`Buffer`]s and [`Stream`]s. Each frees itself when dropped,
//! and can be shared between threads. Only [`Stream::launch`] is `unsafe`, since a kernel is C.
//!
//! Commands run in the background, and [buffers order them](Buffer#ordering): none can be read,
//! overwritten or freed under a command that uses it, on any stream.
//!
//! # Cargo features
//!
//! All are on by default, and each builds alone. Other crates can add a [`backend`].
//!
//! | feature | devices |
//! | --- | --- |
//! | `roc` | `amd`: AMD GPUs, through ROCr. `cpu`: the host's processor. |
//! | `pal` | `vulkan`: GPUs of any vendor. |
//! | `null` | `null`: one for each AMD GPU, which builds programs and never runs them. |
//!
//! This crate is Ironstone's whole Rust interface. The `ironstone-*` crates are its
//! implementation, and any release may change them.

#![warn(missing_docs)]

mod argument;
pub mod backend;
mod buffer;
mod device;
mod environment;
mod grid;
mod program;
mod select;
mod source;
mod storage;
mod stream;

pub use argument::{Argument, Arguments, SharedMemory};
pub use buffer::Buffer;
#[doc(no_inline)]
pub use bytemuck::Pod;
pub use device::Device;
pub use grid::Grid;
pub use ironstone_core::{
    DeviceInfo, DeviceKind, Error, Features, PciAddress, Result, WorkGroupInfo,
};
pub use program::{Kernel, Program};
pub use select::{Backend, Selector};
pub use source::Source;
pub use stream::{Event, Stream};

// For Ironstone's own frontends and command.
#[doc(hidden)]
pub use environment::{contexts, new_contexts, selected_checker, start_logging};

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;
