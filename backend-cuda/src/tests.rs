use cudarc::driver::sys::CUresult;
use ironstone_core::{Command, Device as _, Error, MemoryKind, Priority};

use crate::device::Device;

#[test]
#[ignore = "nvidia: needs an NVIDIA GPU"]
fn nvidia_a_fault_fails_its_queues_and_the_device_opens_again() {
    let device = Device::all(crate::adapter::all().unwrap()).remove(0);
    let fill = |byte: u8| {
        let memory = device.allocate(64, MemoryKind::Pinned).unwrap();
        let queue = device.create_virtual_gpu(Priority::Normal).unwrap();
        let command = Command::Fill {
            destination: memory.address(),
            size: 64,
            pattern: &[byte],
        };
        // SAFETY: the memory outlives the wait.
        let tick = unsafe { queue.submit(&command) }.unwrap();
        assert_eq!(queue.wait(tick, None), Ok(true));
        (memory, queue)
    };
    let (before, queue) = fill(1);
    let context = device.context().unwrap();
    let fault = context.call("a test", || CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
    assert!(matches!(fault, Err(Error::MemoryFault(_))));
    // SAFETY: a timestamp names no memory.
    let refused = unsafe { queue.submit(&Command::Timestamp { slot: 0 }) };
    assert_eq!(refused.map(drop), fault);

    let (after, _queue) = fill(2);
    assert_eq!(device.generation(), 2);
    // SAFETY: both are pinned, and no command uses them.
    let bytes = [before, after].map(|it| unsafe { it.host().unwrap().add(63).read() });
    assert_eq!(bytes, [1, 2]);
}
