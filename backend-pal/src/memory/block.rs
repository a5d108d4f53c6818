//! One Vulkan allocation, with a buffer over the whole of it.

use std::ops::Range;
use std::sync::Arc;

use ash::{ext, khr, vk};
use vk::MemoryPropertyFlags as Property;

use super::Heap;
use super::reservation::{Reservation, address_bias, page_size};
use crate::error::{During, Error, Result};
use crate::gpu::Gpu;

/// How often to ask for other addresses when the host already uses those that the driver gave.
const PLACEMENT_TRIES: u32 = 24;
const LARGEST_SPACER: u64 = 1 << 30;

const HOST_ALLOCATION: vk::ExternalMemoryHandleTypeFlags =
    vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;

pub(crate) struct Block {
    gpu: Arc<Gpu>,
    memory: vk::DeviceMemory,
    pub buffer: vk::Buffer,
    /// As kernels see it: the driver's, less the device's bias.
    pub address: u64,
    pub size: u64,
    /// The host address of the first byte, where the host can reach it.
    pub host: Option<u64>,
    reservation: Option<Reservation>,
}

impl Block {
    /// Allocates memory whose device addresses no host object has, or ever will while it lives.
    pub fn allocate(gpu: &Arc<Gpu>, heap: Heap, size: u64) -> Result<Self> {
        let granule = page_size().max(gpu.adapter.properties.placement_alignment);
        let size = size
            .checked_next_multiple_of(granule)
            .filter(|&size| size <= gpu.adapter.max_buffer_bytes())
            .ok_or(Error::OutOfMemory)?;

        // While these live, the driver cannot give their addresses again.
        let mut spacers = Vec::new();
        for attempt in 0..PLACEMENT_TRIES {
            let mut block = Self::unplaced(gpu, heap, size)?;
            if block.place(heap)? {
                return Ok(block);
            }
            tracing::debug!("the host already uses device address {:#x}", block.address);
            if attempt > 0 {
                let spacer = (size << attempt).min(LARGEST_SPACER);
                spacers.extend(Self::unplaced(gpu, heap, spacer).ok());
            }
            spacers.push(block);
        }
        Err(Error::OutOfMemory)
    }

    /// Lets the device reach the host's pages that hold `range`.
    ///
    /// # Safety
    /// The pages must stay mapped, readable and writable, while the block lives.
    pub unsafe fn import(gpu: &Arc<Gpu>, range: Range<u64>) -> Result<Self> {
        let adapter = &gpu.adapter;
        if !adapter.features.has(ext::external_memory_host::NAME) {
            return Err(Error::Unsupported("use memory that the host allocated"));
        }
        let alignment = adapter.properties.import_alignment;
        let start = range.start / alignment * alignment;
        let size = range.end.next_multiple_of(alignment) - start;
        if size > adapter.max_buffer_bytes() {
            return Err(Error::OutOfMemory);
        }

        let functions = ext::external_memory_host::Device::new(&adapter.instance.raw, &gpu.raw);
        let mut properties = vk::MemoryHostPointerPropertiesEXT::default();
        // SAFETY: the extension is enabled, and the pointer is aligned as it requires.
        unsafe {
            let query = functions.fp().get_memory_host_pointer_properties_ext;
            query(
                gpu.raw.handle(),
                HOST_ALLOCATION,
                start as _,
                &mut properties,
            )
        }
        .result()
        .during("vkGetMemoryHostPointerPropertiesEXT")?;

        let mut spacers = Vec::new();
        for attempt in 0..PLACEMENT_TRIES {
            let mut block = Self::unbound(gpu, size, true)?;
            block.bind(Heap::Pinned, properties.memory_type_bits, Some(start))?;
            block.host = Some(start);
            if block.address == start || block.reserve() {
                return Ok(block);
            }
            spacers.push(block);
            let spacer = (1 << (20 + attempt)).min(LARGEST_SPACER);
            spacers.extend(Self::unplaced(gpu, Heap::Pinned, spacer).ok());
        }
        Err(Error::OutOfMemory)
    }

