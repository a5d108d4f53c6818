//! Addresses and device memory as separate resources, which the application maps by hand.

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Access, Address, Allocation, Context, Error, Memory, Origin, Pages, Result};

impl Context {
    /// What the sizes and addresses of [`Reservation`]s and [`PhysicalMemory`] are multiples of.
    pub fn mapping_granularity(&self) -> Result<u64> {
        Ok(self.virtual_memory()?.granularity())
    }

    fn check_granules(&self, size: u64) -> Result<()> {
        let granularity = self.mapping_granularity()?;
        if size == 0 || !size.is_multiple_of(granularity) {
            return Err(Error::InvalidValue(format!(
                "{size} bytes is not a positive multiple of {granularity}"
            )));
        }
        Ok(())
    }
}

/// Device memory with no address.
pub struct PhysicalMemory {
    pages: Box<dyn Pages>,
    context: Arc<Context>,
    size: u64,
}

impl PhysicalMemory {
    pub fn new(context: &Arc<Context>, size: u64) -> Result<Arc<Self>> {
        context.check_granules(size)?;
        if size > context.info().memory_size {
            return Err(Error::OutOfMemory { size });
        }
        Ok(Arc::new(Self {
            pages: context.virtual_memory()?.create(size)?,
            context: context.clone(),
            size,
        }))
    }

    /// Opens what [`export`](Self::export) gave, in this process or another.
    pub fn import(context: &Arc<Context>, file: BorrowedFd<'_>) -> Result<Arc<Self>> {
        let (pages, size) = context.virtual_memory()?.import(file)?;
        Ok(Arc::new(Self {
            pages,
            context: context.clone(),
            size,
        }))
    }

    pub fn export(&self) -> Result<OwnedFd> {
        self.pages.export()
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn size(&self) -> u64 {
        self.size
    }
}

/// Dropping it unmaps, and only then lets go of the memory.
struct Mapping {
    _window: Box<dyn Memory>,
    memory: Arc<PhysicalMemory>,
    grants: Vec<(Arc<Context>, Access)>,
}

/// A range of addresses. Touching a part that is not mapped is a fault.
pub struct Reservation {
    mappings: Mutex<BTreeMap<Address, Mapping>>,
    /// Taken only on drop.
    range: Option<Allocation>,
    context: Arc<Context>,
    start: Address,
    size: u64,
}

impl Reservation {
    /// `alignment` is 0 or a power of two, and `hint` is 0 or the address to try.
    pub fn new(context: &Arc<Context>, size: u64, alignment: u64, hint: Address) -> Result<Self> {
        context.check_granules(size)?;
        if alignment.count_ones() > 1 {
            return Err(Error::InvalidValue(format!("an alignment of {alignment}")));
        }
        let manager = context.virtual_memory()?;
        let alignment = alignment.max(manager.granularity());
        let memory = manager.reserve(size, alignment, hint - hint % alignment)?;
        Ok(Self {
            mappings: Mutex::default(),
            start: memory.address(),
            range: Some(Allocation::new(context, Origin::Reserved, memory, size)),
            context: context.clone(),
            size,
        })
    }

    pub fn range(&self) -> std::ops::Range<Address> {
        self.start..self.start + self.size
    }

    /// Maps all of `memory`, for its own device to read and write, at a part that is not mapped.
    pub fn map(&self, address: Address, memory: &Arc<PhysicalMemory>) -> Result<()> {
        let mut mappings = self.mappings.lock();
        let end = address.saturating_add(memory.size);
        let overlaps = |(start, other): (&Address, &Mapping)| start + other.memory.size > address;
        let is_own = Arc::ptr_eq(&memory.context, &self.context);
        if !(is_own || self.context.link_to(&memory.context).is_some())
            || !address.is_multiple_of(self.context.mapping_granularity()?)
            || address < self.start
            || end > self.range().end
            || mappings.range(..end).next_back().is_some_and(overlaps)
        {
            return Err(Error::InvalidValue(format!(
                "{address:#x} is not a free, aligned part of a reservation that reaches the memory"
            )));
        }
        let mapping = Mapping {
            // SAFETY: the part is reserved and free, and mappings are dropped before the range.
            _window: unsafe { memory.pages.map(address) }?,
            memory: memory.clone(),
            grants: vec![(memory.context.clone(), Access::ReadWrite)],
        };
        mappings.insert(address, mapping);
        Ok(())
    }

    /// Sets what the kernels of `context` may do with whole mappings.
    pub fn protect(
        &self,
        address: Address,
        size: u64,
        context: &Arc<Context>,
        access: Access,
    ) -> Result<()> {
        self.mappings_of(address, size)?;
        for (&start, mapping) in self.mappings.lock().range_mut(address..address + size) {
            let (owner, range) = (&mapping.memory.context, start..start + mapping.memory.size);
            (owner.virtual_memory()?).protect(range, context.info(), access)?;
            let grants = &mut mapping.grants;
            grants.retain(|(other, _)| !Arc::ptr_eq(other, context));
            grants.push((context.clone(), access));
        }
        Ok(())
    }

    /// What the kernels of `context` may do at an address, if that is mapped.
    pub fn access(&self, address: Address, context: &Arc<Context>) -> Option<Access> {
        let (start, _) = self.mapped_at(address)?;
        let mappings = self.mappings.lock();
        let mut grants = mappings.get(&start)?.grants.iter();
        let own = grants.find(|(other, _)| Arc::ptr_eq(other, context));
        Some(own.map_or(Access::None, |&(_, access)| access))
    }

    /// The memory that is mapped at an address, and the start of its mapping.
    pub fn mapped_at(&self, address: Address) -> Option<(Address, Arc<PhysicalMemory>)> {
        let mappings = self.mappings.lock();
        let (&start, mapping) = mappings.range(..=address).next_back()?;
        (address - start < mapping.memory.size).then(|| (start, mapping.memory.clone()))
    }

    /// The starts of the whole mappings that make up a range exactly.
    pub fn mappings_of(&self, address: Address, size: u64) -> Result<Vec<Address>> {
        let (mappings, end) = (self.mappings.lock(), address.saturating_add(size));
        let (mut starts, mut next) = (Vec::new(), address);
        while let Some(mapping) = mappings.get(&next).filter(|_| next < end) {
            starts.push(next);
            next += mapping.memory.size;
        }
        if size == 0 || next != end {
            return Err(Error::InvalidValue(format!(
                "{size} bytes at {address:#x} are not whole mappings"
            )));
        }
        Ok(starts)
    }

    /// Waits for the device's work, and unmaps whole mappings.
    pub fn unmap(&self, address: Address, size: u64) -> Result<()> {
        let starts = self.mappings_of(address, size)?;
        let result = self.context.synchronize();
        let mut mappings = self.mappings.lock();
        let removed: Vec<_> = starts.iter().map(|start| mappings.remove(start)).collect();
        crate::process::release(move || drop(removed));
        result
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let owned = (std::mem::take(self.mappings.get_mut()), self.range.take());
        self.context.defer(move || drop(owned));
    }
}
