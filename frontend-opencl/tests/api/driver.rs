//! Loading the driver, and shorthand for the calls that every test makes.

use std::ffi::{CStr, c_char, c_void};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, thread};

pub use std::ptr::{null, null_mut};

use ironstone_xtask::disguise;
use ironstone_xtask::dist::Dist;
use opencl_sys::cl_icd::cl_icd_dispatch;
pub use opencl_sys::*;

/// Makes an API call and gives what it returns.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let function = $crate::driver::table().$name.unwrap();
        #[allow(unused_unsafe)]
        // SAFETY: the tests pass valid pointers, and the driver takes any value as a handle.
        unsafe { function($($argument),*) }
    }};
}

/// Makes a call that must succeed.
macro_rules! ok {
    ($name:ident($($argument:expr),* $(,)?)) => {
        assert_eq!(call!($name($($argument),*)), CL_SUCCESS, stringify!($name))
    };
}

/// Makes a call that ends in `errcode_ret`, and gives its object or its error.
macro_rules! try_create {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let mut code = 1;
        let object = call!($name($($argument,)* &mut code));
        if code == CL_SUCCESS { Ok(object) } else { Err(code) }
    }};
}

macro_rules! create {
    ($($call:tt)*) => { try_create!($($call)*).unwrap() };
}

/// Queues a command with no wait list and no event, and gives the call's status.
macro_rules! enqueue {
    ($name:ident($($argument:expr),* $(,)?)) => { call!($name($($argument,)* 0, null(), null_mut())) };
}

/// The bytes of a query's answer.
macro_rules! query_bytes {
    ($name:ident($($argument:expr),*)) => {{
        let mut size = 0;
        ok!($name($($argument,)* 0, null_mut(), &mut size));
        let mut bytes = vec![0u8; size];
        ok!($name($($argument,)* size, bytes.as_mut_ptr().cast(), null_mut()));
        bytes
    }};
}

/// A query's answer, which must be exactly one integer of this type.
macro_rules! query {
    ($type:ty, $($call:tt)*) => { <$type>::from_ne_bytes(query_bytes!($($call)*).try_into().unwrap()) };
}

macro_rules! query_text {
    ($($call:tt)*) => {
        std::ffi::CString::from_vec_with_nul(query_bytes!($($call)*)).unwrap().into_string().unwrap()
    };
}

fn platform() -> cl_platform_id {
    type Lookup = unsafe extern "C" fn(*const c_char) -> cl_function_types::clGetPlatformIDs_t;
    static LIBRARY: LazyLock<libloading::Library> = LazyLock::new(|| {
        let path = Dist::for_tests()
            .unwrap()
            .root()
            .join("lib/libironstone_opencl.so");
        // SAFETY: the driver does nothing when it is loaded.
        unsafe { libloading::Library::new(path) }.unwrap()
    });
    let mut platform = null_mut();
    // SAFETY: `cl_khr_icd` gives both functions these types.
    let status = unsafe {
        let lookup = LIBRARY
            .get::<Lookup>(b"clGetExtensionFunctionAddress")
            .unwrap();
        lookup(c"clIcdGetPlatformIDsKHR".as_ptr()).unwrap()(1, &mut platform, null_mut())
    };
    assert_eq!(status, CL_SUCCESS);
    platform
}

pub fn table() -> &'static cl_icd_dispatch {
    // SAFETY: `cl_khr_icd` puts the table's address at the start of every object.
    static TABLE: LazyLock<&cl_icd_dispatch> = LazyLock::new(|| unsafe { *platform().cast() });
    &TABLE
}

/// For [`on`]: lavapipe, with other addresses on the device than on the host.
pub const TWO_ADDRESSES: &str = "vulkan:0 with two addresses";

/// Runs the calling test again for each device, in a process of its own, where it runs `body`.
pub fn on(devices: &[&str], body: impl FnOnce(Session)) {
    printing("", devices, body);
}

