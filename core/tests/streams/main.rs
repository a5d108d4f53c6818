//! Streams, events and transfers, on a device that gives the core no help.

mod discrete;
mod failures;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ironstone_core::{
    Address, Allocation, Context, Error, Event, Fill, MemoryKind, Operation, Priority, Record,
    Region, Span, Status, Stream, Transfer,
};

fn stream(context: &Arc<Context>) -> Stream {
    Stream::new(context, Priority::Normal).unwrap()
}

fn allocate(context: &Arc<Context>, size: usize) -> Allocation {
    context.allocate(size as u64, MemoryKind::Device).unwrap()
}

fn submit(stream: &Stream, after: &[Event], operation: impl Into<Operation>) -> Event {
    // SAFETY: each test keeps its host memory until it has waited.
    let event = unsafe { stream.submit_after(after, &operation.into(), Record::Timed) };
    event.unwrap().unwrap()
}

fn fill(memory: &Allocation, byte: u8) -> Fill {
    Fill::linear(memory.address(), memory.size(), &[byte]).unwrap()
}

fn upload(memory: &Allocation, bytes: &[u8]) -> Transfer {
    Transfer::linear(
        memory.address(),
        bytes.as_ptr() as Address,
        bytes.len() as u64,
    )
}

fn read(stream: &Stream, memory: &Allocation) -> Vec<u8> {
    let mut bytes = vec![0; memory.size() as usize];
    let copy = Transfer::linear(
        bytes.as_mut_ptr() as Address,
        memory.address(),
        memory.size(),
    );
    // SAFETY: the copy is waited for.
    unsafe { stream.run(&copy.into()) }.unwrap();
    bytes
}

/// Its period shares no factor with the size of a staging buffer.
fn pattern(size: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes
}

#[test]
fn pageable_memory_is_staged_and_other_devices_are_reached_through_the_host() {
    let ((first, _), (second, _)) = (discrete::open(), discrete::open());
    let bytes = pattern((9 << 20) + 5);
    let (here, there) = (
        allocate(&first, bytes.len()),
        allocate(&second, bytes.len()),
    );
    let stream = stream(&first);
    submit(&stream, &[], upload(&here, &bytes));
    submit(
        &stream,
        &[],
        Transfer::linear(there.address(), here.address(), here.size()),
    );
    assert!(read(&stream, &here) == bytes);
    assert!(read(&stream, &there) == bytes);
}

#[test]
fn a_box_lands_in_its_rows_and_nowhere_else() {
    let (context, _) = discrete::open();
    let (stream, memory, bytes) = (stream(&context), allocate(&context, 120), pattern(12));
    submit(&stream, &[], fill(&memory, 255));
    let region = |address, row_pitch, slice_pitch| Region {
        address,
        row_pitch,
        slice_pitch,
    };
    let transfer = Transfer {
        destination: region(memory.address() + 11, 10, 50),
        source: region(bytes.as_ptr() as Address, 2, 6),
        extent: [2, 3, 2],
    };
    submit(&stream, &[], transfer);
    let mut expected = [255; 120];
    for (i, &byte) in bytes.iter().enumerate() {
        expected[11 + i / 6 * 50 + i / 2 % 3 * 10 + i % 2] = byte;
    }
    assert_eq!(read(&stream, &memory), expected);
}

#[test]
fn an_overlapping_copy_moves_the_old_bytes() {
    let (context, _) = discrete::open();
    let (stream, memory, mut bytes) = (stream(&context), allocate(&context, 100), pattern(100));
    submit(&stream, &[], upload(&memory, &bytes))
        .wait()
        .unwrap();
    submit(
        &stream,
        &[],
        Transfer::linear(memory.address() + 7, memory.address(), 90),
    );
    bytes.copy_within(..90, 7);
    assert_eq!(read(&stream, &memory), bytes);
}

#[test]
fn a_range_past_its_allocation_is_refused() {
    let (context, _) = discrete::open();
    let (stream, memory) = (stream(&context), allocate(&context, 16));
    for size in [16, u64::MAX] {
        let fill = Fill::linear(memory.address() + 1, size, &[0]).unwrap();
        // SAFETY: it names only device memory.
        let result = unsafe { stream.submit(&fill.into()) };
        assert!(matches!(result, Err(Error::InvalidValue(_))));
    }
}

#[test]
fn a_user_event_holds_back_its_stream_and_those_that_wait_for_it() {
    let (context, _) = discrete::open();
    let [first, second, third] = [(); 3].map(|()| stream(&context));
    let (from, to, gate) = (allocate(&context, 4), allocate(&context, 4), Event::user());
    let filled = submit(&first, std::slice::from_ref(&gate), fill(&from, 1));
    let copied = submit(
        &second,
        &[filled],
        Transfer::linear(to.address(), from.address(), 4),
    );
    assert_eq!(read(&third, &from), [0xcd; 4]);
    assert_eq!(
        (copied.status(), second.is_idle()),
        (Status::Queued, Ok(false))
    );
    gate.complete(Ok(())).unwrap();
    assert!(gate.complete(Ok(())).is_err());
    assert_eq!(read(&second, &to), [1; 4]);
    let times = copied.times().unwrap().unwrap();
    assert!([times.queued, times.submitted, times.started, times.ended].is_sorted());
}

