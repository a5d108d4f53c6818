//! `hsa-cpu` as a runtime for a discrete GPU, in which a test replaces functions by ones that behave
//! as ROCr's do on some machine.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use ironstone_core::Device;
use ironstone_hsa_sys::Api;

use crate::runtime::Runtime;

/// A function's name with a replacement, which must have its signature.
macro_rules! stand_in {
    ($name:ident, $function:expr) => {
        (
            stringify!($name),
            $function as ironstone_hsa_sys::signatures::$name as *mut std::ffi::c_void,
        )
    };
}
pub(super) use stand_in;

pub(super) struct Disguise(HashMap<&'static str, *mut c_void>);

impl Disguise {
    pub(super) fn new() -> Self {
        let hidden = [
            // Without the translation extension, the backend takes each path that it takes on ROCr.
            "hsa_system_get_major_extension_table",
            // All tests share the agent, so one's fault would stop the others' queues.
            "hsa_amd_register_system_event_handler",
        ];
        Self(hidden.map(|name| (name, std::ptr::null_mut())).into())
    }

    pub(super) fn with(mut self, (name, function): (&'static str, *mut c_void)) -> Self {
        self.0.insert(name, function);
        self
    }

    pub(super) fn device(self) -> Arc<dyn Device> {
        let resolve = |name: &str| match self.0.get(name) {
            Some(&function) => NonNull::new(function),
            None => ironstone_hsa_cpu::resolve(name),
        };
        // SAFETY: `resolve` gives a function with the signature of each name.
        let api = unsafe { Api::from_resolver(resolve) }.unwrap();
        let runtime = Box::leak(Box::new(Runtime::start(api).unwrap()));
        crate::device::all(runtime, None).unwrap().remove(0)
    }
}
