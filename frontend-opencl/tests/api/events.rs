//! Events, callbacks, profiling and out-of-order queues.

use std::ffi::c_void;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use crate::driver::*;

const PATIENCE: Duration = Duration::from_secs(60);

fn status_of(event: cl_event) -> cl_int {
    query!(
        i32,
        clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS)
    )
}

/// Fills a one-word buffer once `gates` have ended.
fn store(queue: cl_command_queue, buffer: cl_mem, value: u32, gates: &[cl_event]) -> cl_event {
    let (mut event, list) = (null_mut(), gates.first().map_or(null(), |_| gates.as_ptr()));
    ok!(clEnqueueFillBuffer(
        queue,
        buffer,
        pointer(&value),
        4,
        0,
        4,
        gates.len() as u32,
        list,
        &mut event
    ));
    event
}

/// A channel whose sending end is a callback's user data.
fn channel() -> (*mut c_void, mpsc::Receiver<cl_int>) {
    let (sender, receiver) = mpsc::channel::<cl_int>();
    (pointer(Box::leak(Box::new(sender))), receiver)
}

unsafe extern "C" fn send_status(_: cl_event, status: cl_int, sender: *mut c_void) {
    // SAFETY: `channel` made the pointer.
    unsafe { &*sender.cast::<Sender<cl_int>>() }
        .send(status)
        .unwrap();
}

unsafe extern "C" fn send_zero(buffer: cl_mem, sender: *mut c_void) {
    // SAFETY: the promise is the same.
    unsafe { send_status(buffer, 0, sender) }
}

#[test]
fn a_user_event_holds_a_command_and_its_callback() {
    on_each_device(|cl| {
        let (buffer, gate) = (cl.buffer(&[0]), create!(clCreateUserEvent(cl.context)));
        let event = store(cl.queue, buffer, 7, &[gate]);
        let (sender, statuses) = channel();
        ok!(clSetEventCallback(
            event,
            CL_COMPLETE,
            Some(send_status),
            sender
        ));
        assert_eq!(
            [status_of(gate), status_of(event)],
            [CL_SUBMITTED, CL_QUEUED]
        );
        ok!(clReleaseEvent(event));
        assert!(statuses.try_recv().is_err());

        ok!(clSetUserEventStatus(gate, CL_COMPLETE));
        assert_eq!(
            call!(clSetUserEventStatus(gate, CL_COMPLETE)),
            CL_INVALID_OPERATION
        );
        assert_eq!(statuses.recv_timeout(PATIENCE), Ok(CL_COMPLETE));
        assert_eq!(cl.read(buffer), [7]);
    });
}

#[test]
fn a_failed_user_event_cancels_what_waits_for_it() {
    on_each_device(|cl| {
        let (buffer, gate) = (cl.buffer(&[1]), create!(clCreateUserEvent(cl.context)));
        let event = store(cl.queue, buffer, 7, &[gate]);
        ok!(clSetUserEventStatus(gate, -999));
        assert_eq!(
            call!(clWaitForEvents(1, &event)),
            CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
        );
        assert_eq!(status_of(gate), -999);
        assert!(status_of(event) < 0);
        assert_eq!(cl.read(buffer), [1]);
    });
}

#[test]
fn a_released_buffer_lasts_until_its_commands_end() {
    on_each_device(|cl| {
        let (buffer, gate) = (cl.buffer(&[0]), create!(clCreateUserEvent(cl.context)));
        let (sender, destroyed) = channel();
        ok!(clSetMemObjectDestructorCallback(
            buffer,
            Some(send_zero),
            sender
        ));
        let event = store(cl.queue, buffer, 7, &[gate]);
        ok!(clReleaseMemObject(buffer));
        assert!(destroyed.try_recv().is_err());
        ok!(clSetUserEventStatus(gate, CL_COMPLETE));
        assert_eq!(destroyed.recv_timeout(PATIENCE), Ok(0));
        assert_eq!(status_of(event), CL_COMPLETE);
    });
}

#[test]
fn out_of_order_commands_pass_a_held_one_but_not_a_barrier() {
    on_each_device(|cl| {
        let queue = create!(clCreateCommandQueue(
            cl.context,
            cl.devices[0],
            CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE
        ));
        let (buffer, gate) = (cl.buffer(&[0]), create!(clCreateUserEvent(cl.context)));
        store(queue, buffer, 1, &[gate]);
        ok!(clWaitForEvents(1, &store(queue, buffer, 2, &[])));
        assert_eq!(read_on(queue, buffer), [2]);

        assert_eq!(enqueue!(clEnqueueBarrierWithWaitList(queue)), CL_SUCCESS);
        let last = store(queue, buffer, 3, &[]);
        assert_eq!(status_of(last), CL_QUEUED);
        ok!(clSetUserEventStatus(gate, CL_COMPLETE));
        ok!(clFinish(queue));
        assert_eq!(read_on(queue, buffer), [3]);
    });
}

