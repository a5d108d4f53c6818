//! The CPU device, which also has RADV compile each kernel that it launches.
//!
//! With `RADV_FORCE_FAMILY` set, RADV has a device that compiles for that GPU and runs nothing.

use std::any::Any;
use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ironstone::Backend;
use ironstone_backend_pal::PipelineCompiler;
use ironstone_core::{
    Address, CodeObject, Command, Device, DeviceInfo, Features, Kernel, Memory, MemoryKind,
    Priority, Program, Result, Tick, VirtualGpu,
};

/// One of the CPU device's objects.
struct Beside<T>(T, Arc<PipelineCompiler>);

pub fn devices() -> Result<Vec<Arc<dyn Device>>> {
    let (cpu, compiler) = (Backend::Cpu.devices()?.remove(0), PipelineCompiler::new()?);
    let mut info = cpu.info().clone();
    info.features -= Features::HOST_REGISTER | Features::COOPERATIVE_LAUNCH;
    Ok(vec![Arc::new(Beside((cpu, info), Arc::new(compiler)))])
}

// SAFETY: each call is passed on to a device.
unsafe impl Device for Beside<(Arc<dyn Device>, DeviceInfo)> {
    fn info(&self) -> &DeviceInfo {
        &self.0.1
    }

    fn allocate(&self, size: u64, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        self.0.0.allocate(size, kind)
    }

    fn load(&self, object: &CodeObject) -> Result<Box<dyn Program>> {
        Ok(Box::new(Loaded(self.0.0.load(object)?, object.clone())))
    }

    fn create_virtual_gpu(&self, priority: Priority) -> Result<Box<dyn VirtualGpu>> {
        let queue = self.0.0.create_virtual_gpu(priority)?;
        Ok(Box::new(Beside(queue, self.1.clone())))
    }
}

struct Loaded(Box<dyn Program>, CodeObject);

impl Program for Loaded {
    fn kernel(&self, index: usize) -> Result<Box<dyn Kernel>> {
        Ok(Box::new(NamedKernel {
            on_cpu: self.0.kernel(index)?,
            object: self.1.clone(),
            name: self.1.kernel_by_index(index)?.name.clone(),
            compiled: Default::default(),
        }))
    }

    fn variable(&self, name: &str) -> Result<Address> {
        self.0.variable(name)
    }
}

struct NamedKernel {
    on_cpu: Box<dyn Kernel>,
    object: CodeObject,
    name: String,
    /// The workgroup sizes that RADV has seen.
    compiled: Mutex<HashSet<[u16; 3]>>,
}

impl Kernel for NamedKernel {}

impl VirtualGpu for Beside<Box<dyn VirtualGpu>> {
    unsafe fn submit(&self, command: &Command<'_>) -> Result<Tick> {
        let mut command = *command;
        if let Command::Dispatch(dispatch) = &mut command {
            let kernel: &NamedKernel = (dispatch.kernel as &dyn Any).downcast_ref().unwrap();
            if kernel.compiled.lock().unwrap().insert(dispatch.work_group) {
                self.1.compile(&kernel.object, &kernel.name, dispatch)?;
            }
            dispatch.kernel = &*kernel.on_cpu;
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.submit(&command) }
    }

    fn wait(&self, tick: Tick, timeout: Option<Duration>) -> Result<bool> {
        self.0.wait(tick, timeout)
    }

    fn timestamp(&self, slot: u32) -> Result<u64> {
        self.0.timestamp(slot)
    }
}
