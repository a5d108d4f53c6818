//! Modules that the application loads itself.

use std::ffi::c_uint;
use std::path::Path;

use ironstone_core::{Address, FatBinary};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::abi::{Handle, In, Out, Table, Tag, Text, require};
use crate::device::Device;
use crate::device_code::{load, load_image};
use crate::error::{Code, Result};
use crate::function::{self, FUNCTIONS};
use crate::memory::variable::ManagedVariable;

static MODULES: Table<Module> = Table::new(Tag::Module, Code::NotFound);

struct Module {
    device: &'static Device,
    loaded: ironstone_core::Module,
    /// The library that it was loaded for.
    library: Option<Handle>,
    managed: FxHashMap<String, ManagedVariable>,
    functions: Mutex<FxHashMap<String, Handle>>,
}

impl Module {
    fn function(&self, name: &str) -> Result<Handle> {
        let mut functions = self.functions.lock();
        if !functions.contains_key(name) {
            // Libraries try each of their modules in turn, and go on only after this code.
            let found = self
                .loaded
                .function(name)
                .map_err(|error| match error.into() {
                    Code::InvalidImage => Code::NotFound,
                    code => code,
                });
            functions.insert(name.into(), function::publish(found?, self.library)?);
        }
        Ok(functions[name])
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        for &function in self.functions.get_mut().values() {
            let _ = FUNCTIONS.remove(function);
        }
    }
}

pub(crate) fn publish(
    device: &'static Device,
    loaded: ironstone_core::Module,
    library: Option<Handle>,
) -> Result<Handle> {
    MODULES.insert(Module {
        device,
        library,
        managed: ManagedVariable::all_of(&loaded)?,
        loaded,
        functions: Mutex::default(),
    })
}

pub(crate) fn exists(module: Handle) -> bool {
    MODULES.get(module).is_ok()
}

pub(crate) fn is_managed(module: Handle, name: &str) -> bool {
    MODULES
        .get(module)
        .is_ok_and(|it| it.managed.contains_key(name))
}

/// Reading a device or a pipe might never end.
pub(crate) fn read_file(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| std::fs::read(path).ok())?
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
        let binary = FatBinary::parse(read_file(path).ok_or(Code::FileNotFound)?);
        module.write(publish(device, load(device, binary)?, None)?)
    }

    fn hipModuleLoadData(module: Out<Handle>, image: In<u8>) -> Result {
        let device = Device::current()?;
        module
            .check()?
            .write(publish(device, load_image(device, image)?, None)?)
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
        function.write(module.function(name)?)
    }

    fn hipModuleEnumerateFunctions(functions: Out<Handle>, room: c_uint, module: Handle) -> Result {
        functions.check()?;
        let module = MODULES.get(module).or(Err(Code::InvalidHandle))?;
        let names = module
            .loaded
            .code_object()
            .kernel_names()
            .take(room as usize);
        functions.write_all(
            names
                .map(|name| module.function(name))
                .collect::<Result<Vec<_>>>()?,
        )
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
