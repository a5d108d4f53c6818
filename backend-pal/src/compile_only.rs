//! Compiles kernels with a GPU's driver, and runs nothing.

use std::sync::Arc;

use ironstone_backend_gpu::{failure, launch_of, regions, translate};
use ironstone_code_object::CodeObject;
use ironstone_compiler::Cache;
use ironstone_core::{Dispatch, Result};
use ironstone_translate::lift::KernelCode;

use crate::discover::{self, Search};
use crate::gpu::Gpu;
use crate::memory::address_bias;
use crate::pipeline::Pipeline;

/// Where RADV's addresses start.
const HIGH_ADDRESS: u64 = 0xffff_8001_0000_0000;

/// The best hardware driver's compiler, for tests. It allocates no device memory, so RADV serves
/// with no GPU, under `RADV_FORCE_FAMILY`.
pub struct PipelineCompiler(Arc<Gpu>);

impl PipelineCompiler {
    /// Opens the driver.
    pub fn new() -> Result<Self> {
        let adapter = discover::adapters(&discover::loaders(), Search::Hardware)?.remove(0);
        let gpu = Gpu::new(Arc::new(adapter))?;
        gpu.address_bias
            .get_or_init(|| address_bias(HIGH_ADDRESS, 0));
        Ok(Self(Arc::new(gpu)))
    }

    /// Makes the pipelines that the kernel called `name` needs for `dispatch`.
    pub fn compile(&self, object: &CodeObject, name: &str, dispatch: &Dispatch<'_>) -> Result<()> {
        let code = KernelCode::new(object, name).map_err(|error| failure(name, error))?;
        for (_, active_size) in regions(dispatch.grid, dispatch.work_group.map(u32::from)) {
            let launch = launch_of(&code, dispatch, active_size);
            let (shader, _) =
                translate("spirv", &code, &self.0.target(), &launch, Cache::global())?;
            Pipeline::new(&self.0, shader, &Cache::disabled())?;
        }
        Ok(())
    }
}
