//! Panics on any thread, and the end of the process.

use std::process::Command;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use ironstone_core::{Address, Error, Event, Fill, Operation};

use crate::discrete::{self, Heap, PANICS_WHEN_RUN, PANICS_WHEN_SUBMITTED};
use crate::{allocate, fill, read, stream, submit};

fn is_internal<T>(result: Result<T, Error>) -> bool {
    matches!(result, Err(Error::Internal(_)))
}

#[test]
fn a_panic_of_the_backend_is_an_error_on_whichever_thread() {
    let (context, _) = discrete::open();
    let (stream, memory, gate) = (stream(&context), allocate(&context, 4), Event::user());
    let poison = |pattern: &[u8]| Fill::linear(memory.address(), 4, pattern).unwrap();
    // SAFETY: it names only device memory.
    let direct = unsafe { stream.submit(&poison(PANICS_WHEN_SUBMITTED).into()) };
    assert!(is_internal(direct));

    let gates = std::slice::from_ref(&gate);
    let held = submit(&stream, gates, poison(PANICS_WHEN_SUBMITTED));
    gate.complete(Ok(())).unwrap();
    assert!(is_internal(held.wait()));
    submit(&stream, &[], fill(&memory, 1));
    assert_eq!(read(&stream, &memory), [1; 4]);

    let (sender, outcome) = mpsc::channel();
    let watched = submit(&stream, &[], poison(PANICS_WHEN_RUN));
    watched.on_complete(move |result| sender.send(result).unwrap());
    assert!(is_internal(outcome.recv().unwrap()));
}

#[test]
fn a_panic_of_a_host_task_or_a_callback_stops_nothing_else() {
    let (context, _) = discrete::open();
    let (stream, memory, gate) = (stream(&context), allocate(&context, 4), Event::user());
    let task = Operation::host(|| panic!("in a task"));
    // SAFETY: it names no memory.
    assert!(is_internal(unsafe { stream.run(&task) }));
    assert!(is_internal(submit(&stream, &[], task).wait()));

    let filled = submit(&stream, std::slice::from_ref(&gate), fill(&memory, 1));
    let (sender, outcome) = mpsc::channel();
    filled.on_complete(|_| panic!("in a callback"));
    filled.on_complete(move |result| sender.send(result).unwrap());
    gate.complete(Ok(())).unwrap();
    assert_eq!(outcome.recv(), Ok(Ok(())));
    assert_eq!(read(&stream, &memory), [1; 4]);
}

#[test]
fn a_dropped_streams_fault_is_given_once_however_late_the_wait() {
    let (context, _) = discrete::open();
    let memory = allocate(&context, 4);
    let faulting = || {
        let (stream, poison) = (stream(&context), PANICS_WHEN_RUN);
        submit(
            &stream,
            &[],
            Fill::linear(memory.address(), 4, poison).unwrap(),
        );
        stream
    };
    for delay in [0, 50] {
        drop(faulting());
        std::thread::sleep(Duration::from_millis(delay));
        assert!(is_internal(context.synchronize()));
        assert_eq!(context.synchronize(), Ok(()));
    }
    assert!(is_internal(faulting().synchronize()));
    assert_eq!(context.synchronize(), Ok(()));
}

/// The standard error of the test `name` as a process of its own, or `None` in that process.
fn errors_when_alone(name: &str) -> Option<String> {
    std::env::var_os(name).is_none().then(|| {
        let mut alone = Command::new(std::env::current_exe().unwrap());
        let output = alone.arg(name).env(name, "1").output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    })
}

#[test]
fn a_failed_queue_is_left_alone_after_its_drivers_exit_handler() {
    const NAME: &str = "a_failed_queue_is_left_alone_after_its_drivers_exit_handler";
    if let Some(report) = errors_when_alone(NAME) {
        let (before, after) = report.split_once("the driver is gone\n").unwrap();
        return assert!(before.contains("panicked") && after.is_empty(), "{report}");
    }
    extern "C" fn shut_down() {
        eprintln!("the driver is gone");
    }
    let (context, _) = discrete::open();
    // SAFETY: the handler is a plain function.
    unsafe { libc::atexit(shut_down) };
    let (stream, memory) = (stream(&context), allocate(&context, 4));
    // Each wait for this fill leaves a panic's message.
    let poison = Fill::linear(memory.address(), 4, PANICS_WHEN_RUN).unwrap();
    submit(&stream, &[], poison);
    std::mem::forget((stream, memory));
}

/// A Vulkan driver takes itself apart in an exit handler that it registers when it is opened.
#[test]
fn work_ends_before_the_exit_handlers_of_each_of_two_drivers() {
    const NAME: &str = "work_ends_before_the_exit_handlers_of_each_of_two_drivers";
    if let Some(report) = errors_when_alone(NAME) {
        return assert_eq!(report, "driver 1 held Ok(7)\ndriver 0 held Ok(7)\n");
    }
    static DRIVERS: [OnceLock<(Arc<Heap>, Address)>; 2] = [const { OnceLock::new() }; 2];
    extern "C" fn shut_down<const DRIVER: usize>() {
        let (heap, address) = DRIVERS[DRIVER].wait();
        let byte = heap.access(*address, 1, |bytes| bytes[0]);
        eprintln!("driver {DRIVER} held {byte:?}");
    }
    for (driver, handler) in DRIVERS.iter().zip([shut_down::<0>, shut_down::<1>]) {
        let (context, heap) = discrete::open();
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(handler) };
        let (stream, memory) = (stream(&context), allocate(&context, 4));
        driver.get_or_init(|| (heap, memory.address()));
        // The device does nothing until somebody waits for it.
        submit(&stream, &[], fill(&memory, 7));
        std::mem::forget((stream, memory));
    }
}
