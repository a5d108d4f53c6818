//! Buffers and sub-buffers (sections 5.2.1 and 5.5).

use std::ffi::c_void;
use std::sync::Arc;

use ironstone_core::{Address, MemoryKind};
use opencl_sys::*;
use parking_lot::Mutex;

use crate::context::{Context, DestructorCallback, Destructors};
use crate::error::{Result, require};
use crate::icd::{Id, In, Kind, Object, Ref, UserData, Value};
use crate::image::Image;
use crate::map::Mapping;
use crate::pipe::Pipe;
use crate::storage::Storage;

/// What a sub-buffer's origin is a multiple of: the size of a `long16`.
pub(crate) const BASE_ALIGNMENT: usize = 128;

pub(crate) const KERNEL_ACCESS: cl_mem_flags =
    CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY;
pub(crate) const HOST_ACCESS: cl_mem_flags =
    CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS;
pub(crate) const HOST_POINTER: cl_mem_flags =
    CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;

/// What a memory object's bytes are for.
pub(crate) enum Role {
    Plain,
    Pipe(Pipe),
    Image(Image),
}

/// Any memory object.
pub(crate) struct Buffer {
    pub(crate) role: Role,
    pub(crate) context: Ref<Context>,
    pub(crate) storage: Arc<Storage>,
    /// Where this buffer starts in `storage`.
    pub(crate) offset: usize,
    pub(crate) size: usize,
    pub(crate) mappings: Mutex<Vec<Mapping>>,
    pub(crate) flags: cl_mem_flags,
    pub(crate) host_pointer: Option<Address>,
    pub(crate) parent: Option<Ref<Buffer>>,
    pub(crate) properties: Vec<cl_mem_properties>,
    destructors: Destructors,
}

impl Kind for Buffer {
    const INVALID: cl_int = CL_INVALID_MEM_OBJECT;
}

impl Id<Buffer> {
    /// The memory object, if it is a buffer or a sub-buffer.
    pub(crate) fn plain(&self) -> Result<Ref<Buffer>> {
        let buffer = self.get()?;
        require(matches!(buffer.role, Role::Plain), CL_INVALID_MEM_OBJECT)?;
        Ok(buffer)
    }
}

impl Buffer {
    /// An object over the first `size` bytes of `storage`.
    pub(crate) fn new(
        context: Ref<Context>,
        storage: Arc<Storage>,
        size: usize,
        flags: cl_mem_flags,
        role: Role,
    ) -> Self {
        Self {
            role,
            context,
            storage,
            offset: 0,
            size,
            mappings: Mutex::default(),
            flags,
            host_pointer: None,
            parent: None,
            properties: Vec::new(),
            destructors: Destructors::default(),
        }
    }

    /// A sub-buffer or an image can narrow its parent's access, and inherits what it does not state.
    pub(crate) fn flags_for_part(&self, flags: cl_mem_flags) -> Result<cl_mem_flags> {
        check_flags(flags, KERNEL_ACCESS | HOST_ACCESS)?;
        let inherit = |group: cl_mem_flags, full: cl_mem_flags, none: cl_mem_flags| match (
            flags & group,
            self.flags & group,
        ) {
            (0, inherited) => Ok(inherited),
            (own, inherited) if [0, full, own].contains(&inherited) || own == none => Ok(own),
            _ => Err(CL_INVALID_VALUE),
        };
        Ok(inherit(KERNEL_ACCESS, CL_MEM_READ_WRITE, 0)?
            | inherit(HOST_ACCESS, 0, CL_MEM_HOST_NO_ACCESS)?
            | self.flags & HOST_POINTER)
    }

    pub(crate) fn check_range(&self, offset: usize, size: usize) -> Result {
        require(
            offset.checked_add(size).is_some_and(|end| end <= self.size),
            CL_INVALID_VALUE,
        )
    }

    pub(crate) fn check_host_read(&self) -> Result {
        require(
            self.flags & (CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS) == 0,
            CL_INVALID_OPERATION,
        )
    }

    pub(crate) fn check_host_write(&self) -> Result {
        require(
            self.flags & (CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS) == 0,
            CL_INVALID_OPERATION,
        )
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // A callback may free the host pointer, so it waits for the commands that use the buffer.
        if !self.destructors.is_empty() {
            let destructors = std::mem::take(&mut self.destructors);
            self.context.drop_when_idle((
                destructors,
                self.parent.take(),
                self.storage.clone(),
                self.context.clone(),
            ));
        }
    }
}

pub(crate) fn check_flags(flags: cl_mem_flags, allowed: cl_mem_flags) -> Result {
    let at_most_one = |group: cl_mem_flags| (flags & group).count_ones() <= 1;
    let host_pointer_is_clear = flags & CL_MEM_USE_HOST_PTR == 0 || at_most_one(HOST_POINTER);
    require(
        flags & !allowed == 0
            && at_most_one(KERNEL_ACCESS)
            && at_most_one(HOST_ACCESS)
            && host_pointer_is_clear,
        CL_INVALID_VALUE,
    )
}

