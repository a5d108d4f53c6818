//! OpenCL C to bitcode, with its built-in functions.

use std::ffi::OsString;
use std::fs;

use memchr::memmem;

use super::{File, NO_PASSES, Pipeline, words};
use crate::error::Result;
use crate::ir::{Module, builtins, kernel_calls, mangling, printf};
use crate::toolchain::joined;
use crate::worker::protocol::{Action, FileKind};

/// The optional features of OpenCL C 3.0 that AMD GPUs have, but clang does not enable for them.
const OPENCL_3_FEATURES: [&str; 9] = [
    "__opencl_c_atomic_order_acq_rel",
    "__opencl_c_atomic_order_seq_cst",
    "__opencl_c_atomic_scope_all_devices",
    "__opencl_c_atomic_scope_device",
    "__opencl_c_generic_address_space",
    "__opencl_c_program_scope_global_variables",
    "__opencl_c_read_write_images",
    "__opencl_c_subgroups",
    "__opencl_c_work_group_collective_functions",
];

/// The OpenCL action is the one that links the built-in functions, whatever it is given.
const COMPILE_IR: Action = Action::CompileOpenCl {
    version_2: true,
    builtin_header: false,
};

impl Pipeline<'_> {
    pub(super) fn compile_opencl(&mut self, source: File) -> Result<File> {
        let (action, mut language) = self.opencl_options();
        // Its clang does not link the libraries into IR.
        if self.compiler().is_comgr_before((2, 6)) {
            return self.compile(action, source, language);
        }
        language.extend(words(&["-S", "-nogpulib"]));
        language.extend(words(&NO_PASSES));
        let (_, assembly) = self.compile(action, source, language)?;
        self.compile_opencl_ir(&self.read_text(assembly)?, &[])
    }

    /// `assembly` is from before LLVM lowered or linked anything.
    pub(super) fn compile_opencl_ir(&mut self, assembly: &str, options: &[&str]) -> Result<File> {
        let mut module = Module::parse(assembly);
        printf::lower(&mut module, &mut self.printf_ids);
        builtins::replace(&mut module);
        mangling::respell_flat_pointers(&mut module, || self.library_states_flat_pointers());
        if self.is_whole_program {
            kernel_calls::internalise_clangs_copies(&mut module);
        }
        let source = self.add(FileKind::Source, "ll", module.to_string().as_bytes())?;
        let mut options = [words(&["-x", "ir", "-w"]), words(options)].concat();
        // For IR input, clang links the device libraries before optimising, or not at all.
        if !self.compiler().is_comgr_before((2, 8)) {
            options.extend(words(&["-Xclang", "-mno-link-builtin-bitcode-postopt"]));
        }
        options.extend(self.denormal_option());
        options.extend(self.installed_device_libraries());
        options.extend(self.code_options());
        options.extend(self.build.options.front_end.iter().map(Into::into));
        options.extend(self.skips_second_optimisation.then(|| "-S".into()));
        let (kind, mut linked) = self.act(COMPILE_IR, vec![source], options.clone())?;
        if self.skips_second_optimisation {
            let assembly = self.read_text(&linked)?;
            if !has_undefined_functions(&Module::parse(&assembly)) {
                return Ok((kind, linked));
            }
            (_, linked) = self.add(kind, "ll", assembly.as_bytes())?;
        }
        // Optimising brings in more calls, such as printf's, so the libraries are linked again.
        self.act(COMPILE_IR, vec![(FileKind::Source, linked)], options)
    }

    /// The libraries inside a comgr are of its own LLVM. Those on disk can be of any.
    fn library_states_flat_pointers(&self) -> bool {
        let folder = self.installation.device_libraries(self.compiler().llvm);
        match folder.and_then(|folder| fs::read(folder.join("opencl.bc")).ok()) {
            Some(library) => memmem::rfind(&library, b"_Z6vload4mPU3AS0Kf").is_some(),
            None => self.compiler().llvm < 20,
        }
    }

    fn denormal_option(&self) -> Option<OsString> {
        (self.build.flushes_denormals).then(|| "-cl-denorms-are-zero".into())
    }

    fn opencl_options(&self) -> (Action, Vec<OsString>) {
        let version = self
            .build
            .options
            .opencl_version
            .as_deref()
            .unwrap_or("CL1.2");
        let mut options = words(&[&format!("-cl-std={version}"), "-D__OPENCL_VERSION__=300"]);
        options.extend(self.denormal_option());
        // clang 22 made this an error, and other OpenCL compilers accept it.
        if !(self.build.options.warnings.iter()).any(|option| option == "-Werror") {
            options.push("-Wno-error=incompatible-pointer-types".into());
        }
        let limited = self.build.opencl_features.as_ref();
        let (start, features): (_, Vec<&str>) = match limited {
            Some(features) => ("-all", features.iter().map(String::as_str).collect()),
            None => ("+__opencl_c_images", OPENCL_3_FEATURES.into()),
        };
        let enabled: String = features.iter().flat_map(|name| [",+", name]).collect();
        options.extend(words(&["-Xclang", &format!("-cl-ext={start}{enabled}")]));
        if limited.is_none() || features.contains(&"__opencl_c_images") {
            options.push("-D__IMAGE_SUPPORT__=1".into());
        }
        if matches!(version, "CL3.0" | "CLC++2021") {
            // Some exist only as macros, which clang's header defines only for SPIR.
            let macros = features
                .iter()
                .filter(|name| name.starts_with("__opencl_c_"));
            options.extend(macros.map(|name| format!("-D{name}=1").into()));
        }
        // Those inside comgr 2.8 limit an integer to a `short` on its way to a half.
        options.extend(self.installed_device_libraries());
        // comgr's precompiled header is broken in some builds, and slower than these flags.
        let headers = self.installation.clang_headers(self.compiler().llvm);
        if let Some(headers) = &headers {
            options.extend(words(&["-Xclang", "-finclude-default-header"]));
            options.extend(words(&["-Xclang", "-fdeclare-opencl-builtins"]));
            options.push(joined("-isystem", headers));
        }
        let action = Action::CompileOpenCl {
            version_2: !version.starts_with("CL1"),
            builtin_header: headers.is_none(),
        };
        (action, options)
    }
}

fn has_undefined_functions(module: &Module) -> bool {
    let mut declared = module.functions.iter().filter(|it| !it.is_defined());
    declared.any(|function| !function.name().starts_with("@llvm."))
}
