//! A device like a discrete GPU, as awkward as the traits allow: the host cannot reach its memory,
//! it cannot reach the host's, and its queues do nothing until somebody waits for them.

use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use ironstone_core::{
    Address, CodeObject, Command, Context, Device, DeviceInfo, DeviceKind, Error, Memory,
    MemoryKind, Priority, Program, Result, Tick, VirtualGpu,
};
use parking_lot::Mutex;

/// Makes an address that the host cannot follow.
const DEVICE_ONLY: Address = 1 << 55;

/// Fill patterns that meet a bug.
pub const PANICS_WHEN_SUBMITTED: &[u8] = b"now!";
pub const PANICS_WHEN_RUN: &[u8] = b"late";

#[derive(Default)]
pub struct Heap(Mutex<BTreeMap<Address, Vec<u8>>>);

impl Heap {
    pub fn holds(&self, address: Address) -> bool {
        self.0.lock().contains_key(&address)
    }

    pub fn access<T>(
        &self,
        address: Address,
        size: u64,
        visit: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T> {
        let mut blocks = self.0.lock();
        let block = blocks.range_mut(..=address).next_back();
        let bytes = block.and_then(|(start, bytes)| {
            bytes
                .get_mut((address - start) as usize..)?
                .get_mut(..size as usize)
        });
        bytes
            .map(visit)
            .ok_or(Error::MemoryFault(format!("{address:#x}")))
    }
}

pub fn open() -> (Arc<Context>, Arc<Heap>) {
    let mut info = DeviceInfo::new(DeviceKind::Gpu, "discrete", vec!["gfx1030".into()]);
    info.memory_size = 1 << 30;
    let heap = Arc::<Heap>::default();
    (Context::new(Arc::new(Discrete(info, heap.clone()))), heap)
}

struct Discrete(DeviceInfo, Arc<Heap>);

// SAFETY: its memory is its own, and a tick is reached only when its work has ended.
unsafe impl Device for Discrete {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn allocate(&self, size: u64, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        let mut bytes = vec![0xcd; size as usize];
        let tag = if kind == MemoryKind::Device {
            DEVICE_ONLY
        } else {
            0
        };
        let address = bytes.as_mut_ptr() as Address | tag;
        self.1.0.lock().insert(address, bytes);
        Ok(Box::new(Block(address, self.1.clone())))
    }

    fn load(&self, _: &CodeObject) -> Result<Box<dyn Program>> {
        Err(Error::NotSupported("kernels".into()))
    }

    fn create_virtual_gpu(&self, _: Priority) -> Result<Box<dyn VirtualGpu>> {
        Ok(Box::new(LazyQueue(Mutex::default(), self.1.clone())))
    }
}

struct Block(Address, Arc<Heap>);

impl Memory for Block {
    fn address(&self) -> Address {
        self.0
    }

    fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.0 as *mut u8).filter(|_| self.0 & DEVICE_ONLY == 0)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.1.0.lock().remove(&self.0);
    }
}

enum Step {
    Copy(Address, Address, u64),
    Fill(Address, u64, Vec<u8>),
    Timestamp(u32),
    Marker,
}

#[derive(Default)]
struct Timeline {
    steps: VecDeque<Step>,
    completed: Tick,
    timestamps: BTreeMap<u32, u64>,
}

struct LazyQueue(Mutex<Timeline>, Arc<Heap>);

impl VirtualGpu for LazyQueue {
    unsafe fn submit(&self, command: &Command<'_>) -> Result<Tick> {
        let mut timeline = self.0.lock();
        timeline.steps.push_back(match *command {
            Command::Copy {
                destination,
                source,
                size,
            } => Step::Copy(destination, source, size),
            Command::Fill {
                destination,
                size,
                pattern,
            } => {
                assert_ne!(pattern, PANICS_WHEN_SUBMITTED);
                Step::Fill(destination, size, pattern.into())
            }
            Command::Timestamp { slot } => Step::Timestamp(slot),
            Command::Marker | Command::Dispatch(_) => Step::Marker,
        });
        Ok(timeline.completed + timeline.steps.len() as Tick)
    }

    fn wait(&self, tick: Tick, timeout: Option<Duration>) -> Result<bool> {
        let (timeline, heap) = (&mut *self.0.lock(), &self.1);
        while timeline.completed < tick && timeout != Some(Duration::ZERO) {
            match timeline.steps[0] {
                Step::Copy(to, from, size) => {
                    let bytes = heap.access(from, size, |bytes| bytes.to_vec())?;
                    heap.access(to, size, |room| room.copy_from_slice(&bytes))?;
                }
                Step::Fill(to, size, ref pattern) => {
                    assert_ne!(pattern, PANICS_WHEN_RUN);
                    let bytes = pattern.repeat(size as usize / pattern.len());
                    heap.access(to, size, |room| room.copy_from_slice(&bytes))?;
                }
                Step::Timestamp(slot) => {
                    timeline.timestamps.insert(slot, ironstone_core::now());
                }
                Step::Marker => {}
            }
            timeline.steps.pop_front();
            timeline.completed += 1;
        }
        Ok(timeline.completed >= tick)
    }

    fn timestamp(&self, slot: u32) -> Result<u64> {
        Ok(self.0.lock().timestamps[&slot])
    }
}
