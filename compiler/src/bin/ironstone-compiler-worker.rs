//! The compiler's worker for the shared libraries, which cannot start themselves as one.

// Started as a worker, any program that links the crate serves builds and never reaches `main`.
use ironstone_compiler as _;

fn main() -> std::process::ExitCode {
    eprintln!("Ironstone starts this program itself. To build a kernel, use `ironstone compile`.");
    2.into()
}
