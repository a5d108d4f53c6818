//! Builds, separate compilation, binaries and offline devices.

use std::ffi::CStr;
use std::fs;
use std::process::Command;

use ironstone_xtask::process;
use ironstone_xtask::toolchain::Toolchain;

use crate::driver::*;

const SCALE: &CStr = c"kernel void k(global uint *x) { x[get_global_id(0)] *= FACTOR; }";

fn binary_of(program: cl_program, index: usize) -> Vec<u8> {
    let sizes = query_bytes!(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES));
    let sizes = sizes.as_chunks().0;
    let mut binary = vec![0u8; usize::from_ne_bytes(sizes[index])];
    let mut places = vec![null_mut(); sizes.len()];
    places[index] = binary.as_mut_ptr();
    ok!(clGetProgramInfo(
        program,
        CL_PROGRAM_BINARIES,
        8 * places.len(),
        places.as_mut_ptr().cast(),
        null_mut()
    ));
    binary
}

fn from_binary(cl: &Session, binary: &[u8]) -> Result<cl_program, cl_int> {
    try_create!(clCreateProgramWithBinary(
        cl.context,
        1,
        cl.devices.as_ptr(),
        &binary.len(),
        &mut binary.as_ptr(),
        null_mut()
    ))
}

#[test]
fn a_failed_build_leaves_a_log_and_can_be_tried_again() {
    on(&["cpu:0"], |cl| {
        let program = cl.source(SCALE);
        assert_eq!(build(program, c"-no-such-option"), CL_INVALID_BUILD_OPTIONS);
        assert_eq!(build(program, c""), CL_BUILD_PROGRAM_FAILURE);
        assert!(
            cl.log(program).contains("undeclared identifier 'FACTOR'"),
            "{}",
            cl.log(program)
        );
        assert_eq!(
            try_create!(clCreateKernel(program, c"k".as_ptr())),
            Err(CL_INVALID_PROGRAM_EXECUTABLE)
        );

        assert_eq!(build(program, c"-D FACTOR=3"), CL_SUCCESS);
        assert_eq!(
            try_create!(clCreateKernel(program, c"other".as_ptr())),
            Err(CL_INVALID_KERNEL_NAME)
        );
        let kernel = create!(clCreateKernel(program, c"k".as_ptr()));
        assert_eq!(build(program, c"-D FACTOR=4"), CL_INVALID_OPERATION);
        assert_eq!(cl.apply(kernel, &[1, 2]), [3, 6]);
    });
}

#[test]
fn objects_headers_and_a_stored_library_link_into_a_program() {
    on_each_device(|cl| {
        let header = cl.source(c"uint twice(uint);");
        let compile = |text| {
            let (program, mut name) = (cl.source(text), c"nested/twice.h".as_ptr());
            let status = call!(clCompileProgram(
                program,
                0,
                null(),
                null(),
                1,
                &header,
                &mut name,
                None,
                null_mut()
            ));
            assert_eq!(status, CL_SUCCESS, "{}", cl.log(program));
            program
        };
        let link = |options: &CStr, inputs: &[cl_program]| {
            let (mut code, count) = (1, inputs.len() as u32);
            let program = call!(clLinkProgram(
                cl.context,
                0,
                null(),
                options.as_ptr(),
                count,
                inputs.as_ptr(),
                None,
                null_mut(),
                &mut code
            ));
            (program, code)
        };
        let main = compile(
            c"#include \"nested/twice.h\"\nkernel void k(global uint *x) { *x = twice(*x); }",
        );
        assert_eq!(link(c"-cl-bogus", &[main]).1, CL_INVALID_LINKER_OPTIONS);
        let (failed, code) = link(c"-cl-no-signed-zeroes", &[main]);
        assert_eq!(code, CL_LINK_PROGRAM_FAILURE);
        assert!(cl.log(failed).contains("twice"), "{}", cl.log(failed));

        let (library, _) = link(
            c"-create-library",
            &[compile(c"uint twice(uint x) { return 2 * x; }")],
        );
        let library = from_binary(&cl, &binary_of(library, 0)).unwrap();
        let kind = query!(
            u32,
            clGetProgramBuildInfo(library, cl.devices[0], CL_PROGRAM_BINARY_TYPE)
        );
        assert_eq!(kind, CL_PROGRAM_BINARY_TYPE_LIBRARY);
        let (program, code) = link(c"", &[main, library]);
        assert_eq!(code, CL_SUCCESS, "{}", cl.log(program));
        assert_eq!(
            cl.apply(create!(clCreateKernel(program, c"k".as_ptr())), &[21]),
            [42]
        );
    });
}

