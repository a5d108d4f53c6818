//! The relocating loader, and the hooks through which it reaches a device's memory.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::declaration::Declaration;
use crate::error::{Error, Result};
use crate::image::{Layout, Sampler};
use crate::{CodeObject, Kernel, RelocationKind, SegmentKind, TargetId};

/// The room that a descriptor gets. An image's texels follow it.
const DESCRIPTOR_ROOM: u64 = 256;

/// What the loader needs of a device.
///
/// A code object becomes one segment, since its code reaches its data by relative addresses.
pub trait LoaderContext {
    /// An allocation that holds one image.
    type Segment;

    /// The ISA with this name, such as `amdgcn-amd-amdhsa--gfx1030`.
    fn isa_from_name(&self, name: &str) -> Option<TargetId> {
        name.parse().ok()
    }

    /// Whether the device runs code built for `isa`.
    fn isa_supported(&self, isa: &TargetId) -> bool;

    /// Allocates `size` bytes, all zero, at a device address that is a multiple of `align`.
    fn segment_allocate(&self, size: u64, align: u64) -> Result<Self::Segment>;

    /// Hears what each part of a code object's segment will hold, before anything is copied there.
    /// The ranges are in order, and do not overlap.
    fn segment_declare(
        &self,
        segment: &mut Self::Segment,
        kind: SegmentKind,
        range: Range<u64>,
    ) -> Result<()> {
        let _ = (segment, kind, range);
        Ok(())
    }

    /// Writes `bytes` at `offset`. The range is within the segment, which is not yet frozen.
    fn segment_copy(&self, segment: &mut Self::Segment, offset: u64, bytes: &[u8]) -> Result<()>;

    /// Makes what was written visible to the device. No copy follows.
    fn segment_freeze(&self, segment: &mut Self::Segment) -> Result<()>;

    /// Releases a segment, frozen or not.
    fn segment_free(&self, segment: Self::Segment);

    /// Where the device sees the segment. It is the same before and after freezing.
    fn segment_device_address(&self, segment: &Self::Segment) -> u64;

    /// Where the host sees the segment or its backing store, if anywhere.
    fn segment_host_address(&self, segment: &Self::Segment) -> Option<NonNull<u8>>;

    /// Makes a sampler that the code object declares, as a frozen segment that starts with its
    /// descriptor. The default suits a device that translates kernels.
    fn sampler_create(&self, sampler: &Sampler) -> Result<Self::Segment> {
        with_descriptor(self, 0, |_| sampler.descriptor())
    }

    /// Releases a sampler, when its code object is unloaded.
    fn sampler_destroy(&self, sampler: Self::Segment) {
        self.segment_free(sampler);
    }

    /// Makes an image that the code object declares, as a frozen segment that starts with its
    /// descriptor. Its texels are zero. The default suits a device that translates kernels.
    fn image_create(&self, layout: &Layout) -> Result<Self::Segment> {
        with_descriptor(self, layout.bytes(), |texels| layout.descriptor(texels))
    }

    /// Releases an image, when its code object is unloaded.
    fn image_destroy(&self, image: Self::Segment) {
        self.segment_free(image);
    }
}

/// A frozen segment with a descriptor, then `size` bytes whose address `describe` is given.
fn with_descriptor<C: LoaderContext + ?Sized, const WORDS: usize>(
    context: &C,
    size: u64,
    describe: impl FnOnce(u64) -> [u32; WORDS],
) -> Result<C::Segment> {
    let mut segment = context.segment_allocate(DESCRIPTOR_ROOM + size, DESCRIPTOR_ROOM)?;
    let words = describe(context.segment_device_address(&segment) + DESCRIPTOR_ROOM);
    let copied = context.segment_copy(&mut segment, 0, words.map(u32::to_le_bytes).as_flattened());
    match copied.and_then(|()| context.segment_freeze(&mut segment)) {
        Ok(()) => Ok(segment),
        Err(error) => {
            context.segment_free(segment);
            Err(error)
        }
    }
}

/// A code object in a device's memory, relocated and frozen. Dropping it frees the memory.
pub struct LoadedImage<C: LoaderContext> {
    context: C,
    code_object: CodeObject,
    /// Taken only by `drop`.
    segment: Option<C::Segment>,
    /// What the code object's declarations have become, in their order.
    declared: Vec<C::Segment>,
    base: u64,
}

