//! What a compiler is: its version, the processors that it knows, and its faults.

use std::fmt;
use std::path::PathBuf;

use ironstone_code_object::Processor;
use serde::{Deserialize, Serialize};

use crate::faults::{self, Fault, Phase};

/// A compiler for AMD GPUs, as it describes itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// The clang program, or the comgr library.
    #[serde(skip)]
    pub path: PathBuf,
    /// LLVM's major version.
    pub llvm: u32,
    /// comgr's major and minor version, or `None` where clang and lld run the stages themselves.
    pub comgr: Option<(usize, usize)>,
    pub(crate) processors: Vec<String>,
}

impl Description {
    /// The names of its known faults, each of which is repaired.
    pub fn fault_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        faults::of(self.llvm).map(|fault| fault.name)
    }

    pub(crate) fn faults(&self, phase: Phase) -> Vec<&'static Fault> {
        (faults::of(self.llvm).filter(|fault| fault.phase == phase)).collect()
    }

    pub(crate) fn knows(&self, processor: Processor) -> bool {
        self.processors.iter().any(|name| name == processor.name())
    }

    pub(crate) fn is_comgr_before(&self, version: (usize, usize)) -> bool {
        self.comgr.is_some_and(|comgr| comgr < version)
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (", self.path.display())?;
        if let Some((major, minor)) = self.comgr {
            write!(f, "comgr {major}.{minor}, ")?;
        }
        write!(f, "LLVM {})", self.llvm)
    }
}