#[test]
fn linked_objects_print_with_their_own_formats() {
    printing("library 5\nmain 6 7\n", &["cpu:0"], |cl| {
        let objects = [
            cr#"void say(void); kernel void k(global uint *x) { say(); printf("main %d %d\n", 6, *x); }"#,
            cr#"void say(void) { printf("library %d\n", 5); }"#,
        ];
        let objects = objects.map(|text| {
            let program = cl.source(text);
            ok!(clCompileProgram(
                program,
                0,
                null(),
                null(),
                0,
                null(),
                null_mut(),
                None,
                null_mut()
            ));
            program
        });
        let program = create!(clLinkProgram(
            cl.context,
            0,
            null(),
            null(),
            2,
            objects.as_ptr(),
            None,
            null_mut()
        ));
        cl.apply(create!(clCreateKernel(program, c"k".as_ptr())), &[7]);
    });
}

#[test]
fn an_offline_devices_binary_runs_where_its_isa_does() {
    on_each_device(|cl| {
        const CL_CONTEXT_OFFLINE_DEVICES_AMD: isize = 0x403f;
        let properties = [CL_CONTEXT_OFFLINE_DEVICES_AMD, 1, 0];
        let context = create!(clCreateContextFromType(
            properties.as_ptr(),
            CL_DEVICE_TYPE_ALL,
            None,
            null_mut()
        ));
        let devices = devices_of(context);
        let program = create!(clCreateProgramWithSource(
            context,
            1,
            &mut SCALE.as_ptr(),
            null()
        ));
        let build_for = |isa: &str| {
            let is_named = |&device: &cl_device_id| {
                query_text!(clGetDeviceInfo(device, CL_DEVICE_NAME)).starts_with(isa)
            };
            let index = devices.iter().rposition(is_named).unwrap();
            assert_eq!(
                try_create!(clCreateCommandQueue(context, devices[index], 0)),
                Err(CL_INVALID_DEVICE)
            );
            ok!(clBuildProgram(
                program,
                1,
                &devices[index],
                c"-DFACTOR=5".as_ptr(),
                None,
                null_mut()
            ));
            binary_of(program, index)
        };
        assert_eq!(
            from_binary(&cl, &build_for("gfx700")),
            Err(CL_INVALID_BINARY)
        );
        let binary = build_for("gfx1030");
        assert_eq!(
            from_binary(&cl, &binary[..binary.len() / 2]),
            Err(CL_INVALID_BINARY)
        );

        // From here on there is no comgr, only the host compiler that the CPU device needs.
        let (full, bare) = (Toolchain::locate().unwrap(), tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(full.prefix().join("bin"), bare.path().join("bin")).unwrap();
        // SAFETY: this process runs one test, and no command is in flight.
        unsafe { std::env::set_var("IRONSTONE_TOOLCHAIN", bare.path()) };
        let from_source = build(cl.source(SCALE), c"-DFACTOR=5");
        assert_eq!(from_source, CL_COMPILER_NOT_AVAILABLE);

        let program = from_binary(&cl, &binary).unwrap();
        assert_eq!(build(program, c""), CL_SUCCESS);
        assert_eq!(
            query_text!(clGetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES)),
            "k"
        );
        assert_eq!(
            cl.apply(create!(clCreateKernel(program, c"k".as_ptr())), &[1, 2]),
            [5, 10]
        );
    });
}

fn spirv_of(source: &[u8], options: &str) -> Vec<u8> {
    let tools = Toolchain::locate().unwrap().prefix().join("bin");
    let folder = tempfile::tempdir().unwrap();
    let run = |tool: &str, arguments: &str| {
        let mut command = Command::new(tools.join(tool));
        process::run(command.current_dir(&folder).args(arguments.split(' '))).unwrap();
    };
    fs::write(folder.path().join("k.cl"), source).unwrap();
    let flags = "--no-default-config --target=spir64 -emit-llvm -c k.cl -o k.bc";
    run("clang-19", &format!("{options} {flags}"));
    run("llvm-spirv-19", "--spirv-max-version=1.2 k.bc -o k.spv");
    fs::read(folder.path().join("k.spv")).unwrap()
}

