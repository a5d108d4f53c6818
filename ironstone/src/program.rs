//! Loaded programs and their kernels.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use cpp_demangle::{DemangleOptions, Symbol};
use ironstone_core::{Address, Function, Module, Transfer};

use crate::argument::Parameter;
use crate::{Device, Error, Result, WorkGroupInfo};

/// Code on a device, with its own copy of the global variables.
///
/// It stays loaded for as long as it or one of its kernels lives, or runs.
pub struct Program {
    device: Device,
    module: Module,
    log: String,
}

impl Program {
    pub(crate) fn new(device: &Device, module: Module, log: String) -> Self {
        Self {
            device: device.clone(),
            module,
            log,
        }
    }

    /// The kernel of this name.
    ///
    /// A C++ kernel is found by its mangled name, or as the source spells it: `"scale"`,
    /// `"blas::scale<float>"`.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let function = match self.module.function(name) {
            Err(Error::SymbolNotFound(_)) => self.module.function(self.mangle(name)?),
            found => found,
        }?;
        let arguments = &function.metadata().arguments;
        Ok(Kernel {
            device: self.device.clone(),
            parameters: arguments.iter().map(Parameter::new).collect(),
            function,
        })
    }

    fn mangle(&self, name: &str) -> Result<&str> {
        let options = DemangleOptions::new().no_params().no_return_type();
        let matches = |mangled: &&str| {
            let plain = Symbol::new(*mangled).map(|symbol| symbol.demangle_with_options(&options));
            mangled.starts_with("_Z") && matches!(plain, Ok(Ok(plain)) if plain == name)
        };
        match self.kernel_names().filter(matches).collect::<Vec<_>>()[..] {
            [] => Err(Error::SymbolNotFound(name.into())),
            [only] => Ok(only),
            ref several => Err(Error::InvalidValue(format!(
                "kernel `{name}` is overloaded: ask for one of {}",
                several.join(", ")
            ))),
        }
    }

    /// The linkage name of each kernel.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.module.code_object().kernel_names()
    }

    /// The compiler's warnings, if the program was built from source.
    pub fn build_log(&self) -> &str {
        &self.log
    }

    /// Reads a global variable, once the device has finished all its commands.
    pub fn variable<T: Pod>(&self, name: &str) -> Result<T> {
        let mut value = T::zeroed();
        let host = (&raw mut value) as Address;
        let transfer = Transfer::linear(host, self.settled::<T>(name)?, size_of::<T>() as u64);
        // SAFETY: both ends have the size of a `T`, for which any bytes are valid.
        unsafe { self.device.run(&transfer.into()) }?;
        Ok(value)
    }

    /// Sets a global variable, once the device has finished all its commands.
    ///
    /// ```
    /// use ironstone::{Device, Source};
    ///
    /// let mut program = Device::best()?.build(&Source::hip("__constant__ float weights[2];"))?;
    /// program.set_variable("weights", &[0.25f32, 0.75])?;
    /// assert_eq!(program.variable::<[f32; 2]>("weights")?, [0.25, 0.75]);
    /// # Ok::<(), ironstone::Error>(())
    /// ```
    pub fn set_variable<T: Pod>(&mut self, name: &str, value: &T) -> Result<()> {
        let host = std::ptr::from_ref(value) as Address;
        let transfer = Transfer::linear(self.settled::<T>(name)?, host, size_of::<T>() as u64);
        // SAFETY: both ends have the size of a `T`.
        unsafe { self.device.run(&transfer.into()) }
    }

    /// The address of a variable of `T`'s size, which no queued kernel uses any more.
    fn settled<T>(&self, name: &str) -> Result<Address> {
        let (address, size) = self.module.variable(name)?;
        if size != size_of::<T>() as u64 {
            return Err(Error::InvalidValue(format!(
                "variable `{name}` has {size} bytes, and {} has {}",
                std::any::type_name::<T>(),
                size_of::<T>()
            )));
        }
        self.device.synchronize()?;
        Ok(address)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.module.code_object().target();
        write!(f, "Program({target} on {})", self.device.selector())
    }
}

/// An entry point of a [`Program`], for [`Stream::launch`](crate::Stream::launch).
#[derive(Clone)]
pub struct Kernel {
    pub(crate) device: Device,
    pub(crate) function: Arc<Function>,
    pub(crate) parameters: Arc<[Parameter]>,
}

impl Kernel {
    /// Its linkage name.
    pub fn name(&self) -> &str {
        &self.function.metadata().name
    }

    /// The registers and memory that it uses, and the workgroup sizes that it takes.
    pub fn info(&self) -> &WorkGroupInfo {
        self.function.work_group_info()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.name(), self.device.selector())
    }
}
