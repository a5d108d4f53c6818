//! The common calls, in HIP.

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

use super::{Callback, Calls, Handle, Kind, Launch, Result};

pub const LIBRARY: &str = "libamdhip64.so.6";

pub const INVALID_VALUE: i32 = 1;
pub const OUT_OF_MEMORY: i32 = 2;
pub const NOT_INITIALIZED: i32 = 3;
const INVALID_CONFIGURATION: i32 = 9;
const INVALID_DEVICE: i32 = 101;
const INVALID_IMAGE: i32 = 200;
const INVALID_HANDLE: i32 = 400;
const NOT_FOUND: i32 = 500;
pub const ILLEGAL_ADDRESS: i32 = 700;
const CONTEXT_IS_DESTROYED: i32 = 709;
pub const LAUNCH_FAILURE: i32 = 719;

const HOST_TO_DEVICE: i32 = 1;
const DEVICE_TO_HOST: i32 = 2;
const DEVICE_TO_DEVICE: i32 = 3;

#[repr(C)]
struct Dim3(u32, u32, u32);

type StreamCallback = extern "C" fn(Handle, i32, *mut Callback);

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        /// A copy of the library, and its functions.
        #[allow(non_snake_case)]
        pub struct Hip {
            $($name: unsafe extern "C" fn($($type),*) -> i32,)*
            _library: Library,
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Hip {
            fn load_library() -> Self {
                // SAFETY: the types are those of HIP's header, and the library outlives them.
                unsafe {
                    let library = Library::new(LIBRARY).unwrap();
                    Self {
                        $($name: *library.get(stringify!($name).as_bytes()).unwrap(),)*
                        _library: library,
                    }
                }
            }

            $(fn $name(&self, $($argument: $type),*) -> Result {
                // SAFETY: this file passes valid host pointers, and HIP checks the rest.
                match unsafe { (self.$name)($($argument),*) } {
                    0 => Ok(()),
                    code => Err(code),
                }
            })*
        }
    };
}

functions! {
    hipSetDevice(ordinal: i32);
    hipDeviceReset();
    hipDeviceSynchronize();
    hipDeviceSetLimit(limit: i32, size: usize);
    hipConfigureCall(blocks: Dim3, block: Dim3, shared: usize, stream: Handle);
    hipSetupArgument(value: *const u8, size: usize, offset: usize);
    hipGraphCreate(graph: *mut Handle, flags: u32);
    hipGraphChildGraphNodeGetGraph(node: Handle, child: *mut Handle);
    hipGraphAddChildGraphNode(node: *mut Handle, graph: Handle, after: Handle, count: usize, child: Handle);
    hipGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    hipMallocArray(array: *mut Handle, format: &[i32; 5], width: usize, height: usize, flags: u32);
    hipMalloc(address: *mut Handle, size: usize);
    hipFree(address: Handle);
    hipMemcpyWithStream(to: Handle, from: Handle, size: usize, kind: i32, stream: Handle);
    hipMemcpyAsync(to: Handle, from: Handle, size: usize, kind: i32, stream: Handle);
    hipMemsetD32Async(to: Handle, word: u32, count: usize, stream: Handle);
    hipStreamCreateWithFlags(stream: *mut Handle, flags: u32);
    hipStreamDestroy(stream: Handle);
    hipStreamSynchronize(stream: Handle);
    hipStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    hipStreamAddCallback(stream: Handle, callback: StreamCallback, data: *mut Callback, flags: u32);
    hipEventCreate(event: *mut Handle);
    hipEventRecord(event: Handle, stream: Handle);
    hipEventSynchronize(event: Handle);
    hipEventDestroy(event: Handle);
    hipModuleLoadData(module: *mut Handle, image: *const u8);
    hipModuleUnload(module: Handle);
    hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    hipModuleLaunchKernel(
        function: Handle, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32,
        shared: u32, stream: Handle, arguments: *const *const c_void, extra: *const c_void
    );
}

