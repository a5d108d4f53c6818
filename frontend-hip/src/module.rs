//! Modules that the application loads itself.

use std::ffi::c_uint;

use ironstone_code_object::Error::UnknownFormat;
use ironstone_code_object::{Extent, measure};
use ironstone_core::{Address, Error, FatBinary};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::abi::{Handle, In, Out, Table, Tag, Text, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::function::{self, FUNCTIONS};
use crate::memory::variable::ManagedVariable;

static MODULES: Table<Module> = Table::new(Tag::Module, Code::NotFound);

struct Module {
    device: &'static Device,
    loaded: ironstone_core::Module,
    managed: FxHashMap<String, ManagedVariable>,
    functions: Mutex<FxHashMap<String, Handle>>,
}

impl Drop for Module {
    fn drop(&mut self) {
        for &function in self.functions.get_mut().values() {
            let _ = FUNCTIONS.remove(function);
        }
    }
}

/// A bundle or a code object that is known only by its address. The bytes last as long as it does.
pub(crate) fn image_bytes(image: In<u8>) -> ironstone_code_object::Result<&'static [u8]> {
    let prefix = |length| image.bytes(length).or(Err(UnknownFormat));
    let mut length = 0;
    loop {
        match measure(prefix(length)?)? {
            Extent::Needs(more) => length = more,
            Extent::Total(total) => return prefix(total),
        }
    }
}

pub(crate) fn load_image(device: &Device, image: In<u8>) -> Result<ironstone_core::Module> {
    require(!image.is_null())?;
    // The module takes a copy, so nothing refers to the image after this call.
    load(device, image_bytes(image).and_then(FatBinary::parse))
}

fn load(
    device: &Device,
    binary: ironstone_code_object::Result<FatBinary>,
) -> Result<ironstone_core::Module> {
    let binary = binary.map_err(Error::from)?;
    // Choosing the device's ISA reads other binaries, so it waits until it matters.
    let isa = match binary.entries() {
        [_] => device.info().isa(),
        _ => device.presented_isa(),
    };
    let code = ironstone_core::Module::code_preferring(&device.context, &binary, isa)?;
    Ok(ironstone_core::Module::load(&device.context, &code)?)
}

fn publish(device: &'static Device, loaded: ironstone_core::Module) -> Result<Handle> {
    MODULES.insert(Module {
        device,
        managed: ManagedVariable::all_of(&loaded)?,
        loaded,
        functions: Mutex::default(),
    })
}

/// The address and size of a module's variable.
pub(crate) fn variable(module: Handle, name: &str) -> Result<(Address, u64)> {
    let module = MODULES.get(module).or(Err(Code::InvalidHandle))?;
    match module.managed.get(name) {
        Some(variable) => Ok(variable.range()),
        None => Ok(module.loaded.variable(name)?),
    }
}

pub(crate) fn reset(device: &Device) {
    MODULES
        .handles
        .remove_where(|module| module.device.is(device));
    function::reset(device);
}

api!(
    fn hipModuleLoad(module: Out<Handle>, path: Text) -> Result {
        let (path, device) = (path.to_path()?, Device::current()?);
        require(!module.is_null() && !path.as_os_str().is_empty())?;
        // Reading a device or a pipe might never end.
        let file = path.is_file().then(|| std::fs::read(path).ok()).flatten();
        let binary = FatBinary::parse(file.ok_or(Code::FileNotFound)?);
        module.write(publish(device, load(device, binary)?)?)
    }

    fn hipModuleLoadData(module: Out<Handle>, image: In<u8>) -> Result {
        let device = Device::current()?;
        module
            .check()?
            .write(publish(device, load_image(device, image)?)?)
    }

    /// The options are for a compiler, and the image is already machine code.
    fn hipModuleLoadDataEx(module: Out<Handle>, image: In<u8>, _options: c_uint) -> Result {
        hipModuleLoadData(module, image)
    }

    fn hipModuleGetFunctionCount(count: Out<c_uint>, module: Handle) -> Result {
        let module = MODULES.get(module).or(Err(Code::InvalidHandle))?;
        count.write(module.loaded.code_object().kernel_names().len() as c_uint)
    }

    fn hipModuleUnload(module: Handle) -> Result {
        if module == 0 {
            return Err(Code::InvalidHandle);
        }
        // SAFETY: HIP trusts the application's code.
        Ok(unsafe { MODULES.remove(module)?.loaded.destruct_globals() }?)
    }

    fn hipModuleGetFunction(function: Out<Handle>, module: Handle, name: Text) -> Result {
        let name = name.to_str()?;
        require(!function.is_null() && !name.is_empty())?;
        let module = MODULES.get(module).or(Err(Code::InvalidHandle))?;
        let mut functions = module.functions.lock();
        if !functions.contains_key(name) {
            // Libraries try each of their modules in turn, and go on only after this code.
            let found = module
                .loaded
                .function(name)
                .map_err(|error| match error.into() {
                    Code::InvalidImage => Code::NotFound,
                    code => code,
                });
            let handle = function::publish(found?)?;
            functions.insert(name.into(), handle);
        }
        function.write(functions[name])
    }

    fn hipModuleGetGlobal(
        address: Out<Address>,
        size: Out<u64>,
        module: Handle,
        name: Text,
    ) -> Result {
        let name = name.to_str()?;
        require(!name.is_empty())?;
        let variable = variable(module, name)?;
        address.write_if_wanted(variable.0);
        size.write_if_wanted(variable.1);
        Ok(())
    }
);