/// As [`on`], for a `body` whose kernels must print `text`.
pub fn printing(text: &str, devices: &[&str], body: impl FnOnce(Session)) {
    const CHILD: &str = "IRONSTONE_TEST_CHILD";
    if env::var_os(CHILD).is_some() {
        return body(Session::new());
    }
    let dist = Dist::for_tests().unwrap();
    for device in devices {
        let mut command = Command::new("timeout");
        if *device == TWO_ADDRESSES {
            disguise::apply(&mut command, disguise::TWO_ADDRESSES).unwrap();
        }
        let output = command
            .arg("120")
            .arg(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env(CHILD, "1")
            .env(ironstone_xtask::dist::DIST_VARIABLE, dist.root())
            .env("IRONSTONE_DEVICE", device.split(' ').next().unwrap())
            .env("IRONSTONE_CPU_DEVICES", "2")
            .output()
            .unwrap();
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(
            stdout.contains(" 1 passed;") && stdout.contains(text) && output.status.success(),
            "on {device}, {}:\n{stdout}{stderr}",
            output.status
        );
    }
}

/// As [`on`], for one device of each backend.
pub fn on_each_device(body: impl FnOnce(Session)) {
    on(&["cpu:0", "vulkan:0"], body);
}

/// A context of all the devices, with an in-order queue on the first.
pub struct Session {
    pub devices: Vec<cl_device_id>,
    pub context: cl_context,
    pub queue: cl_command_queue,
}

impl Session {
    fn new() -> Self {
        let context = create!(clCreateContextFromType(
            null(),
            CL_DEVICE_TYPE_ALL,
            None,
            null_mut()
        ));
        let devices = devices_of(context);
        let queue = create!(clCreateCommandQueue(context, devices[0], 0));
        Self {
            devices,
            context,
            queue,
        }
    }

    pub fn buffer(&self, contents: &[u32]) -> cl_mem {
        let host = contents.as_ptr().cast_mut().cast();
        create!(clCreateBuffer(
            self.context,
            CL_MEM_COPY_HOST_PTR,
            size_of_val(contents),
            host
        ))
    }

    pub fn read(&self, buffer: cl_mem) -> Vec<u32> {
        read_on(self.queue, buffer)
    }

    pub fn source(&self, text: &CStr) -> cl_program {
        create!(clCreateProgramWithSource(
            self.context,
            1,
            &mut text.as_ptr(),
            null()
        ))
    }

    pub fn log(&self, program: cl_program) -> String {
        query_text!(clGetProgramBuildInfo(
            program,
            self.devices[0],
            CL_PROGRAM_BUILD_LOG
        ))
    }

    /// The kernel called `k`.
    pub fn kernel(&self, text: &CStr, options: &CStr) -> cl_kernel {
        let program = self.source(text);
        assert_eq!(build(program, options), CL_SUCCESS, "{}", self.log(program));
        let kernel = create!(clCreateKernel(program, c"k".as_ptr()));
        ok!(clReleaseProgram(program));
        kernel
    }

    /// Runs a kernel of one buffer over `input`, one work-item for each element.
    pub fn apply(&self, kernel: cl_kernel, input: &[u32]) -> Vec<u32> {
        let buffer = self.buffer(input);
        set_argument(kernel, 0, &buffer);
        assert_eq!(launch(self.queue, kernel, &[input.len()], None), CL_SUCCESS);
        self.read(buffer)
    }
}

pub fn devices_of(context: cl_context) -> Vec<cl_device_id> {
    let bytes = query_bytes!(clGetContextInfo(context, CL_CONTEXT_DEVICES));
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&handle| usize::from_ne_bytes(handle) as _)
        .collect()
}

pub fn read_on(queue: cl_command_queue, buffer: cl_mem) -> Vec<u32> {
    let size = query!(usize, clGetMemObjectInfo(buffer, CL_MEM_SIZE));
    let mut contents = vec![0; size / 4];
    assert_eq!(
        enqueue!(clEnqueueReadBuffer(
            queue,
            buffer,
            CL_TRUE,
            0,
            size,
            contents.as_mut_ptr().cast()
        )),
        CL_SUCCESS
    );
    contents
}

pub fn build(program: cl_program, options: &CStr) -> cl_int {
    call!(clBuildProgram(
        program,
        0,
        null(),
        options.as_ptr(),
        None,
        null_mut()
    ))
}

pub fn set_argument<T>(kernel: cl_kernel, index: u32, value: &T) {
    ok!(clSetKernelArg(
        kernel,
        index,
        size_of::<T>(),
        pointer(value)
    ));
}

pub fn launch(
    queue: cl_command_queue,
    kernel: cl_kernel,
    global: &[usize],
    local: Option<&[usize]>,
) -> cl_int {
    let (axes, local) = (global.len() as u32, local.map_or(null(), <[_]>::as_ptr));
    enqueue!(clEnqueueNDRangeKernel(
        queue,
        kernel,
        axes,
        null(),
        global.as_ptr(),
        local
    ))
}

pub fn pointer<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}
