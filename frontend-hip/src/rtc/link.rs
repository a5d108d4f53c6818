//! Linking bitcode, bundles of it, archives of those and SPIR-V into a code object: hipRTC's calls,
//! and the runtime's own, which differ in their error codes.

use std::ffi::{c_int, c_uint};

use ironstone_code_object::{Bytes, TargetId};
use ironstone_compiler::{Build, Error, Input, Options, Stage};
use ironstone_core::messages;
use parking_lot::Mutex;

use super::{Failure, Result, bitcode, target, texts};
use crate::abi::{Handle, In, Out, Table, Tag, Text, require};
use crate::device::Device;
use crate::error::Code;
use crate::module;

/// `hiprtcJIT_option`s. The others are CUDA's, and ignored.
const COMPILER_OPTIONS: c_int = 10_000;
const COMPILER_OPTION_COUNT: c_int = 10_001;
/// The `hiprtcJITInputType`s of LLVM bitcode, plain, bundled and archived, and of SPIR-V.
const INPUTS: std::ops::RangeInclusive<c_int> = 100..=103;

static LINKS: Table<Mutex<Link>> = Table::new(Tag::RtcLink, Code::InvalidValue);

#[derive(Default)]
struct Link {
    options: Options,
    inputs: Vec<Bytes>,
    /// Each stays valid until the link is destroyed.
    outputs: Vec<Bytes>,
}

impl Link {
    /// With no option, the device's ISA; or another that it runs, if the inputs are built for that.
    fn target(&self) -> Result<TargetId, Error> {
        let wanted = target(&self.options)?;
        let Some(Ok(device)) = self.options.target().is_none().then(Device::current) else {
            return Ok(wanted);
        };
        let inputs = self.inputs.iter();
        let held: Vec<_> = inputs.map(|bytes| bitcode::processors(bytes)).collect();
        let suits = |target: &TargetId| {
            let name = target.processor().to_string();
            held.iter().all(|it| it.is_empty() || it.contains(&name))
        };
        let others = device.info().isas.iter().filter_map(|isa| isa.parse().ok());
        let mut candidates = std::iter::once(wanted).chain(others);
        Ok(candidates.find(suits).unwrap_or(wanted))
    }

    fn complete(&mut self) -> Result<&[u8], Error> {
        let target = self.target()?;
        let mut build = Build::new(target).options(self.options.clone());
        for bytes in &self.inputs {
            build = build.input(Input::compiled(bytes.clone(), &target)?);
        }
        Ok(self.outputs.push_mut(build.run(Stage::Executable)?.bytes))
    }
}

fn add(link: Handle, kind: c_int, read: impl FnOnce() -> Result<Vec<u8>>) -> Result {
    let link = LINKS.get(link)?;
    require(INPUTS.contains(&kind))?;
    let bytes = read()?;
    require(!bytes.is_empty())?;
    link.lock().inputs.push(bytes.into());
    Ok(())
}

fn create(count: c_uint, keys: In<c_int>, values: In<In<Text>>, link: Out<Handle>) -> Result {
    link.check()?;
    let keys = keys.to_vec(count as usize)?;
    let value = |key| {
        let index = keys.iter().position(|&other| other == key);
        index.map(|index| values.at(index))
    };
    let words = match (value(COMPILER_OPTIONS), value(COMPILER_OPTION_COUNT)) {
        // The count is passed in place of a pointer.
        (Some(words), Some(count)) => texts(words?, count?.address() as usize)?,
        _ => Vec::new(),
    };
    let options = Options::for_hiprtc(words).or(Err(Failure::InvalidOption))?;
    Ok(link.write(LINKS.insert(Mutex::new(Link {
        options,
        ..Link::default()
    }))?)?)
}

fn add_data(link: Handle, kind: c_int, image: In<u8>, size: usize) -> Result {
    add(link, kind, || Ok(image.bytes(size)?.to_vec()))
}

fn add_file(link: Handle, kind: c_int, path: Text) -> Result {
    add(link, kind, || {
        module::read_file(path.to_path()?).ok_or(Failure::ProgramCreation)
    })
}

fn complete(caller: &str, link: Handle, code: Out<*const u8>, size: Out<usize>) -> Result {
    let link = LINKS.get(link)?;
    let mut link = link.lock();
    // The API has no log for a link.
    let linked = link.complete().map_err(|error| {
        messages::print_once(format!("{caller}: {error}"));
        Failure::Linking
    })?;
    code.write(linked.as_ptr())?;
    Ok(size.write(linked.len())?)
}

rtc_api!(
    fn hiprtcLinkCreate(
        count: c_uint,
        keys: In<c_int>,
        values: In<In<Text>>,
        link: Out<Handle>,
    ) -> Result {
        create(count, keys, values, link)
    }

    /// Here and for a file, the parameters that follow are a name and options, which change nothing.
    fn hiprtcLinkAddData(link: Handle, kind: c_int, image: In<u8>, size: usize) -> Result {
        add_data(link, kind, image, size)
    }

    fn hiprtcLinkAddFile(link: Handle, kind: c_int, path: Text) -> Result {
        add_file(link, kind, path)
    }

    fn hiprtcLinkComplete(link: Handle, code: Out<*const u8>, size: Out<usize>) -> Result {
        complete("hiprtcLinkComplete", link, code, size)
    }

    fn hiprtcLinkDestroy(link: Handle) -> Result {
        Ok(LINKS.remove(link).map(drop)?)
    }
);

mod runtime {
    use super::*;
    use crate::error::Result;

    fn on_link(link: Handle, call: impl FnOnce() -> super::Result) -> Result {
        LINKS.get(link).or(Err(Code::InvalidHandle))?;
        call().map_err(|failure| match failure {
            Failure::ProgramCreation | Failure::Linking => Code::InvalidConfiguration,
            _ => Code::InvalidValue,
        })
    }

    api!(
        fn hipLinkCreate(
            count: c_uint,
            keys: In<c_int>,
            values: In<In<Text>>,
            link: Out<Handle>,
        ) -> Result {
            create(count, keys, values, link).or(Err(Code::InvalidValue))
        }

        fn hipLinkAddData(link: Handle, kind: c_int, image: In<u8>, size: usize) -> Result {
            if image.is_null() || size == 0 {
                return Err(Code::InvalidImage);
            }
            on_link(link, || add_data(link, kind, image, size))
        }

        fn hipLinkAddFile(link: Handle, kind: c_int, path: Text) -> Result {
            on_link(link, || add_file(link, kind, path))
        }

        fn hipLinkComplete(link: Handle, code: Out<*const u8>, size: Out<usize>) -> Result {
            require(!code.is_null() && !size.is_null())?;
            on_link(link, || complete("hipLinkComplete", link, code, size))
        }

        fn hipLinkDestroy(link: Handle) -> Result {
            LINKS.remove(link).map(drop)
        }
    );
}