    fn unplaced(gpu: &Arc<Gpu>, heap: Heap, size: u64) -> Result<Self> {
        let mut block = Self::unbound(gpu, size, false)?;
        block.bind(heap, u32::MAX, None)?;
        Ok(block)
    }

    fn unbound(gpu: &Arc<Gpu>, size: u64, imported: bool) -> Result<Self> {
        use vk::BufferUsageFlags as Usage;
        let mut external =
            vk::ExternalMemoryBufferCreateInfo::default().handle_types(HOST_ALLOCATION);
        let mut info = vk::BufferCreateInfo::default().size(size).usage(
            Usage::STORAGE_BUFFER
                | Usage::SHADER_DEVICE_ADDRESS
                | Usage::TRANSFER_SRC
                | Usage::TRANSFER_DST,
        );
        if imported {
            info = info.push_next(&mut external);
        }
        // SAFETY: `info` outlives the call.
        let buffer = unsafe { gpu.raw.create_buffer(&info, None) }.during("vkCreateBuffer")?;
        Ok(Self {
            gpu: gpu.clone(),
            memory: vk::DeviceMemory::null(),
            buffer,
            address: 0,
            size,
            host: None,
            reservation: None,
        })
    }

    fn bind(&mut self, heap: Heap, allowed_types: u32, import: Option<u64>) -> Result<()> {
        let device = &self.gpu.raw;
        // SAFETY: the buffer is this device's.
        let needs = unsafe { device.get_buffer_memory_requirements(self.buffer) };
        let memory = &self.gpu.adapter.memory;
        let types = memory_types(memory, heap, needs.memory_type_bits & allowed_types);
        let allocate = |index: u32| {
            let heap = memory.memory_types[index as usize].heap_index;
            if needs.size > memory.memory_heaps[heap as usize].size {
                return Err(Error::OutOfMemory);
            }
            let mut flags = vk::MemoryAllocateFlagsInfo::default()
                .flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let mut pointer = vk::ImportMemoryHostPointerInfoEXT::default();
            let mut info = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(index)
                .push_next(&mut flags);
            if let Some(start) = import {
                pointer = pointer
                    .handle_type(HOST_ALLOCATION)
                    .host_pointer(start as _);
                info = info.push_next(&mut pointer);
            }
            // SAFETY: `info` outlives the call; `import`'s caller vouches for the pointer.
            unsafe { device.allocate_memory(&info, None) }.during("vkAllocateMemory")
        };

        let mut result = Err(Error::Unsupported("allocate this kind of memory"));
        for index in types {
            result = allocate(index);
            if !matches!(result, Err(Error::OutOfMemory)) {
                break;
            }
        }
        self.memory = result?;
        let info = vk::BufferDeviceAddressInfo::default().buffer(self.buffer);
        // SAFETY: the memory meets the buffer's requirements, and both allow device addresses.
        let address = unsafe {
            (device.bind_buffer_memory(self.buffer, self.memory, 0))
                .during("vkBindBufferMemory")?;
            device.get_buffer_device_address(&info)
        };
        // Lavapipe reports success when its `mmap` has failed, and gives what that returned.
        if address == 0 || address.checked_add(self.size).is_none() {
            return Err(Error::OutOfMemory);
        }
        let choose_bias = || address_bias(address, self.gpu.adapter.ordinal);
        self.address = address.wrapping_sub(*self.gpu.address_bias.get_or_init(choose_bias));
        Ok(())
    }

    /// Claims the block's addresses on the host, and maps it as its heap requires.
    /// False if the host uses some of them already.
    fn place(&mut self, heap: Heap) -> Result<bool> {
        // A software device's addresses are host addresses, of memory that the driver has mapped.
        if self.gpu.adapter.is_software() {
            self.host = Some(self.map()?);
            if self.host == Some(self.address) {
                return Ok(true);
            }
            // SAFETY: the memory was mapped just now, and nothing uses the mapping.
            unsafe { self.gpu.raw.unmap_memory(self.memory) };
            self.host = None;
        }
        if !self.reserve() {
            return Ok(false);
        }
        self.host = match heap {
            Heap::Device => None,
            Heap::Pinned | Heap::Mailbox if self.gpu.adapter.places_mappings() => {
                Some(self.map_at_device_address()?)
            }
            _ => Some(self.map()?),
        };
        Ok(true)
    }

