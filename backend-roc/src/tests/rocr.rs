//! What ROCr and the kernel driver do on real GPUs, and `hsa-cpu` does not.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock, OnceLock, mpsc};

use ironstone_core::*;
use ironstone_hsa_cpu::entry_points as real;
use ironstone_hsa_sys::*;

use super::disguise::{Disguise, stand_in};
use super::{Buffer, KERNELS, PATIENCE, Rig, both_devices, clang, discrete_device};

fn assemble(listing: &str) -> CodeObject {
    CodeObject::parse(clang(&["-x", "assembler", "-w"], listing)).unwrap()
}

fn listing(source: &str) -> String {
    let options = ["-x", "cl", "-cl-std=CL2.0", "-cl-no-stdinc", "-O2", "-S"];
    String::from_utf8(clang(&options, source)).unwrap()
}

/// A launch of one work-item, of a kernel that takes a pointer.
fn launch(module: &Module, name: &str, pointer: Address) -> Launch {
    let mut launch = Launch::new(module.function(name).unwrap(), Grid::linear(1, 1)).unwrap();
    launch.set_argument(0, &pointer.to_le_bytes()).unwrap();
    launch
}

fn run(launch: Launch) -> Result<()> {
    let context = launch.function().context().clone();
    // SAFETY: the tests' kernels stay within their buffers.
    unsafe { context.run(&launch.into()) }
}

/// KFD tells of a fault by a system event, and schedules none of the process's queues after it.
#[test]
fn after_a_memory_fault_new_work_is_an_error() {
    type OnError = Option<unsafe extern "C" fn(hsa_status_t, *mut hsa_queue_t, *mut c_void)>;
    static HANDLER: OnceLock<(hsa_amd_system_event_callback_t, usize)> = OnceLock::new();
    static EVICTED: AtomicBool = AtomicBool::new(false);

    extern "C" fn register(
        handler: hsa_amd_system_event_callback_t,
        data: *mut c_void,
    ) -> hsa_status_t {
        HANDLER.get_or_init(|| (handler, data as usize));
        HSA_STATUS_SUCCESS
    }

    extern "C" fn evict(_: hsa_status_t, _: *mut hsa_queue_t, agent: *mut c_void) {
        EVICTED.store(true, SeqCst);
        let mut event = hsa_amd_event_t {
            event_type: HSA_AMD_GPU_MEMORY_FAULT_EVENT,
            ..Default::default()
        };
        event.__bindgen_anon_1.memory_fault.agent.handle = agent as u64;
        let &(handler, data) = HANDLER.get().unwrap();
        // SAFETY: the handler came with this data.
        unsafe { handler.unwrap()(&event, data as _) };
    }

    unsafe extern "C" fn create_queue(
        agent: hsa_agent_t,
        size: u32,
        kind: hsa_queue_type32_t,
        _: OnError,
        _: *mut c_void,
        private: u32,
        group: u32,
        queue: *mut *mut hsa_queue_t,
    ) -> hsa_status_t {
        let data = agent.handle as _;
        // SAFETY: the caller's contract.
        unsafe {
            let status =
                real::hsa_queue_create(agent, size, kind, Some(evict), data, private, group, queue);
            if EVICTED.load(SeqCst) {
                real::hsa_queue_inactivate(*queue);
            }
            status
        }
    }

    let device = Disguise::new()
        .with(stand_in!(hsa_amd_register_system_event_handler, register))
        .with(stand_in!(hsa_queue_create, create_queue))
        .device();
    let values = Buffer::zeroed(&*device, 256);
    let (faulty, fresh) = (Rig::new(&*device), Rig::new(&*device));
    let tick = faulty.launch("step", 64, [8, 0]).unwrap();
    assert!(matches!(
        faulty.gpu.wait(tick, PATIENCE),
        Err(Error::MemoryFault(_))
    ));

    // A reset leaves the application with streams that have no hardware queue yet.
    let outcome = fresh.launch("step", 64, [values.at(0), 0]);
    std::mem::forget(outcome.is_ok().then_some(fresh));
    for error in [outcome.err(), device.load(&KERNELS).err()] {
        let says_why = |text: &str| text.contains("restart") && text.contains("invalid access");
        assert!(
            matches!(&error, Some(Error::DeviceLost(text)) if says_why(text)),
            "{error:?}"
        );
    }
}

