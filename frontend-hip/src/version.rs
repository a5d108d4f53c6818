//! Versions, symbol lookup, and the small helpers that HIP's headers expect of the library.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::abi::{Out, Text, require};
use crate::error::{Code, Result};
use crate::{entry, host_process};

/// Major × 10,000,000 + minor × 100,000 + patch, of the release whose API each soname follows.
const HIP_5: c_int = 50_221_153;
const HIP_6: c_int = 60_342_134;
const HIP_7: c_int = 70_226_015;

const PER_THREAD_DEFAULT_STREAM: u64 = 2;

/// The address of one of this library's own exports.
fn own_export(name: &str) -> Option<*mut c_void> {
    host_process::export("libironstone.so", &format!("ironstone_{name}"))
}

/// A function that AMD's library has and this one lacks. Calling it says so.
fn unsupported_export(name: &str) -> Option<*mut c_void> {
    let releases: &[u8] = if entry::is_hip_7() { &[7] } else { &[6, 5] };
    let export = |major| host_process::export(&format!("libamdhip64.so.{major}"), name);
    releases.iter().find_map(export)
}

api!(
    fn hipRuntimeGetVersion(version: Out<c_int>) -> Result {
        version.write(HIP_6)
    }

    fn hipDriverGetVersion(version: Out<c_int>) -> Result {
        version.write(HIP_6)
    }

    fn hip5_hipRuntimeGetVersion(version: Out<c_int>) -> Result {
        version.write(HIP_5)
    }

    fn hip5_hipDriverGetVersion(version: Out<c_int>) -> Result {
        version.write(HIP_5)
    }

    fn hip7_hipRuntimeGetVersion(version: Out<c_int>) -> Result {
        version.write(HIP_7)
    }

    fn hip7_hipDriverGetVersion(version: Out<c_int>) -> Result {
        version.write(HIP_7)
    }

    #[per_thread]
    #[hip7]
    #[hip7_per_thread]
    fn hipGetDriverEntryPoint(
        name: Text,
        function: Out<*mut c_void>,
        flags: u64,
        status: Out<c_int>,
    ) -> Result {
        hipGetProcAddress(name, function, HIP_7 / 100_000, flags, status)
    }

    /// `version` is major × 100 + minor, or `HIP_VERSION`. It picks only the layout of a device's
    /// properties: the rest behaves as the library that was asked does.
    #[per_thread]
    #[hip7]
    #[hip7_per_thread]
    fn hipGetProcAddress(
        name: Text,
        function: Out<*mut c_void>,
        version: c_int,
        flags: u64,
        status: Out<c_int>,
    ) -> Result {
        let name = name.to_str()?;
        let mut aliases = include_str!("../exports.txt")
            .lines()
            .filter_map(|line| line.split_once(" = "));
        let name = aliases
            .find(|&(alias, _)| alias == name)
            .map_or(name, |(_, other)| other);
        require(!function.is_null() && flags <= PER_THREAD_DEFAULT_STREAM)?;
        let per_thread = flags == PER_THREAD_DEFAULT_STREAM
            || (flags == 0 && entry::default_stream_is_per_thread());
        let variants = [
            (entry::is_hip_7() && per_thread, format!("hip7_{name}_spt")),
            (per_thread, format!("{name}_spt")),
            (entry::is_hip_7(), format!("hip7_{name}")),
            (version >= 600, format!("{name}R0600")),
            (true, name.to_owned()),
        ];
        let mut wanted = variants.iter().filter(|(wanted, _)| *wanted);
        let address = wanted.find_map(|(_, name)| own_export(name));
        let address = address.or_else(|| unsupported_export(name));
        status.write_if_wanted(address.is_none().into());
        function.write(address.unwrap_or_default())?;
        address.map(drop).ok_or(Code::InvalidValue)
    }
);

plain_api!(
    fn __gnu_h2f_ieee(bits: u16) -> f32 {
        half::f16::from_bits(bits).to_f32()
    }

    fn __gnu_f2h_ieee(value: f32) -> u16 {
        half::f16::from_f32(value).to_bits()
    }

    /// There is no precompiled header.
    fn __hipGetPCH(header: Out<*const c_char>, size: Out<c_uint>) {
        header.write_if_wanted(std::ptr::null());
        size.write_if_wanted(0);
    }

    /// Calls have no numbers, since there is no tracer to give them to.
    fn hipApiName(_id: u32) -> *const c_char {
        c"unknown".as_ptr()
    }

    fn hipGetCmdName(_id: u32) -> *const c_char {
        c"unknown".as_ptr()
    }

    fn amd_dbgapi_get_build_name() -> *const c_char {
        concat!("Ironstone ", env!("CARGO_PKG_VERSION"), "\0")
            .as_ptr()
            .cast()
    }

    fn amd_dbgapi_get_build_id() -> usize {
        0
    }

    fn amd_dbgapi_get_git_hash() -> *const c_char {
        c"".as_ptr()
    }
);
