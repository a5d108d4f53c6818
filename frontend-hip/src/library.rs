//! Libraries and their kernels. As in AMD's runtime, a library is a module that is loaded on the
//! current device when it is first used, and a `hipKernel_t` is a `hipFunction_t`.

use std::ffi::{c_char, c_int, c_uint};

use ironstone_core::{Address, Error, FatBinary};
use parking_lot::Mutex;

use crate::abi::{Handle, In, Out, Table, Tag, Text, require};
use crate::device::Device;
use crate::device_code;
use crate::error::{Code, Result};
use crate::function::{self, FUNCTIONS};
use crate::module;

static LIBRARIES: Table<Library> = Table::new(Tag::Library, Code::InvalidValue);

struct Library {
    binary: FatBinary,
    module: Mutex<Option<Handle>>,
}

fn add(library: Out<Handle>, image: Vec<u8>) -> Result {
    library.write(LIBRARIES.insert(Library {
        binary: FatBinary::parse(image).map_err(Error::from)?,
        module: Mutex::default(),
    })?)
}

/// A device's reset takes its modules, and a library outlives that.
fn module_of(handle: Handle) -> Result<Handle> {
    let library = LIBRARIES.get(handle)?;
    let mut module = library.module.lock();
    match module.filter(|&module| module::exists(module)) {
        Some(module) => Ok(module),
        None => {
            let device = Device::current()?;
            let loaded = device_code::load(device, Ok(library.binary.clone()))?;
            Ok(*module.insert(module::publish(device, loaded, Some(handle))?))
        }
    }
}

fn check_variable(address: Out<Address>, size: Out<u64>, library: Handle) -> Result<Handle> {
    require(!address.is_null() || !size.is_null())?;
    LIBRARIES.get(library).or(Err(Code::InvalidHandle))?;
    module_of(library)
}

fn check_kernel(kernel: Handle, ordinal: c_int) -> Result {
    require(kernel != 0)?;
    FUNCTIONS.get(kernel).and(Device::get(ordinal)).map(drop)
}

api!(
    /// The library's own options are promises that would only spare the copy.
    fn hipLibraryLoadData(
        library: Out<Handle>,
        image: In<u8>,
        _jit_options: In<c_int>,
        _jit_values: In<u64>,
        jit_option_count: c_uint,
    ) -> Result {
        require(!library.is_null() && !image.is_null() && jit_option_count == 0)?;
        add(
            library,
            device_code::image_bytes(image)
                .map_err(Error::from)?
                .to_vec(),
        )
    }

    fn hipLibraryLoadFromFile(
        library: Out<Handle>,
        path: Text,
        _jit_options: In<c_int>,
        _jit_values: In<u64>,
        jit_option_count: c_uint,
    ) -> Result {
        require(!library.is_null() && jit_option_count == 0)?;
        add(
            library,
            module::read_file(path.to_path()?).ok_or(Code::InvalidValue)?,
        )
    }

    fn hipLibraryUnload(library: Handle) -> Result {
        let library = LIBRARIES.remove(library).or(Err(Code::InvalidHandle))?;
        let module = library
            .module
            .lock()
            .filter(|&module| module::exists(module));
        module.map_or(Ok(()), module::hipModuleUnload)
    }

    fn hipLibraryGetModule(module: Out<Handle>, library: Handle) -> Result {
        module.check()?;
        LIBRARIES.get(library).or(Err(Code::InvalidHandle))?;
        module.write(module_of(library)?)
    }

    fn hipLibraryGetKernel(kernel: Out<Handle>, library: Handle, name: Text) -> Result {
        module::hipModuleGetFunction(kernel, module_of(library)?, name)
    }

    fn hipLibraryGetKernelCount(count: Out<c_uint>, library: Handle) -> Result {
        module::hipModuleGetFunctionCount(count, module_of(library)?)
    }

    fn hipLibraryEnumerateKernels(kernels: Out<Handle>, room: c_uint, library: Handle) -> Result {
        module::hipModuleEnumerateFunctions(kernels, room, module_of(library)?)
    }

    fn hipLibraryGetGlobal(
        address: Out<Address>,
        size: Out<u64>,
        library: Handle,
        name: Text,
    ) -> Result {
        module::hipModuleGetGlobal(address, size, check_variable(address, size, library)?, name)
    }

    fn hipLibraryGetManaged(
        address: Out<Address>,
        size: Out<u64>,
        library: Handle,
        name: Text,
    ) -> Result {
        let module = check_variable(address, size, library)?;
        require(!name.to_str()?.is_empty())?;
        match module::is_managed(module, name.to_str()?) {
            true => module::hipModuleGetGlobal(address, size, module, name),
            false => Err(Code::NotFound),
        }
    }

    fn hipKernelGetLibrary(library: Out<Handle>, kernel: Handle) -> Result {
        require(!library.is_null() && kernel != 0)?;
        library.write(FUNCTIONS.get(kernel)?.library.ok_or(Code::InvalidHandle)?)
    }

    /// The name lives as long as the library.
    fn hipKernelGetName(name: Out<*const c_char>, kernel: Handle) -> Result {
        require(!name.is_null() && kernel != 0)?;
        name.write(FUNCTIONS.get(kernel)?.name.as_ptr())
    }

    fn hipKernelGetFunction(function: Out<Handle>, kernel: Handle) -> Result {
        require(!function.is_null() && kernel != 0)?;
        FUNCTIONS.get(kernel).and_then(|_| function.write(kernel))
    }

    fn hipKernelGetParamInfo(
        kernel: Handle,
        index: usize,
        offset: Out<u64>,
        size: Out<u64>,
    ) -> Result {
        require(kernel != 0)?;
        let named = FUNCTIONS.get(kernel).or(Err(Code::InvalidDeviceFunction))?;
        let arguments = &named.function.metadata().arguments;
        let argument = arguments.get(index).ok_or(Code::InvalidValue)?;
        offset.write(argument.offset.into())?;
        size.write_if_wanted(argument.size.into());
        Ok(())
    }

    fn hipKernelGetAttribute(
        value: Out<c_int>,
        name: c_int,
        kernel: Handle,
        ordinal: c_int,
    ) -> Result {
        value
            .check()
            .and(FUNCTIONS.get(kernel))
            .and(Device::get(ordinal))?;
        function::hipFuncGetAttribute(value, name, kernel)
    }

    fn hipKernelSetAttribute(name: c_int, value: c_int, kernel: Handle, ordinal: c_int) -> Result {
        check_kernel(kernel, ordinal)?;
        function::check_setting(kernel, name, value)
    }

    fn hipKernelSetAttributeForDevice(
        kernel: Handle,
        name: c_int,
        value: c_int,
        ordinal: c_int,
    ) -> Result {
        hipKernelSetAttribute(name, value, kernel, ordinal)
    }

    fn hipKernelSetCacheConfig(kernel: Handle, preference: c_uint, ordinal: c_int) -> Result {
        check_kernel(kernel, ordinal)?;
        function::hipFuncSetCacheConfig(kernel, preference)
    }
);
