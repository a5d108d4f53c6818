//! Enters generated code, and turns a memory fault there into a result.
//!
//! The handler claims a fault only while its thread is inside a kernel. Any other goes to the
//! handler that was there before. If the application later sets its own, a new handler goes in
//! front of that. It is another function, so that the application's can still pass a fault on to
//! the one that it replaced, and the chain has an end.

use std::arch::{asm, naked_asm};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use parking_lot::Mutex;

/// All exceptions masked, rounding to nearest, denormals kept: whatever the application has set.
static KERNEL_MXCSR: u32 = 0x1f80;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

macro_rules! handlers {
    ($($link:literal)*) => { [$(handle::<$link>),*] };
}
static HANDLERS: [Handler; LINKS] = handlers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
const LINKS: usize = 16;

/// For each signal, the action that each handler replaced.
static REPLACED: [[OnceLock<libc::sigaction>; LINKS]; 2] =
    [const { [const { OnceLock::new() }; LINKS] }; 2];

/// The state that [`enter`] shares with the handler. `enter` knows its layout.
#[repr(C)]
struct Call {
    work: *mut c_void,
    run: unsafe extern "C" fn(work: *mut c_void) -> u32,
    stack: u64,
    landing: u64,
    fault: Option<u64>,
}

thread_local! {
    static CURRENT: Cell<*mut Call> = const { Cell::new(ptr::null_mut()) };
}

/// Runs `work`, which calls generated code, and returns its result or the address of a fault.
///
/// # Safety
/// A fault abandons `work` where it stands, so it holds nothing that must be dropped.
#[inline]
pub(super) unsafe fn call<F: FnMut() -> u32>(mut work: F) -> Result<u32, u64> {
    unsafe extern "C" fn run<F: FnMut() -> u32>(work: *mut c_void) -> u32 {
        // SAFETY: `enter` passes the pointer that is stored beside this function.
        unsafe { (*work.cast::<F>())() }
    }
    let mut call = Call {
        work: (&raw mut work).cast(),
        run: run::<F>,
        stack: 0,
        landing: 0,
        fault: None,
    };
    let pointer = &raw mut call;
    CURRENT.set(pointer);
    // SAFETY: the call is complete, and outlives this.
    let status = unsafe { enter(pointer) };
    CURRENT.set(ptr::null_mut());
    call.fault.map_or(Ok(status), Err)
}

/// Where the stack of the [`call`] that this thread is inside begins.
pub(super) fn stack_base() -> Option<usize> {
    // SAFETY: it is null, or points to the `Call` of that `enter`.
    unsafe { CURRENT.get().as_ref() }.map(|call| call.stack as usize)
}

/// Runs `other_work`, which may switch to the stacks of other calls, and then takes up this
/// thread's [`call`] again, with its floating-point mode.
pub(super) fn suspended<T>(other_work: impl FnOnce() -> T) -> T {
    let (call, mut mode) = (CURRENT.replace(ptr::null_mut()), 0u32);
    // SAFETY: it writes the variable.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
    let result = other_work();
    // SAFETY: the mode is the one that this function was called with.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    CURRENT.set(call);
    result
}

/// Runs the work with the kernel's floating-point mode. It saves every register that a callee
/// must, so that the handler can resume at the landing from any depth.
#[unsafe(naked)]
unsafe extern "C" fn enter(call: *mut Call) -> u32 {
    naked_asm!(
        ".irp register, rbp, rbx, r12, r13, r14, r15",
        "push \\register",
        ".endr",
        "sub rsp, 8",
        "stmxcsr [rsp]",
        "ldmxcsr [rip + {mxcsr}]",
        "mov rax, rdi",
        "mov [rax + {stack}], rsp",
        "lea rcx, [rip + 2f]",
        "mov [rax + {landing}], rcx",
        "mov rdi, [rax + {work}]",
        "call [rax + {run}]",
        "2:",
        "sfence",
        "ldmxcsr [rsp]",
        "add rsp, 8",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".endr",
        "ret",
        mxcsr = sym KERNEL_MXCSR,
        work = const mem::offset_of!(Call, work),
        run = const mem::offset_of!(Call, run),
        stack = const mem::offset_of!(Call, stack),
        landing = const mem::offset_of!(Call, landing),
    )
}

/// Puts a handler first in line for each signal, unless one is. It costs two system calls.
pub(crate) fn claim_signals() {
    static TURN: Mutex<()> = Mutex::new(());
    let _alone = TURN.lock();
    for (signal, replaced) in SIGNALS.into_iter().zip(&REPLACED) {
        // SAFETY: zeros are a valid `sigaction`, and a null one only asks.
        let (mut action, current) = unsafe {
            let (action, mut current): (libc::sigaction, libc::sigaction) = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut current);
            (action, current)
        };
        let addresses = HANDLERS.map(|handler| handler as usize);
        // An application that sets the same handler again and again uses up only one link.
        let fits = |link: &usize| {
            let old = replaced[*link].get_or_init(|| current);
            (old.sa_sigaction, old.sa_flags) == (current.sa_sigaction, current.sa_flags)
        };
        if !addresses.contains(&current.sa_sigaction)
            && let Some(link) = (0..LINKS).find(fits)
        {
            action.sa_sigaction = addresses[link];
            action.sa_mask = current.sa_mask;
            let inherited = current.sa_flags & (libc::SA_NODEFER | libc::SA_RESTART);
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | inherited;
            // SAFETY: the handler has the type that `SA_SIGINFO` asks for.
            unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
        }
    }
}

unsafe extern "C" fn handle<const LINK: usize>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: the kernel passes a valid `info` and `context`. `CURRENT` is null, or points to the
    // `Call` of the `enter` that this thread is inside.
    unsafe {
        let sent_by_a_process = (*info).si_code <= 0;
        match CURRENT.get().as_mut() {
            _ if !sent_by_a_process && crate::remapping::may_have_interfered() => {}
            Some(call) if !sent_by_a_process && call.landing != 0 => {
                call.fault = Some((*info).si_addr() as u64);
                let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
                registers[libc::REG_RSP as usize] = call.stack as i64;
                registers[libc::REG_RIP as usize] = call.landing as i64;
            }
            _ => pass_on(LINK, signal, info, context),
        }
    }
}

/// # Safety
/// The arguments are those of a signal handler.
unsafe fn pass_on(link: usize, signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Plain = unsafe extern "C" fn(c_int);

    let Some(previous) = REPLACED[usize::from(signal != SIGNALS[0])][link].get() else {
        return;
    };
    // SAFETY: the flags say which of the two types the previous handler has.
    unsafe {
        let sent = (*info).si_code <= 0;
        if previous.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        match previous.sa_sigaction {
            libc::SIG_IGN if sent => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                if sent {
                    libc::raise(signal);
                }
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, Plain>(handler)(signal),
        }
    }
}
