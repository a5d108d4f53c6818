//! Managed memory where the kernel driver has HMM: plain pages, which it moves as it is advised.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null, null_mut};

use ironstone_core::{Address, Advice, Error, Memory, Migratable, Place, Result};
use ironstone_hsa_sys::*;

use crate::peers::Directory;
use crate::runtime::{Runtime, call};
use crate::signal::Signal;

pub(crate) struct ManagedMemory {
    runtime: &'static Runtime,
    directory: Directory,
    address: Address,
    size: u64,
}

impl ManagedMemory {
    pub(crate) fn is_supported(runtime: &Runtime) -> bool {
        let answer = runtime.system_info::<u8>(HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED);
        answer.is_ok_and(|supported| supported != 0)
    }

    pub(crate) fn new(runtime: &'static Runtime, directory: Directory, size: u64) -> Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new mapping, wherever there is room.
        let start = unsafe { libc::mmap(null_mut(), size as usize, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Error::OutOfMemory { size });
        }
        let memory = Self {
            runtime,
            directory,
            address: start as Address,
            size,
        };
        // Without XNACK, a GPU faults on pages that it was not given.
        let grant = |gpu: &hsa_agent_t| (HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, gpu.handle);
        memory.set(0..size, runtime.gpus.iter().map(grant))?;
        Ok(memory)
    }

    /// ROCr widens a range to whole pages.
    fn span(&self, range: Range<u64>) -> (*mut c_void, usize) {
        let size = range.end - range.start;
        ((self.address + range.start) as _, size as usize)
    }

    fn set(
        &self,
        range: Range<u64>,
        attributes: impl IntoIterator<Item = (hsa_amd_svm_attribute_t, u64)>,
    ) -> Result<()> {
        let pair = |(attribute, value)| hsa_amd_svm_attribute_pair_t {
            attribute: u64::from(attribute),
            value,
        };
        let mut pairs = Vec::from_iter(attributes.into_iter().map(pair));
        let (start, size) = self.span(range);
        // SAFETY: the range is ours, and the list has this length.
        unsafe {
            call!(
                self.runtime,
                hsa_amd_svm_attributes_set(start, size, pairs.as_mut_ptr(), pairs.len())
            )
        }
    }

    /// A device of another driver reaches the pages only in the host's RAM.
    fn agent_at(&self, place: Place<'_>) -> hsa_agent_t {
        let gpu = match place {
            Place::Host => None,
            Place::Device(info) => self.directory.find(info).ok(),
        };
        gpu.map_or(self.runtime.cpu, |gpu| gpu.handle)
    }
}

impl Memory for ManagedMemory {
    fn address(&self) -> Address {
        self.address
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.address as *mut u8)
    }

    fn as_migratable(&self) -> Option<&dyn Migratable> {
        Some(self)
    }
}

impl Migratable for ManagedMemory {
    fn advise(&self, range: Range<u64>, advice: Advice<'_>) -> Result<()> {
        let handle = |place| self.agent_at(place).handle;
        let attribute = match advice {
            Advice::ReadMostly(is_so) => (HSA_AMD_SVM_ATTRIB_READ_MOSTLY, is_so.into()),
            Advice::PreferredPlace(place) => (
                HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION,
                place.map_or(0, handle),
            ),
            Advice::AccessedBy(user, true) => {
                (HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE, handle(user))
            }
            Advice::AccessedBy(user, false) => (HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, handle(user)),
            Advice::Coarse(is_so) => {
                let model = match is_so {
                    true => HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED,
                    false => HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED,
                };
                (HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG, model.into())
            }
        };
        self.set(range, [attribute])
    }

    fn prefetch(&self, range: Range<u64>, place: Place<'_>) -> Result<()> {
        let ((start, size), agent) = (self.span(range), self.agent_at(place));
        let done = Signal::new(self.runtime, 1)?;
        // SAFETY: the range is ours, and the signal outlives the move.
        unsafe {
            call!(
                self.runtime,
                hsa_amd_svm_prefetch_async(start, size, agent, 0, null(), done.handle())
            )
        }?;
        while done.load() > 0 {
            done.wait_below(1, u64::MAX);
        }
        Ok(())
    }
}

impl Drop for ManagedMemory {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no command uses it any more.
        unsafe { libc::munmap(self.address as _, self.size as usize) };
    }
}
