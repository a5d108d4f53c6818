//! The allocations and the locked ranges of all pools.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;

use ironstone_hsa_sys::*;
use ironstone_instrument::Tools;
use parking_lot::Mutex;

use crate::host;
use crate::mapping::Mapping;
use crate::status::{INVALID_ARGUMENT, OUT_OF_RESOURCES, Result, require};
use crate::topology::{Pool, PoolKind};

/// Freed memory is kept up to these limits, since faulting fresh pages in costs more than most
/// kernels that use them.
const SPARE_BYTES: usize = 256 << 20;
const SPARE_COUNT: usize = 64;

pub(crate) static HEAP: Mutex<Heap> = Mutex::new(Heap {
    allocations: BTreeMap::new(),
    locks: BTreeMap::new(),
    spare: VecDeque::new(),
    used: 0,
});

pub(crate) struct Heap {
    allocations: BTreeMap<usize, Allocation>,
    /// The sizes of the locks held at each address, the latest last.
    locks: BTreeMap<usize, Vec<usize>>,
    spare: VecDeque<Mapping>,
    used: usize,
}

pub(crate) struct Allocation {
    pub mapping: Mapping,
    pub size: usize,
    pub pool: &'static Pool,
    pub sharing: Sharing,
    pub user_data: usize,
}

/// Whether other processes see an allocation.
pub(crate) enum Sharing {
    Private,
    Exported(File),
    Attached,
}

impl Heap {
    pub(crate) fn available(&self) -> usize {
        host::memory_size().saturating_sub(self.used)
    }

    pub(crate) fn allocate(&mut self, pool: &'static Pool, size: usize) -> Result<usize> {
        require(size > 0, INVALID_ARGUMENT)?;
        let possible = pool.kind != PoolKind::Group && size <= host::memory_size();
        require(possible, HSA_STATUS_ERROR_INVALID_ALLOCATION)?;
        require(size <= self.available(), OUT_OF_RESOURCES)?;
        let padded = size.next_multiple_of(host::page_size());
        if pool.kind != PoolKind::Kernarg
            && let Some(address) = Tools::from_environment().and_then(|it| it.allocate(size))
        {
            return Ok(self.adopt(Mapping::of(address, padded), size, pool, Sharing::Private));
        }
        let reusable = self
            .spare
            .iter()
            .rposition(|mapping| mapping.size() == padded);
        let mapping = match reusable.and_then(|index| self.spare.remove(index)) {
            Some(mapping) => mapping,
            None => Mapping::with_margins(padded).or_else(|_| {
                self.spare.clear();
                Mapping::with_margins(padded)
            })?,
        };
        Ok(self.adopt(mapping, size, pool, Sharing::Private))
    }

    pub(crate) fn adopt(
        &mut self,
        mapping: Mapping,
        size: usize,
        pool: &'static Pool,
        sharing: Sharing,
    ) -> usize {
        let address = mapping.address();
        self.used += size;
        self.allocations.insert(
            address,
            Allocation {
                mapping,
                size,
                pool,
                sharing,
                user_data: 0,
            },
        );
        address
    }

    pub(crate) fn free(&mut self, address: usize) -> Result {
        let freed = self
            .allocations
            .remove(&address)
            .ok_or(HSA_STATUS_ERROR_INVALID_ALLOCATION)?;
        self.used -= freed.size;
        if Tools::from_environment().is_some_and(|tools| tools.free(address)) {
            std::mem::forget(freed.mapping);
        } else if matches!(freed.sharing, Sharing::Private) && freed.mapping.size() <= SPARE_BYTES {
            self.spare.push_back(freed.mapping);
        }
        while self.spare.len() > SPARE_COUNT
            || self.spare.iter().map(Mapping::size).sum::<usize>() > SPARE_BYTES
        {
            self.spare.pop_front();
        }
        Ok(())
    }

    /// The allocation that holds `address`.
    pub(crate) fn allocation_at(&mut self, address: usize) -> Option<&mut Allocation> {
        let (base, allocation) = self.allocations.range_mut(..=address).next_back()?;
        (address - base < allocation.size).then_some(allocation)
    }

    /// Where the allocation or the locked range that holds `address` starts.
    pub(crate) fn start_of(&mut self, address: usize) -> Option<usize> {
        let allocation = self.allocation_at(address).map(|it| it.mapping.address());
        allocation.or_else(|| Some(self.lock_at(address)?.0))
    }

    /// Notes a lock. The agents reach all of the host's memory, so nothing needs pinning.
    pub(crate) fn lock(&mut self, address: usize, size: usize) {
        self.locks.entry(address).or_default().push(size);
    }

    pub(crate) fn unlock(&mut self, address: usize) {
        if let Some(sizes) = self.locks.get_mut(&address)
            && sizes.pop().is_some()
            && sizes.is_empty()
        {
            self.locks.remove(&address);
        }
    }

    /// The start and size of a locked range that holds `address`.
    pub(crate) fn lock_at(&self, address: usize) -> Option<(usize, usize)> {
        self.locks
            .range(..=address)
            .rev()
            .find_map(|(&base, sizes)| {
                let size = sizes.iter().copied().max()?;
                (address - base < size).then_some((base, size))
            })
    }
}