/// ROCr's engine takes the copies of all streams in order, and waits for each one's dependencies.
#[test]
fn fills_and_copies_on_the_device_do_not_wait_for_other_streams() {
    const SIZE: u64 = 64 << 10;
    type Job = Box<dyn FnOnce() + Send>;
    static ENGINE: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::spawn(move || jobs.into_iter().for_each(|job| job()));
        sender
    });
    static ENGINE_BYTES: AtomicU64 = AtomicU64::new(0);

    unsafe extern "C" fn copy_in_turn(
        to: *mut c_void,
        _: hsa_agent_t,
        from: *const c_void,
        _: hsa_agent_t,
        size: usize,
        count: u32,
        signals: *const hsa_signal_t,
        done: hsa_signal_t,
    ) -> hsa_status_t {
        // SAFETY: the caller's list has this length.
        let signals = unsafe { std::slice::from_raw_parts(signals, count as usize) }.to_vec();
        let (to, from, zero) = (to as usize, from as usize, HSA_SIGNAL_CONDITION_EQ);
        // SAFETY: the caller keeps the ranges and the signals until `done` falls.
        let job = move || unsafe {
            for signal in signals {
                while real::hsa_signal_wait_scacquire(
                    signal,
                    zero,
                    0,
                    u64::MAX,
                    HSA_WAIT_STATE_BLOCKED,
                ) != 0
                {}
            }
            (to as *mut u8).copy_from(from as _, size);
            ENGINE_BYTES.fetch_add(size as u64, SeqCst);
            real::hsa_signal_subtract_screlease(done, 1);
        };
        ENGINE
            .send(Box::new(job))
            .map_or(HSA_STATUS_ERROR, |()| HSA_STATUS_SUCCESS)
    }

    let device = Disguise::new()
        .with(stand_in!(hsa_amd_memory_async_copy, copy_in_turn))
        .device();
    let (gate, result) = (
        Buffer::zeroed(&*device, 4),
        Buffer::zeroed(&*device, SIZE as usize),
    );
    let memory = device.allocate(4 * SIZE, MemoryKind::Device).unwrap();
    let (held, free) = (Rig::new(&*device), Rig::new(&*device));
    let part = |index| memory.address() + index * SIZE;
    let copy = |destination, source| Command::Copy {
        destination,
        source,
        size: SIZE,
    };

    held.launch("hold", 1, [gate.at(0), 0]).unwrap();
    let mut tick = 0;
    for (rig, first) in [(&held, 0), (&free, 2)] {
        rig.submit(Command::Fill {
            destination: part(first),
            size: SIZE,
            pattern: &[1, 2],
        });
        tick = rig.submit(copy(part(first + 1), part(first)));
    }
    let outcome = free.gpu.wait(tick, PATIENCE);
    gate.first_word().store(1, Release);
    held.finish();
    assert_eq!(outcome, Ok(true));

    free.submit(copy(result.at(0), part(3)));
    free.finish();
    assert!(result.bytes() == [1, 2].repeat(SIZE as usize / 2));
    assert_eq!(
        ENGINE_BYTES.load(SeqCst),
        SIZE,
        "only the copy across the bus"
    );
}

