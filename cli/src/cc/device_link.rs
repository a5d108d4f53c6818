//! What clang needs to be told for the device link of `-fgpu-rdc`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use memchr::memmem;

/// What comes before the ISA in the name of an object's section of device code.
const SECTION: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa--";

/// Replaces each `-lNAME` that means an archive by its path, since clang takes device code from no
/// other. `options` has each `-L` joined to its folder.
pub fn name_archives(words: &mut [OsString], options: &[String]) {
    let archive = |word: &OsString| {
        let name = word.to_str()?.strip_prefix("-l")?;
        let files = match name.strip_prefix(':') {
            Some(file) => vec![file.to_owned()],
            None => vec![format!("lib{name}.so"), format!("lib{name}.a")],
        };
        let folders = options.iter().filter_map(|it| it.strip_prefix("-L"));
        let mut paths =
            folders.flat_map(|folder| files.iter().map(|file| Path::new(folder).join(file)));
        let is_archive = |path: &PathBuf| path.extension().is_some_and(|it| it == "a");
        paths.find(|path| path.is_file()).filter(is_archive)
    };
    for word in words {
        if let Some(path) = archive(word) {
            *word = path.into();
        }
    }
}

/// The ISAs that the objects and archives among `words` hold code for.
pub fn held_isas(words: &[OsString]) -> Vec<String> {
    let is_object = |word: &&OsString| {
        Path::new(word)
            .extension()
            .is_some_and(|it| it == "o" || it == "a")
    };
    let inputs = (0..words.len()).filter(|&at| at == 0 || words[at - 1] != "-o");
    let mut isas = Vec::new();
    for bytes in inputs
        .map(|at| &words[at])
        .filter(is_object)
        .flat_map(fs::read)
    {
        for start in memmem::find_iter(&bytes, SECTION) {
            let name = bytes[start + SECTION.len()..]
                .split(|&byte| byte == 0)
                .next();
            isas.extend(name.map(|name| String::from_utf8_lossy(name).into_owned()));
        }
    }
    isas.sort_unstable();
    isas.dedup();
    isas
}
