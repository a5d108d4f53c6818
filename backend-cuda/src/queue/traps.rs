//! The statuses through which kernels report traps.
//!
//! A kernel has one in each queue, so that its parameters are the same at each launch, as a
//! [graph](super::graphs) needs. A trap can so be reported for an earlier launch of the same kernel.

use std::collections::VecDeque;
use std::sync::Arc;

use ironstone_backend_gpu::trap_message;
use ironstone_core::{Address, Error, Memory, Result, Tick};
use ironstone_translate::assertion::Status;
use ironstone_translate::lift::KernelCode;
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::memory::Allocation;

const STATUSES_PER_PAGE: usize = 256;

#[derive(Default)]
pub(super) struct Traps {
    /// They start as zeros, and a queue whose kernel has trapped is not used again.
    pages: Vec<Allocation>,
    /// By the address of the kernel's code, which this keeps from being reused.
    owners: FxHashMap<usize, (usize, Arc<KernelCode>)>,
    free: Vec<usize>,
    launches: VecDeque<(Tick, usize, Arc<KernelCode>)>,
}

impl Traps {
    /// The address of the status for a launch of `code` at `tick`.
    pub fn watch(
        &mut self,
        context: &Arc<Context>,
        code: &Arc<KernelCode>,
        tick: Tick,
    ) -> Result<Address> {
        let key = Arc::as_ptr(code) as usize;
        let index = match self.owners.get(&key) {
            Some(&(index, _)) => index,
            None => {
                let index = self.unused_index(context)?;
                self.owners.insert(key, (index, code.clone()));
                index
            }
        };
        self.launches.push_back((tick, index, code.clone()));
        let offset = index % STATUSES_PER_PAGE * size_of::<Status>();
        Ok(self.pages[index / STATUSES_PER_PAGE].address() + offset as u64)
    }

    /// Looks at the launches up to `reached`, and gives the first that trapped.
    pub fn retire(&mut self, reached: Tick) -> Option<(Tick, Error)> {
        while let Some((tick, index, code)) =
            self.launches.pop_front_if(|(tick, ..)| *tick <= reached)
        {
            let page = self.pages[index / STATUSES_PER_PAGE]
                .host()?
                .cast::<Status>();
            // SAFETY: the page holds that many.
            let status = unsafe { page.add(index % STATUSES_PER_PAGE).read_volatile() };
            if let Some(message) = trap_message(&status, &code) {
                return Some((tick, Error::Trap(message)));
            }
        }
        None
    }

    fn unused_index(&mut self, context: &Arc<Context>) -> Result<usize> {
        let unloaded = self
            .owners
            .extract_if(|_, (_, code)| Arc::strong_count(code) == 1);
        self.free.extend(unloaded.map(|(_, (index, _))| index));
        if let Some(index) = self.free.pop() {
            return Ok(index);
        }
        let first = self.pages.len() * STATUSES_PER_PAGE;
        let bytes = STATUSES_PER_PAGE * size_of::<Status>();
        self.pages.push(Allocation::pinned(context, bytes as u64)?);
        self.free.extend(first + 1..first + STATUSES_PER_PAGE);
        Ok(first)
    }
}
