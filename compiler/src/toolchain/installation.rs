//! The compilers that are installed, and which of them serves a build.

use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use ironstone_code_object::Processor;

use super::{LLVM_FOLDERS, device_libraries_in, fetched_prefix, first_in, missing, prefixes};
use crate::error::{Error, Result};
use crate::worker::Worker;

/// The stages have been run on no older clang, and each older one has a comgr.
const OLDEST_CLANG: u32 = 22;

/// A clang or a comgr, and the prefix whose headers and libraries go with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Installation {
    prefix: PathBuf,
    /// What the worker loads or runs.
    pub(crate) compiler: PathBuf,
    /// Known for a clang. A comgr has to be asked.
    llvm: Option<u32>,
}

impl Installation {
    /// In the order of their prefixes; never empty.
    pub(crate) fn all() -> Result<Vec<Self>> {
        let (prefixes, fetched) = (prefixes(), fetched_prefix());
        let mut found = Vec::new();
        // Under `ironstone run`, an absent `/opt/rocm` seems to have a comgr, and nothing else.
        for prefix in prefixes.iter().filter(|prefix| prefix.exists()) {
            found.extend(Self::comgr_in(prefix));
            found.extend(Self::clang_in(prefix).filter(|_| Some(prefix) == fetched.as_ref()));
        }
        if found.is_empty() {
            let what = format!("a compiler (clang {OLDEST_CLANG}, or libamd_comgr.so)");
            return Err(missing(&what, &prefixes));
        }
        // comgr 2 ended at LLVM 19, so it need not be loaded to see that a clang is newer.
        let is_comgr_2 = |it: &Self| {
            it.compiler
                .extension()
                .is_some_and(|version| version == "2")
        };
        if found.iter().any(|it| it.llvm.is_some()) {
            found.sort_by_key(is_comgr_2);
        }
        Ok(found)
    }

    fn comgr_in(prefix: &Path) -> Option<Self> {
        Some(Self {
            compiler: library_in(prefix, "libamd_comgr.so", &[".3", ".2", ""])?,
            prefix: prefix.into(),
            llvm: None,
        })
    }

    fn clang_in(prefix: &Path) -> Option<Self> {
        let clang = prefix.join("bin/clang");
        let (llvm, _) = resources_of(&clang).filter(|(llvm, _)| *llvm >= OLDEST_CLANG)?;
        device_libraries_in(prefix).ok()?;
        Some(Self {
            prefix: prefix.into(),
            compiler: clang,
            llvm: Some(llvm),
        })
    }

    /// The first that loads and knows `processor`, with its worker. A comgr whose LLVM is older
    /// than the fetched clang's has more faults, and so comes last.
    pub(crate) fn choose(all: &[Self], processor: Option<Processor>) -> Result<(&Self, Worker)> {
        let newest = all.iter().filter_map(|it| it.llvm).max().unwrap_or(0);
        let (mut older, mut reasons) = (None, Vec::new());
        for installation in all {
            let worker = match Worker::acquire(&installation.compiler) {
                Ok(worker) => worker,
                Err(error) => {
                    reasons.push(error.to_string());
                    continue;
                }
            };
            let description = &worker.description;
            match processor.filter(|&processor| !description.knows(processor)) {
                Some(unknown) => reasons.push(format!("{description} cannot build for {unknown}")),
                None if description.llvm >= newest => return Ok((installation, worker)),
                None => older = older.or(Some(installation)),
            }
            worker.release();
        }
        reasons.dedup();
        let older = older.ok_or_else(|| Error::Unavailable(reasons.join("; ")))?;
        Ok((older, Worker::acquire(&older.compiler)?))
    }

    /// The folder of clang's own headers, such as `opencl-c-base.h`: that version's if it is there.
    pub(crate) fn clang_headers(&self, llvm: u32) -> Option<PathBuf> {
        let found = self
            .llvm_roots(llvm)
            .flat_map(|root| resource_folders(&root));
        let (_, folder) = found.max_by_key(|&(version, _)| (version == llvm, version))?;
        Some(folder.join("include"))
    }

    /// The folder that holds `hip/hip_runtime.h`. In the fetched prefix, it holds nothing else.
    pub(crate) fn hip_headers(&self) -> Option<PathBuf> {
        let folders = ["hip/include", "include"].map(|folder| self.prefix.join(folder));
        (folders.into_iter()).find(|folder| folder.join("hip/hip_runtime.h").exists())
    }

    /// A program of the same prefix's LLVM.
    pub(crate) fn tool(&self, name: &str, llvm: u32) -> Option<PathBuf> {
        let mut places = self
            .llvm_roots(llvm)
            .map(|root| root.join("bin").join(name));
        places.find(|path| path.exists())
    }

    /// A distribution keeps each version in a folder of its own.
    fn llvm_roots(&self, llvm: u32) -> impl Iterator<Item = PathBuf> {
        let roots = LLVM_FOLDERS.map(|folder| self.prefix.join(folder));
        [self.prefix.join(format!("lib/llvm-{llvm}"))]
            .into_iter()
            .chain(roots)
    }

    /// From ROCm 7 on they can lie among the resources of that version's clang.
    pub(crate) fn device_libraries(&self, llvm: u32) -> Option<PathBuf> {
        let resources = (self.llvm_roots(llvm)).map(|root| root.join(format!("lib/clang/{llvm}")));
        let mut places = iter::once(self.prefix.clone()).chain(resources);
        places.find_map(|place| device_libraries_in(&place).ok())
    }

    /// The library that holds the header that comgr compiles HIP source with.
    pub(crate) fn hiprtc_builtins(&self) -> Result<PathBuf> {
        let name = "libhiprtc-builtins.so";
        let found = library_in(&self.prefix, name, &["", ".7", ".6", ".5"]);
        found.ok_or_else(|| missing(name, std::slice::from_ref(&self.prefix)))
    }

    /// The files whose size and age tell one state of this installation from another.
    pub(crate) fn landmarks(&self) -> [PathBuf; 3] {
        let libraries = device_libraries_in(&self.prefix).unwrap_or_default();
        let headers = self.hip_headers().unwrap_or_default();
        [
            self.compiler.clone(),
            libraries.join("ocml.bc"),
            headers.join("hip/hip_version.h"),
        ]
    }
}

/// The major version of `clang`, and the folder of its own headers and libraries.
pub(crate) fn resources_of(clang: &Path) -> Option<(u32, PathBuf)> {
    resource_folders(fs::canonicalize(clang).ok()?.ancestors().nth(2)?).max()
}

fn resource_folders(root: &Path) -> impl Iterator<Item = (u32, PathBuf)> + use<> {
    let entries = fs::read_dir(root.join("lib/clang")).into_iter().flatten();
    entries.flatten().filter_map(|entry| {
        let version = entry
            .file_name()
            .to_str()?
            .split('.')
            .next()?
            .parse()
            .ok()?;
        let has_headers = entry.path().join("include/opencl-c-base.h").exists();
        has_headers.then(|| (version, entry.path()))
    })
}

fn library_in(prefix: &Path, name: &str, versions: &[&str]) -> Option<PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let folders = ["lib", "lib64", &multiarch].into_iter();
    let in_folder = |folder| {
        versions
            .iter()
            .map(move |version| format!("{folder}/{name}{version}"))
    };
    first_in(prefix, folders.flat_map(in_folder))
}
