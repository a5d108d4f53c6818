//! Facts about the machine.

use std::sync::LazyLock;

pub(crate) use ironstone_core::now as timestamp;

/// Timestamps count nanoseconds.
pub(crate) const TIMESTAMP_FREQUENCY: u64 = 1_000_000_000;

/// The frequency of the clock that kernels read.
pub(crate) const KERNEL_CLOCK_FREQUENCY: u64 = 100_000_000;

fn configuration(name: libc::c_int) -> usize {
    // SAFETY: `sysconf` takes any name.
    usize::try_from(unsafe { libc::sysconf(name) }).unwrap_or(0)
}

pub(crate) fn page_size() -> usize {
    configuration(libc::_SC_PAGESIZE)
}

/// The machine's memory, or the container's share of it.
pub(crate) fn memory_size() -> usize {
    static SIZE: LazyLock<usize> = LazyLock::new(|| {
        let limit = std::fs::read_to_string("/sys/fs/cgroup/memory.max").unwrap_or_default();
        let physical = configuration(libc::_SC_PHYS_PAGES) * page_size();
        physical.min(limit.trim().parse().unwrap_or(usize::MAX))
    });
    *SIZE
}

/// The sizes of the data caches from the first level to the fourth, 0 where there is none.
pub(crate) fn cache_sizes() -> [u32; 4] {
    [
        libc::_SC_LEVEL1_DCACHE_SIZE,
        libc::_SC_LEVEL2_CACHE_SIZE,
        libc::_SC_LEVEL3_CACHE_SIZE,
        libc::_SC_LEVEL4_CACHE_SIZE,
    ]
    .map(|name| configuration(name) as u32)
}

/// A field of the first processor in `/proc/cpuinfo`.
fn processor_field(name: &str) -> Option<&'static str> {
    static LINES: LazyLock<Vec<String>> = LazyLock::new(|| {
        use std::io::BufRead;
        // Each processor's entry is slow to make, so the reading stops after the first.
        let file = std::fs::File::open("/proc/cpuinfo").map(std::io::BufReader::new);
        let lines = file
            .into_iter()
            .flat_map(BufRead::lines)
            .map_while(Result::ok);
        lines.take_while(|line| !line.is_empty()).collect()
    });
    let mut fields = LINES.iter().filter_map(|line| line.split_once(':'));
    fields
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

pub(crate) fn processor_name() -> &'static str {
    processor_field("model name").unwrap_or("CPU")
}

pub(crate) fn clock_mhz() -> u32 {
    let stated = processor_field("cpu MHz").and_then(|text| text.parse::<f64>().ok());
    stated.map_or(1000, |mhz| mhz as u32)
}