#[test]
fn spirv_keeps_local_pointers_overloads_called_kernels_and_formats() {
    let source = br#"
        __attribute__((overloadable, noinline)) int f(private int *p) { return *p + 1; }
        __attribute__((overloadable, noinline)) int f(int *p) { return *p + 2; }
        typedef struct { local int *place; int add; } Cursor;
        __attribute__((noinline)) kernel void inner(global int *x) { x[1] = f(x + 1); }
        kernel void k(global int *x) {
            local int cells[4];
            if (get_global_id(0)) return;
            Cursor cursors[3];
            for (int i = 0; i < 3; i++) cells[i] = 10 * i, cursors[i] = (Cursor){cells + i, i};
            cursors[x[0]] = cursors[x[1]];
            int sum = *cursors[x[0]].place + cursors[x[0]].add;
            x[0] = f(&sum);
            inner(x);
            printf("%d\n", x[0]);
            printf("%s %F %d\n", "abcd", INFINITY, x[1]);
        }"#;
    printing(&"23\nabcd INF 4\n".repeat(2), &["cpu:0"], |cl| {
        for level in ["-O0", "-O2"] {
            let module = spirv_of(source, &format!("-cl-std=CL2.0 {level}"));
            let program = create!(clCreateProgramWithIL(
                cl.context,
                module.as_ptr().cast(),
                module.len()
            ));
            assert_eq!(build(program, c""), CL_SUCCESS, "{}", cl.log(program));
            assert_eq!(
                cl.apply(create!(clCreateKernel(program, c"k".as_ptr())), &[1, 2]),
                [23, 4]
            );
        }
    });
}

#[test]
fn a_spirv_module_builds_and_runs() {
    on_each_device(|cl| {
        let module = spirv_of(SCALE.to_bytes(), "-DFACTOR=7");
        let new = |module: &[u8]| {
            try_create!(clCreateProgramWithIL(
                cl.context,
                module.as_ptr().cast(),
                module.len()
            ))
        };

        assert_eq!(new(&module[4..]), Err(CL_INVALID_VALUE));
        assert_eq!(
            build(new(&module[..64]).unwrap(), c""),
            CL_BUILD_PROGRAM_FAILURE
        );
        let program = new(&module).unwrap();
        assert_eq!(build(program, c""), CL_SUCCESS, "{}", cl.log(program));
        assert_eq!(
            cl.apply(create!(clCreateKernel(program, c"k".as_ptr())), &[1, 2]),
            [7, 14]
        );
    });
}

#[test]
fn specialization_constants_take_the_values_set_before_each_build() {
    const SOURCE: &str = r#"
        OpCapability Addresses
        OpCapability Kernel
        OpCapability Int64
        OpMemoryModel Physical64 OpenCL
        OpEntryPoint Kernel %k "k"
        OpDecorate %wide SpecId 4
        OpDecorate %flag SpecId 9
        %void = OpTypeVoid
        %bool = OpTypeBool
        %long = OpTypeInt 64 0
        %pointer = OpTypePointer CrossWorkgroup %long
        %signature = OpTypeFunction %void %pointer
        %wide = OpSpecConstant %long 5
        %flag = OpSpecConstantTrue %bool
        %other = OpConstant %long 77
        %k = OpFunction %void None %signature
        %x = OpFunctionParameter %pointer
        %entry = OpLabel
        %value = OpSelect %long %flag %wide %other
        OpStore %x %value
        OpReturn
        OpFunctionEnd"#;
    on(&["cpu:0"], |cl| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("k.txt"), SOURCE).unwrap();
        let mut assembler =
            Command::new(Toolchain::locate().unwrap().prefix().join("bin/spirv-as"));
        let arguments = ["--target-env", "spv1.0", "k.txt"];
        process::run(assembler.current_dir(&folder).args(arguments)).unwrap();
        let module = fs::read(folder.path().join("out.spv")).unwrap();
        let program = create!(clCreateProgramWithIL(
            cl.context,
            module.as_ptr().cast(),
            module.len()
        ));
        let set = |id, value: &[u8]| {
            call!(clSetProgramSpecializationConstant(
                program,
                id,
                value.len(),
                value.as_ptr().cast()
            ))
        };
        let result = || {
            assert_eq!(build(program, c""), CL_SUCCESS, "{}", cl.log(program));
            let kernel = create!(clCreateKernel(program, c"k".as_ptr()));
            let output = cl.apply(kernel, &[0, 0]);
            ok!(clReleaseKernel(kernel));
            output
        };
        assert_eq!(set(5, &[0]), CL_INVALID_SPEC_ID);
        assert_eq!(set(4, &[0; 4]), CL_INVALID_VALUE);
        assert_eq!(set(4, &0x2_0000_0101u64.to_le_bytes()), CL_SUCCESS);
        assert_eq!(result(), [0x101, 2]);
        assert_eq!(set(9, &[0]), CL_SUCCESS);
        assert_eq!(result(), [77, 0]);
        assert_eq!(
            query_bytes!(clGetProgramInfo(program, CL_PROGRAM_IL)),
            module
        );
    });
}