#[test]
fn a_failed_event_cancels_only_what_waits_for_it() {
    let (context, _) = discrete::open();
    let (stream, memory, gate) = (stream(&context), allocate(&context, 4), Event::user());
    submit(&stream, &[], fill(&memory, 1));
    let cancelled = submit(&stream, std::slice::from_ref(&gate), fill(&memory, 2));
    gate.complete(Err(Error::Cancelled(-5))).unwrap();
    assert_eq!(cancelled.wait(), Err(Error::Cancelled(-5)));
    assert_eq!(read(&stream, &memory), [1; 4]);
}

#[test]
fn a_held_failure_with_no_event_is_reported_once() {
    let (context, _) = discrete::open();
    let (stream, error) = (stream(&context), Error::Trap("host".into()));
    let failure = error.clone();
    // SAFETY: it names no memory.
    unsafe { stream.submit(&Operation::host(move || Err(failure.clone()))) }.unwrap();
    assert_eq!(
        (stream.synchronize(), stream.synchronize()),
        (Err(error), Ok(()))
    );
}

#[test]
fn a_callback_runs_with_nobody_waiting_and_may_open_its_own_streams_gate() {
    let (context, _) = discrete::open();
    let (stream, memory, gate) = (stream(&context), allocate(&context, 4), Event::user());
    let first = submit(&stream, &[], fill(&memory, 1));
    let second = submit(&stream, std::slice::from_ref(&gate), fill(&memory, 2));
    let (sender, receiver) = mpsc::channel();
    second.on_complete(move |result| sender.send(result).unwrap());
    first.on_complete(move |result| gate.complete(result).unwrap());
    assert_eq!(receiver.recv(), Ok(Ok(())));
}

#[test]
fn memory_and_streams_outlive_their_handles_until_the_work_ends() {
    let (context, heap) = discrete::open();
    let (stream, memory, gate) = (stream(&context), allocate(&context, 4), Event::user());
    let address = memory.address();
    let filled = submit(&stream, std::slice::from_ref(&gate), fill(&memory, 1));
    drop((memory, stream));
    assert!(heap.holds(address) && Span::find(address + 3).is_some());
    let (sender, receiver) = mpsc::channel();
    context.defer(move || sender.send(()).unwrap());
    gate.complete(Ok(())).unwrap();
    receiver.recv().unwrap();
    assert_eq!(filled.wait(), Ok(()));
    assert!(!heap.holds(address));
}

#[test]
fn memory_outlives_the_copies_of_another_device() {
    let ((first, heap), (second, _)) = (discrete::open(), discrete::open());
    let (from, to, gate) = (allocate(&first, 4), allocate(&second, 4), Event::user());
    submit(&stream(&first), &[], fill(&from, 7)).wait().unwrap();
    let (stream, address) = (stream(&second), from.address());
    let copy = Transfer::linear(to.address(), address, 4);
    submit(&stream, std::slice::from_ref(&gate), copy);
    drop(from);
    assert!(heap.holds(address));
    gate.complete(Ok(())).unwrap();
    assert_eq!(read(&stream, &to), [7; 4]);
}

#[test]
fn waiting_for_memory_waits_for_the_copies_of_another_device() {
    let ((first, _), (second, _)) = (discrete::open(), discrete::open());
    let (from, to, gate) = (allocate(&first, 4), allocate(&second, 4), Event::user());
    let (stream, is_open) = (stream(&second), AtomicBool::new(false));
    let copy = Transfer::linear(to.address(), from.address(), 4);
    submit(&stream, std::slice::from_ref(&gate), copy);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(50));
            is_open.store(true, Ordering::SeqCst);
            gate.complete(Ok(())).unwrap();
        });
        from.synchronize().unwrap();
        assert!(is_open.load(Ordering::SeqCst));
    });
}

#[test]
fn withdrawn_addresses_are_unknown_while_other_work_holds_their_memory() {
    let (context, heap) = discrete::open();
    let (stream, memory, gate) = (stream(&context), allocate(&context, 4), Event::user());
    let address = memory.address();
    submit(&stream, std::slice::from_ref(&gate), Operation::Marker);
    memory.withdraw();
    drop(memory);
    assert!(heap.holds(address) && Span::find(address).is_none());
    gate.complete(Ok(())).unwrap();
}

#[test]
fn threads_share_a_stream_and_each_sees_its_own_order() {
    let (context, _) = discrete::open();
    let shared = stream(&context);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let memory = allocate(&context, 8);
                for round in 0..100 {
                    submit(&shared, &[], fill(&memory, round));
                    if round % 3 == 0 {
                        submit(&shared, &[], Operation::host(|| Ok(())));
                    }
                    assert_eq!(read(&shared, &memory), [round; 8]);
                }
            });
        }
    });
}
