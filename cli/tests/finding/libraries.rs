//! The stubs for tracing libraries that are not installed.

use crate::Folder;

const LINK: &str = r#"cc tracing.c -o tracing -L"$TREE/lib/ironstone/stubs" -l:libroctracer64.so.4 \
    -l:libroctx64.so.4 -l:librocprofiler-sdk.so.1 -l:librccl.so.1"#;

#[test]
fn a_program_starts_without_the_tracing_libraries_and_their_calls_fail() {
    let folder = Folder::with("discovery");
    let output = folder.output(&format!("{LINK}; ironstone run ./tracing 2>&1"));
    let texts = "not supported, not supported, not supported";
    assert_eq!(output, format!("-8 -8 0 16 2\n{texts}"));
    // The versions that CuPy and PyTorch ask for.
    let imports = folder.output("nm -Du tracing");
    for symbol in [
        "roctracer_enable_domain_callback@ROCTRACER_4.0",
        "roctracer_open_pool@ROCTRACER_4.1",
        "roctxRangePushA@ROCTX_4.1",
    ] {
        assert!(imports.contains(symbol), "{imports}");
    }
}

#[test]
fn a_real_library_wins_over_a_stub() {
    let folder = Folder::with("discovery");
    folder.output(
        "mkdir real; echo 'ROCTX_4.1 { roctx*; };' > map
         echo 'int roctxRangePushA(void) { return 77; }' |
             cc -xc - -shared -Wl,--version-script,map -o real/libroctx64.so.4",
    );
    // The loader looks at a `DT_RUNPATH` after `LD_LIBRARY_PATH`.
    for script in [
        format!("{LINK}; LD_LIBRARY_PATH=real ironstone run ./tracing"),
        format!("{LINK} -Wl,--enable-new-dtags,-rpath,'$ORIGIN/real'; ironstone run ./tracing"),
    ] {
        let output = folder.output(&script);
        assert!(output.starts_with("-8 -8 77 16 2\n"), "{output}");
    }
}
