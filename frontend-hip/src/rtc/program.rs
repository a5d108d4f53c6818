//! Compiling one program.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;

use ironstone_code_object::{Bytes, TargetId};
use ironstone_compiler::{Build, Error, Input, Language, Options, Stage};
use parking_lot::Mutex;

use super::{Failure, Result, names, target, texts};
use crate::abi::{Handle, In, Out, Table, Tag, Text, require};
use crate::error::Code;

static PROGRAMS: Table<Mutex<Program>> = Table::new(Tag::RtcProgram, Code::InvalidValue);

#[derive(Default)]
struct Program {
    name: String,
    source: Vec<u8>,
    headers: Vec<(String, Vec<u8>)>,
    name_expressions: Vec<String>,
    log: String,
    built: Option<Built>,
}

struct Built {
    /// With `-fgpu-rdc`, the code is bitcode for the link API.
    is_bitcode: bool,
    code: Bytes,
    lowered_names: Vec<CString>,
}

impl Program {
    fn compile(&mut self, options: Vec<String>) -> Result<Built, Error> {
        // Compiling opens no device, so that a process may fork afterwards.
        let added = ironstone::selected_checker().into_iter();
        let added = added.flat_map(|checker| checker.build_options()).copied();
        let options = Options::for_hiprtc(added.chain(options.iter().map(String::as_str)))?;
        let (target, is_bitcode) = (target(&options)?, options.relocatable_device_code());
        let source = [
            &self.source,
            names::pointers(&self.name_expressions).as_bytes(),
        ]
        .concat();
        let input = Input::source(Language::Hip, &self.name, source);
        let mut from_source = Build::new(target).options(options.clone()).input(input);
        for (name, text) in &self.headers {
            from_source = from_source.header(name, text);
        }
        let mut run = |build: &Build, stage| {
            let _notice = ironstone_core::messages::Notice::of_source("HIP");
            let output = build.run(stage)?;
            self.log.push_str(&output.log);
            Ok::<_, Error>(output.bytes)
        };
        let from = |bytes: &Bytes| {
            let input = Input::compiled(bytes.clone(), &target)?;
            Ok::<_, Error>(Build::new(target).options(options.clone()).input(input))
        };

        let count = self.name_expressions.len();
        let (code, relocatable) = if is_bitcode {
            let bitcode = run(&from_source, Stage::Bitcode)?;
            let relocatable = (count > 0).then(|| run(&from(&bitcode)?, Stage::Relocatable));
            (bitcode, relocatable.transpose()?)
        } else {
            let relocatable = run(&from_source, Stage::Relocatable)?;
            (
                run(&from(&relocatable)?, Stage::Executable)?,
                Some(relocatable),
            )
        };
        let lowered_names =
            relocatable.map_or(Some(Vec::new()), |object| names::lowered(&object, count));
        let unnamed =
            || Error::InvalidInput("a name expression is no kernel, function or variable".into());
        if options.saves_temps() {
            self.save_temporaries(&from_source, target)?;
        }
        Ok(Built {
            is_bitcode,
            code,
            lowered_names: lowered_names.ok_or_else(unnamed)?,
        })
    }

    /// Writes what each stage gives to the working directory, under the names that AMD's does.
    fn save_temporaries(&mut self, build: &Build, target: TargetId) -> Result<(), Error> {
        let name = Path::new(&self.name).file_stem().unwrap_or_default();
        for (stage, suffix) in [
            (Stage::Preprocessed, "hipi"),
            (Stage::Bitcode, "bc"),
            (Stage::Assembly, "s"),
        ] {
            let path = format!("{}-hip-amdgcn-amd-amdhsa-{target}.{suffix}", name.display());
            if let Err(error) = std::fs::write(&path, build.run(stage)?.bytes) {
                self.log += &format!("warning: cannot write {path}: {error}\n");
            }
        }
        Ok(())
    }

    fn code(&self, as_bitcode: bool) -> Result<&[u8]> {
        match &self.built {
            Some(built) if built.is_bitcode == as_bitcode => Ok(&built.code),
            _ if as_bitcode => Err(Failure::InvalidProgram),
            _ => Ok(&[]),
        }
    }
}