#[test]
fn a_functions_static_variables_count_among_the_programs() {
    on(&["cpu:0"], |cl| {
        let program = cl.source(
            c"kernel void k(global uint *x) { static global uint seen[9]; *x = seen[*x]++; }",
        );
        assert_eq!(build(program, c"-cl-std=CL2.0"), CL_SUCCESS);
        let name = CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE;
        assert_eq!(
            query!(usize, clGetProgramBuildInfo(program, cl.devices[0], name)),
            36
        );
    });
}

#[test]
fn a_kernel_calls_a_kernel_that_is_not_inlined() {
    let source = c"typedef struct { uint scale, more[20]; } Terms;
        __attribute__((noinline)) kernel void inner(global uint *x, Terms terms) {
            x[get_global_id(0)] = x[get_global_id(0)] * terms.scale + terms.more[19];
        }
        __attribute__((noinline)) kernel void middle(global uint *x) {
            inner(x, (Terms){3, {[19] = 1}});
        }
        kernel void k(global uint *x) { middle(x); inner(x, (Terms){2}); }";
    on_each_device(|cl| {
        for options in [c"", c"-cl-opt-disable", c"-g"] {
            let program = cl.source(source);
            assert_eq!(build(program, options), CL_SUCCESS, "{}", cl.log(program));
            assert_eq!(cl.log(program).trim(), "", "{options:?}");
            let kernel = |name: &CStr| create!(clCreateKernel(program, name.as_ptr()));
            assert_eq!(cl.apply(kernel(c"k"), &[1, 2]), [8, 14]);
            assert_eq!(cl.apply(kernel(c"middle"), &[1, 2]), [4, 7]);
        }
    });
}

#[test]
fn each_work_item_indexes_the_vector_that_it_loaded() {
    let loads = ["((global uint4 *)x)[i / 4]", "vload4(i / 4, x)"];
    on_each_device(|cl| {
        for load in loads {
            let source = format!(
                "kernel void k(global uint *x) {{
                    uint i = get_global_id(0);
                    uint4 v = {load};
                    x[i] = v[i < 99 ? i % 4 : i];
                }}\0"
            );
            let kernel = cl.kernel(CStr::from_bytes_with_nul(source.as_bytes()).unwrap(), c"");
            let input = Vec::from_iter(100..164);
            assert_eq!(cl.apply(kernel, &input), input, "{load}");
        }
    });
}

#[test]
fn the_library_knows_whether_the_device_flushes_denormals() {
    on_each_device(|cl| {
        let kernel = cl.kernel(c"kernel void k(global float *x) { *x = cbrt(*x); }", c"");
        let root = f32::from_bits(cl.apply(kernel, &[1 << 17])[0]);
        let config = query!(
            u64,
            clGetDeviceInfo(cl.devices[0], CL_DEVICE_SINGLE_FP_CONFIG)
        );
        let is_exact = (root * 2f32.powi(44) - 1.0).abs() < 1e-6;
        assert!(
            is_exact || (config & CL_FP_DENORM == 0 && root == 0.0),
            "{root}"
        );
    });
}

#[test]
fn without_the_spirv_translator_no_module_is_taken() {
    on(&["cpu:0"], |cl| {
        let empty = tempfile::tempdir().unwrap();
        // SAFETY: this process runs one test, and no command is in flight.
        unsafe { std::env::set_var("IRONSTONE_TOOLCHAIN", empty.path()) };
        let created = try_create!(clCreateProgramWithIL(cl.context, pointer(&0u32), 4));
        assert_eq!(created, Err(CL_INVALID_OPERATION));
    });
}

#[test]
fn library_options_are_for_linking_a_library() {
    on(&["cpu:0"], |cl| {
        for options in [c"-create-library", c"-enable-link-options"] {
            let program = cl.source(c"kernel void k() {}");
            assert_eq!(build(program, options), CL_INVALID_BUILD_OPTIONS);
        }
    });
}
