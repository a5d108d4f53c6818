//! What a runtime does with a file, for the tests and the fuzzer.

use std::cell::Cell;
use std::ptr::NonNull;

use ironstone_code_object::{
    CodeObject, Error, Extent, FatBinary, LoadedImage, LoaderContext, Result, TargetId, measure,
};

pub const BASE: u64 = 0x7_0000_0000;

/// As HIP does with a bare pointer. `None` if it would read past the end.
pub fn measured(image: &[u8]) -> Option<Result<usize>> {
    let mut known = 0;
    loop {
        match measure(image.get(..known)?) {
            Ok(Extent::Needs(more)) => {
                assert!(more > known);
                known = more;
            }
            Ok(Extent::Total(size)) => return Some(Ok(size)),
            Err(error) => return Some(Err(error)),
        }
    }
}

/// A device of one megabyte that counts its live segments.
#[derive(Default)]
pub struct Device {
    pub live: Cell<u32>,
    pub fails_to_freeze: bool,
}

impl LoaderContext for &Device {
    type Segment = Vec<u8>;

    fn isa_supported(&self, isa: &TargetId) -> bool {
        isa.processor().name() != "gfx10-3-generic"
    }

    fn segment_allocate(&self, size: u64, _align: u64) -> Result<Vec<u8>> {
        if size > 1 << 20 {
            return Err(Error::OutOfMemory(size));
        }
        self.live.update(|live| live + 1);
        Ok(vec![0; size as usize])
    }

    fn segment_copy(&self, segment: &mut Vec<u8>, offset: u64, bytes: &[u8]) -> Result<()> {
        segment[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn segment_freeze(&self, _segment: &mut Vec<u8>) -> Result<()> {
        if self.fails_to_freeze {
            Err(Error::Context("no".into()))
        } else {
            Ok(())
        }
    }

    fn segment_free(&self, _segment: Vec<u8>) {
        self.live.update(|live| live - 1);
    }

    fn segment_device_address(&self, _segment: &Vec<u8>) -> u64 {
        BASE
    }

    fn segment_host_address(&self, segment: &Vec<u8>) -> Option<NonNull<u8>> {
        Some(NonNull::from(&segment[0]))
    }
}

/// Calls everything that a runtime would. Any error will do; a panic will not.
pub fn exercise(file: Vec<u8>) -> Result<()> {
    measured(&file);
    for binary in FatBinary::parse_all(file)? {
        for entry in binary?.entries() {
            let object = CodeObject::parse(entry.bytes().clone())?;
            let loaded = LoadedImage::load(&Device::default(), &object, |_| Some(8)).map(drop);
            for kernel in object.kernels() {
                let kernel = kernel?;
                object.function_at(kernel.entry_address);
                object.target().processor().occupancy(&kernel);
            }
            loaded.or_else(|error| {
                matches!(error, Error::IsaNotSupported(_))
                    .then_some(())
                    .ok_or(error)
            })?;
        }
    }
    Ok(())
}
