//! The application's signals stay its own, and no compiler outlives it.

use std::ffi::{CString, c_int, c_void};
use std::os::unix::process::ExitStatusExt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{mem, ptr};

use crate::faults::wild_store;
use crate::gpu::opencl::OpenCl;
use crate::gpu::{Api, BENCH_WORDS, Bench, Launch};
use crate::harness::{Run, Running, Scenario, eventually};

pub fn scenarios() -> Vec<Scenario> {
    fn dies_of(signal: c_int, mut running: Running) {
        assert_eq!(running.end().signal(), Some(signal), "{}", running.log());
    }
    fn signal_during_a_build(run: Run, signal: c_int) -> Running {
        let mut running = run.without_caches().start();
        running.wait_for_line("ready");
        eventually("a compiler", || running.descendants().pop());
        running.signal(signal);
        running
    }
    let (cpu, opencl) = (&["cpu"], &[Api::OpenCl]);
    vec![
        scenario!(handler_set_before_first_use).on(cpu),
        scenario!(handler_set_after_first_use).on(cpu),
        scenario!(a_crash_of_the_program_is_still_a_crash)
            .judged(|run| dies_of(libc::SIGSEGV, run.start())),
        scenario!(kernels_fault_safely_with_all_signals_blocked).on(cpu),
        scenario!(no_runtime_thread_takes_an_awaited_signal),
        scenario!(a_timer_interrupts_nothing).judged(|run| drop(run.without_caches().succeed())),
        scenario!(ctrl_c_during_a_wait).judged(|run| {
            let mut running = run.start();
            running.wait_for_line("ready");
            running.signal(libc::SIGINT);
            dies_of(libc::SIGINT, running);
        }),
        scenario!(death_during_a_build)
            .on(cpu)
            .through(opencl)
            .judged(|run| {
                for signal in [libc::SIGINT, libc::SIGKILL] {
                    dies_of(signal, signal_during_a_build(run.again(&[]), signal));
                }
            }),
        scenario!(exit_during_a_build).on(cpu).through(opencl),
        scenario!(death_during_a_first_launch)
            .on(cpu)
            .through(&[Api::Hip])
            .judged(|mut run| {
                // This clang never ends.
                let tools = run.folder().join("bin");
                std::fs::create_dir(&tools).unwrap();
                for tool in ["clang", "ld.lld"].map(|name| tools.join(name)) {
                    use std::os::unix::fs::PermissionsExt;
                    std::fs::write(&tool, "#!/bin/sh\necho >started\nsleep 600\n").unwrap();
                    std::fs::set_permissions(tool, PermissionsExt::from_mode(0o755)).unwrap();
                }
                run.command.env("IRONSTONE_TOOLCHAIN", ".");
                run.command.env("IRONSTONE_CPU_TIER", "compiler");
                let mut running = run.without_caches().start();
                eventually("clang", || running.file("started").metadata().ok());
                running.kill();
                dies_of(libc::SIGKILL, running);
            }),
        scenario!(a_handled_ctrl_c_spoils_no_build)
            .on(cpu)
            .through(opencl)
            .judged(|run| {
                let mut running = signal_during_a_build(run, libc::SIGINT);
                assert!(running.end().success(), "{}", running.log());
            }),
    ]
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Returns the action that it replaces. Without `SA_RESTART`, system calls are interrupted.
fn handle(signal: c_int, handler: Handler) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the type that the flag asks for.
    unsafe {
        let (mut action, mut old): (libc::sigaction, libc::sigaction) = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO);
        assert_eq!(libc::sigaction(signal, &action, &mut old), 0);
        old
    }
}

static HANDLED: AtomicU32 = AtomicU32::new(0);

extern "C" fn count(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    HANDLED.fetch_add(1, SeqCst);
}

/// Makes the page writable, as a garbage collector's barrier does.
extern "C" fn repair(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    HANDLED.fetch_add(1, SeqCst);
    // SAFETY: the kernel passes a valid `info`. A page that is not mapped is refused.
    unsafe {
        if libc::mprotect((*info).si_addr(), 1, libc::PROT_WRITE) != 0 {
            libc::_exit(77);
        }
    }
}

fn fault_on_the_host() {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the page is new, and the write either is repaired or ends the process.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0);
        page.cast::<u8>().write_volatile(1);
    }
}

fn fault_in_a_kernel(api: Api) {
    let bench = Bench::open(api);
    bench.launch(wild_store()).unwrap();
    assert!(bench.finish().is_err());
}

