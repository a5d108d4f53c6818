use std::sync::atomic::{AtomicU16, Ordering};

use crate::*;

/// A queue, and a signal that takes the status of its error.
struct Queue(*mut hsa_queue_t, hsa_signal_t);

impl Queue {
    fn new() -> Self {
        unsafe extern "C" fn on_error(
            status: hsa_status_t,
            _: *mut hsa_queue_t,
            signal: *mut c_void,
        ) {
            hsa!(hsa_signal_store_screlease(
                hsa_signal_t {
                    handle: signal as u64
                },
                status.into()
            ));
        }
        let (mut queue, error, agent) = (std::ptr::null_mut(), signal(0), gpu());
        ok!(hsa_queue_create(
            agent,
            64,
            HSA_QUEUE_TYPE_MULTI,
            Some(on_error),
            error.handle as _,
            0,
            0,
            &mut queue
        ));
        Queue(queue, error)
    }

    fn push(
        &self,
        kind: hsa_packet_type_t,
        dependencies: &[hsa_signal_t],
        completion_signal: hsa_signal_t,
    ) {
        let mut packet = hsa_barrier_and_packet_t {
            completion_signal,
            ..Default::default()
        };
        packet.dep_signal[..dependencies.len()].copy_from_slice(dependencies);
        let index = hsa!(hsa_queue_add_write_index_relaxed(self.0, 1));
        while index >= hsa!(hsa_queue_load_read_index_scacquire(self.0)) + 64 {
            std::thread::yield_now();
        }
        unsafe {
            let slot = (*self.0).base_address.byte_add(index as usize % 64 * 64);
            slot.byte_add(2)
                .copy_from((&raw const packet.reserved0).cast(), 62);
            AtomicU16::from_ptr(slot.cast()).store(kind as u16, Ordering::Release);
            API.hsa_signal_store_screlease((*self.0).doorbell_signal, index as i64);
        }
    }
}

// SAFETY: the queue takes several producers.
unsafe impl Sync for Queue {}

impl Drop for Queue {
    fn drop(&mut self) {
        ok!(hsa_queue_destroy(self.0));
    }
}

#[test]
fn barriers_wait_for_all_or_for_any_and_hold_only_their_own_queue() {
    let (all, any) = (Queue::new(), Queue::new());
    let [first, second, all_done, any_done] = [1; 4].map(signal);
    all.push(HSA_PACKET_TYPE_BARRIER_AND, &[first, second], all_done);
    any.push(HSA_PACKET_TYPE_BARRIER_OR, &[first, second], any_done);
    assert!(!reaches(any_done, 0, MOMENT));
    hsa!(hsa_signal_store_screlease(second, 0));
    assert!(reaches(any_done, 0, PATIENCE));
    assert!(!reaches(all_done, 0, MOMENT));
    any.push(HSA_PACKET_TYPE_BARRIER_AND, &[], first);
    assert!(reaches(all_done, 0, PATIENCE));
}

#[test]
fn several_producers_share_a_queue() {
    let (queue, left) = (Queue::new(), signal(3000));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                (0..1000).for_each(|_| queue.push(HSA_PACKET_TYPE_BARRIER_AND, &[], left))
            });
        }
    });
    assert!(reaches(left, 0, PATIENCE));
    assert_eq!(hsa!(hsa_queue_load_read_index_scacquire(queue.0)), 3000);
}

#[test]
fn a_bad_packet_stops_the_queue_and_reaches_its_callback() {
    for (kind, status) in [
        (
            HSA_PACKET_TYPE_AGENT_DISPATCH,
            HSA_STATUS_ERROR_INVALID_PACKET_FORMAT,
        ),
        (
            HSA_PACKET_TYPE_KERNEL_DISPATCH,
            HSA_STATUS_ERROR_INVALID_CODE_OBJECT,
        ),
    ] {
        let (queue, left) = (Queue::new(), signal(2));
        queue.push(kind, &[], left);
        queue.push(HSA_PACKET_TYPE_BARRIER_AND, &[], left);
        assert!(reaches(queue.1, status.into(), PATIENCE));
        assert!(!reaches(left, 1, MOMENT) && reaches(left, 2, 0));
    }
}

#[test]
fn a_queue_that_is_destroyed_while_it_waits_completes_nothing() {
    let (queue, gate, done) = (Queue::new(), signal(1), signal(1));
    queue.push(HSA_PACKET_TYPE_BARRIER_AND, &[gate], done);
    drop(queue);
    hsa!(hsa_signal_store_screlease(gate, 0));
    assert!(!reaches(done, 0, MOMENT));
}
