//! From source to a running program: `ironstone cc`, `env`, `doctor`, CMake, and both layouts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::{self, workspace_root};
use ironstone_xtask::toolchain::Toolchain;
use tempfile::TempDir;

const ALL_RIGHT: &str = "1000 of 1000 are right\n";

/// A user's folder, with a space in its name and the examples in it.
struct Home {
    _scratch: TempDir,
    folder: PathBuf,
    bin: PathBuf,
}

impl Home {
    /// With the tree, as from the archive.
    fn new() -> Self {
        let scratch = tempfile::tempdir_in(process::target_dir()).unwrap();
        let folder = scratch.path().canonicalize().unwrap().join("Zoë's home");
        fs::create_dir_all(folder.join("examples")).unwrap();
        for name in ["CMakeLists.txt", "saxpy.c", "saxpy.hip"] {
            let path = Path::new("examples").join(name);
            fs::copy(workspace_root().join(&path), folder.join(path)).unwrap();
        }
        let (dist, tree) = (Dist::for_tests().unwrap(), folder.join("tree"));
        process::run(Command::new("cp").arg("-al").arg(dist.root()).arg(&tree)).unwrap();
        Self {
            _scratch: scratch,
            bin: tree.join("bin"),
            folder,
        }
    }

    /// With programs alone, as from `cargo install`.
    fn after_cargo_install() -> Self {
        let mut home = Self::new();
        home.bin = home.folder.join(".cargo/bin");
        home.output(
            "mkdir -p .cargo/bin && cd .cargo/bin && tree=../../tree
             mv $tree/bin/ironstone .
             mv $tree/lib/libironstone.so libironstone-runtime
             mv $tree/lib/ironstone/libironstone_audit.so libironstone-audit
             rm -r $tree",
        );
        home
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.join(name), text).unwrap();
    }

    fn bash(&self, script: &str) -> Command {
        let path = std::env::var_os("PATH").unwrap();
        let path = [self.bin.clone()]
            .into_iter()
            .chain(std::env::split_paths(&path));
        let mut bash = Command::new("bash");
        bash.args(["-ec", script])
            .current_dir(&self.folder)
            .env("PATH", std::env::join_paths(path).unwrap())
            .env("XDG_DATA_HOME", self.folder.join("data"))
            .env("IRONSTONE_TOOLCHAIN", Toolchain::locate().unwrap().prefix())
            .env("IRONSTONE_DEVICE", "cpu")
            .env("CHECKOUT", workspace_root())
            // Cargo sets it for tests.
            .env_remove("LD_LIBRARY_PATH");
        bash
    }

    fn run(&self, script: &str) -> Output {
        self.bash(script).output().unwrap()
    }

    /// What a script that must succeed prints.
    #[track_caller]
    fn output(&self, script: &str) -> String {
        process::output(&mut self.bash(script)).unwrap()
    }
}

