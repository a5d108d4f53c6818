//! The device abstraction between Ironstone's frontends and its backends.
//!
//! A backend implements [`Device`], [`Memory`], [`Program`], [`Kernel`] and [`VirtualGpu`]. A
//! frontend wraps a device in a [`Context`], and works with [`Allocation`]s, [`Module`]s and their
//! [`Function`]s, [`Stream`]s of [`Operation`]s, and [`Event`]s. Everything is validated here, once.

mod backend;
mod context;
pub mod crowding;
mod error;
mod event;
mod graph;
mod handles;
pub mod image;
mod in_flight;
mod info;
mod launch;
mod memory;
pub mod memory_file;
pub mod messages;
mod module;
mod pool;
mod process;
mod queue;
mod services;
mod stream;
mod sync;
pub mod threads;
pub mod trace;
mod transfer;
mod virtual_memory;

pub use backend::{
    ALLOCATION_ALIGNMENT, Access, Address, Command, Device, Dispatch, Kernel, Link, Memory,
    MemoryKind, Pages, Priority, Program, SharingKey, Tick, VirtualGpu, VirtualMemory,
};
pub use backend::{Advice, Checker, Coherence, Migratable, Place};
pub use context::{Context, Limit};
pub use error::{Error, Result};
pub use event::{Event, Status, Times};
pub use graph::heap::{Chunk, Heap, Placement};
pub use graph::replay::Launches;
pub use graph::schedule::{Action, Progress, Schedule, Scheduler, Task};
pub use graph::{Graph, NodeId};
pub use handles::Handles;
pub use info::{DeviceInfo, DeviceKind, Features, PciAddress, WorkGroupInfo};
pub use ironstone_code_object::{CodeObject, FatBinary, LoaderContext};
pub use launch::{Grid, Launch, has_partial_groups};
pub use memory::{Allocation, Origin, Span};
pub use module::{Function, Module, demangle, dump_loaded};
pub use pool::{FreeMark, Gauge, Pool, PoolAttributes};
pub use process::{check_process, drain_first_at_exit, exit_has_begun, is_exiting, now};
pub use services::print_assertion;
pub use stream::{Operation, Record, Stream};
pub use transfer::{Fill, Region, Transfer};
pub use virtual_memory::{PhysicalMemory, Reservation};
