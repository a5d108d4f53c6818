//! Buffers, sub-buffers, maps and shared virtual memory.

use crate::driver::*;

const INCREMENT: &std::ffi::CStr = c"kernel void k(global uint *x) { x[get_global_id(0)] += 1; }";

fn sub_buffer(
    parent: cl_mem,
    flags: cl_mem_flags,
    origin: usize,
    size: usize,
) -> Result<cl_mem, cl_int> {
    try_create!(clCreateSubBuffer(
        parent,
        flags,
        CL_BUFFER_CREATE_TYPE_REGION,
        pointer(&[origin, size])
    ))
}

#[test]
fn fills_copies_and_sub_buffers_touch_only_their_range() {
    on_each_device(|cl| {
        let mut expected: Vec<u32> = (0..96).collect();
        let buffer = cl.buffer(&expected);
        let middle = sub_buffer(buffer, 0, 128, 128).unwrap();
        assert_eq!(
            enqueue!(clEnqueueFillBuffer(
                cl.queue,
                middle,
                pointer(&[7u32, 8]),
                8,
                8,
                16
            )),
            CL_SUCCESS
        );
        expected[34..38].copy_from_slice(&[7, 8, 7, 8]);
        assert_eq!(
            enqueue!(clEnqueueCopyBuffer(cl.queue, middle, buffer, 4, 0, 20)),
            CL_SUCCESS
        );
        expected.copy_within(33..38, 0);
        assert_eq!(cl.read(buffer), expected);

        assert_eq!(
            enqueue!(clEnqueueCopyBuffer(cl.queue, middle, buffer, 0, 120, 12)),
            CL_MEM_COPY_OVERLAP
        );
        assert_eq!(
            enqueue!(clEnqueueCopyBuffer(
                cl.queue,
                middle,
                buffer,
                usize::MAX,
                0,
                8
            )),
            CL_INVALID_VALUE
        );
        assert_eq!(
            sub_buffer(buffer, 0, 4, 4),
            Err(CL_MISALIGNED_SUB_BUFFER_OFFSET)
        );
        assert_eq!(sub_buffer(middle, 0, 0, 4), Err(CL_INVALID_MEM_OBJECT));
    });
}

#[test]
fn flags_limit_the_host_and_sub_buffers() {
    on(&["cpu:0"], |cl| {
        let new = |flags, size| try_create!(clCreateBuffer(cl.context, flags, size, null_mut()));
        assert_eq!(
            new(CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY, 4),
            Err(CL_INVALID_VALUE)
        );
        assert_eq!(new(CL_MEM_USE_HOST_PTR, 4), Err(CL_INVALID_HOST_PTR));
        assert_eq!(new(0, usize::MAX), Err(CL_INVALID_BUFFER_SIZE));
        let buffer = new(CL_MEM_READ_ONLY | CL_MEM_HOST_WRITE_ONLY, 4).unwrap();
        assert_eq!(
            sub_buffer(buffer, CL_MEM_READ_WRITE, 0, 4),
            Err(CL_INVALID_VALUE)
        );
        let (part, mut word) = (sub_buffer(buffer, 0, 0, 4).unwrap(), 0u32);
        assert_eq!(
            enqueue!(clEnqueueReadBuffer(
                cl.queue,
                part,
                CL_TRUE,
                0,
                4,
                (&raw mut word).cast()
            )),
            CL_INVALID_OPERATION
        );
    });
}

#[test]
fn rectangles_follow_both_pitches() {
    on_each_device(|cl| {
        // A 4 x 3 x 2 array of words, of which a 2 x 2 x 2 corner is read into rows of 3.
        let buffer = cl.buffer(&(0..24).collect::<Vec<_>>());
        let mut host = [99u32; 12];
        let (origin, host_origin, extent) = ([8, 1, 0], [4, 0, 0], [8, 2, 2]);
        let status = enqueue!(clEnqueueReadBufferRect(
            cl.queue,
            buffer,
            CL_TRUE,
            origin.as_ptr(),
            host_origin.as_ptr(),
            extent.as_ptr(),
            16,
            48,
            12,
            0,
            host.as_mut_ptr().cast(),
        ));
        assert_eq!(
            (status, host),
            (CL_SUCCESS, [99, 6, 7, 99, 10, 11, 99, 18, 19, 99, 22, 23])
        );
    });
}

#[test]
fn a_map_shows_the_devices_writes_and_takes_the_hosts() {
    on(&["cpu:0", "vulkan:0", TWO_ADDRESSES], |cl| {
        let kernel = cl.kernel(INCREMENT, c"");
        for flags in [
            CL_MEM_COPY_HOST_PTR,
            CL_MEM_USE_HOST_PTR,
            CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR,
        ] {
            let mut host = [10u32, 20, 30, 40];
            let buffer = create!(clCreateBuffer(
                cl.context,
                flags,
                16,
                host.as_mut_ptr().cast()
            ));
            set_argument(kernel, 0, &buffer);
            assert_eq!(launch(cl.queue, kernel, &[4], None), CL_SUCCESS);
            let access = CL_MAP_READ | CL_MAP_WRITE;
            let mapped = create!(clEnqueueMapBuffer(
                cl.queue,
                buffer,
                CL_TRUE,
                access,
                8,
                4,
                0,
                null(),
                null_mut()
            ));
            assert_eq!(mapped == pointer(&host[2]), flags == CL_MEM_USE_HOST_PTR);
            // SAFETY: one word is mapped there.
            assert_eq!(unsafe { mapped.cast::<u32>().replace(5) }, 31);
            assert_eq!(
                enqueue!(clEnqueueUnmapMemObject(cl.queue, buffer, mapped)),
                CL_SUCCESS
            );
            assert_eq!(
                enqueue!(clEnqueueUnmapMemObject(cl.queue, buffer, mapped)),
                CL_INVALID_VALUE
            );
            assert_eq!(cl.read(buffer), [11, 21, 5, 41]);
        }
    });
}

