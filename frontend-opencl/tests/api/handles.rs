//! Handles, reference counts and queries.

use crate::driver::*;

#[test]
fn null_wild_stale_and_mistyped_handles_get_their_types_error() {
    on(&["cpu:0"], |cl| {
        let stale = cl.buffer(&[1]);
        ok!(clReleaseMemObject(stale));
        // New objects must not take the stale handle's place.
        for _ in 0..1000 {
            cl.buffer(&[1]);
        }
        for handle in [null_mut(), 0xdead_beef_usize as _, stale, cl.devices[0]] {
            assert_eq!(call!(clRetainMemObject(handle)), CL_INVALID_MEM_OBJECT);
            assert_eq!(call!(clReleaseContext(handle)), CL_INVALID_CONTEXT);
            assert_eq!(call!(clFinish(handle)), CL_INVALID_COMMAND_QUEUE);
            assert_eq!(build(handle, c""), CL_INVALID_PROGRAM);
            assert_eq!(launch(cl.queue, handle, &[1], None), CL_INVALID_KERNEL);
            assert_eq!(call!(clWaitForEvents(1, &handle)), CL_INVALID_EVENT);
            assert_eq!(
                call!(clEnqueueMarkerWithWaitList(
                    cl.queue,
                    1,
                    &handle,
                    null_mut()
                )),
                CL_INVALID_EVENT_WAIT_LIST
            );
        }
    });
}

#[test]
fn an_object_outlives_its_last_release_while_another_needs_it() {
    on(&["cpu:0"], |cl| {
        ok!(clRetainContext(cl.context));
        assert_eq!(
            query!(
                u32,
                clGetContextInfo(cl.context, CL_CONTEXT_REFERENCE_COUNT)
            ),
            2
        );
        ok!(clReleaseContext(cl.context));
        ok!(clReleaseContext(cl.context));
        assert_eq!(call!(clReleaseContext(cl.context)), CL_INVALID_CONTEXT);
        assert_eq!(
            query!(usize, clGetCommandQueueInfo(cl.queue, CL_QUEUE_CONTEXT)),
            cl.context as usize
        );
        assert_eq!(devices_of(cl.context), cl.devices);
        ok!(clReleaseCommandQueue(cl.queue));
        assert_eq!(call!(clRetainContext(cl.context)), CL_INVALID_CONTEXT);
    });
}

#[test]
fn a_query_never_writes_past_a_short_buffer() {
    on(&["cpu:0"], |cl| {
        let mut name = [b'?'; 4];
        let status = call!(clGetDeviceInfo(
            cl.devices[0],
            CL_DEVICE_NAME,
            3,
            name.as_mut_ptr().cast(),
            null_mut()
        ));
        assert_eq!((status, &name), (CL_INVALID_VALUE, b"????"));
        assert_eq!(
            query_text!(clGetDeviceInfo(cl.devices[0], CL_DEVICE_NAME)),
            "gfx1030"
        );
    });
}
