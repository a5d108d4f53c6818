//! Kernels, which are translated when first launched, and again for each other kind of launch.

use std::sync::Arc;

use ironstone_core::{Dispatch, Result, WorkGroupInfo};
use ironstone_translate::Arguments;
use ironstone_translate::ir::SHARED_GRANULE;
use ironstone_translate::lift::KernelCode;
use ironstone_translate::simt::{Launch, Misalignment};
use parking_lot::{Mutex, RwLock, RwLockUpgradableReadGuard};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::program::Loaded;
use crate::{Gpu, Groups, Variant, regions};

pub struct Kernel<G: Gpu> {
    loaded: Arc<Loaded<G>>,
    alone: Variants<G>,
    /// Those that also hold functions of other code objects, by the code's fingerprint.
    linked: Mutex<FxHashMap<Vec<u8>, Arc<Variants<G>>>>,
}

struct Variants<G: Gpu> {
    code: Arc<KernelCode>,
    built: RwLock<FxHashMap<Launch, Arc<G::Variant>>>,
    /// By the aligned launch: all that its arguments have lacked so far. It only grows, so few
    /// variants are built.
    misalignments: Mutex<FxHashMap<Launch, Misalignment>>,
}

/// A dispatch with its variants built: all that can be slow, or fail because of the kernel.
pub struct Plan<'a, G: Gpu> {
    pub dispatch: &'a Dispatch<'a>,
    pub kernel: &'a Kernel<G>,
    /// Each part of the grid whose workgroups have one size.
    pub regions: Regions<G>,
    linked: Option<Arc<KernelCode>>,
}

type Regions<G> = SmallVec<[(Groups, Arc<<G as Gpu>::Variant>); 2]>;

impl<G: Gpu> Plan<'_, G> {
    pub fn code(&self) -> &Arc<KernelCode> {
        self.linked.as_ref().unwrap_or(&self.kernel.alone.code)
    }
}

#[doc(hidden)]
impl<G: Gpu> ironstone_core::Kernel for Kernel<G> {
    fn restrict(&self, info: &mut WorkGroupInfo) {
        info.max_size = info.max_size.min(self.gpu().max_work_group_size());
    }

    fn prepare(&self, dispatch: &Dispatch<'_>) -> Result<()> {
        self.plan(dispatch).map(drop)
    }

    fn may_wait(&self, dispatch: &Dispatch<'_>) -> bool {
        let plan = self.plan(dispatch);
        plan.is_ok_and(|plan| plan.regions.iter().any(|(_, variant)| variant.may_wait()))
    }
}

impl<G: Gpu> Kernel<G> {
    pub(crate) fn new(loaded: Arc<Loaded<G>>, code: KernelCode) -> Self {
        Kernel {
            loaded,
            alone: Variants::new(Arc::new(code)),
            linked: Mutex::default(),
        }
    }

    pub fn gpu(&self) -> &Arc<G> {
        &self.loaded.gpu
    }

    pub(crate) fn descriptor_address(&self) -> u64 {
        self.loaded.memory.kernel_object(self.alone.code.kernel())
    }

    pub fn plan<'a>(&'a self, dispatch: &'a Dispatch<'a>) -> Result<Plan<'a, G>> {
        let mut plan = Plan {
            dispatch,
            kernel: self,
            regions: self.alone.for_grid(self.gpu(), dispatch)?,
            linked: None,
        };
        if (plan.regions.iter()).any(|(_, it)| it.selection().calls_through_pointers)
            && let Some(code) = self.gpu().images().link(&self.alone.code)
        {
            let (fingerprint, code) = (code.fingerprint(), Arc::new(code));
            let new = || Arc::new(Variants::new(code.clone()));
            let linked = Arc::clone(self.linked.lock().entry(fingerprint).or_insert_with(new));
            (plan.regions, plan.linked) = (linked.for_grid(self.gpu(), dispatch)?, Some(code));
        }
        Ok(plan)
    }
}

impl<G: Gpu> Variants<G> {
    fn new(code: Arc<KernelCode>) -> Self {
        Variants {
            code,
            built: RwLock::default(),
            misalignments: Mutex::default(),
        }
    }

    fn for_grid(&self, gpu: &Arc<G>, dispatch: &Dispatch) -> Result<Regions<G>> {
        let mut selected = Regions::<G>::new();
        for (groups, active_size) in regions(dispatch.grid, dispatch.work_group.map(u32::from)) {
            selected.push((groups, self.select(gpu, dispatch, active_size)?));
        }
        Ok(selected)
    }

    /// The variant for those workgroups of a dispatch that have `active_size` work-items.
    fn select(
        &self,
        gpu: &Arc<G>,
        dispatch: &Dispatch,
        active_size: [u32; 3],
    ) -> Result<Arc<G::Variant>> {
        let best = Launch {
            resident_workgroups: gpu.resident_work_groups(dispatch),
            is_short: gpu.is_short(dispatch),
            ..launch_of(&self.code, dispatch, active_size)
        };
        let launch_if = |is_conditional| Launch {
            is_conditional,
            ..best
        };
        let arguments = Arguments {
            bytes: dispatch.arguments,
            image_base: self.code.image().base,
            allocation_of: &|address| gpu.allocation_of(address),
        };
        let (is_conditional, aligned) = arguments.choose(
            |it| Some((it, self.built.read().get(&launch_if(it))?.clone())),
            |it| (self.get(gpu, &launch_if(it))).map(|variant| (it, variant)),
            |(_, variant)| variant.preconditions(),
        )?;
        // The preconditions do not depend on the alignment.
        let needed = aligned.selection().misalignment(dispatch.arguments);
        if needed == Misalignment::NONE {
            return Ok(aligned);
        }
        let launch = launch_if(is_conditional);
        let widen = |seen: &mut Misalignment| *seen = seen.or(needed);
        let misalignment = *(self.misalignments.lock().entry(launch))
            .and_modify(widen)
            .or_insert(needed);
        self.get(
            gpu,
            &Launch {
                misalignment,
                ..launch
            },
        )
    }

    fn get(&self, gpu: &Arc<G>, launch: &Launch) -> Result<Arc<G::Variant>> {
        if let Some(variant) = self.built.read().get(launch) {
            return Ok(variant.clone());
        }
        // One thread translates, while others can still launch the variants that exist.
        let built = self.built.upgradable_read();
        if let Some(variant) = built.get(launch) {
            return Ok(variant.clone());
        }
        let variant = Arc::new(gpu.build(&self.code, launch)?);
        RwLockUpgradableReadGuard::upgrade(built).insert(*launch, variant.clone());
        Ok(variant)
    }
}

/// What code is specialised for, if the dispatch's pointers are well aligned and apart.
pub fn launch_of(code: &KernelCode, dispatch: &Dispatch, active_size: [u32; 3]) -> Launch {
    let fixed = code.kernel().group_segment_fixed_size;
    // Launches that get the same allocation share their code.
    let dynamic_shared_bytes = match dispatch.shared_memory_size {
        total if total <= fixed => 0,
        total => total.next_multiple_of(SHARED_GRANULE) - fixed,
    };
    Launch {
        active_size,
        has_partial_groups: dispatch.has_partial_groups(),
        dynamic_shared_bytes,
        private_bytes: dispatch.private_size,
        is_conditional: true,
        ..Launch::whole(dispatch.work_group.map(u32::from))
    }
}
