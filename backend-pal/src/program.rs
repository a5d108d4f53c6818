//! Loaded code objects, and their kernels, which are translated when first launched.

use std::sync::Arc;

use ironstone_code_object::{CodeObject, LoadedImage};
use ironstone_compiler::{Cache, CacheKey};
use ironstone_core::{Address, Dispatch, Error, Result, WorkGroupInfo, print_assertion, threads};
use ironstone_translate::assertion::{self, Status};
use ironstone_translate::lift::{KernelCode, lift};
use ironstone_translate::spirv::{self, Launch, Shader, Target};
use parking_lot::{RwLock, RwLockUpgradableReadGuard};
use rustc_hash::FxHashMap;

use crate::gpu::{Gpu, expect_compilation};
use crate::pipeline::Pipeline;
use crate::queue::regions;
use crate::segment::Loader;

/// Dynamic shared memory is rounded up to this, so that similar launches share a shader.
const SHARED_GRANULE: u32 = 1024;

/// The alignment of pointer arguments that gives the fastest shader.
const BEST_ALIGNMENT: u32 = 16;

pub(crate) struct Program(Arc<Image>);

struct Image {
    gpu: Arc<Gpu>,
    loaded: LoadedImage<Loader>,
}

impl Program {
    pub fn load(loader: Loader, object: &CodeObject) -> Result<Self> {
        let gpu = loader.heaps.gpu.clone();
        let loaded = LoadedImage::load(loader, object, |_| None)?;
        Ok(Self(Arc::new(Image { gpu, loaded })))
    }
}

impl ironstone_core::Program for Program {
    fn kernel(&self, index: usize) -> Result<Box<dyn ironstone_core::Kernel>> {
        let metadata = self.0.loaded.code_object().kernel_by_index(index)?;
        Ok(Box::new(Kernel {
            image: self.0.clone(),
            identity: Arc::new(Identity {
                name: metadata.name.clone(),
                object: self.0.loaded.code_object().clone(),
                image_base: self.0.loaded.base(),
            }),
            metadata,
            pipelines: RwLock::default(),
        }))
    }

    fn variable(&self, name: &str) -> Result<Address> {
        let address = self.0.loaded.symbol_address(name);
        address.ok_or_else(|| Error::SymbolNotFound(name.into()))
    }
}

/// What it takes to explain a kernel's trap. It may outlive the kernel.
pub(crate) struct Identity {
    name: String,
    object: CodeObject,
    image_base: u64,
}

impl Identity {
    /// Prints the message of a failed assertion, if there is one.
    pub fn trapped(&self, status: &Status) -> crate::error::Error {
        print_assertion(|| assertion::message(status, &self.object, &self.name, self.image_base));
        crate::error::Error::Trap {
            kernel: self.name.clone(),
            code: status[0],
        }
    }
}

pub(crate) struct Kernel {
    image: Arc<Image>,
    identity: Arc<Identity>,
    metadata: Arc<ironstone_code_object::Kernel>,
    pipelines: RwLock<FxHashMap<Launch, Arc<Pipeline>>>,
}

impl ironstone_core::Kernel for Kernel {
    fn restrict(&self, info: &mut WorkGroupInfo) {
        info.max_size = info.max_size.min(self.gpu().adapter.max_work_group_size());
    }

    fn prepare(&self, dispatch: &Dispatch<'_>) -> Result<()> {
        let mut regions = regions(dispatch.grid, dispatch.work_group.map(u32::from));
        regions.try_for_each(|(_, active_size)| self.pipeline(dispatch, active_size).map(drop))
    }
}

