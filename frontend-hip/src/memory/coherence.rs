//! The coherence that AMD's runtime gives an allocation with these flags.

use std::ffi::c_uint;

use ironstone_core::Coherence;

use super::{HOST_COHERENT, HOST_NON_COHERENT};

/// Signal memory's flag has the same value.
const HOST_MAPPED: c_uint = 2;
const HOST_NUMA_USER: c_uint = 0x2000_0000;

const DEVICE_FINE_GRAINED: c_uint = 1;
const DEVICE_UNCACHED: c_uint = 3;
const DEVICE_CONTIGUOUS: c_uint = 4;

pub(super) fn of_host(flags: c_uint) -> Coherence {
    let by_default = || std::env::var_os("HIP_HOST_COHERENT").is_some_and(|value| value != "0");
    let asked = flags == 0 || flags & (HOST_COHERENT | HOST_MAPPED | HOST_NUMA_USER) != 0;
    match flags & HOST_NON_COHERENT == 0 && (asked || by_default()) {
        true => Coherence::Fine,
        false => Coherence::Coarse,
    }
}

pub(super) fn of_device(flags: c_uint) -> Coherence {
    match flags {
        DEVICE_FINE_GRAINED => Coherence::Fine,
        DEVICE_UNCACHED | DEVICE_CONTIGUOUS => Coherence::Uncached,
        _ => Coherence::Coarse,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Coherence::*;

    #[test]
    fn flags_choose_the_coherence() {
        let flags = [
            0,
            HOST_COHERENT,
            HOST_MAPPED,
            HOST_NON_COHERENT,
            HOST_NON_COHERENT | HOST_MAPPED,
        ];
        assert_eq!(flags.map(of_host), [Fine, Fine, Fine, Coarse, Coarse]);
        assert_eq!(
            [0, 1, 3, 4].map(of_device),
            [Coarse, Fine, Uncached, Uncached]
        );
    }
}
