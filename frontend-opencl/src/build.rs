//! Building, compiling and linking programs (sections 5.8.4 and 5.8.5).

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use ironstone_code_object::TargetId;
use ironstone_compiler::{
    self as compiler, BinaryKind, Build, Error, Input, Language, Options, Output, ProgramBinary,
    Stage,
};
use ironstone_core::{Features, Module, messages};
use opencl_sys::*;

use crate::context::Context;
use crate::device::Device;
use crate::error::{Result, require};
use crate::icd::{Id, In, Partial, Ref, UserData};
use crate::program::{DeviceBuild, Origin, Program, devices_in, target_of};

type Callback = unsafe extern "C" fn(cl_program, *mut c_void);

/// What diagnostics call a program's source.
const SOURCE_NAME: &str = "program.cl";

/// The codes by which one of the three calls reports its failures.
#[derive(Clone, Copy)]
struct Codes {
    bad_options: cl_int,
    unavailable: cl_int,
    failure: cl_int,
}

const BUILD: Codes = Codes {
    bad_options: CL_INVALID_BUILD_OPTIONS,
    unavailable: CL_COMPILER_NOT_AVAILABLE,
    failure: CL_BUILD_PROGRAM_FAILURE,
};
const COMPILE: Codes = Codes {
    bad_options: CL_INVALID_COMPILER_OPTIONS,
    unavailable: CL_COMPILER_NOT_AVAILABLE,
    failure: CL_COMPILE_PROGRAM_FAILURE,
};
const LINK: Codes = Codes {
    bad_options: CL_INVALID_LINKER_OPTIONS,
    unavailable: CL_LINKER_NOT_AVAILABLE,
    failure: CL_LINK_PROGRAM_FAILURE,
};

/// What the three calls have in common.
struct Job {
    codes: Codes,
    options: String,
    callback: Option<Callback>,
    data: UserData,
}

/// Adds one device's inputs to a build and runs it. The index is the device's in the program.
type Step<'a> =
    &'a dyn Fn(usize, TargetId, Build, &Options) -> compiler::Result<(BinaryKind, Output)>;

impl Job {
    fn new(
        codes: Codes,
        options: In<c_char>,
        callback: Option<Callback>,
        data: UserData,
    ) -> Result<Self> {
        data.require_callback(&callback)?;
        Ok(Self {
            codes,
            options: options.text().unwrap_or_default(),
            callback,
            data,
        })
    }

    /// Runs `step` for the program's devices at `indices`, records each outcome, and returns the first error.
    fn run(&self, program: &Ref<Program>, indices: &[usize], step: Step<'_>) -> Result {
        let targets = indices
            .iter()
            .map(|&index| target_of(&program.devices[index]));
        let targets = targets.collect::<Result<Vec<_>>>()?;
        {
            let mut builds = program.builds.lock();
            let is_building = indices
                .iter()
                .any(|&index| builds[index].status == CL_BUILD_IN_PROGRESS);
            require(
                !is_building && Arc::strong_count(&program.kernel_count) == 1,
                CL_INVALID_OPERATION,
            )?;
            indices
                .iter()
                .for_each(|&index| builds[index].status = CL_BUILD_IN_PROGRESS);
        }
        let mut result = Ok(());
        for (&index, target) in indices.iter().zip(targets) {
            let build = self
                .run_for(&program.devices[index], index, target, step)
                .unwrap_or_else(|error| {
                    result = result.and(Err(self.code(&error)));
                    DeviceBuild {
                        status: CL_BUILD_ERROR,
                        log: format!("{error}\n"),
                        ..DeviceBuild::NONE
                    }
                });
            program.builds.lock()[index] = DeviceBuild {
                options: self.options.clone(),
                ..build
            };
        }
        result
    }

    fn run_for(
        &self,
        device: &Device,
        index: usize,
        target: TargetId,
        step: Step<'_>,
    ) -> compiler::Result<DeviceBuild> {
        let checker = device.core.checker();
        let added = checker.map_or(&[][..], |it| it.build_options());
        let options = Options::parse_after(added, &self.options)?;
        options.check_library_options(self.codes.failure == LINK.failure)?;
        let features = device.extensions().chain(device.language_features());
        let build = Build::new(target)
            .options(options.clone())
            .opencl_features(features)
            .flushes_denormals(!device.has(Features::FP32_DENORMALS));
        let notice = messages::Notice::of_source("OpenCL");
        let (kind, output) = step(index, target, build, &options)?;
        drop(notice);

        let object = (kind == BinaryKind::Executable)
            .then(|| output.code_object())
            .transpose()?;
        let load = |object| Module::load(&device.core, object).map(Arc::new);
        let module = object.as_ref().map(load).transpose();
        let module = module.map_err(|error| Error::Failed {
            log: format!("{}error: {error}", output.log),
        })?;
        let mut binary = ProgramBinary::of(kind, target, &output);
        binary.options.clone_from(&self.options);
        Ok(DeviceBuild {
            status: CL_BUILD_SUCCESS,
            log: output.log,
            binary: Some(binary),
            module,
            ..DeviceBuild::NONE
        })
    }

    fn code(&self, error: &Error) -> cl_int {
        match error {
            Error::InvalidOption(_) => self.codes.bad_options,
            Error::Unavailable(_) => {
                messages::print_once(error.to_string());
                self.codes.unavailable
            }
            _ => self.codes.failure,
        }
    }

    /// Calls the application's callback if a build took place, well or badly.
    fn notify(&self, program: &Ref<Program>, result: Result) -> Result {
        if let Some(callback) = self
            .callback
            .filter(|_| result.is_ok() || result == Err(self.codes.failure))
        {
            // SAFETY: the application gave this callback for this purpose.
            unsafe { callback(program.handle(), self.data.raw()) };
        }
        result
    }
}