    fn reserve(&mut self) -> bool {
        self.reservation = Reservation::new(self.address..self.address.saturating_add(self.size));
        self.reservation.is_some()
    }

    fn map(&self) -> Result<u64> {
        let flags = vk::MemoryMapFlags::empty();
        // SAFETY: the memory is host-visible and not mapped.
        let host = unsafe { (self.gpu.raw).map_memory(self.memory, 0, vk::WHOLE_SIZE, flags) };
        Ok(host.during("vkMapMemory")? as u64)
    }

    fn map_at_device_address(&self) -> Result<u64> {
        if !(self.address).is_multiple_of(self.gpu.adapter.properties.placement_alignment) {
            return Err(Error::Unsupported(
                "align pinned memory as VK_EXT_map_memory_placed requires",
            ));
        }
        let mut placed = vk::MemoryMapPlacedInfoEXT::default().placed_address(self.address as _);
        let info = vk::MemoryMapInfoKHR::default()
            .flags(vk::MemoryMapFlags::PLACED_EXT)
            .memory(self.memory)
            .size(vk::WHOLE_SIZE)
            .push_next(&mut placed);
        let mut host = std::ptr::null_mut();
        // SAFETY: the mapping replaces only pages that this block has reserved.
        unsafe { (self.mapping().fp().map_memory2_khr)(self.gpu.raw.handle(), &info, &mut host) }
            .result()
            .during("vkMapMemory2KHR")?;
        Ok(host as u64)
    }

    fn mapping(&self) -> khr::map_memory2::Device {
        khr::map_memory2::Device::new(&self.gpu.adapter.instance.raw, &self.gpu.raw)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Ok(_permit) = self.gpu.adapter.permit() else {
            // The driver may still have its mapping there.
            return std::mem::forget(self.reservation.take());
        };
        let device = &self.gpu.raw;
        // SAFETY: whoever drops a block has waited for the work that used it.
        unsafe {
            if self.reservation.is_some() && self.host == Some(self.address) {
                // The pages stay ours until the reservation drops, or it could unmap another's.
                let info = vk::MemoryUnmapInfoKHR::default()
                    .flags(vk::MemoryUnmapFlagsKHR::RESERVE_EXT)
                    .memory(self.memory);
                let _ = (self.mapping().fp().unmap_memory2_khr)(device.handle(), &info);
            }
            device.destroy_buffer(self.buffer, None);
            device.free_memory(self.memory, None);
        }
    }
}

/// The memory types that can serve a heap, best first.
fn memory_types(memory: &vk::PhysicalDeviceMemoryProperties, heap: Heap, allowed: u32) -> Vec<u32> {
    let coherent = Property::HOST_VISIBLE | Property::HOST_COHERENT;
    let (required, preferred) = match heap {
        Heap::Device => (Property::DEVICE_LOCAL, Property::empty()),
        Heap::Pinned | Heap::Staging => (coherent, Property::HOST_CACHED),
        Heap::Arguments => (coherent, Property::DEVICE_LOCAL),
        Heap::Mailbox => (coherent | Property::DEVICE_LOCAL, Property::empty()),
    };
    let ordinary = coherent | Property::DEVICE_LOCAL | Property::HOST_CACHED;
    let flags = |index: u32| memory.memory_types[index as usize].property_flags;
    let mut types: Vec<u32> = (0..memory.memory_type_count)
        .filter(|&index| allowed >> index & 1 != 0)
        .filter(|&index| flags(index).contains(required) && ordinary.contains(flags(index)))
        .collect();
    // Vulkan lists the plainer of two types first, and the sort is stable.
    types.sort_by_key(|&index| !flags(index).contains(preferred));
    types
}
