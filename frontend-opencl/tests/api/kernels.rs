//! Arguments and ranges.

use crate::driver::*;

const REVERSE: &std::ffi::CStr = c"
    kernel void k(global uint *x, local uint *restrict scratch, uchar add, constant uint *nothing) {
        size_t i = get_local_id(0);
        scratch[i] = x[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        x[get_global_id(0)] = scratch[get_local_size(0) - 1 - i] + add + (nothing != 0);
    }";

#[test]
fn every_kind_of_argument_reaches_the_kernel() {
    on_each_device(|cl| {
        let (kernel, buffer) = (
            cl.kernel(REVERSE, c""),
            cl.buffer(&(0..128).collect::<Vec<_>>()),
        );
        set_argument(kernel, 0, &buffer);
        ok!(clSetKernelArg(kernel, 1, 256, null()));
        assert_eq!(
            call!(clSetKernelArg(kernel, 2, 4, pointer(&0))),
            CL_INVALID_ARG_SIZE
        );
        assert_eq!(
            call!(clSetKernelArg(kernel, 4, 4, pointer(&0))),
            CL_INVALID_ARG_INDEX
        );
        set_argument(kernel, 2, &200u8);
        assert_eq!(
            launch(cl.queue, kernel, &[128], Some(&[64])),
            CL_INVALID_KERNEL_ARGS
        );
        ok!(clSetKernelArg(kernel, 3, 8, null()));
        assert_eq!(
            launch(cl.queue, kernel, &[128], Some(&[48])),
            CL_INVALID_WORK_GROUP_SIZE
        );

        let copy = create!(clCloneKernel(kernel));
        set_argument(kernel, 2, &0u8);
        assert_eq!(launch(cl.queue, copy, &[128], Some(&[64])), CL_SUCCESS);
        assert_eq!(
            cl.read(buffer),
            (0..128).map(|i| (i ^ 63) + 200).collect::<Vec<_>>()
        );

        ok!(clReleaseMemObject(buffer));
        assert_eq!(
            launch(cl.queue, kernel, &[128], Some(&[64])),
            CL_INVALID_MEM_OBJECT
        );
    });
}

#[test]
fn integers_past_a_short_round_to_halves() {
    let source = c"
        #pragma OPENCL EXTENSION cl_khr_fp16 : enable
        kernel void k(global int *x) { x[get_global_id(0)] = convert_half_rtz(x[get_global_id(0)]); }";
    on(&["cpu:0"], |cl| {
        let rounded = cl.apply(cl.kernel(source, c""), &[32768, 40031, 70000]);
        assert_eq!(rounded, [32768, 40000, 65504]);
    });
}

#[test]
fn argument_information_matches_the_source() {
    on(&["cpu:0"], |cl| {
        let kernel = cl.kernel(REVERSE, c"-cl-kernel-arg-info");
        assert_eq!(
            query_text!(clGetKernelArgInfo(kernel, 1, CL_KERNEL_ARG_NAME)),
            "scratch"
        );
        assert_eq!(
            query_text!(clGetKernelArgInfo(kernel, 1, CL_KERNEL_ARG_TYPE_NAME)),
            "uint*"
        );
        let qualifier = query!(
            u64,
            clGetKernelArgInfo(kernel, 1, CL_KERNEL_ARG_TYPE_QUALIFIER)
        );
        assert_eq!(qualifier, u64::from(CL_KERNEL_ARG_TYPE_RESTRICT));
        let spaces = [0, 1, 2, 3].map(|index| {
            query!(
                u32,
                clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER)
            )
        });
        assert_eq!(
            spaces,
            [
                CL_KERNEL_ARG_ADDRESS_GLOBAL,
                CL_KERNEL_ARG_ADDRESS_LOCAL,
                CL_KERNEL_ARG_ADDRESS_PRIVATE,
                CL_KERNEL_ARG_ADDRESS_CONSTANT
            ]
        );
    });
}

