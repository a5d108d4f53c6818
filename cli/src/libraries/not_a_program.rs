//! What happens when a library that `cargo install` put on the `PATH` is run.
//!
//! Nothing has been relocated then, so this is two system calls: `write` and `exit`.

std::arch::global_asm!(
    ".globl not_a_program",
    "not_a_program:",
    "mov eax, 1; mov edi, 2; lea rsi, [rip + 2f]; lea rdx, [rip + 3f]; sub rdx, rsi; syscall",
    "mov eax, 60; mov edi, 2; syscall",
    r#"2: .ascii "This is a library that `ironstone` loads. Keep it beside that command.\n""#,
    "3:",
);
