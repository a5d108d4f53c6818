//! The vector instructions that kernels use.

use std::sync::LazyLock;

use ironstone_core::messages;
use ironstone_translate::cpu::Host;

const VARIABLE: &str = "IRONSTONE_CPU_VECTORS";

/// The processor's widest, unless the environment asks for AVX2 alone.
pub(super) fn chosen() -> Host {
    static CHOSEN: LazyLock<Host> = LazyLock::new(|| {
        let (name, widest) = (std::env::var_os(VARIABLE), Host::detect());
        match name.unwrap_or_default() {
            name if name.is_empty() => widest,
            name if name == "avx2" => widest.min(Host::Avx2),
            name => {
                messages::print_once(format!("{VARIABLE} is ignored: it is {name:?}, not `avx2`"));
                widest
            }
        }
    });
    *CHOSEN
}

/// LLVM's name for a processor that has those.
pub(super) fn llvm_processor() -> &'static str {
    match chosen() == Host::detect() {
        true => "native",
        false => "haswell",
    }
}
