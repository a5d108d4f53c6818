//! Devices: where programs, buffers and streams come from.

use std::fmt;
use std::sync::{Arc, Weak};

use bytemuck::Pod;
use ironstone_code_object::FatBinary;
use ironstone_compiler::ProgramBinary;
use ironstone_core::{self as runtime, Context, Module, Operation, Priority};
use parking_lot::Mutex;

use crate::select::numbered;
use crate::{
    Backend, Buffer, DeviceInfo, Error, Program, Result, Selector, Source, Stream, environment,
};

/// A GPU, or the CPU in the place of one.
///
/// Clones are cheap. They, and every other handle to the same device and ISA, compare equal and
/// share its buffers and programs.
///
/// ```
/// for device in ironstone::Device::all() {
///     println!("{}: {} as {}", device.selector(), device.info().name, device.info().isa());
/// }
/// ```
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    selector: Selector,
    context: Arc<Context>,
    /// Streams for blocking transfers. Each is lent to one thread at a time.
    idle_streams: Mutex<Vec<runtime::Stream>>,
}

impl Device {
    /// The device that `IRONSTONE_DEVICE` and `IRONSTONE_ISA` select, as for a HIP program.
    /// Without them it is an AMD GPU, or else a hardware Vulkan GPU, or else the CPU.
    pub fn best() -> Result<Self> {
        Self::first(Selector::from_environment()?, environment::isa().as_deref())
    }

    /// The first device that a [`Selector`] names, such as `"cpu"` or `"vulkan:1"`.
    pub fn open(selector: &str) -> Result<Self> {
        Self::first(selector.parse()?, None)
    }

    /// The first selected device that runs `isa`. It builds and loads code for that ISA alone.
    ///
    /// ```
    /// let device = ironstone::Device::open_as("null", "gfx90a")?;
    /// assert_eq!(device.info().wave_size, 64);
    /// # Ok::<(), ironstone::Error>(())
    /// ```
    pub fn open_as(selector: &str, isa: &str) -> Result<Self> {
        Self::first(selector.parse()?, Some(isa))
    }

    /// Every device that runs code. [`open`](Self::open) says why a backend has none.
    pub fn all() -> Vec<Self> {
        if environment::start().is_err() {
            return Vec::new();
        }
        let backends = Backend::all().filter(|&backend| backend != Backend::Null);
        backends
            .flat_map(|backend| numbered(backend, backend.devices().unwrap_or_default()))
            .map(|(selector, device)| Self::share(selector, Context::new(device)))
            .collect()
    }

    fn first(selector: Selector, isa: Option<&str>) -> Result<Self> {
        environment::start()?;
        let (selector, context) = selector.find(isa)?.swap_remove(0);
        Ok(Self::share(selector, context))
    }

    /// The handle that the device already has, or else a new one for `context`.
    fn share(selector: Selector, context: Arc<Context>) -> Self {
        static OPEN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        open.retain(|shared| shared.strong_count() > 0);
        let known = open.iter().filter_map(Weak::upgrade).find(|shared| {
            shared.selector == selector && shared.context.info().isas == context.info().isas
        });
        Self(known.unwrap_or_else(|| {
            let shared = Arc::new(Shared {
                selector,
                context,
                idle_streams: Mutex::default(),
            });
            open.push(Arc::downgrade(&shared));
            shared
        }))
    }

    /// The selector that names this device alone.
    pub fn selector(&self) -> Selector {
        self.0.selector
    }

    /// Its name, limits and features, and how it differs from AMD hardware.
    pub fn info(&self) -> &DeviceInfo {
        self.0.context.info()
    }

    /// Bytes of its memory that are still free.
    pub fn available_memory(&self) -> u64 {
        self.0.context.available_memory()
    }

    /// Compiles `source` for this device, or takes the result from the disk cache, and loads it.
    ///
    /// This needs a compiler: ROCm's, or the one that `ironstone setup` fetches.
    pub fn build(&self, source: &Source) -> Result<Program> {
        let output = source.build_for(self.info())?;
        self.program(&runtime::CodeObject::parse(output.bytes)?, output.log)
    }

    /// Loads a code object, an offload bundle or a stored OpenCL program binary.
    ///
    /// These come from [`Source::compile`], `ironstone compile` or `hipcc --genco`. Of a bundle,
    /// the code that suits the device best is taken.
    pub fn load(&self, binary: &[u8]) -> Result<Program> {
        let bytes = binary.to_vec().into();
        let binary = FatBinary::parse(ProgramBinary::executable_in(&bytes).unwrap_or(bytes))?;
        self.program(&Module::best_code(self.context(), &binary)?, String::new())
    }

    fn program(&self, object: &runtime::CodeObject, log: String) -> Result<Program> {
        if Module::runs_on_load(object) {
            return Err(Error::NotSupported(
                "constructors of global variables, which would run outside an `unsafe` launch; \
                 set the variables from a kernel"
                    .into(),
            ));
        }
        Ok(Program::new(
            self,
            Module::load(self.context(), object)?,
            log,
        ))
    }

    /// A buffer that holds a copy of `values`.
    pub fn buffer<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = Buffer::uninitialised(self, values.len())?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    /// A buffer of `len` elements whose bytes are all zero.
    pub fn zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = Buffer::uninitialised(self, len)?;
        let fill = runtime::Fill::linear(buffer.address(), buffer.size(), &[0])?;
        // SAFETY: the fill names only the new buffer.
        unsafe { self.run(&fill.into()) }?;
        Ok(buffer)
    }

    /// A new queue of commands.
    pub fn stream(&self) -> Result<Stream> {
        let inner = runtime::Stream::new(self.context(), Priority::Normal)?;
        Ok(Stream::new(self, inner))
    }

    /// Waits for the commands of all its streams, and returns the first error among them.
    pub fn synchronize(&self) -> Result<()> {
        self.0.context.synchronize()
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    /// Runs `operation` apart from every [`Stream`], and waits for it.
    ///
    /// # Safety
    /// The memory that it names is valid, and nothing else uses what it writes.
    pub(crate) unsafe fn run(&self, operation: &Operation) -> Result<()> {
        let idle = self.0.idle_streams.lock().pop();
        let stream = idle.map_or_else(
            || runtime::Stream::new(self.context(), Priority::Normal),
            Ok,
        )?;
        // SAFETY: the caller's promise, for as long as this call lasts.
        unsafe { stream.run(operation) }?;
        self.0.idle_streams.lock().push(stream);
        Ok(())
    }

    /// Fails unless `owner`, the device of a `thing`, is this one.
    #[inline]
    pub(crate) fn check_owns(&self, thing: &str, owner: &Self) -> Result<()> {
        if self == owner {
            return Ok(());
        }
        Err(Error::InvalidValue(format!(
            "the {thing} belongs to {owner:?}, and the stream to {self:?}"
        )))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.selector(), self.info().isas.join(" "))
    }
}
