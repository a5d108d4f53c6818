//! LLVM IR to a shared object for this machine.

mod folder;
mod link;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::read::elf::{Dyn, ElfFile64};
use object::{LittleEndian, ReadCache, elf};

use crate::error::{Error, Result, failed_to};
use crate::toolchain::{self, llvm_tool, run_tool};
use crate::worker::Worker;
use crate::worker::protocol::{Action, FileKind, LOG_FILE, Request};

const INPUT: &str = "kernel.ll";
const OUTPUT: &str = "kernel.o";

/// Compiles LLVM IR text to a shared object that needs no start files. Profilers show its exported
/// functions as `name`.
///
/// `processor` is one of LLVM's names, or `native`. The code must be as wide as it should be: no loop
/// is vectorised or unrolled. Nothing is cached here, since the caller can name the result before it
/// has the IR: call this from [`Cache::file_or_insert_with`](crate::Cache::file_or_insert_with).
pub fn compile_host_library(llvm_ir: &str, processor: &str, name: &str) -> Result<Vec<u8>> {
    static LIBRARY: OnceLock<Option<PathBuf>> = OnceLock::new();
    let library = match LIBRARY.get() {
        Some(library) => library,
        None => {
            let clang = llvm_tool("clang")?;
            LIBRARY.get_or_init(|| llvm_library_of(&clang))
        }
    };
    let folder = folder::Folder::new()?;
    let folder = folder.path();
    fs::write(folder.join(INPUT), llvm_ir)
        .map_err(failed_to("write LLVM IR to a temporary file"))?;
    // Starting clang takes as long as compiling a small kernel.
    let object = match library {
        Some(library) => compile_in_worker(library, folder, processor),
        None => compile_with_clang(&llvm_tool("clang")?, folder, processor),
    }?;
    link::shared_object(&object, name).map_err(|reason| Error::Failed {
        log: format!("error: host code cannot be linked: {reason}\n"),
    })
}

/// The shared LLVM beside `clang`, if it uses one. A prefix can hold several versions.
fn llvm_library_of(clang: &Path) -> Option<PathBuf> {
    let clang = fs::canonicalize(clang).ok()?;
    let data = ReadCache::new(fs::File::open(&clang).ok()?);
    let file = ElfFile64::<LittleEndian, _>::parse(&data).ok()?;
    let sections = file.elf_section_table();
    let (entries, names) = sections.dynamic(LittleEndian, &data).ok()??;
    let names = sections.strings(LittleEndian, &data, names).ok()?;
    let name = entries
        .iter()
        .filter(|entry| entry.tag32(LittleEndian) == Some(elf::DT_NEEDED))
        .filter_map(|entry| str::from_utf8(names.get(entry.val32(LittleEndian)?).ok()?).ok())
        .find(|name| name.starts_with(crate::worker::protocol::LLVM_PREFIX))?;
    Some(clang.parent()?.with_file_name("lib").join(name)).filter(|path| path.exists())
}

fn compile_in_worker(library: &Path, folder: &Path, processor: &str) -> Result<Vec<u8>> {
    let mut worker = Worker::acquire(library)?;
    let compiled = worker.run(&Request {
        action: Action::CompileForHost,
        isa_name: processor.to_owned(),
        options: Vec::new(),
        folder: folder.into(),
        inputs: vec![(FileKind::Source, INPUT.into())],
        output: OUTPUT.into(),
        working_directory: folder.into(),
    });
    worker.release();
    if compiled == Ok(true) {
        return fs::read(folder.join(OUTPUT)).map_err(failed_to("read the compiler's output"));
    }
    let log = fs::read(folder.join(LOG_FILE)).unwrap_or_default();
    let ending = compiled.err().map(|error| error.to_string());
    Err(Error::Failed {
        log: String::from_utf8_lossy(&log).into_owned() + &ending.unwrap_or_default(),
    })
}

fn compile_with_clang(clang: &Path, folder: &Path, processor: &str) -> Result<Vec<u8>> {
    let output = folder.join(OUTPUT);
    let mut command = toolchain::command(clang);
    command
        .args(["-O2", "-fPIC", "-c", &format!("-march={processor}")])
        .args(["-fno-vectorize", "-fno-slp-vectorize", "-fno-unroll-loops"])
        .args(["-fintegrated-cc1", "--no-default-config"])
        .args(["-Wno-override-module", "-fno-crash-diagnostics"]);
    run_tool(
        command.arg(folder.join(INPUT)).arg("-o").arg(&output),
        &output,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It has each kind of reference that the linker resolves.
    const MODULE: &str = r#"
        @count = global i32 40
        @text = internal constant [3 x i8] c"ab\00"
        @pointer = global ptr @text
        @zeros = global [9000 x i32] zeroinitializer
        declare i64 @strlen(ptr)
        define i32 @answer(i64 %index) {
            %text = load ptr, ptr @pointer
            %length = call i64 @strlen(ptr %text)
            %short = trunc i64 %length to i32
            %count = load i32, ptr @count
            %place = getelementptr i32, ptr @zeros, i64 %index
            %old = atomicrmw add ptr %place, i32 %count monotonic
            %sum = add i32 %short, %old
            ret i32 %sum
        }"#;

    #[test]
    fn clang_and_its_library_give_code_that_links() {
        let clang = llvm_tool("clang").unwrap();
        let folder = toolchain::build_folder().unwrap();
        let folder = folder.path();
        fs::write(folder.join(INPUT), MODULE).unwrap();
        let library = llvm_library_of(&clang).expect("the fetched clang has a shared LLVM");
        for object in [
            compile_with_clang(&clang, folder, "native"),
            compile_in_worker(&library, folder, "native"),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(
                &file,
                link::shared_object(&object.unwrap(), "name").unwrap(),
            )
            .unwrap();
            // SAFETY: the library is the module above.
            unsafe {
                let library = libloading::Library::new(file.path()).unwrap();
                let answer = library.get::<extern "C" fn(u64) -> i32>(b"answer").unwrap();
                assert_eq!([answer(8999), answer(8999)], [2, 42]);
                assert_eq!(**library.get::<*const i32>(b"count").unwrap(), 40);
                assert!(library.get::<*const u8>(b"text").is_err());
            }
        }
    }

    #[test]
    fn a_module_with_many_branches_compiles() {
        let step = |at: u32| format!("b{at}:\n  br label %b{}\n", at + 1);
        let steps: String = (0..3000).map(step).collect();
        let module = format!("define void @long() {{\n{steps}b3000:\n  ret void\n}}{MODULE}");
        assert!(
            compile_host_library(&module, "native", "name")
                .unwrap()
                .starts_with(&elf::ELFMAG)
        );
    }

    #[test]
    fn bad_ir_fails_with_llvms_message() {
        let error = compile_host_library("define nonsense", "native", "name").unwrap_err();
        assert!(error.to_string().contains("expected type"), "{error}");
    }
}