impl Kernel {
    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.image.gpu
    }

    pub fn identity(&self) -> &Arc<Identity> {
        &self.identity
    }

    pub fn argument_alignment(&self) -> u64 {
        self.metadata.argument_alignment().into()
    }

    pub fn image_base(&self) -> u64 {
        self.image.loaded.base()
    }

    pub fn descriptor_address(&self) -> u64 {
        self.image.loaded.kernel_object(&self.metadata)
    }

    /// The pipeline for those workgroups of a dispatch that have `active_size` work-items.
    pub fn pipeline(&self, dispatch: &Dispatch, active_size: [u32; 3]) -> Result<Arc<Pipeline>> {
        let fixed = self.metadata.group_segment_fixed_size;
        let dynamic_shared_bytes = match dispatch.shared_memory_size {
            total if total <= fixed => 0,
            total => total.next_multiple_of(SHARED_GRANULE) - fixed,
        };
        let mut launch = Launch {
            workgroup_size: dispatch.work_group.map(u32::from),
            active_size,
            has_partial_groups: dispatch.has_partial_groups(),
            dynamic_shared_bytes,
            private_bytes: dispatch.private_size,
            pointer_alignment: BEST_ALIGNMENT,
        };
        let fastest = self.variant(&launch)?;
        launch.pointer_alignment = fastest.shader.pointer_alignment(dispatch.arguments);
        if launch.pointer_alignment == BEST_ALIGNMENT {
            return Ok(fastest);
        }
        self.variant(&launch)
    }

    fn variant(&self, launch: &Launch) -> Result<Arc<Pipeline>> {
        if let Some(pipeline) = self.pipelines.read().get(launch) {
            return Ok(pipeline.clone());
        }
        // One thread translates, while others can still launch the variants that exist.
        let pipelines = self.pipelines.upgradable_read();
        if let Some(pipeline) = pipelines.get(launch) {
            return Ok(pipeline.clone());
        }
        let _permit = expect_compilation(&self.gpu().adapter)?;
        let cache = Cache::global();
        let shader = self.shader(launch, cache)?;
        tracing::info!(
            "{} is lowered as {:?}, for {launch:?}",
            self.metadata.name,
            shader.lowering
        );
        let pipeline = Pipeline::new(self.gpu(), shader, cache);
        let pipeline = Arc::new(pipeline.map_err(|error| match error {
            crate::error::Error::Call { .. } => self.failure(error),
            error => error.into(),
        })?);
        RwLockUpgradableReadGuard::upgrade(pipelines).insert(*launch, pipeline.clone());
        Ok(pipeline)
    }

    fn shader(&self, launch: &Launch, cache: &Cache) -> Result<Shader> {
        let target = self.gpu().adapter.target();
        let object = self.image.loaded.code_object().content_hash();
        let request = (self.metadata.index, &target, launch);
        let request = rmp_serde::to_vec(&request).map_err(|error| self.failure(error))?;
        let key = CacheKey::new("spirv").with(object.as_bytes()).with(request);
        if let Some(shader) = (cache.get(&key)).and_then(|bytes| rmp_serde::from_slice(&bytes).ok())
        {
            // The cache does not keep the translator's reasons.
            if tracing::enabled!(target: "ironstone_translate", tracing::Level::INFO) {
                self.translate(&target, launch)?;
            }
            return Ok(shader);
        }
        let shader = self.translate(&target, launch)?;
        if let Ok(bytes) = rmp_serde::to_vec(&shader) {
            cache.put(&key, &bytes);
        }
        Ok(shader)
    }

    fn translate(&self, target: &Target, launch: &Launch) -> Result<Shader> {
        let translate = || {
            let code = KernelCode::new(self.image.loaded.code_object(), &self.metadata.name);
            let function = code.and_then(|code| lift(&code));
            let function = function.map_err(|error| self.failure(error))?;
            spirv::translate(function, target, launch).map_err(|error| self.failure(error))
        };
        threads::isolate(translate).map_err(|error| match error {
            Error::Internal(_) => self.failure(error),
            error => error,
        })?
    }

    fn failure(&self, reason: impl ToString) -> Error {
        Error::Translation {
            kernel: self.metadata.name.clone(),
            reason: reason.to_string(),
        }
    }
}
