//! Pipes (section 5.4). The device library implements them; the host only lays out the memory.

use ironstone_core::{Address, MemoryKind};
use opencl_sys::*;

use crate::buffer::{Buffer, Role};
use crate::context::Context;
use crate::error::{Result, require};
use crate::icd::{Id, In, Object, Ref, Value};
use crate::storage::Storage;

pub(crate) const MAX_PACKET_SIZE: u32 = 64 << 10;
const FLAGS: cl_mem_flags = CL_MEM_READ_WRITE | CL_MEM_HOST_NO_ACCESS;

/// What the packets follow: the read index, the write index, the capacity, and padding.
type Header = [u64; 16];

#[derive(Clone, Copy)]
pub(crate) struct Pipe {
    packet_size: u32,
    max_packets: u32,
    /// Whether an empty list of properties was given, and not null.
    has_properties: bool,
}

pub(crate) fn create(
    context: Id<Context>,
    flags: cl_mem_flags,
    packet_size: u32,
    max_packets: u32,
    properties: In<cl_pipe_properties>,
) -> Result<Ref<Buffer>> {
    let context = context.get()?;
    require(
        context.devices.iter().any(|device| device.has_pipes()),
        CL_INVALID_OPERATION,
    )?;
    let properties = properties.properties();
    require(
        flags & !FLAGS == 0 && properties.len() <= 1,
        CL_INVALID_VALUE,
    )?;
    require(
        (1..=MAX_PACKET_SIZE).contains(&packet_size) && max_packets > 0,
        CL_INVALID_PIPE_SIZE,
    )?;
    let size = size_of::<Header>() + packet_size as usize * max_packets as usize;
    context
        .check_allocation_size(size)
        .map_err(|_| CL_INVALID_PIPE_SIZE)?;

    let mut header = Header::default();
    header[2] = max_packets.into();
    let storage = Storage::new(&context, size as u64, MemoryKind::Device, None, false)
        .and_then(|storage| {
            // SAFETY: the storage is longer than the header.
            unsafe { storage.initialize(header.as_ptr() as Address, size_of::<Header>() as u64) }
                .map(|()| storage)
        })
        .map_err(|error| context.report(error))?;
    let role = Role::Pipe(Pipe {
        packet_size,
        max_packets,
        has_properties: !properties.is_empty(),
    });
    let flags = if flags == 0 { FLAGS } else { flags };
    let pipe = Buffer::new(context, storage.into(), size, flags, role);
    Ok(Object::new(pipe))
}

pub(crate) fn info(id: Id<Buffer>, name: cl_pipe_info) -> Result<Value> {
    let Role::Pipe(pipe) = id.get()?.role else {
        return Err(CL_INVALID_MEM_OBJECT);
    };
    Ok(match name {
        CL_PIPE_PACKET_SIZE => pipe.packet_size.into(),
        CL_PIPE_MAX_PACKETS => pipe.max_packets.into(),
        CL_PIPE_PROPERTIES => Value::array(pipe.has_properties.then_some(0isize)),
        _ => return Err(CL_INVALID_VALUE),
    })
}
