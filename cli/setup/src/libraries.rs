//! The libraries that programs link by AMD's names. Each has its own soname, symbol versions and
//! struct layouts.

use crate::jump_tables::{Library, Missing};

const HIP: Library = Library {
    folder: ".",
    soname: "libamdhip64.so.7",
    alias: None,
    exports: include_str!("../hip-exports.txt"),
    only: None,
    ends_before: None,
    prefixes: &["ironstone_"],
    missing: Missing::Call("ironstone_not_supported"),
};

const HIPRTC: Library = Library {
    soname: "libhiprtc.so.7",
    only: Some("hiprtc"),
    ..HIP
};

/// These lie outside the library path: the loader module gives them to programs that should have them.
const HSA: Library = Library {
    folder: "hsa-cpu",
    soname: "libhsa-runtime64.so.1",
    alias: Some("libhsa-runtime64.so"),
    exports: include_str!("../exports/hsa.txt"),
    // HSA_STATUS_ERROR
    missing: Missing::Return(0x1000),
    ..HIP
};

const ROCM_SMI: Library = Library {
    folder: "ironstone",
    soname: "librocm_smi64.so.1",
    exports: include_str!("../exports/rocm-smi.txt"),
    // RSMI_STATUS_NOT_SUPPORTED
    missing: Missing::Return(2),
    ..HIP
};

/// A library that only lets programs start, where the real one is not installed.
const fn stub(soname: &'static str, exports: &'static str, failure: i32) -> Library {
    Library {
        folder: "ironstone/stubs",
        soname,
        exports,
        prefixes: &[],
        missing: Missing::Return(failure),
        ..HIP
    }
}

const ROCTRACER_STATUS_ERROR_NOT_IMPLEMENTED: i32 = -8;
const ROCPROFILER_STATUS_ERROR_NOT_IMPLEMENTED: i32 = 16;
const ROCP_REG_UNSUPPORTED_API: i32 = 4;
const ROCTX_ERROR: i32 = -1;
/// RCCL has no status for what it does not support.
const NCCL_SYSTEM_ERROR: i32 = 2;

const fn rocprofiler_sdk(soname: &'static str) -> Library {
    let exports = include_str!("../exports/rocprofiler-sdk.txt");
    stub(soname, exports, ROCPROFILER_STATUS_ERROR_NOT_IMPLEMENTED)
}

const fn rocprofiler_sdk_roctx(soname: &'static str) -> Library {
    let exports = include_str!("../exports/rocprofiler-sdk-roctx.txt");
    roctx(soname, exports)
}

const fn roctx(soname: &'static str, exports: &'static str) -> Library {
    Library {
        prefixes: HIP.prefixes,
        ..stub(soname, exports, ROCTX_ERROR)
    }
}

pub const ALL: &[Library] = &[
    Library {
        soname: "libamdhip64.so.5",
        prefixes: &["ironstone_hip5_", "ironstone_"],
        ends_before: Some("[hip_6.4]"),
        ..HIP
    },
    Library {
        soname: "libamdhip64.so.6",
        alias: Some("libamdhip64.so"),
        ends_before: Some("[hip_6.5]"),
        ..HIP
    },
    Library {
        prefixes: &["ironstone_hip7_", "ironstone_"],
        ..HIP
    },
    Library {
        soname: "libhiprtc.so.6",
        alias: Some("libhiprtc.so"),
        ..HIPRTC
    },
    HIPRTC,
    HSA,
    ROCM_SMI,
    stub(
        "libroctracer64.so.4",
        include_str!("../exports/roctracer.txt"),
        ROCTRACER_STATUS_ERROR_NOT_IMPLEMENTED,
    ),
    roctx("libroctx64.so.4", include_str!("../exports/roctx.txt")),
    rocprofiler_sdk("librocprofiler-sdk.so.0"),
    rocprofiler_sdk("librocprofiler-sdk.so.1"),
    rocprofiler_sdk_roctx("librocprofiler-sdk-roctx.so.0"),
    rocprofiler_sdk_roctx("librocprofiler-sdk-roctx.so.1"),
    stub(
        "librocprofiler-register.so.0",
        include_str!("../exports/rocprofiler-register.txt"),
        ROCP_REG_UNSUPPORTED_API,
    ),
    stub(
        "librccl.so.1",
        include_str!("../exports/rccl.txt"),
        NCCL_SYSTEM_ERROR,
    ),
];