fn make(call: impl FnOnce(*mut Handle) -> Result) -> Result<Handle> {
    let mut handle = 0;
    call(&mut handle).map(|()| handle)
}

static HIP: LazyLock<Hip> = LazyLock::new(Hip::load_library);

pub fn reset() -> Result {
    HIP.hipDeviceReset()
}

pub fn synchronize() -> Result {
    HIP.hipDeviceSynchronize()
}

impl Hip {
    pub fn open() -> Result<Self> {
        let hip = Self::load_library();
        hip.hipSetDevice(0).map(|()| hip)
    }

    pub fn set_limit(&self, limit: i32, size: usize) -> Result {
        self.hipDeviceSetLimit(limit, size)
    }

    pub fn launch_with_shared(&self, program: Handle, buffer: Handle, size: usize) -> Result {
        let launch = Launch::single(c"affine", [1, 0]);
        self.launch_in(0, program, buffer, launch, size as u32)?;
        self.finish(0)
    }

    pub fn gather_arguments(&self, size: usize) -> Result {
        self.hipConfigureCall(Dim3(1, 1, 1), Dim3(1, 1, 1), 0, 0)?;
        self.hipSetupArgument(&0, 1, size - 1)
    }

    /// Instantiates a graph of `depth` levels, its own included.
    pub fn nest_graphs(&self, depth: usize) -> Result {
        let empty = || make(|graph| self.hipGraphCreate(graph, 0));
        let (outermost, leaf) = (empty()?, empty()?);
        (1..depth).try_fold(outermost, |graph, _| {
            let node = make(|node| self.hipGraphAddChildGraphNode(node, graph, 0, 0, leaf))?;
            make(|child| self.hipGraphChildGraphNodeGetGraph(node, child))
        })?;
        make(|executable| self.hipGraphInstantiateWithFlags(executable, outermost, 0)).map(drop)
    }

    pub fn make_array(&self, width: usize) -> Result {
        const ONE_UNSIGNED_BYTE: [i32; 5] = [8, 0, 0, 0, 1];
        make(|array| self.hipMallocArray(array, &ONE_UNSIGNED_BYTE, width, 2, 0)).map(drop)
    }

    fn launch_in(
        &self,
        stream: Handle,
        program: Handle,
        buffer: Handle,
        launch: Launch,
        shared: u32,
    ) -> Result {
        let name = launch.kernel.as_ptr();
        let function = make(|function| self.hipModuleGetFunction(function, program, name))?;
        let [a, b] = launch.numbers.each_ref().map(std::ptr::from_ref);
        let arguments = [(&raw const buffer).cast(), a.cast(), b.cast()];
        let [x, width] = [launch.items / launch.group, launch.group].map(|size| size as u32);
        let arguments = arguments.as_ptr();
        self.hipModuleLaunchKernel(
            function,
            x,
            1,
            1,
            width,
            1,
            1,
            shared,
            stream,
            arguments,
            null(),
        )
    }
}

impl Calls for Hip {
    fn allocate(&self, words: usize) -> Result<Handle> {
        make(|address| self.hipMalloc(address, 4 * words))
    }

    fn stream(&self, blocking: bool) -> Result<Handle> {
        make(|stream| self.hipStreamCreateWithFlags(stream, (!blocking).into()))
    }

    fn load(&self, code_object: &[u8]) -> Result<Handle> {
        make(|module| self.hipModuleLoadData(module, code_object.as_ptr()))
    }

    fn record(&self, stream: Handle) -> Result<Handle> {
        let event = make(|event| self.hipEventCreate(event))?;
        let recorded = self.hipEventRecord(event, stream).map(|()| event);
        recorded.inspect_err(|_| self.hipEventDestroy(event).unwrap())
    }

    fn release(&self, kind: Kind, handle: Handle) -> Result {
        match kind {
            Kind::Buffer => self.hipFree(handle),
            Kind::Stream => self.hipStreamDestroy(handle),
            Kind::Program => self.hipModuleUnload(handle),
            Kind::Event => self.hipEventDestroy(handle),
        }
    }

