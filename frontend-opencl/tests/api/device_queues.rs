//! Kernels that queue kernels.

use crate::driver::*;

const ON_DEVICE: u64 = CL_QUEUE_ON_DEVICE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;

fn new_queue(cl: &Session, bits: u64) -> Result<cl_command_queue, cl_int> {
    let list = [CL_QUEUE_PROPERTIES.into(), bits, 0];
    try_create!(clCreateCommandQueueWithProperties(
        cl.context,
        cl.devices[0],
        list.as_ptr()
    ))
}

#[test]
fn an_event_waits_for_a_blocks_descendants() {
    on_each_device(|cl| {
        let source = c"
            kernel void k(global uint *x, queue_t other) {
                if (get_global_id(0) > 0) return;
                clk_event_t gate = create_user_event(), filled;
                uint step = x[0];
                enqueue_kernel(other, CLK_ENQUEUE_FLAGS_NO_WAIT, ndrange_1D(1), 1, &gate, &filled, ^{
                    enqueue_kernel(get_default_queue(), CLK_ENQUEUE_FLAGS_WAIT_KERNEL, ndrange_1D(2, 6, 4),
                        ^{ x[get_global_id(0)] = step * get_global_id(0); });
                });
                enqueue_kernel(get_default_queue(), CLK_ENQUEUE_FLAGS_NO_WAIT, ndrange_1D(8, 8), 1, &filled, NULL,
                    ^(local void *memory) {
                        local uint *copy = memory;
                        copy[get_local_id(0)] = x[get_local_id(0)];
                        barrier(CLK_LOCAL_MEM_FENCE);
                        x[get_local_id(0)] = copy[7 - get_local_id(0)];
                    }, 32u);
                enqueue_kernel(other, CLK_ENQUEUE_FLAGS_NO_WAIT, ndrange_1D(1), ^{
                    set_user_event_status(gate, CL_COMPLETE);
                    release_event(gate);
                });
                release_event(filled);
            }";
        let kernel = cl.kernel(source, c"-cl-std=CL3.0");
        let program = query!(usize, clGetKernelInfo(kernel, CL_KERNEL_PROGRAM)) as cl_program;
        let names = query_text!(clGetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES));
        assert_eq!(names, "k");
        new_queue(&cl, ON_DEVICE | CL_QUEUE_ON_DEVICE_DEFAULT).unwrap();
        set_argument(kernel, 1, &new_queue(&cl, ON_DEVICE).unwrap());
        assert_eq!(cl.apply(kernel, &[3; 8]), [21, 18, 15, 12, 9, 6, 3, 3]);
    });
}

#[test]
fn recursion_can_go_deeper_than_the_queue_is_long() {
    on(&["cpu:0"], |cl| {
        let source = c"
            void count(global uint *x) {
                if (++*x < 5000)
                    enqueue_kernel(get_default_queue(), CLK_ENQUEUE_FLAGS_WAIT_KERNEL, ndrange_1D(1), ^{ count(x); });
            }
            kernel void k(global uint *x) { count(x); }";
        let kernel = cl.kernel(source, c"-cl-std=CL2.0");
        // With no default queue, the first `enqueue_kernel` fails.
        assert_eq!(cl.apply(kernel, &[0]), [1]);
        let queue = new_queue(&cl, ON_DEVICE).unwrap();
        ok!(clSetDefaultDeviceCommandQueue(
            cl.context,
            cl.devices[0],
            queue
        ));
        assert_eq!(cl.apply(kernel, &[0]), [5000]);
    });
}

#[test]
fn a_block_that_can_never_start_is_an_error_and_not_a_hang() {
    on(&["cpu:0"], |cl| {
        let source = c"kernel void k(global uint *x) {
            clk_event_t gate = create_user_event();
            enqueue_kernel(get_default_queue(), CLK_ENQUEUE_FLAGS_NO_WAIT, ndrange_1D(1), 1, &gate, NULL, ^{ *x = 7; });
            if (*x) set_user_event_status(gate, CL_COMPLETE);
        }";
        let kernel = cl.kernel(source, c"-cl-std=CL2.0");
        new_queue(&cl, ON_DEVICE | CL_QUEUE_ON_DEVICE_DEFAULT).unwrap();
        let buffer = cl.buffer(&[0]);
        set_argument(kernel, 0, &buffer);
        assert_eq!(launch(cl.queue, kernel, &[1], None), CL_SUCCESS);
        assert_eq!(call!(clFinish(cl.queue)), CL_OUT_OF_RESOURCES);
        assert_eq!(cl.read(buffer), [0]);
        assert_eq!(cl.apply(kernel, &[1]), [7]);
    });
}

#[test]
fn the_host_cannot_use_a_queue_on_the_device() {
    on(&["cpu:0"], |cl| {
        assert_eq!(new_queue(&cl, CL_QUEUE_ON_DEVICE), Err(CL_INVALID_VALUE));
        let default = || new_queue(&cl, ON_DEVICE | CL_QUEUE_ON_DEVICE_DEFAULT).unwrap();
        let queue = default();
        assert_eq!(default(), queue);
        let found = query!(
            usize,
            clGetCommandQueueInfo(cl.queue, CL_QUEUE_DEVICE_DEFAULT)
        );
        assert_eq!(found, queue as usize);
        assert_eq!(call!(clFinish(queue)), CL_INVALID_COMMAND_QUEUE);
        assert_eq!(call!(clEnqueueBarrier(queue)), CL_INVALID_COMMAND_QUEUE);
    });
}