impl<C: LoaderContext> LoadedImage<C> {
    /// Loads `code_object`. `resolve` gives the device address of each symbol it leaves
    /// undefined; most code objects have none, and `|_| None` serves.
    pub fn load(
        context: C,
        code_object: &CodeObject,
        resolve: impl FnMut(&str) -> Option<u64>,
    ) -> Result<Self> {
        let target = code_object.target();
        let isa = context.isa_from_name(&target.isa_name());
        if !isa.is_some_and(|isa| context.isa_supported(&isa)) {
            return Err(Error::IsaNotSupported(target));
        }
        let (size, align) = (code_object.image_size(), code_object.image_alignment());
        let mut segment = context.segment_allocate(size, align)?;
        let base = context.segment_device_address(&segment);
        let mut declared = Vec::new();
        let prepare = || {
            for part in code_object.segments() {
                let range = part.address..part.address + part.size;
                context.segment_declare(&mut segment, part.kind, range)?;
            }
            let mut write =
                |offset, bytes: &[u8]| context.segment_copy(&mut segment, offset, bytes);
            fill(code_object, base, resolve, &mut write)?;
            for (address, declaration) in code_object.declarations() {
                let made = declared.push_mut(match declaration {
                    Declaration::Sampler(sampler) => context.sampler_create(sampler)?,
                    Declaration::Image(layout) => context.image_create(layout)?,
                });
                write(
                    *address,
                    &context.segment_device_address(made).to_le_bytes(),
                )?;
            }
            context.segment_freeze(&mut segment)
        };
        let frozen = prepare();
        let image = Self {
            context,
            code_object: code_object.clone(),
            segment: Some(segment),
            declared,
            base,
        };
        frozen.map(|()| image)
    }

    /// What was loaded.
    pub fn code_object(&self) -> &CodeObject {
        &self.code_object
    }

    /// The memory that holds it.
    pub fn segment(&self) -> &C::Segment {
        self.segment.as_ref().expect("only drop takes the segment")
    }

    /// The device address of the image's address zero.
    pub fn base(&self) -> u64 {
        self.base
    }

    /// The device address of a kernel's descriptor: an AQL packet's `kernel_object`.
    #[doc(hidden)]
    pub fn kernel_object(&self, kernel: &Kernel) -> u64 {
        self.base + kernel.descriptor_address
    }

    /// The table of its kernels, in the metadata's order: each one's name, and the device address
    /// of its descriptor.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = Result<(&str, u64)>> {
        let kernels = self
            .code_object
            .kernel_names()
            .zip(self.code_object.kernels());
        kernels.map(|(name, kernel)| Ok((name, self.kernel_object(&*kernel?))))
    }

    /// The kernel whose descriptor is at a device address.
    #[doc(hidden)]
    pub fn kernel_at(&self, device_address: u64) -> Option<Arc<Kernel>> {
        self.code_object.kernel_at(self.offset_of(device_address)?)
    }

    /// A symbol's device address. That of a kernel's descriptor is `NAME.kd`.
    pub fn symbol_address(&self, name: &str) -> Option<u64> {
        Some(self.base + self.code_object.symbol(name)?.address)
    }

    /// The offset in this image of a device address, if it lies there.
    pub fn offset_of(&self, device_address: u64) -> Option<u64> {
        let offset = device_address.checked_sub(self.base)?;
        (offset < self.code_object.image_size()).then_some(offset)
    }

    /// The host's copy of the byte at a device address in this image. Code and constants always
    /// have one, which must only be read. Variables have one if the host sees the segment.
    pub fn host_address(&self, device_address: u64) -> Option<NonNull<u8>> {
        let offset = self.offset_of(device_address)?;
        match self.context.segment_host_address(self.segment()) {
            Some(start) => NonNull::new(start.as_ptr().wrapping_add(offset as usize)),
            None => Some(NonNull::from(self.code_object.constant_bytes_at(offset)?).cast()),
        }
    }
}

impl<C: LoaderContext> Drop for LoadedImage<C> {
    fn drop(&mut self) {
        for (made, (_, declaration)) in self.declared.drain(..).zip(self.code_object.declarations())
        {
            match declaration {
                Declaration::Sampler(_) => self.context.sampler_destroy(made),
                Declaration::Image(_) => self.context.image_destroy(made),
            }
        }
        if let Some(segment) = self.segment.take() {
            self.context.segment_free(segment);
        }
    }
}

/// Writes the image as it must stand at `base`.
fn fill(
    code_object: &CodeObject,
    base: u64,
    mut resolve: impl FnMut(&str) -> Option<u64>,
    mut write: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    for segment in code_object.segments() {
        let contents = code_object.contents(segment);
        if !contents.is_empty() {
            write(segment.address, contents)?;
        }
    }
    for relocation in code_object.relocations() {
        let origin = match &relocation.external {
            None => base,
            Some(name) => resolve(name)
                .or(relocation.weak.then_some(0))
                .ok_or_else(|| Error::UndefinedSymbol(name.clone()))?,
        };
        let value = origin.wrapping_add_signed(relocation.addend).to_le_bytes();
        let bytes = match relocation.kind {
            RelocationKind::Address64 => &value[..],
            RelocationKind::AddressLow32 => &value[..4],
            RelocationKind::AddressHigh32 => &value[4..],
        };
        write(relocation.address, bytes)?;
    }
    for kernel in code_object.kernels_with_runtime_handles() {
        let kernel = kernel?;
        let descriptor = base + kernel.descriptor_address;
        let (variable, handle) = kernel.runtime_handle_in(code_object, descriptor)?;
        write(variable.address, &handle)?;
    }
    Ok(())
}
