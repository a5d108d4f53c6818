//! The forms in which a program holds device code, and how each becomes a loaded module.

use std::io::{self, Read};

use ironstone_code_object::Error::UnknownFormat;
use ironstone_code_object::{Extent, KpackEntry, KpackReference, TargetId, measure};
use ironstone_compiler::{Build, Input, Stage};
use ironstone_core::{Error, FatBinary, Module};

use crate::abi::{In, require};
use crate::device::Device;
use crate::error::Result;
use crate::host_process;

const FAT_BINARY: u32 = u32::from_be_bytes(*b"HIPF");
const KPACK: u32 = u32::from_le_bytes(*b"HIPK");

/// What clang puts in `.hipFatBinSegment`, and what kpack's tools make of it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Wrapper {
    magic: u32,
    version: u32,
    image: In<u8>,
    /// For kpack: which of its library's fat binaries this was.
    index: u64,
}

/// What a wrapper leads to.
pub(crate) enum Wrapped {
    Image(&'static [u8]),
    Kpack(Vec<KpackEntry>),
}

impl Wrapped {
    pub(crate) fn by(wrapper: In<Wrapper>) -> ironstone_core::Result<Self> {
        match wrapper.read().ok().filter(|it| it.version == 1) {
            Some(it) if it.magic == FAT_BINARY => Ok(Self::Image(image_bytes(it.image)?)),
            Some(it) if it.magic == KPACK => {
                let reference = KpackReference::read(Unbounded(it.image))?;
                let library = host_process::file_at(it.image.address()).unwrap_or_default();
                Ok(Self::Kpack(reference.entries(&library, it.index)?))
            }
            _ => Err(Error::InvalidImage(
                "a registered binary is not in a HIP fat binary wrapper of version 1".into(),
            )),
        }
    }

    pub(crate) fn load(self, device: &Device) -> Result<Module> {
        let entries = match self {
            Self::Image(image) => return load(device, FatBinary::parse(image)),
            Self::Kpack(entries) => entries,
        };
        let best = targets(device).find_map(|target| KpackEntry::best_for(&entries, &target));
        let entry = best.ok_or_else(|| Error::NoCodeForDevice {
            held: entries.iter().map(|it| it.target_name.clone()).collect(),
            runs: device.info().isas.clone(),
            wanted: device.info().isa().into(),
        })?;
        load(device, entry.read().and_then(FatBinary::parse))
    }
}

/// Memory that is read only as far as its contents say that they go.
struct Unbounded(In<u8>);

impl Read for Unbounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self
            .0
            .bytes(buffer.len())
            .or(Err(io::ErrorKind::InvalidInput))?;
        buffer.copy_from_slice(bytes);
        self.0 = self.0.skip(buffer.len());
        Ok(buffer.len())
    }
}

/// A bundle or a code object that is known only by its address. The bytes last as long as it does.
pub(crate) fn image_bytes(image: In<u8>) -> ironstone_code_object::Result<&'static [u8]> {
    let prefix = |length| image.bytes(length).or(Err(UnknownFormat));
    let mut length = 0;
    loop {
        match measure(prefix(length)?)? {
            Extent::Needs(more) => length = more,
            Extent::Total(total) => return prefix(total),
        }
    }
}

pub(crate) fn load_image(device: &Device, image: In<u8>) -> Result<Module> {
    require(!image.is_null())?;
    // The module takes a copy, so nothing refers to the image after this call.
    load(device, image_bytes(image).and_then(FatBinary::parse))
}

pub(crate) fn load(
    device: &Device,
    binary: ironstone_code_object::Result<FatBinary>,
) -> Result<Module> {
    let binary = binary.map_err(Error::from)?;
    // Choosing the device's ISA reads other binaries, so it waits until it matters.
    let isa = match (binary.entries(), binary.spirv()) {
        ([_], None) => device.info().isa(),
        _ => device.presented_isa(),
    };
    let code = match (
        Module::code_preferring(&device.context, &binary, isa),
        binary.spirv(),
    ) {
        (Err(Error::NoCodeForDevice { .. }), Some(entry)) => {
            let built = isa.parse().map_err(Into::into).and_then(|target| {
                let input = Input::compiled(entry.bytes().clone(), &target)?;
                Build::new(target)
                    .input(input)
                    .run(Stage::Executable)?
                    .code_object()
            });
            built.map_err(|error| {
                Error::InvalidImage(format!(
                    "the binary holds only `{}` code for this device, which could not be built \
                     for {isa}: {error}",
                    entry.target_name()
                ))
            })?
        }
        (code, _) => code?,
    };
    Ok(Module::load(&device.context, &code)?)
}

/// What the device runs, the best first.
fn targets(device: &Device) -> impl Iterator<Item = TargetId> {
    let others = device.info().isas.iter().map(String::as_str);
    let names = [device.presented_isa()].into_iter().chain(others);
    names.filter_map(|name| name.parse().ok())
}
