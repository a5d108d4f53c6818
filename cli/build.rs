//! Links the programs in `src/libraries` as shared libraries.
//!
//! `cargo install` installs only programs. Their own code is compiled as a program's, so it must
//! have no thread-locals, and `lto = "fat"` cannot link them; the crates below them are
//! position-independent as ever. Unlike a `cdylib`, they can also give their symbols versions.

fn main() {
    for (library, soname) in [
        ("runtime", "libironstone.so"),
        ("audit", "libironstone_audit.so"),
    ] {
        let exports = format!("{}/src/libraries/{library}.map", env!("CARGO_MANIFEST_DIR"));
        println!("cargo::rerun-if-changed={exports}");
        for argument in [
            "-shared",
            &format!("-Wl,-soname,{soname},--entry=not_a_program"),
            "-Xlinker",
            &format!("--version-script={exports}"),
            // `nodelete`: the runtime's threads and exit handlers outlive a `dlclose`.
            "-Wl,-Bsymbolic,-z,defs,-z,nodelete",
        ] {
            println!("cargo::rustc-link-arg-bin=libironstone-{library}={argument}");
        }
        if library == "runtime" {
            for function in ["malloc", "calloc", "posix_memalign", "realloc", "free"] {
                println!("cargo::rustc-link-arg-bin=libironstone-runtime=-Wl,--wrap={function}");
            }
            // glibc's version takes the loader's lock, which a library's constructor may hold while
            // it waits for one of our threads. Rust then runs thread-local destructors itself.
            let argument = "-Wl,--wrap=__cxa_thread_atexit_impl";
            println!("cargo::rustc-link-arg-bin=libironstone-{library}={argument}");
        }
    }
}
