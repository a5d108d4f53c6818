//! What this process holds and spends.

use std::fs;
use std::time::Duration;

/// Bytes that `malloc` has handed out, and not had back.
pub fn heap_bytes() -> usize {
    // SAFETY: it has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// The bytes of address space that are mapped, and those that are resident.
pub fn mapped_and_resident_bytes() -> [usize; 2] {
    let text = fs::read_to_string("/proc/self/statm").unwrap();
    let mut pages = text.split(' ').map(|pages| pages.parse::<usize>().unwrap());
    [(); 2].map(|()| pages.next().unwrap() * 4096)
}

pub fn open_files() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Each thread but the main one, with how often it has been scheduled, and for how long.
pub fn other_threads() -> Vec<(String, String)> {
    let main = std::process::id().to_string();
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let describe = |thread: fs::DirEntry| {
        let read = |name| fs::read_to_string(thread.path().join(name)).ok();
        let status = read("status")?;
        let switches = status.lines().filter(|line| line.contains("ctxt_switches"));
        let stat = read("stat")?;
        let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        let activity = switches.chain(times).collect::<Vec<_>>().join(" ");
        Some((read("comm")?.trim().into(), activity))
    };
    let others = threads.filter(|thread| thread.file_name() != *main);
    others.filter_map(describe).collect()
}

/// The CPU time of the whole process.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The CPU time of this process's children, living or not.
pub fn cpu_time_of_children() -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    // After a process's name come its own two times from field 11, and its dead children's from 13.
    let ticks = |process: &str, first| {
        let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(first);
        fields
            .take(2)
            .map(|n| n.parse::<u32>().unwrap())
            .sum::<u32>()
    };
    let own = std::process::id().to_string();
    let is_child = |process: &String| {
        let status = fs::read_to_string(format!("/proc/{process}/status"));
        status.is_ok_and(|status| status.contains(&format!("\nPPid:\t{own}\n")))
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let children = processes.filter_map(|entry| entry.file_name().into_string().ok());
    let living: u32 = children
        .filter(is_child)
        .map(|child| ticks(&child, 11))
        .sum();
    TICK * (living + ticks(&own, 13))
}

/// Sets a soft limit of this process.
pub fn limit(resource: libc::__rlimit_resource_t, value: u64) {
    // SAFETY: an `rlimit` is plain data, which both calls are given.
    unsafe {
        let mut limits = std::mem::zeroed();
        libc::getrlimit(resource, &mut limits);
        limits.rlim_cur = value.min(limits.rlim_max);
        assert_eq!(libc::setrlimit(resource, &limits), 0);
    }
}
