//! Loaded code objects, and their kernels, which are translated when first launched.

use std::sync::Arc;

use ironstone_code_object::{CodeObject, LoadedImage};
use ironstone_compiler::{Cache, CacheKey};
use ironstone_core::messages::Notice;
use ironstone_core::{Address, Dispatch, Error, Result, WorkGroupInfo, threads};
use ironstone_translate::ir::SHARED_GRANULE;
use ironstone_translate::lift::KernelCode;
use ironstone_translate::link::Image;
use ironstone_translate::spirv::{Launch, Shader, Target};
use ironstone_translate::{Arguments, Mode, Notes};
use parking_lot::{Mutex, RwLock, RwLockUpgradableReadGuard};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::gpu::{Gpu, expect_compilation};
use crate::memory::Heaps;
use crate::pipeline::Pipeline;
use crate::queue::{Groups, regions};
use crate::segment::Loader;

/// The alignment of pointer arguments that gives the fastest shader.
const BEST_ALIGNMENT: u32 = 16;

pub(crate) struct Program(Arc<Loaded>);

struct Loaded {
    heaps: Arc<Heaps>,
    memory: LoadedImage<Loader>,
    image: Arc<Image>,
}

impl Program {
    pub fn load(loader: Loader, object: &CodeObject) -> Result<Self> {
        let heaps = loader.heaps.clone();
        let memory = LoadedImage::load(loader, object, |_| None)?;
        let image = Image::new(object.clone(), memory.base());
        heaps.gpu.images.insert(&image);
        Ok(Self(Arc::new(Loaded {
            heaps,
            memory,
            image,
        })))
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.heaps.gpu.images.remove(&self.image);
    }
}

impl ironstone_core::Program for Program {
    fn kernel(&self, index: usize) -> Result<Box<dyn ironstone_core::Kernel>> {
        let name = &self.0.image.object.kernel_by_index(index)?.name;
        let code = KernelCode::loaded(&self.0.image, name).map_err(|error| failure(name, error))?;
        Ok(Box::new(Kernel {
            loaded: self.0.clone(),
            code: Arc::new(code),
            pipelines: Pipelines::default(),
            linked_pipelines: Mutex::default(),
        }))
    }

    fn variable(&self, name: &str) -> Result<Address> {
        let address = self.0.memory.symbol_address(name);
        address.ok_or_else(|| Error::SymbolNotFound(name.into()))
    }
}

type Pipelines = RwLock<FxHashMap<Launch, Arc<Pipeline>>>;

/// Each part of a grid whose workgroups have one size, with its pipeline.
pub(crate) type Regions = SmallVec<[(Groups, Arc<Pipeline>); 2]>;

pub(crate) struct Kernel {
    loaded: Arc<Loaded>,
    code: Arc<KernelCode>,
    pipelines: Pipelines,
    /// Those that also hold functions of other code objects, by the code's fingerprint.
    linked_pipelines: Mutex<FxHashMap<Vec<u8>, Arc<Pipelines>>>,
}

impl ironstone_core::Kernel for Kernel {
    fn restrict(&self, info: &mut WorkGroupInfo) {
        info.max_size = info.max_size.min(self.gpu().adapter.max_work_group_size());
    }

    fn prepare(&self, dispatch: &Dispatch<'_>) -> Result<()> {
        self.pipelines_for(dispatch).map(drop)
    }
}