#[test]
fn a_buffer_follows_its_commands_from_device_to_device() {
    on(&["cpu"], |cl| {
        let second = create!(clCreateCommandQueue(cl.context, cl.devices[1], 0));
        let (kernel, buffer) = (cl.kernel(INCREMENT, c""), cl.buffer(&[0, 100]));
        set_argument(kernel, 0, &buffer);
        for queue in [second, cl.queue, second, second, cl.queue] {
            assert_eq!(launch(queue, kernel, &[2], None), CL_SUCCESS);
        }
        assert_eq!(read_on(second, buffer), [5, 105]);
    });
}

#[test]
fn a_move_waits_only_for_the_commands_that_use_the_buffer() {
    on(&["cpu"], |cl| {
        let second = create!(clCreateCommandQueue(cl.context, cl.devices[1], 0));
        let (kernel, buffer) = (cl.kernel(INCREMENT, c""), cl.buffer(&[0]));
        set_argument(kernel, 0, &buffer);
        assert_eq!(launch(cl.queue, kernel, &[1], None), CL_SUCCESS);
        let gate = create!(clCreateUserEvent(cl.context));
        ok!(clEnqueueMarkerWithWaitList(cl.queue, 1, &gate, null_mut()));
        assert_eq!(read_on(second, buffer), [1]);
        ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    });
}

#[test]
fn a_kernel_follows_pointers_in_shared_virtual_memory() {
    on_each_device(|cl| {
        let kernel = cl.kernel(
            c"kernel void k(global ulong *p) { *(global ulong *)p[0] += 2; }",
            c"",
        );
        let allocate = || call!(clSVMAlloc(cl.context, CL_MEM_SVM_FINE_GRAIN_BUFFER, 8, 0));
        let (outer, inner) = (allocate(), allocate());
        assert_eq!(
            enqueue!(clEnqueueSVMMemcpy(
                cl.queue,
                CL_TRUE,
                outer,
                pointer(&inner),
                8
            )),
            CL_SUCCESS
        );
        assert_eq!(
            enqueue!(clEnqueueSVMMemFill(cl.queue, inner, pointer(&40u64), 8, 8)),
            CL_SUCCESS
        );
        assert_eq!(
            enqueue!(clEnqueueSVMMemFill(cl.queue, inner, pointer(&40u64), 8, 16)),
            CL_INVALID_VALUE
        );
        ok!(clSetKernelArgSVMPointer(kernel, 0, outer));
        assert_eq!(launch(cl.queue, kernel, &[1], None), CL_SUCCESS);
        ok!(clFinish(cl.queue));
        // SAFETY: the allocation holds one such value.
        assert_eq!(unsafe { inner.cast::<u64>().read() }, 42);
        call!(clSVMFree(cl.context, inner));
    });
}

#[test]
fn a_device_with_addresses_of_its_own_has_no_shared_virtual_memory() {
    on(&[TWO_ADDRESSES], |cl| {
        for name in [
            CL_DEVICE_SVM_CAPABILITIES,
            CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES,
        ] {
            assert_eq!(query!(u64, clGetDeviceInfo(cl.devices[0], name)), 0);
        }
        assert!(call!(clSVMAlloc(cl.context, 0, 8, 0)).is_null());
        let word = pointer(&0u64);
        let status = enqueue!(clEnqueueSVMMemFill(cl.queue, word, word, 8, 8));
        assert_eq!(status, CL_INVALID_OPERATION);
        let status = call!(clSetKernelArgSVMPointer(cl.kernel(INCREMENT, c""), 0, word));
        assert_eq!(status, CL_INVALID_OPERATION);
    });
}

#[test]
fn shared_virtual_memory_can_be_aligned_to_pages() {
    on_each_device(|cl| {
        assert!(call!(clSVMAlloc(cl.context, 0, 8, 3 << 10)).is_null());
        let block = call!(clSVMAlloc(cl.context, 0, 8, 1 << 16));
        assert!(!block.is_null() && block.addr().is_multiple_of(1 << 16));
        let fill = |size| {
            enqueue!(clEnqueueSVMMemFill(
                cl.queue,
                block,
                pointer(&9u64),
                8,
                size
            ))
        };
        assert_eq!([fill(8), fill(16)], [CL_SUCCESS, CL_INVALID_VALUE]);
        ok!(clFinish(cl.queue));
        // SAFETY: the allocation holds one such value.
        assert_eq!(unsafe { block.cast::<u64>().read() }, 9);
        call!(clSVMFree(cl.context, block));
    });
}

#[test]
fn a_buffer_takes_no_more_than_its_shared_memory_holds() {
    on(&["cpu:0"], |cl| {
        let shared = call!(clSVMAlloc(cl.context, CL_MEM_READ_WRITE, 64, 0));
        for flags in [CL_MEM_USE_HOST_PTR, CL_MEM_COPY_HOST_PTR] {
            let code = |size| try_create!(clCreateBuffer(cl.context, flags, size, shared)).err();
            assert_eq!([code(64), code(65)], [None, Some(CL_INVALID_BUFFER_SIZE)]);
        }
    });
}
