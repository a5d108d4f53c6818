//! Signals and the packet processor under shuttle. A lost wake-up shows as a deadlock.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Release, SeqCst};

use ironstone_hsa_sys::*;
use ironstone_interleave::{explore, spawn};

use crate::queue::{self, MIN_SIZE, Queue};
use crate::signal::{Condition, Signal};
use crate::topology::Agent;
use crate::watch;

fn signal(value: i64) -> &'static Signal {
    Signal::create(AMD_SIGNAL_KIND_USER, value)
}

fn decrement(signal: &Signal) {
    signal.update(|value| value.fetch_sub(1, SeqCst));
}

fn wait_below(signal: &'static Signal, bound: i64) {
    let condition = Condition::new(signal, HSA_SIGNAL_CONDITION_LT, bound);
    let met = watch::wait_any(&[condition], None);
    assert!(met.is_some_and(|(_, value)| value < bound));
}

fn open_queue() -> Arc<Queue> {
    // SAFETY: there is no callback.
    let queue = unsafe { Queue::create(Agent::cpu(), MIN_SIZE, HSA_QUEUE_TYPE_MULTI, None) };
    Queue::find(queue.unwrap()).unwrap()
}

/// Queues a barrier as the HSA specification has a producer do it.
fn push_barrier(queue: &Queue, dependency: Option<&Signal>, completion: &Signal) {
    let mut packet = hsa_barrier_and_packet_t {
        header: HSA_PACKET_TYPE_INVALID as u16,
        completion_signal: completion.handle(),
        ..Default::default()
    };
    packet.dep_signal[0] = dependency.map(Signal::handle).unwrap_or_default();
    // SAFETY: the queue is live, and has far more slots than any scenario fills.
    let index = unsafe {
        let index = queue::write_index(queue.pointer()).fetch_add(1, SeqCst);
        (queue.slot(index).cast::<hsa_barrier_and_packet_t>()).write(packet);
        index
    };
    (queue.header(index)).store(HSA_PACKET_TYPE_BARRIER_AND as u16, Release);
    (queue.doorbell).update(|value| value.store(index as i64, SeqCst));
}

#[test]
fn each_waiter_wakes_at_its_own_value() {
    explore(|| {
        let counter = signal(2);
        let waiters = [2, 1, 1].map(|bound| spawn(move || wait_below(counter, bound)));
        let writer = spawn(|| decrement(counter));
        decrement(counter);
        waiters
            .into_iter()
            .for_each(|waiter| waiter.join().unwrap());
        writer.join().unwrap();
        assert!(!counter.watched.load(SeqCst));
        counter.destroy();
    });
}

#[test]
fn a_signal_may_be_used_again_while_its_last_writer_is_still_at_work() {
    explore(|| {
        for _ in 0..3 {
            let (awaited, other) = (signal(1), signal(1));
            spawn(|| decrement(awaited));
            let conditions = [other, awaited].map(Condition::is_zero);
            assert_eq!(watch::wait_any(&conditions, None), Some((1, 0)));
            [awaited, other].into_iter().for_each(Signal::destroy);
        }
    });
}

#[test]
fn the_processor_misses_no_packet_whichever_producer_rings_last() {
    explore(|| {
        let queue = open_queue();
        let producers = [(); 2].map(|()| {
            let queue = queue.clone();
            spawn(move || {
                let timeline = signal(2);
                for bound in [2, 1] {
                    push_barrier(&queue, None, timeline);
                    wait_below(timeline, bound);
                }
                timeline.destroy();
            })
        });
        producers.into_iter().for_each(|one| one.join().unwrap());
        queue.destroy();
    });
}

#[test]
fn a_barrier_holds_its_queue_until_another_queue_passes() {
    explore(|| {
        let queues = [(); 2].map(|()| open_queue());
        let all @ [gate, first, second, third] = [(); 4].map(|()| signal(1));
        push_barrier(&queues[1], Some(first), second);
        push_barrier(&queues[1], None, third);
        push_barrier(&queues[0], Some(gate), first);
        assert_eq!(all.map(Signal::load), [1; 4]);
        decrement(gate);
        wait_below(third, 1);
        assert_eq!(all.map(Signal::load), [0; 4]);
        queues.iter().for_each(|queue| queue.destroy());
    });
}

#[test]
fn a_queue_that_is_destroyed_stops_waiting() {
    explore(|| {
        let (queue, never, completion) = (open_queue(), signal(1), signal(1));
        push_barrier(&queue, Some(never), completion);
        queue.destroy();
        assert_eq!(completion.load(), 1);
    });
}
