//! What a backend implements, and how it joins Ironstone.
//!
//! A backend is five traits: a [`Device`] makes [`Memory`], loads a [`CodeObject`] as a
//! [`Program`] of [`Kernel`]s, and runs [`Command`]s in order on a [`VirtualGpu`]. The runtime
//! validates each request first, and keeps what a command uses alive until it has completed.
//!
//! [`register_backend!`](crate::register_backend) gives the backend a name, by which Rust, HIP and
//! OpenCL programs select it.
//!
//! A backend may match [`Command`] and the other enums here in full. Later releases ask more of a
//! backend only through new methods that have defaults.

use std::fmt;
use std::sync::Arc;

pub use ironstone_code_object::image::{
    Addressing, ChannelOrder, ChannelType, Filter, Format, Geometry, Layout as ImageLayout,
    LayoutError, Sampler,
};
pub use ironstone_code_object::{
    CodeObject, Error as LoadError, LoadedImage, LoaderContext, SegmentKind, TargetId,
};
pub use ironstone_core::image::{Describer, Translated};
pub use ironstone_core::{
    ALLOCATION_ALIGNMENT, Access, Address, Command, Device, Dispatch, Kernel, Link, Memory,
    MemoryKind, Pages, Priority, Program, SharingKey, Tick, VirtualGpu, VirtualMemory,
};
pub use ironstone_core::{Advice, Checker, Coherence, Migratable, Place};
use parking_lot::Mutex;

use crate::Result;

/// Adds a backend to every program that links the calling crate.
///
/// The name is a constant of lower-case letters, digits and `-`. The function lists the backend's
/// devices, or says why there are none. It is called only when the backend is selected or all
/// devices are listed: a registered backend is never the default.
///
/// ```
/// use std::sync::Arc;
/// use ironstone::{Backend, Device, Result, backend};
///
/// fn devices() -> Result<Vec<Arc<dyn backend::Device>>> {
///     Backend::Cpu.devices()
/// }
/// ironstone::register_backend!("mine", devices);
///
/// assert_eq!(Device::open("mine")?.selector().to_string(), "mine:0");
/// # Ok::<(), ironstone::Error>(())
/// ```
#[macro_export]
macro_rules! register_backend {
    ($name:expr, $devices:expr $(,)?) => {
        const _: () = {
            static REGISTRATION: $crate::backend::Registration =
                $crate::backend::Registration::new($name, $devices);

            #[used]
            #[unsafe(link_section = ".init_array")]
            static ON_LOAD: extern "C" fn() = {
                extern "C" fn register() {
                    REGISTRATION.register();
                }
                register
            };
        };
    };
}

pub(crate) static REGISTERED: Mutex<Vec<&Registration>> = Mutex::new(Vec::new());

type ListDevices = fn() -> Result<Vec<Arc<dyn Device>>>;

/// A backend that [`register_backend!`](crate::register_backend) added.
pub struct Registration {
    pub(crate) name: &'static str,
    pub(crate) devices: ListDevices,
}

impl Registration {
    /// The macro calls this in a constant, so a bad name fails the build.
    #[doc(hidden)]
    pub const fn new(name: &'static str, devices: ListDevices) -> Self {
        let mut rest = name.as_bytes();
        while let [b'a'..=b'z' | b'0'..=b'9' | b'-', tail @ ..] = rest {
            rest = tail;
        }
        assert!(
            rest.is_empty() && !name.is_empty(),
            "a backend's name is lower-case letters, digits and `-`"
        );
        Self { name, devices }
    }

    #[doc(hidden)]
    pub fn register(&'static self) {
        REGISTERED.lock().push(self);
    }
}

impl PartialEq for Registration {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Registration {}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