fn with(handle: Handle, body: impl FnOnce(&mut Program) -> Result) -> Result {
    body(
        &mut PROGRAMS
            .get(handle)
            .or(Err(Failure::InvalidProgram))?
            .lock(),
    )
}

rtc_api!(
    fn hiprtcCreateProgram(
        program: Out<Handle>,
        source: Text,
        name: Text,
        header_count: c_int,
        headers: In<Text>,
        header_names: In<Text>,
    ) -> Result {
        program.check().or(Err(Failure::InvalidProgram))?;
        require(header_count >= 0 && !source.to_c_str()?.is_empty())?;
        let bytes = |text: &Text| Ok(text.to_c_str()?.to_bytes().to_vec());
        let headers = headers.to_vec(header_count as usize)?;
        let headers = headers.iter().map(bytes).collect::<Result<Vec<_>>>()?;
        let name = name.to_c_str().ok().filter(|name| !name.is_empty());
        let created = Program {
            name: name
                .unwrap_or(c"CompileSource")
                .to_string_lossy()
                .into_owned(),
            source: bytes(&source)?,
            headers: texts(header_names, headers.len())?
                .into_iter()
                .zip(headers)
                .collect(),
            ..Program::default()
        };
        Ok(program.write(PROGRAMS.insert(Mutex::new(created))?)?)
    }

    fn hiprtcDestroyProgram(program: Out<Handle>) -> Result {
        let handle = program.read()?;
        if handle != 0 {
            PROGRAMS.remove(handle).or(Err(Failure::InvalidProgram))?;
        }
        Ok(program.write(0)?)
    }

    /// One that is added after a compilation is lowered by the next.
    fn hiprtcAddNameExpression(program: Handle, expression: Text) -> Result {
        let expression = expression.to_str()?;
        require(!expression.trim().is_empty())?;
        with(program, |program| {
            program.name_expressions.push(expression.to_owned());
            Ok(())
        })
    }

    fn hiprtcCompileProgram(program: Handle, option_count: c_int, options: In<Text>) -> Result {
        require(option_count >= 0)?;
        let options = texts(options, option_count as usize)?;
        with(program, |program| {
            (program.log, program.built) = (String::new(), None);
            let built = program.compile(options).map_err(|error| {
                program.log += &match error {
                    Error::Failed { log } => log,
                    other => format!("error: {other}\n"),
                };
                Failure::Compilation
            });
            program.built = Some(built?);
            Ok(())
        })
    }

    /// The name lives as long as the program.
    fn hiprtcGetLoweredName(
        program: Handle,
        expression: Text,
        lowered: Out<*const c_char>,
    ) -> Result {
        let squeezed = |text: &str| text.replace(char::is_whitespace, "");
        let wanted = squeezed(expression.to_str()?);
        with(program, |program| {
            let lowered_names = program.built.iter().flat_map(|built| &built.lowered_names);
            let mut names = program.name_expressions.iter().zip(lowered_names);
            let found = names.find(|(expression, _)| squeezed(expression) == wanted);
            Ok(lowered.write(found.ok_or(Failure::NameExpressionNotValid)?.1.as_ptr())?)
        })
    }

    /// Unlike NVRTC's, AMD's log has no NUL.
    fn hiprtcGetProgramLogSize(program: Handle, size: Out<usize>) -> Result {
        with(program, |program| Ok(size.write(program.log.len())?))
    }

    fn hiprtcGetProgramLog(program: Handle, log: Out<u8>) -> Result {
        with(program, |program| Ok(log.write_all(program.log.bytes())?))
    }

    fn hiprtcGetCodeSize(program: Handle, size: Out<usize>) -> Result {
        with(program, |program| {
            Ok(size.write(program.code(false)?.len())?)
        })
    }

    fn hiprtcGetCode(program: Handle, code: Out<u8>) -> Result {
        with(program, |program| {
            Ok(code.write_all(program.code(false)?.iter().copied())?)
        })
    }

    fn hiprtcGetBitcodeSize(program: Handle, size: Out<usize>) -> Result {
        size.check()?;
        with(
            program,
            |program| Ok(size.write(program.code(true)?.len())?),
        )
    }

    fn hiprtcGetBitcode(program: Handle, bitcode: Out<u8>) -> Result {
        bitcode.check()?;
        with(program, |program| {
            Ok(bitcode.write_all(program.code(true)?.iter().copied())?)
        })
    }
);