/// The places in `program` of the listed devices, or of all of them for an empty list.
fn chosen(program: &Program, count: u32, devices: &In<cl_device_id>) -> Result<Vec<usize>> {
    match devices.optional_list(count).ok_or(CL_INVALID_VALUE)? {
        [] => Ok((0..program.devices.len()).collect()),
        list => Id::get_all(list)?
            .iter()
            .map(|device| program.index_of(device))
            .collect(),
    }
}

/// The program's source or SPIR-V, as the compiler takes it.
fn input_of(program: &Program) -> Result<Input> {
    match &program.origin {
        Origin::Source(source) => Ok(Input::source(
            Language::OpenClC,
            SOURCE_NAME,
            source.clone(),
        )),
        Origin::SpirV(module) => {
            Input::compiled(module.specialized(), &target_of(&program.devices[0])?)
                .map_err(|_| CL_INVALID_PROGRAM)
        }
        Origin::Binaries(_) | Origin::Link => Err(CL_INVALID_OPERATION),
    }
}

pub(crate) fn build(
    program: Id<Program>,
    count: u32,
    devices: In<cl_device_id>,
    options: In<c_char>,
    callback: Option<Callback>,
    data: UserData,
) -> Result {
    let program = program.get()?;
    let job = Job::new(BUILD, options, callback, data)?;
    let indices = chosen(&program, count, &devices)?;
    let result = match &program.origin {
        Origin::Binaries(binaries) => job.run(&program, &indices, &|index, _, build, _| {
            Ok((BinaryKind::Executable, binaries[index].build(build)?))
        }),
        _ => {
            let input = input_of(&program)?;
            job.run(&program, &indices, &|_, _, build, _| {
                Ok((
                    BinaryKind::Executable,
                    build.input(input.clone()).run(Stage::Executable)?,
                ))
            })
        }
    };
    job.notify(&program, result)
}

pub(crate) fn compile(
    program: Id<Program>,
    count: u32,
    devices: In<cl_device_id>,
    options: In<c_char>,
    header_count: u32,
    headers: In<cl_program>,
    header_names: In<*const c_char>,
    callback: Option<Callback>,
    data: UserData,
) -> Result {
    let program = program.get()?;
    let job = Job::new(COMPILE, options, callback, data)?;
    let indices = chosen(&program, count, &devices)?;
    let headers = Id::<Program>::get_all(
        headers
            .optional_list(header_count)
            .ok_or(CL_INVALID_VALUE)?,
    )?;
    let names = match header_names
        .optional_list(header_count)
        .ok_or(CL_INVALID_VALUE)?
    {
        [] => Vec::new(),
        _ => header_names.pointers(header_count)?,
    };
    let named = |(name, header): (&In<c_char>, &Ref<Program>)| match &header.origin {
        Origin::Source(text) => Ok((name.text().ok_or(CL_INVALID_VALUE)?, text.clone())),
        _ => Err(CL_INVALID_OPERATION),
    };
    let headers = names
        .iter()
        .zip(&headers)
        .map(named)
        .collect::<Result<Vec<_>>>()?;
    let input = input_of(&program)?;
    let result = job.run(&program, &indices, &|_, _, build, _| {
        let build = headers
            .iter()
            .fold(build, |build, (name, text)| build.header(name, text));
        Ok((
            BinaryKind::Object,
            build.input(input.clone()).run(Stage::Bitcode)?,
        ))
    });
    job.notify(&program, result)
}

pub(crate) fn link(
    context: Id<Context>,
    count: u32,
    devices: In<cl_device_id>,
    options: In<c_char>,
    input_count: u32,
    inputs: In<cl_program>,
    callback: Option<Callback>,
    data: UserData,
) -> Result<Partial<Program>> {
    let context = context.get()?;
    let job = Job::new(LINK, options, callback, data)?;
    let devices = match devices.optional_list(count).ok_or(CL_INVALID_VALUE)? {
        [] => context.devices.clone(),
        list => devices_in(&context, list)?,
    };
    let inputs = Id::<Program>::get_all(inputs.list(input_count)?)?;
    let parts = devices
        .iter()
        .map(|device| linkable_parts(&inputs, device))
        .collect::<Result<Vec<_>>>()?;
    let indices: Vec<_> = (0..devices.len())
        .filter(|&index| !parts[index].is_empty())
        .collect();
    require(!indices.is_empty(), CL_INVALID_OPERATION)?;

    let program = Program::new(context, devices, Origin::Link);
    let result = job.run(&program, &indices, &|index, target, mut build, options| {
        for bitcode in parts[index].iter().filter_map(|part| part.bitcode.clone()) {
            build = build.input(Input::compiled(bitcode, &target)?);
        }
        Ok(match options.creates_library() {
            true => (BinaryKind::Library, build.run(Stage::Bitcode)?),
            false => (BinaryKind::Executable, build.run(Stage::Executable)?),
        })
    });
    match job.notify(&program, result) {
        Ok(()) | Err(CL_LINK_PROGRAM_FAILURE) => Ok(Partial(program, result)),
        Err(code) => Err(code),
    }
}

/// The inputs' objects and libraries for `device`. All of the inputs have one, or none does.
fn linkable_parts(inputs: &[Ref<Program>], device: &Ref<Device>) -> Result<Vec<ProgramBinary>> {
    let part = |input: &Ref<Program>| {
        let binary = input.builds.lock()[input.index_of(device).ok()?]
            .binary
            .clone();
        binary.filter(|binary| binary.kind != BinaryKind::Executable)
    };
    let parts: Vec<_> = inputs.iter().filter_map(part).collect();
    require(
        parts.is_empty() || parts.len() == inputs.len(),
        CL_INVALID_OPERATION,
    )?;
    Ok(parts)
}