pub(crate) fn create(
    context: Id<Context>,
    flags: cl_mem_flags,
    size: usize,
    host: In<c_void>,
) -> Result<Ref<Buffer>> {
    create_with_properties(context, In::NONE, flags, size, host)
}

pub(crate) fn create_with_properties(
    context: Id<Context>,
    properties: In<cl_mem_properties>,
    flags: cl_mem_flags,
    size: usize,
    host: In<c_void>,
) -> Result<Ref<Buffer>> {
    let context = context.get()?;
    let properties = properties.properties();
    require(properties.len() <= 1, CL_INVALID_PROPERTY)?;
    check_flags(flags, KERNEL_ACCESS | HOST_ACCESS | HOST_POINTER)?;
    context.check_allocation_size(size)?;
    let contents = host.address().ok();
    require(
        contents.is_some() == (flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) != 0),
        CL_INVALID_HOST_PTR,
    )?;

    let host_pointer = contents.filter(|_| flags & CL_MEM_USE_HOST_PTR != 0);
    let shared_room = contents.and_then(|address| context.shared_memory.room_at(address));
    require(
        shared_room.is_none_or(|room| size as u64 <= room),
        CL_INVALID_BUFFER_SIZE,
    )?;
    let kind = if flags & CL_MEM_ALLOC_HOST_PTR != 0 {
        MemoryKind::Pinned
    } else {
        MemoryKind::Device
    };
    let storage = Storage::new(
        &context,
        size as u64,
        kind,
        host_pointer,
        host_pointer.and(shared_room).is_some(),
    )
    .map_err(|error| context.report(error))?;
    if let Some(contents) = contents {
        // SAFETY: the application's pointer leads to `size` bytes.
        unsafe { storage.initialize(contents, size as u64) }
            .map_err(|error| context.report(error))?;
    }
    let flags = if flags == 0 { CL_MEM_READ_WRITE } else { flags };
    let mut buffer = Buffer::new(context, Arc::new(storage), size, flags, Role::Plain);
    buffer.host_pointer = host_pointer;
    buffer.properties = properties;
    Ok(Object::new(buffer))
}

pub(crate) fn create_sub_buffer(
    parent: Id<Buffer>,
    flags: cl_mem_flags,
    kind: cl_buffer_create_type,
    region: In<c_void>,
) -> Result<Ref<Buffer>> {
    let parent = parent.plain()?;
    require(parent.parent.is_none(), CL_INVALID_MEM_OBJECT)?;
    let flags = parent.flags_for_part(flags)?;

    require(kind == CL_BUFFER_CREATE_TYPE_REGION, CL_INVALID_VALUE)?;
    let cl_buffer_region { origin, size } = region.cast().read().ok_or(CL_INVALID_VALUE)?;
    require(size > 0, CL_INVALID_BUFFER_SIZE)?;
    parent.check_range(origin, size)?;
    require(
        origin.is_multiple_of(BASE_ALIGNMENT),
        CL_MISALIGNED_SUB_BUFFER_OFFSET,
    )?;
    let (context, storage) = (parent.context.clone(), parent.storage.clone());
    let mut buffer = Buffer::new(context, storage, size, flags, Role::Plain);
    buffer.offset = origin;
    buffer.host_pointer = parent.host_pointer.map(|address| address + origin as u64);
    buffer.parent = Some(parent);
    Ok(Object::new(buffer))
}

pub(crate) fn info(id: Id<Buffer>, name: cl_mem_info) -> Result<Value> {
    let buffer = id.get()?;
    Ok(match name {
        CL_MEM_TYPE => Value::from(match &buffer.role {
            Role::Plain => CL_MEM_OBJECT_BUFFER,
            Role::Pipe(_) => CL_MEM_OBJECT_PIPE,
            Role::Image(image) => image.kind,
        }),
        CL_MEM_FLAGS => buffer.flags.into(),
        CL_MEM_SIZE => buffer.size.into(),
        CL_MEM_HOST_PTR => (buffer.host_pointer.unwrap_or(0) as usize).into(),
        CL_MEM_MAP_COUNT => (buffer.mappings.lock().len() as u32).into(),
        CL_MEM_REFERENCE_COUNT => buffer.reference_count().into(),
        CL_MEM_CONTEXT => (&buffer.context).into(),
        CL_MEM_ASSOCIATED_MEMOBJECT => buffer.parent.as_ref().into(),
        CL_MEM_OFFSET if !matches!(buffer.role, Role::Plain) => 0usize.into(),
        CL_MEM_OFFSET => buffer.offset.into(),
        CL_MEM_USES_SVM_POINTER => {
            let shared = buffer
                .host_pointer
                .and_then(|address| buffer.context.shared_memory.room_at(address));
            shared.is_some().into()
        }
        CL_MEM_PROPERTIES => Value::array(buffer.properties.iter().copied()),
        _ => return Err(CL_INVALID_VALUE),
    })
}

pub(crate) fn on_destroy(
    id: Id<Buffer>,
    callback: Option<DestructorCallback>,
    data: UserData,
) -> Result {
    let buffer = id.get()?;
    buffer.destructors.add(callback, buffer.handle(), data)
}
