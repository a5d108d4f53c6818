//! OpenCL C to bitcode, with its built-in functions.

use std::ffi::OsString;

use memchr::memmem;

use super::{File, Pipeline, words};
use crate::error::Result;
use crate::ir::{builtins, printf};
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
        let (action, language) = self.opencl_options();
        let module = self.compile(action, source.clone(), language.clone())?;
        let may_need_rewriting = match self.worker.compiler.version {
            // Its clang does not link the libraries into IR.
            (2, ..6) => false,
            // It links them last, so the module still names the functions that it calls.
            (2, 8) => needs_rewriting(&self.read(&module.1)?, printf::ALLOCATOR),
            _ => true,
        };
        if !may_need_rewriting {
            return Ok(module);
        }
        // A second start, from before LLVM lowered or linked anything.
        let mut options = self.front_end_options(language);
        options.extend(words(&["-w", "-S", "-nogpulib"]));
        options.extend(words(&["-Xclang", "-disable-llvm-passes"]));
        let (_, text) = self.act(action, vec![source], options)?;
        let text = self.read(text)?;
        match needs_rewriting(&text, "@printf(") {
            true => self.compile_opencl_ir(&String::from_utf8_lossy(&text)),
            false => Ok(module),
        }
    }

    pub(super) fn compile_opencl_ir(&mut self, text: &str) -> Result<File> {
        let text = builtins::replace(&printf::lower(text, &mut self.printf_ids));
        let source = self.add(FileKind::Source, "ll", text.as_bytes())?;
        let mut options = words(&["-x", "ir", "-w"]);
        // For IR input, clang links the device libraries before optimising, or not at all.
        if self.worker.compiler.version >= (2, 8) {
            options.extend(words(&["-Xclang", "-mno-link-builtin-bitcode-postopt"]));
        }
        options.extend(self.denormal_option());
        options.extend(self.installed_device_libraries());
        options.extend(self.code_options());
        options.extend(self.build.options.front_end.iter().map(Into::into));
        let (_, module) = self.act(COMPILE_IR, vec![source], options.clone())?;
        // Optimising brings in more calls, such as printf's, so the libraries are linked again.
        self.act(COMPILE_IR, vec![(FileKind::Source, module)], options)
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
        let headers = self.installation.clang_headers();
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

/// Whether a module, as bitcode or text, prints or calls a built-in function that is replaced.
fn needs_rewriting(module: &[u8], sign_of_printf: &str) -> bool {
    memmem::find(module, sign_of_printf.as_bytes()).is_some() || builtins::are_used_by(module)
}
