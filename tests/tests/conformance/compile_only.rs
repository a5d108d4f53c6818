//! The CPU device, which also has a GPU's compiler compile each kernel that it launches.

use std::any::Any;
use std::collections::HashSet;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ironstone::Backend;
use ironstone_backend_gpu::{failure, launch_of, translate};
use ironstone_backend_pal::PipelineCompiler;
use ironstone_compiler::Cache;
use ironstone_core::{
    Address, CodeObject, Command, Device, DeviceInfo, Dispatch, Features, Kernel, Memory,
    MemoryKind, Priority, Program, Result, Tick, VirtualGpu,
};
use ironstone_translate::lift::KernelCode;
use ironstone_translate::ptx;
use ironstone_xtask::process;
use ironstone_xtask::toolchain::Toolchain;

type Compiler = dyn Fn(&CodeObject, &str, &Dispatch<'_>) -> Result<()> + Send + Sync;

/// One of the CPU device's objects.
struct Beside<T>(T, Arc<Compiler>);

/// With `RADV_FORCE_FAMILY` set, RADV has a device that compiles for that GPU and runs nothing.
pub fn radv() -> Result<Vec<Arc<dyn Device>>> {
    let compiler = PipelineCompiler::new()?;
    beside(Arc::new(move |object, name, dispatch| {
        compiler.compile(object, name, dispatch)
    }))
}

pub fn ptxas() -> Result<Vec<Arc<dyn Device>>> {
    beside(Arc::new(|object, name, dispatch| {
        assemble(object, name, dispatch).map_err(|error| failure(name, format!("{error:#}")))
    }))
}

/// Kernels take the oldest GPU and a new one in turn, by their names.
fn assemble(object: &CodeObject, name: &str, dispatch: &Dispatch<'_>) -> anyhow::Result<()> {
    let is_odd = blake3::hash(name.as_bytes()).as_bytes()[0] % 2 == 1;
    let fits_turing = dispatch.shared_memory_size <= ptx::Target::TURING.max_shared_bytes;
    let target = if is_odd && fits_turing {
        ptx::Target::TURING
    } else {
        ptx::Target::HOPPER
    };
    let code = KernelCode::new(object, name)?;
    let mut launch = launch_of(&code, dispatch, dispatch.work_group.map(u32::from));
    launch.is_short = true;
    let (module, _) = translate("ptx", &code, &target, &launch, Cache::global())?;
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("kernel.ptx"), module.text)?;
    let mut ptxas = std::process::Command::new(Toolchain::locate()?.prefix().join("bin/ptxas"));
    ptxas.args([
        "-O0",
        "kernel.ptx",
        &format!("-arch=sm_{}", target.capability),
    ]);
    process::output(ptxas.current_dir(&folder)).map(drop)
}

fn beside(compiler: Arc<Compiler>) -> Result<Vec<Arc<dyn Device>>> {
    let cpu = Backend::Cpu.devices()?.remove(0);
    let mut info = cpu.info().clone();
    info.features -= Features::HOST_REGISTER | Features::COOPERATIVE_LAUNCH;
    Ok(vec![Arc::new(Beside((cpu, info), compiler))])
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
    /// The workgroup sizes that the compiler has seen.
    compiled: Mutex<HashSet<[u16; 3]>>,
}

impl Kernel for NamedKernel {}

impl VirtualGpu for Beside<Box<dyn VirtualGpu>> {
    unsafe fn submit(&self, command: &Command<'_>) -> Result<Tick> {
        let mut command = *command;
        if let Command::Dispatch(dispatch) = &mut command {
            let kernel: &NamedKernel = (dispatch.kernel as &dyn Any).downcast_ref().unwrap();
            if kernel.compiled.lock().unwrap().insert(dispatch.work_group) {
                self.1(&kernel.object, &kernel.name, dispatch)?;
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