#[test]
fn profiling_times_are_ordered_on_the_hosts_clock() {
    on_each_device(|cl| {
        let queue = create!(clCreateCommandQueue(
            cl.context,
            cl.devices[0],
            CL_QUEUE_PROFILING_ENABLE
        ));
        let (buffer, mut before) = (cl.buffer(&[0]), 0);
        ok!(clGetHostTimer(cl.devices[0], &mut before));
        let events = [
            store(queue, buffer, 1, &[]),
            store(cl.queue, cl.buffer(&[0]), 1, &[]),
        ];
        ok!(clWaitForEvents(2, events.as_ptr()));
        let names = CL_PROFILING_COMMAND_QUEUED..=CL_PROFILING_COMMAND_COMPLETE;
        let times: Vec<_> = names
            .map(|name| query!(u64, clGetEventProfilingInfo(events[0], name)))
            .collect();
        assert!(
            times.is_sorted() && times[0].abs_diff(before) < PATIENCE.as_nanos() as u64,
            "{before} {times:?}"
        );
        let status = call!(clGetEventProfilingInfo(
            events[1],
            CL_PROFILING_COMMAND_END,
            0,
            null_mut(),
            null_mut()
        ));
        assert_eq!(status, CL_PROFILING_INFO_NOT_AVAILABLE);
    });
}

#[test]
fn commands_behind_one_gate_do_not_take_a_thread_each() {
    on(&["cpu:0"], |cl| {
        let properties = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
        let queue = create!(clCreateCommandQueue(cl.context, cl.devices[0], properties));
        let (held, free) = (cl.buffer(&[0]), cl.buffer(&[0]));
        let gate = create!(clCreateUserEvent(cl.context));
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        for _ in 0..200 {
            store(queue, held, 7, &[gate]);
        }
        assert!(threads() < before + 20);
        ok!(clWaitForEvents(1, &store(queue, free, 9, &[])));
        assert_eq!((cl.read(held), cl.read(free)), (vec![0], vec![9]));
        ok!(clSetUserEventStatus(gate, CL_COMPLETE));
        ok!(clFinish(queue));
        assert_eq!(cl.read(held), [7]);
    });
}

#[test]
fn an_out_of_order_marker_does_not_inherit_an_old_failure() {
    on(&["cpu:0"], |cl| {
        let properties = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
        let queue = create!(clCreateCommandQueue(cl.context, cl.devices[0], properties));
        let (buffer, gate) = (cl.buffer(&[0]), create!(clCreateUserEvent(cl.context)));
        let cancelled = store(queue, buffer, 1, &[gate]);
        ok!(clSetUserEventStatus(gate, -1));
        ok!(clFinish(queue));
        assert!(status_of(cancelled) < 0);
        let mut marker = null_mut();
        ok!(clEnqueueMarkerWithWaitList(queue, 0, null(), &mut marker));
        ok!(clWaitForEvents(1, &marker));
    });
}

#[test]
fn each_queue_of_a_device_waits_for_a_buffer_to_arrive() {
    on(&["cpu"], |cl| {
        let queues = [(); 2].map(|()| create!(clCreateCommandQueue(cl.context, cl.devices[1], 0)));
        let (buffer, gate) = (cl.buffer(&[5]), create!(clCreateUserEvent(cl.context)));
        let copies = [(); 2].map(|()| cl.buffer(&[0]));
        // Work on the first device holds the buffer there.
        let held = store(cl.queue, buffer, 7, &[gate]);
        let mut ends = [null_mut(); 2];
        for ((queue, copy), end) in queues.into_iter().zip(copies).zip(&mut ends) {
            ok!(clEnqueueCopyBuffer(
                queue, buffer, copy, 0, 0, 4, 1, &held, end
            ));
        }
        ok!(clSetUserEventStatus(gate, CL_COMPLETE));
        ok!(clWaitForEvents(2, ends.as_ptr()));
        assert_eq!(copies.map(|copy| cl.read(copy)), [[7], [7]]);
    });
}
