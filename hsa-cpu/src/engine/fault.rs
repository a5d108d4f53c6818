//! Enters generated code, and turns a memory fault there into a result.
//!
//! The handler claims a fault only while its thread is inside a kernel. Any other goes to the
//! handler that was there before. If the application later sets its own, a new handler goes in
//! front of that. It is another function, so that the application's can still pass a fault on to
//! the one that it replaced, and the chain has an end.

use std::arch::naked_asm;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::{mem, ptr};

use ironstone_translate::cpu::abi::{Entry, Launch};
use parking_lot::Mutex;

use super::memory::Memories;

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
    arguments: [u64; 6],
    entry: Entry,
    stack: u64,
    landing: u64,
    fault: Option<u64>,
}

thread_local! {
    static CURRENT: Cell<*mut Call> = const { Cell::new(ptr::null_mut()) };
}

/// Runs `groups`, and returns the entry's result, or the address of a fault.
///
/// # Safety
/// `entry` is generated code, and `launch` and `memories` are as it needs them.
pub(super) unsafe fn call(
    entry: Entry,
    launch: &Launch,
    memories: Memories,
    groups: Range<u64>,
) -> Result<u32, u64> {
    let mut call = Call {
        arguments: [
            ptr::from_ref(launch) as u64,
            memories.shared as u64,
            memories.private as u64,
            memories.frames as u64,
            groups.start,
            groups.end,
        ],
        entry,
        stack: 0,
        landing: 0,
        fault: None,
    };
    let pointer = &raw mut call;
    CURRENT.set(pointer);
    // SAFETY: the caller vouches for the entry and its arguments.
    let status = unsafe { enter(pointer) };
    CURRENT.set(ptr::null_mut());
    call.fault.map_or(Ok(status), Err)
}

/// Calls the entry with the kernel's floating-point mode. It saves every register that a callee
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
        "mov rdi, [rax]",
        "mov rsi, [rax + 8]",
        "mov rdx, [rax + 16]",
        "mov rcx, [rax + 24]",
        "mov r8, [rax + 32]",
        "mov r9, [rax + 40]",
        "call [rax + {entry}]",
        "2:",
        "sfence",
        "ldmxcsr [rsp]",
        "add rsp, 8",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".endr",
        "ret",
        mxcsr = sym KERNEL_MXCSR,
        entry = const mem::offset_of!(Call, entry),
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
