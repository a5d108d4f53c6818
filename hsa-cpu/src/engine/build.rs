//! From a kernel's machine code to a function in this process.

use ironstone_translate::cpu::abi::{Entry, Needs};

use super::{Error, Module};

pub(super) struct Build {
    pub entry: Entry,
    pub needs: Needs,
}

pub(super) fn build(_module: &Module, name: &str, _size: Option<[u32; 3]>) -> Result<Build, Error> {
    Err(Error::Build {
        kernel: name.to_owned(),
        reason: "there is no code generator for this host".to_owned(),
    })
}
