//! What the compiler is told of OpenCL C.

use std::ffi::OsString;

use super::{Pipeline, words};
use crate::toolchain::joined;
use crate::worker::protocol::Action;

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

impl Pipeline<'_> {
    pub(super) fn opencl_options(&self) -> (Action, Vec<OsString>) {
        let version = self
            .build
            .options
            .opencl_version
            .as_deref()
            .unwrap_or("CL1.2");
        let mut options = words(&[&format!("-cl-std={version}"), "-D__OPENCL_VERSION__=300"]);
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