impl Kernel {
    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.loaded.heaps.gpu
    }

    pub fn code(&self) -> &Arc<KernelCode> {
        &self.code
    }

    pub fn descriptor_address(&self) -> u64 {
        self.loaded.memory.kernel_object(self.code.kernel())
    }

    /// The pipelines of a dispatch, and their code if that is linked with other code objects.
    pub fn pipelines_for(&self, dispatch: &Dispatch) -> Result<(Regions, Option<Arc<KernelCode>>)> {
        let regions_of = |code, pipelines| -> Result<Regions> {
            let pipeline = |size| self.pipeline(code, pipelines, dispatch, size);
            regions(dispatch.grid, dispatch.work_group.map(u32::from))
                .map(|(groups, active_size)| Ok((groups, pipeline(active_size)?)))
                .collect()
        };
        let alone = regions_of(&self.code, &self.pipelines)?;
        let calls_out = alone.iter().any(|(_, it)| it.shader.calls_through_pointers);
        let Some(linked) = calls_out
            .then(|| self.gpu().images.link(&self.code))
            .flatten()
        else {
            return Ok((alone, None));
        };
        let fingerprint = linked.fingerprint();
        let pipelines = Arc::clone(self.linked_pipelines.lock().entry(fingerprint).or_default());
        Ok((regions_of(&linked, &pipelines)?, Some(linked.into())))
    }

    /// The pipeline for those workgroups of a dispatch that have `active_size` work-items.
    fn pipeline(
        &self,
        code: &KernelCode,
        pipelines: &Pipelines,
        dispatch: &Dispatch,
        active_size: [u32; 3],
    ) -> Result<Arc<Pipeline>> {
        let launch = launch_of(code, dispatch, active_size);
        let launch_if = |is_conditional| Launch {
            is_conditional,
            ..launch
        };
        let arguments = Arguments {
            bytes: dispatch.arguments,
            image_base: self.loaded.memory.base(),
            allocation_of: &|address| self.loaded.heaps.start_of(address),
        };
        let (launch, fastest) = arguments.choose(
            |it| Some((launch_if(it), pipelines.read().get(&launch_if(it))?.clone())),
            |it| {
                Ok::<_, Error>((
                    launch_if(it),
                    self.variant(code, pipelines, &launch_if(it))?,
                ))
            },
            |(_, pipeline)| &pipeline.preconditions,
        )?;
        // The preconditions do not depend on the alignment.
        match fastest.shader.pointer_alignment(dispatch.arguments) {
            BEST_ALIGNMENT => Ok(fastest),
            pointer_alignment => self.variant(
                code,
                pipelines,
                &Launch {
                    pointer_alignment,
                    ..launch
                },
            ),
        }
    }

    fn variant(
        &self,
        code: &KernelCode,
        pipelines: &Pipelines,
        launch: &Launch,
    ) -> Result<Arc<Pipeline>> {
        if let Some(pipeline) = pipelines.read().get(launch) {
            return Ok(pipeline.clone());
        }
        // One thread translates, while others can still launch the variants that exist.
        let pipelines = pipelines.upgradable_read();
        if let Some(pipeline) = pipelines.get(launch) {
            return Ok(pipeline.clone());
        }
        let _permit = expect_compilation(&self.gpu().adapter)?;
        let (name, cache) = (&code.kernel().name, Cache::global());
        let notice = Notice::of_kernel(name, "Vulkan");
        let (shader, notes) = shader(code, &self.gpu().target(), launch, cache)?;
        notes.log_remarks();
        let pipeline = Pipeline::new(self.gpu(), shader, cache);
        drop(notice);
        let mut pipeline = pipeline.map_err(|error| match error {
            crate::error::Error::Call { .. } => failure(name, error),
            error => error.into(),
        })?;
        pipeline.preconditions = notes.preconditions;
        let pipeline = Arc::new(pipeline);
        RwLockUpgradableReadGuard::upgrade(pipelines).insert(*launch, pipeline.clone());
        Ok(pipeline)
    }
}

/// What the shader is specialised for, if the dispatch's pointers are well aligned and apart.
pub(crate) fn launch_of(code: &KernelCode, dispatch: &Dispatch, active_size: [u32; 3]) -> Launch {
    let fixed = code.kernel().group_segment_fixed_size;
    // Launches that get the same allocation share a shader.
    let dynamic_shared_bytes = match dispatch.shared_memory_size {
        total if total <= fixed => 0,
        total => total.next_multiple_of(SHARED_GRANULE) - fixed,
    };
    Launch {
        workgroup_size: dispatch.work_group.map(u32::from),
        active_size,
        has_partial_groups: dispatch.has_partial_groups(),
        dynamic_shared_bytes,
        private_bytes: dispatch.private_size,
        pointer_alignment: BEST_ALIGNMENT,
        is_conditional: true,
    }
}

pub(crate) fn shader(
    code: &KernelCode,
    target: &Target,
    launch: &Launch,
    cache: &Cache,
) -> Result<(Shader, Notes)> {
    let request = rmp_serde::to_vec(&(target, launch));
    let request = request.map_err(|error| failure(&code.kernel().name, error))?;
    let key = CacheKey::new("spirv")
        .with(code.fingerprint())
        .with(Mode::from_environment().fingerprint())
        .with(request);
    if let Some(shader) = (cache.get(&key)).and_then(|bytes| rmp_serde::from_slice(&bytes).ok()) {
        return Ok(shader);
    }
    let shader = translate(code, target, launch)?;
    if let Ok(bytes) = rmp_serde::to_vec(&shader) {
        cache.put(&key, &bytes);
    }
    Ok(shader)
}

fn translate(code: &KernelCode, target: &Target, launch: &Launch) -> Result<(Shader, Notes)> {
    let name = &code.kernel().name;
    let translate = || {
        let artifact =
            ironstone_translate::translate(code, target, launch, Mode::from_environment());
        let artifact = artifact.map_err(|error| failure(name, error))?;
        Ok((artifact.code, artifact.notes))
    };
    threads::isolate(translate).map_err(|error| match error {
        Error::Internal(_) => failure(name, error),
        error => error,
    })?
}

fn failure(kernel: &str, reason: impl ToString) -> Error {
    Error::Translation {
        kernel: kernel.to_owned(),
        reason: reason.to_string(),
    }
}