#[test]
fn host_calls_need_atomics_on_the_bus() {
    unsafe extern "C" fn without_atomics(
        agent: hsa_agent_t,
        pool: hsa_amd_memory_pool_t,
        name: hsa_amd_agent_memory_pool_info_t,
        value: *mut c_void,
    ) -> hsa_status_t {
        // SAFETY: the caller has room for the attribute, and asks for links only if there are any.
        unsafe {
            let status = real::hsa_amd_agent_memory_pool_get_info(agent, pool, name, value);
            if name == HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO {
                let link = &mut *value.cast::<hsa_amd_memory_pool_link_info_t>();
                (link.atomic_support_32bit, link.atomic_support_64bit) = (false, false);
            }
            status
        }
    }

    let object = assemble(&listing(
        "kernel void buffer(global unsigned *is_given) {
            *is_given = 1 + (((constant unsigned long *)__builtin_amdgcn_implicitarg_ptr())[10] != 0);
        }",
    ));
    let stand_in = stand_in!(hsa_amd_agent_memory_pool_get_info, without_atomics);
    for (device, has_atomics) in [
        (discrete_device(), true),
        (Disguise::new().with(stand_in).device(), false),
    ] {
        let answer = Buffer::zeroed(&*device, 4);
        let module = Module::load(&Context::new(device), &object).unwrap();
        let mut launch = launch(&module, "buffer", answer.at(0));
        match run(launch.clone()) {
            Err(Error::NotSupported(text)) => assert!(!has_atomics && text.contains("PCIe")),
            outcome => assert_eq!((outcome, has_atomics), (Ok(()), true)),
        }
        launch.make_host_calls_optional();
        run(launch).unwrap();
        assert_eq!(answer.first_word().load(SeqCst), 1 + u32::from(has_atomics));
    }
}

/// ROCr lists the image extension for every agent.
#[test]
fn the_mi300_series_has_no_images() {
    unsafe extern "C" fn as_gfx942(
        _: hsa_isa_t,
        _: hsa_isa_info_t,
        name: *mut c_void,
    ) -> hsa_status_t {
        let text = c"amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-";
        // SAFETY: the backend asks only for the name, and has zeroed room for it.
        unsafe { name.copy_from(text.as_ptr().cast(), text.count_bytes()) };
        HSA_STATUS_SUCCESS
    }

    let has_images = |device: Arc<dyn Device>| device.info().features.contains(Features::IMAGES);
    assert!(has_images(discrete_device()));
    assert!(!has_images(
        Disguise::new()
            .with(stand_in!(hsa_isa_get_info_alt, as_gfx942))
            .device()
    ));
}

#[test]
fn hidden_arguments_name_the_queue_and_its_apertures() {
    // The three follow each other. A queue has its ring's address 8 bytes in, and its apertures 64
    // bytes in, the shared one first.
    let listing = listing(
        "kernel void compare(global unsigned long *out) {
            constant unsigned long *hidden = __builtin_amdgcn_implicitarg_ptr();
            global unsigned long *queue = (global unsigned long *)hidden[25];
            out[0] = hidden[24], out[1] = 1;
            out[2] = queue[8] << 32 | queue[8] >> 32, out[3] = (unsigned long)__builtin_amdgcn_dispatch_ptr() - queue[1] < 64 * 4096;
        }",
    );
    // The compiler asks for the apertures only on GPUs that have no registers for them.
    let argument = |offset, kind| {
        format!(
            "\n      - .offset: {offset}\n        .size: 4\n        .value_kind: hidden_{kind}_base"
        )
    };
    let arguments = [
        "hidden_queue_ptr".into(),
        argument(200, "private"),
        argument(204, "shared"),
    ];
    let object = assemble(&listing.replace("hidden_queue_ptr", &arguments.concat()));
    for device in both_devices() {
        let out = Buffer::zeroed(&*device, 32);
        let module = Module::load(&Context::new(device), &object).unwrap();
        run(launch(&module, "compare", out.at(0))).unwrap();
        let bytes = out.bytes();
        assert_eq!(bytes[..16], bytes[16..]);
        assert!(bytes[..8].chunks(4).all(|aperture| aperture != [0; 4]));
    }
}

#[test]
fn destructors_run_once_after_the_queued_work() {
    let object = assemble(&listing(
        "global unsigned *global count;
        kernel void start(global unsigned *word) { count = word, *word = 10; }
        __attribute__((destructor)) void end(void) { *count += 1; }",
    ));
    let device = discrete_device();
    let count = Buffer::zeroed(&*device, 4);
    let module = Module::load(&Context::new(device), &object).unwrap();
    let stream = Stream::new(module.context(), Priority::Normal).unwrap();
    // SAFETY: the code writes only the word, which outlives the waits.
    unsafe {
        stream
            .submit(&launch(&module, "start", count.at(0)).into())
            .unwrap();
        module.destruct_globals().unwrap();
        module.destruct_globals().unwrap();
    }
    assert_eq!(count.first_word().load(SeqCst), 11);
}
