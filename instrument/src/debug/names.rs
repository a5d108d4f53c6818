//! The names by which gdb knows OpenCL's kernels. A breakpoint on one belongs in its body.

use ironstone_code_object::CodeObject;
use rustc_hash::FxHashMap;

use crate::debug_info::KERNEL_BODY_PREFIX;

/// The functions that are shown under another name than their symbol's, by their address.
pub(super) fn renamed(object: &CodeObject) -> FxHashMap<u64, String> {
    let mut names = FxHashMap::default();
    for body in object.functions() {
        if let Some(name) = body.name.strip_prefix(KERNEL_BODY_PREFIX) {
            names.insert(body.address, name.to_owned());
            let entry = object
                .kernel(name)
                .map(|it| (it.entry_address, format!("entry_of_{name}")));
            names.extend(entry);
        }
    }
    names
}