fn each_fault_goes_to_its_owner(api: Api) {
    let before = HANDLED.load(SeqCst);
    fault_in_a_kernel(api);
    fault_on_the_host();
    fault_in_a_kernel(api);
    assert_eq!(HANDLED.load(SeqCst), before + 1);
}

fn handler_set_before_first_use(api: Api) {
    handle(libc::SIGSEGV, repair);
    each_fault_goes_to_its_owner(api);
}

fn handler_set_after_first_use(api: Api) {
    static REPLACED: OnceLock<usize> = OnceLock::new();
    extern "C" fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the runtime's handler has this type.
        unsafe { mem::transmute::<usize, Handler>(*REPLACED.wait())(signal, info, context) };
    }
    Bench::open(api).assert_works();
    handle(libc::SIGSEGV, repair);
    each_fault_goes_to_its_owner(api);
    // One that calls the runtime's in turn must not make a circle.
    REPLACED.get_or_init(|| handle(libc::SIGSEGV, pass_on).sa_sigaction);
    each_fault_goes_to_its_owner(api);
}

fn a_crash_of_the_program_is_still_a_crash(api: Api) {
    crate::usage::limit(libc::RLIMIT_CORE, 0);
    Bench::open(api).assert_works();
    fault_on_the_host();
}

fn block(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: a `sigset_t` is plain data, and zeros are the empty one.
    unsafe {
        let mut set = mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
        set
    }
}

fn kernels_fault_safely_with_all_signals_blocked(api: Api) {
    block(&Vec::from_iter(1..32));
    fault_in_a_kernel(api);
}

fn no_runtime_thread_takes_an_awaited_signal(api: Api) {
    let bench = Bench::open(api);
    bench.pause(Duration::from_millis(1));
    bench.assert_works();
    let (set, mut taken) = (block(&[libc::SIGTERM]), 0);
    // SAFETY: the pointers are valid. A thread that does not block the signal dies of it.
    unsafe {
        libc::kill(libc::getpid(), libc::SIGTERM);
        libc::sigwait(&set, &mut taken);
    }
    assert_eq!(taken, libc::SIGTERM);
}

fn a_timer_interrupts_nothing(api: Api) {
    unsafe extern "C" {
        fn ualarm(first: u32, interval: u32) -> u32;
    }
    handle(libc::SIGALRM, count);
    // SAFETY: neither has preconditions. The second leaves no child's status to collect.
    unsafe {
        ualarm(2000, 2000);
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
    }
    let bench = Bench::open(api);
    bench.pause(Duration::from_millis(50));
    bench.assert_works();
    if api == Api::OpenCl {
        OpenCl::open()
            .unwrap()
            .build(c"kernel void k() {}")
            .unwrap();
    }
    assert!(HANDLED.load(SeqCst) > 0);
}

/// A test that was started in the background of a shell has inherited an ignored Ctrl-C.
fn get_ready() {
    // SAFETY: it has no preconditions.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
    println!("ready");
}

fn ctrl_c_during_a_wait(api: Api) {
    let bench = Bench::open(api);
    bench
        .launch(Launch::single(c"wait_for_word", [1, 0]))
        .unwrap();
    get_ready();
    panic!("the kernel ended: {:?}", bench.finish());
}

/// The preprocessor would take days over this, in little memory.
fn build_for_ever() {
    let doublings = (1..48).map(|n| format!("#define M{n} (M{0} + M{0})\n", n - 1));
    let source = format!(
        "#define M0 1\n{}#if M47\n#endif\n",
        String::from_iter(doublings)
    );
    let built = OpenCl::open()
        .unwrap()
        .build(&CString::new(source).unwrap());
    panic!("the build ended: {built:?}");
}

fn death_during_a_build(_: Api) {
    get_ready();
    build_for_ever();
}

fn exit_during_a_build(_: Api) {
    std::thread::spawn(build_for_ever);
    // The worker makes this file when it starts on a request.
    let has_log = |entry: std::fs::DirEntry| entry.path().join("log").exists();
    let folders = || std::fs::read_dir(".").unwrap().flatten();
    eventually("a build", || folders().any(has_log).then_some(()));
}

fn death_during_a_first_launch(api: Api) {
    let launched = Bench::open(api).launch(Launch::affine(BENCH_WORDS, [1, 1]));
    panic!("the launch ended: {launched:?}");
}

fn a_handled_ctrl_c_spoils_no_build(_: Api) {
    handle(libc::SIGINT, count);
    let opencl = OpenCl::open().unwrap();
    println!("ready");
    while HANDLED.load(SeqCst) == 0 {
        opencl.build(c"kernel void k() {}").unwrap();
    }
}