    fn write(&self, stream: Handle, buffer: Handle, offset: usize, words: &[u32]) -> Result {
        let (to, from) = (buffer + 4 * offset, words.as_ptr() as Handle);
        self.hipMemcpyWithStream(to, from, size_of_val(words), HOST_TO_DEVICE, stream)
    }

    fn read(&self, stream: Handle, buffer: Handle, words: &mut [u32]) -> Result {
        let to = words.as_mut_ptr() as Handle;
        self.hipMemcpyWithStream(to, buffer, size_of_val(words), DEVICE_TO_HOST, stream)
    }

    fn fill(&self, stream: Handle, buffer: Handle, [start, end]: [usize; 2], word: u32) -> Result {
        self.hipMemsetD32Async(buffer + 4 * start, word, end - start, stream)
    }

    fn copy(&self, stream: Handle, to: Handle, from: Handle, words: usize) -> Result {
        self.hipMemcpyAsync(to, from, 4 * words, DEVICE_TO_DEVICE, stream)
    }

    fn launch(&self, stream: Handle, program: Handle, buffer: Handle, launch: Launch) -> Result {
        self.launch_in(stream, program, buffer, launch, 0)
    }

    fn call(&self, stream: Handle, callback: Callback) -> Result {
        extern "C" fn run(_: Handle, _: i32, callback: *mut Callback) {
            // SAFETY: it is the box below, and HIP calls once.
            unsafe { Box::from_raw(callback)() };
        }
        let callback = Box::into_raw(Box::new(callback));
        let added = self.hipStreamAddCallback(stream, run, callback, 0);
        // SAFETY: HIP has not taken the box.
        added.inspect_err(|_| drop(unsafe { Box::from_raw(callback) }))
    }

    fn follow(&self, stream: Handle, event: Handle) -> Result {
        self.hipStreamWaitEvent(stream, event, 0)
    }

    fn wait(&self, event: Handle) -> Result {
        self.hipEventSynchronize(event)
    }

    fn finish(&self, stream: Handle) -> Result {
        self.hipStreamSynchronize(stream)
    }

    fn misuse(&self, choice: usize, stream: Handle, program: Handle, buffer: Handle, words: usize) {
        let stale = |kind, made: Result<Handle>| {
            let handle = made.unwrap();
            self.release(kind, handle).map(|()| handle).unwrap()
        };
        let launch = |launch| self.launch(stream, program, buffer, launch);
        let (result, expected) = match choice % 14 {
            0 => (self.hipFree(4), INVALID_VALUE),
            1 => (self.fill(stream, buffer, [0, words + 1], 0), INVALID_VALUE),
            2 => (
                self.write(stream, buffer, words - 1, &[0; 2]),
                INVALID_VALUE,
            ),
            3 => (self.copy(stream, buffer, 0, 1), INVALID_VALUE),
            4 => (self.allocate(1 << 60).map(drop), OUT_OF_MEMORY),
            5 => (self.hipMalloc(null_mut(), 4), INVALID_VALUE),
            6 => (self.hipSetDevice(99), INVALID_DEVICE),
            7 => (self.wait(stream), INVALID_HANDLE),
            8 => (self.load(&[b'x'; 256]).map(drop), INVALID_IMAGE),
            9 => (launch(Launch::single(c"missing", [0; 2])), NOT_FOUND),
            10 => (launch(Launch::affine(0, [0; 2])), INVALID_CONFIGURATION),
            11 => {
                let event = stale(Kind::Event, self.record(stream));
                (self.follow(stream, event), INVALID_HANDLE)
            }
            12 => {
                let stream = stale(Kind::Stream, self.stream(true));
                (self.fill(stream, buffer, [0, 1], 0), CONTEXT_IS_DESTROYED)
            }
            _ => (self.hipStreamDestroy(program), CONTEXT_IS_DESTROYED),
        };
        assert_eq!(result, Err(expected), "HIP's misuse {}", choice % 14);
    }
}