#[test]
fn an_installed_command_lays_out_its_libraries_and_builds_a_program() {
    let home = Home::after_cargo_install();
    let script = "ironstone cc -Werror -g examples/saxpy.hip -o saxpy
        ./saxpy; ironstone run ./saxpy; ironstone run --check -- ./saxpy";
    assert_eq!(home.output(script), ALL_RIGHT.repeat(3));

    // An upgrade reaches the programs that were built before it.
    let script =
        "cd .cargo/bin; cp libironstone-runtime new; echo 2 >> new; mv new libironstone-runtime
        cd ../..; ironstone run ./saxpy
        cmp .cargo/bin/libironstone-runtime data/ironstone/trees/*/lib/libironstone.so";
    assert_eq!(home.output(script), ALL_RIGHT);

    let library = home.run("libironstone-runtime");
    assert_eq!(library.status.code(), Some(2));
    assert!(library.stderr.starts_with(b"This is a library"));
}

#[test]
fn hipcc_links_device_code_across_files_and_languages() {
    let home = Home::new();
    home.write(
        "scale.cpp",
        "__attribute__((device)) int scale(int x) { return FACTOR * x; }",
    );
    home.write("class.c", "int class(void) { return 6; }");
    home.write(
        "main.cu",
        r#"#include <hip/hip_runtime.h>
        __device__ int scale(int x);
        extern "C" int six() asm("class");
        extern "C" int omp_in_parallel();
        __managed__ int value;
        __global__ void kernel(int x) { value = scale(x); }
        int main() {
            kernel<<<1, 1>>>(six() + omp_in_parallel());
            return hipDeviceSynchronize() || !printf("%d", value);
        }"#,
    );
    let script = r#"eval "$(ironstone env)"
        export HCC_AMDGPU_TARGET=gfx1100
        HIPCC_COMPILE_FLAGS_APPEND="-D 'FACTOR=(3 + 4)'" hipcc -Werror -fgpu-rdc -c scale.cpp
        hipcc -Werror -fgpu-rdc -fopenmp scale.o main.cu class.c -o program
        ./program
        ironstone inspect program | grep -c gfx1100 > /dev/null"#;
    assert_eq!(home.output(script), "42");
}

#[test]
fn a_device_link_finds_its_archives_and_their_isa() {
    let home = Home::new();
    home.write(
        "answer.hip",
        r#"#include <hip/hip_runtime.h>
        __managed__ int value;
        __global__ void kernel() { value = 42; }
        int main() { kernel<<<1, 1>>>(); return hipDeviceSynchronize() || !printf("%d ", value); }"#,
    );
    home.write("outer", "-fgpu-rdc @inner");
    home.write("inner", "empty.o -L. -lanswer");
    home.write("empty.hip", "");
    let script = "hipcc -fgpu-rdc --offload-arch=gfx1100 -c answer.hip empty.hip
        ar rc libanswer.a answer.o
        amdclang++ @outer -o first; ./first
        hipcc -fgpu-rdc --emit-static-lib answer.o -o liblinked.a
        hipcc -L. -Wl,--whole-archive -llinked -Wl,--no-whole-archive -o second; ./second
        hipcc answer.o -o 2>&1 || true";
    assert_eq!(home.output(script), "42 42 ironstone: `-o` needs a value\n");
}

#[test]
fn genco_writes_a_bundle() {
    let home = Home::new();
    home.write(
        "k.cpp",
        "extern \"C\" __attribute__((global)) void lone() {}",
    );
    let report = home.output(
        "ironstone cc --genco --amdgpu-target=gfx90a --offload-arch=native k.cpp -o k.co
         ironstone inspect k.co",
    );
    for word in ["gfx90a", "gfx1030", "lone"] {
        assert!(report.contains(word), "{report}");
    }
}

#[test]
fn a_makefile_for_rocm_finds_its_tools_and_headers() {
    let home = Home::new();
    home.write(
        "k.cpp",
        "extern \"C\" __attribute__((global)) void NAME() {}",
    );
    home.write("flags", "\u{feff}--genco -nogpuinc\r\n'k.cpp' -o k.co\r\n");
    home.write(
        "host.c",
        "#include <hip/hip_version.h>\nint main(void) { return HIP_VERSION_MAJOR != 6; }",
    );
    let report = home.output(
        r#"eval "$(ironstone env --isa gfx1101)"
        cc -I"$HIP_PATH/include" host.c -o host; ./host
        rocm_agent_enumerator
        export HIPCC_COMPILE_FLAGS_APPEND=-DNAME=appended
        "$HIP_PATH/bin/hipcc" -Werror -xhip @flags -D__HIP_PLATFORM_AMD__= --gcc-toolchain=/usr \
            --hip-path=/absent -parallel-jobs=2 --offload-arch=$(rocm_agent_enumerator -t GPU)
        ironstone inspect k.co"#,
    );
    assert!(report.starts_with("gfx000\ngfx1101\ngfx1101 ("), "{report}");
    assert!(report.contains("appended"), "{report}");
}

#[test]
fn the_compilers_and_tools_are_where_rocm_has_them() {
    let home = Home::new();
    home.write("plain.c", "int main(void) { int class = 0; return class; }");
    home.write("k.s", "s_endpgm\n");
    let report = home.output(
        r#"eval "$(ironstone env)"
        llvm="$HIP_PATH/llvm/bin"; test "$(hipconfig -l)" = "$llvm"
        "$llvm/clang" -Werror plain.c -o plain; ./plain
        "$HIPCXX" -Werror --genco examples/saxpy.hip -o saxpy.co
        "$llvm/clang++" -Werror -fgpu-rdc -c examples/saxpy.hip
        "$llvm/clang++" -Werror -fgpu-rdc saxpy.o -o saxpy
        # The runtime's own clang is still the toolchain's.
        mkdir -p data/ironstone; ln -s "$IRONSTONE_TOOLCHAIN" data/ironstone/toolchain
        env -u IRONSTONE_TOOLCHAIN ROCM_PATH="$HIP_PATH" IRONSTONE_CACHE_SIZE=0 ./saxpy
        amdclang -target amdgcn-amd-amdhsa -mcpu=gfx1030 k.s -o k.co
        "$llvm/llvm-objdump" -d k.co"#,
    );
    assert!(
        report.contains(ALL_RIGHT) && report.contains("s_endpgm"),
        "{report}"
    );
}

#[test]
fn empty_variables_and_closed_pipes_are_no_mistakes() {
    let home = Home::new();
    let script =
        "export IRONSTONE_DEVICE= IRONSTONE_ISA= IRONSTONE_RUNTIME=; ironstone run echo ran";
    assert_eq!(home.output(script), "ran\n");
    for script in ["ironstone cc --help", "ironstone env"] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = home.bash(script).stdout(closed).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    }
}

#[test]
fn env_can_be_evaluated_twice_and_gives_what_run_does() {
    let home = Home::new();
    let show = "printenv LD_AUDIT LD_LIBRARY_PATH OCL_ICD_VENDORS IRONSTONE_DEVICE";
    let twice = r#"eval "$(ironstone env --device null:3)"; eval "$(ironstone env)""#;
    let expected = home.output(&format!("ironstone run --device null:3 {show}"));
    assert_eq!(home.output(&format!("{twice}; {show}")), expected);

    let lines = home.output("ironstone env --format lines");
    let line = format!("\nHIPCXX={}/amdclang++\n", home.bin.display());
    assert!(lines.contains(&line), "{lines}");
}

#[test]
fn doctor_says_how_to_get_what_is_missing() {
    let home = Home::new();
    assert!(
        home.output("ironstone doctor")
            .contains("a kernel ran on cpu:0")
    );

    let report = home.run("IRONSTONE_TOOLCHAIN=nowhere ironstone doctor");
    assert_eq!(report.status.code(), Some(1));
    let report = String::from_utf8_lossy(&report.stdout);
    let line = report
        .lines()
        .find(|line| line.starts_with("FAILED  compiler"));
    assert!(
        line.is_some_and(|line| line.contains("`ironstone setup`")),
        "{report}"
    );

    let cc = home.run("IRONSTONE_TOOLCHAIN=nowhere ironstone cc examples/saxpy.hip");
    assert!(String::from_utf8_lossy(&cc.stderr).contains("`ironstone setup`"));
}

#[test]
fn bash_completes_commands() {
    let script = "source <(ironstone completions bash)
        COMP_WORDS=(ironstone doc) COMP_CWORD=1
        _ironstone ironstone doc ironstone; echo ${COMPREPLY[@]}";
    assert_eq!(Home::new().output(script), "doctor\n");
}

#[test]
#[ignore = "debian: cmake, make and ocl-icd-opencl-dev"]
fn debian_cmake_builds_and_tests_hip_and_opencl() {
    let report = Home::new().output(
        r#"eval "$(ironstone env)"
        cmake -S examples -B build
        cmake --build build
        ctest --test-dir build"#,
    );
    assert!(report.contains("0 tests failed out of 2"), "{report}");
}

#[test]
#[ignore = "debian: cmake and make"]
fn debian_cmake_finds_the_hip_packages() {
    let home = Home::new();
    home.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)
        project(host LANGUAGES C)
        find_package(hip 6 REQUIRED)
        find_package(hiprtc 6 REQUIRED)
        find_package(hip-lang 6 REQUIRED)
        add_executable(host host.c)
        target_link_libraries(host hip::host hiprtc::hiprtc)",
    );
    home.write(
        "host.c",
        r#"#include <hip/hip_runtime_api.h>
        #include <hip/hiprtc.h>
        #include <stdio.h>
        int main(void) {
            int count, major, minor;
            if (hipGetDeviceCount(&count) || hiprtcVersion(&major, &minor)) return 1;
            return !printf("HIP %d on %d", HIP_VERSION_MAJOR, count);
        }"#,
    );
    let script =
        r#"(eval "$(ironstone env)"; cmake -B build; cmake --build build) >&2; build/host"#;
    assert_eq!(home.output(script), "HIP 6 on 1");
}

/// The commands of docs/writing-a-backend.md.
#[test]
#[ignore = "long: it builds the runtime again, and needs Debian's ocl-icd-opencl-dev"]
fn long_an_outside_backend_conforms_and_serves_both_frontends() {
    let report = Home::new().output(
        r#"export CARGO_TARGET_DIR="$CHECKOUT/target/counting-backend"
        (cd "$CHECKOUT/examples/counting-backend"; cp ../../Cargo.lock .; cargo build; cargo test) >&2
        ironstone cc examples/saxpy.hip -o saxpy-hip
        ironstone cc examples/saxpy.c -lOpenCL -o saxpy-opencl
        export IRONSTONE_RUNTIME="$CARGO_TARGET_DIR/debug/libcounting_backend.so"
        ironstone run --device counting ./saxpy-hip 2>&1
        ironstone run --device counting ./saxpy-opencl 2>&1"#,
    );
    for line in [ALL_RIGHT, "loads 1, dispatches 1,"] {
        assert_eq!(report.matches(line).count(), 2, "{report}");
    }
}

#[test]
fn odd_names_and_temporary_folders_spoil_no_build() {
    let home = Home::new();
    let script = "mkdir '100%d'; cp examples/saxpy.hip '100%d/SAXPY.HIP'
        echo 'kernel void k(global int *p) { *p = 1; }' > '100%d/K.CL'
        export IRONSTONE_CACHE_SIZE=0
        TMPDIR=absent ironstone cc -O1 -MD '100%d/SAXPY.HIP' -c -o '100%d/saxpy.o'
        grep -q '^100%d/saxpy.o:' '100%d/saxpy.d'
        for TMPDIR in \"$PWD/absent\" \"$PWD/100%d\"; do
            export TMPDIR
            ironstone cc '100%d/saxpy.o' -o '100%d/saxpy'; '100%d/saxpy'
            ironstone compile -t gfx1030 '100%d/K.CL' -o '100%d/k.co'
            ironstone inspect --disassemble '100%d/k.co' | grep -c s_endpgm
        done";
    assert_eq!(home.output(script), format!("{ALL_RIGHT}1\n").repeat(2));
}