#[test]
fn a_range_may_have_an_offset_and_a_partial_last_group() {
    on_each_device(|cl| {
        let source = c"kernel void k(global uint *x) {
            x[get_global_linear_id()] = get_global_id(0) * 10000 + get_global_id(1) * 100 + get_local_size(0);
        }";
        let (kernel, buffer) = (cl.kernel(source, c"-cl-std=CL3.0"), cl.buffer(&[0; 21]));
        set_argument(kernel, 0, &buffer);
        let (offset, global, local) = ([5, 9], [7, 3], [4, 2]);
        assert_eq!(
            enqueue!(clEnqueueNDRangeKernel(
                cl.queue,
                kernel,
                2,
                offset.as_ptr(),
                global.as_ptr(),
                local.as_ptr()
            )),
            CL_SUCCESS
        );
        assert_eq!(launch(cl.queue, kernel, &[0], None), CL_SUCCESS);
        let item = |i: u32| (i % 7 + 5) * 10000 + (i / 7 + 9) * 100 + if i % 7 < 4 { 4 } else { 3 };
        assert_eq!(cl.read(buffer), (0..21).map(item).collect::<Vec<_>>());
    });
}

#[test]
fn the_reported_language_features_work() {
    on_each_device(|cl| {
        let source = c"
            global atomic_uint total = ATOMIC_VAR_INIT(1000);
            __attribute__((noinline)) uint load(uint *generic_pointer) { return *generic_pointer; }
            __attribute__((reqd_work_group_size(64, 1, 1))) kernel void k(global uint *x) {
                uint own = load(&x[get_global_id(0)]);
                atomic_fetch_add(&total, 1);
                uint sum = work_group_reduce_add(load(&own));
                work_group_barrier(CLK_GLOBAL_MEM_FENCE);
                x[get_global_id(0)] = sum + sub_group_broadcast(own, 1) + atomic_load(&total);
            }";
        let output = cl.apply(
            cl.kernel(source, c"-cl-std=CL3.0"),
            &(0..64).collect::<Vec<_>>(),
        );
        assert_eq!(
            output,
            (0..64)
                .map(|i| 2016 + (i / 32 * 32 + 1) + 1064)
                .collect::<Vec<_>>()
        );
    });
}

#[test]
fn printf_has_capitals_and_keeps_nothing_of_an_earlier_launch() {
    printing(
        "abcdefg\nabcd\nINF 0X1.8P+1 7\n",
        &["cpu:0", TWO_ADDRESSES],
        |cl| {
            let source = cr#"kernel void k(global uint *x) {
            if (*x == 0) printf("%s\n", "abcdefg");
            if (*x == 1) printf("%s\n", "abcd");
            if (*x == 2) printf("%F %A %d\n", INFINITY, 3.0f, 7);
        }"#;
            let kernel = cl.kernel(source, c"-Werror");
            for step in 0..3 {
                cl.apply(kernel, &[step]);
            }
        },
    );
}

#[test]
fn printf_prints_what_llvm_would_not() {
    let text = "time=1.5 abcdefgh 5|yes||ello\n3.141592653589793 C:\\new é\n1,-2 3,3,3 7\n";
    printing(&text.repeat(2), &["cpu:0"], |cl| {
        let source = cr#"#define SAY(...) printf(__VA_ARGS__)
        kernel void k(global uint *x) {
            SAY("%s=%.1f %s %d|%s|%s|%s\n", "time", 1.5f, "abcdefgh", 5, *x ? "yes" : "no", "", &"hello"[1]);
            SAY("%.15f C:\\new é\n", 3.141592653589793);
            constant char format[] = "%v2hhd %v3hd %d\n";
            *x = printf(format, (char2)(1, -2), (short3)(*x), 7);
        }"#;
        for options in [c"-Werror", c"-cl-opt-disable -g"] {
            assert_eq!(cl.apply(cl.kernel(source, options), &[3]), [0]);
        }
    });
}

#[test]
fn a_subgroup_can_wait_for_a_later_one_where_that_is_reported() {
    on(&["cpu:0"], |cl| {
        let name = CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS;
        assert_eq!(query!(u32, clGetDeviceInfo(cl.devices[0], name)), CL_TRUE);
        let source = c"__attribute__((reqd_work_group_size(128, 1, 1))) kernel void k(global atomic_uint *x) {
            uint own = get_sub_group_id(), next = 1;
            if (get_sub_group_local_id() > 0) return;
            if (own < 3) while (!(next = atomic_load(&x[own + 1])));
            atomic_store(&x[own], next + 1);
        }";
        let output = cl.apply(cl.kernel(source, c"-cl-std=CL2.0"), &[0; 128]);
        assert_eq!(output[..4], [5, 4, 3, 2]);
    });
}
