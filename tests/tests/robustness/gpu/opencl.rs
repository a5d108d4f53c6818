//! The common calls, in OpenCL, through the driver's dispatch table as an ICD loader makes them.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use libloading::Library;
use opencl_sys::cl_icd::cl_icd_dispatch;
use opencl_sys::*;

use super::{Callback, Calls, Handle, Kind, Launch, Result};

pub struct OpenCl {
    table: *const cl_icd_dispatch,
    device: cl_device_id,
    context: cl_context,
    _library: Library,
}

// SAFETY: OpenCL's handles may be used on any thread.
unsafe impl Send for OpenCl {}
// SAFETY: as above.
unsafe impl Sync for OpenCl {}

fn status(code: cl_int) -> Result {
    if code == CL_SUCCESS {
        Ok(())
    } else {
        Err(code)
    }
}

/// Makes a call that returns its status. Handles are converted to what it takes.
macro_rules! call {
    ($table:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: this file passes valid host pointers, and the driver checks handles.
        status(unsafe { (*$table).$name.unwrap()($($argument as _),*) })
    };
}

/// Makes a call that ends in `errcode_ret`.
macro_rules! create {
    ($table:expr, $name:ident($($argument:expr),*)) => {{
        let mut code = 0;
        // SAFETY: this file passes valid host pointers, and the driver checks handles.
        let made = unsafe { (*$table).$name.unwrap()($($argument as _,)* &mut code) };
        status(code).map(|()| made as Handle)
    }};
}

/// Queues a command that has no wait list and no event.
macro_rules! enqueue {
    ($table:expr, $name:ident($($argument:expr),*)) => {
        call!($table, $name($($argument,)* 0, 0, 0))
    };
}

impl OpenCl {
    pub fn open() -> Result<Self> {
        type Lookup = unsafe extern "C" fn(*const c_char) -> cl_function_types::clGetPlatformIDs_t;
        let (mut platform, mut device): (cl_platform_id, cl_device_id) = (null_mut(), null_mut());
        // SAFETY: `cl_khr_icd` gives both functions these types, and begins each object with the
        // table's address.
        let (library, table) = unsafe {
            let library = Library::new("libironstone_opencl.so").unwrap();
            let lookup = library.get::<Lookup>(b"clGetExtensionFunctionAddress");
            let list = lookup.unwrap()(c"clIcdGetPlatformIDsKHR".as_ptr());
            status(list.unwrap()(1, &mut platform, null_mut()))?;
            (library, *platform.cast::<*const cl_icd_dispatch>())
        };
        let kind = CL_DEVICE_TYPE_DEFAULT;
        call!(table, clGetDeviceIDs(platform, kind, 1, &raw mut device, 0))?;
        let context = create!(table, clCreateContext(0, 1, &raw const device, None, 0))?;
        Ok(Self {
            table,
            device,
            context: context as _,
            _library: library,
        })
    }

    pub fn build(&self, source: &CStr) -> Result {
        self.release(Kind::Program, self.compile(source)?)
    }

    pub fn compile(&self, source: &CStr) -> Result<Handle> {
        let text = source.as_ptr();
        let program = create!(
            self.table,
            clCreateProgramWithSource(self.context, 1, &raw const text, 0)
        );
        self.built(program?)
    }

    fn built(&self, program: Handle) -> Result<Handle> {
        let built = call!(self.table, clBuildProgram(program, 0, 0, 0, None, 0));
        let abandon = |_: &_| self.release(Kind::Program, program).unwrap();
        built.map(|()| program).inspect_err(abandon)
    }
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        call!(self.table, clReleaseContext(self.context)).unwrap();
    }
}

impl Calls for OpenCl {
    fn allocate(&self, words: usize) -> Result<Handle> {
        create!(self.table, clCreateBuffer(self.context, 0, 4 * words, 0))
    }

    fn stream(&self, is_profiled: bool) -> Result<Handle> {
        let properties = CL_QUEUE_PROFILING_ENABLE * u64::from(is_profiled);
        create!(
            self.table,
            clCreateCommandQueue(self.context, self.device, properties)
        )
    }

    fn load(&self, code_object: &[u8]) -> Result<Handle> {
        let (size, bytes) = (code_object.len(), code_object.as_ptr());
        let (device, size, bytes) = (&raw const self.device, &raw const size, &raw const bytes);
        self.built(create!(
            self.table,
            clCreateProgramWithBinary(self.context, 1, device, size, bytes, 0)
        )?)
    }

    fn record(&self, stream: Handle) -> Result<Handle> {
        let mut event: Handle = 0;
        call!(
            self.table,
            clEnqueueMarkerWithWaitList(stream, 0, 0, &raw mut event)
        )?;
        Ok(event)
    }

    fn release(&self, kind: Kind, handle: Handle) -> Result {
        match kind {
            Kind::Buffer => call!(self.table, clReleaseMemObject(handle)),
            Kind::Stream => call!(self.table, clReleaseCommandQueue(handle)),
            Kind::Program => call!(self.table, clReleaseProgram(handle)),
            Kind::Event => call!(self.table, clReleaseEvent(handle)),
        }
    }

    fn write(&self, stream: Handle, buffer: Handle, offset: usize, words: &[u32]) -> Result {
        let (size, from) = (size_of_val(words), words.as_ptr());
        enqueue!(
            self.table,
            clEnqueueWriteBuffer(stream, buffer, CL_TRUE, 4 * offset, size, from)
        )
    }

    fn read(&self, stream: Handle, buffer: Handle, words: &mut [u32]) -> Result {
        let (size, to) = (size_of_val(words), words.as_mut_ptr());
        enqueue!(
            self.table,
            clEnqueueReadBuffer(stream, buffer, CL_TRUE, 0, size, to)
        )
    }

    fn fill(&self, stream: Handle, buffer: Handle, [start, end]: [usize; 2], word: u32) -> Result {
        let (offset, size) = (4 * start, 4 * (end - start));
        enqueue!(
            self.table,
            clEnqueueFillBuffer(stream, buffer, &raw const word, 4, offset, size)
        )
    }

    fn copy(&self, stream: Handle, to: Handle, from: Handle, words: usize) -> Result {
        enqueue!(
            self.table,
            clEnqueueCopyBuffer(stream, from, to, 0, 0, 4 * words)
        )
    }

    fn launch(&self, stream: Handle, program: Handle, buffer: Handle, launch: Launch) -> Result {
        let kernel = create!(self.table, clCreateKernel(program, launch.kernel.as_ptr()))?;
        let (items, group) = (&raw const launch.items, &raw const launch.group);
        let run = || {
            call!(self.table, clSetKernelArg(kernel, 0, 8, &raw const buffer))?;
            for (index, number) in (1..).zip(launch.numbers) {
                call!(
                    self.table,
                    clSetKernelArg(kernel, index, 4, &raw const number)
                )?;
            }
            enqueue!(
                self.table,
                clEnqueueNDRangeKernel(stream, kernel, 1, 0, items, group)
            )
        };
        run().and(call!(self.table, clReleaseKernel(kernel)))
    }

    /// A marker's callback runs it, and then opens a gate that the queue waits for.
    fn call(&self, stream: Handle, callback: Callback) -> Result {
        extern "C" fn run(_: cl_event, _: cl_int, callback: *mut c_void) {
            // SAFETY: it is the box below, and the driver calls once.
            unsafe { Box::from_raw(callback.cast::<Callback>())() };
        }
        let marker = self.record(stream)?;
        let gate = create!(self.table, clCreateUserEvent(self.context)).unwrap();
        let held = self.follow(stream, gate);
        let (table, is_held) = (self.table as usize, held.is_ok());
        let then_open: Callback = Box::new(move || {
            is_held.then(callback);
            let table = table as *const cl_icd_dispatch;
            call!(table, clSetUserEventStatus(gate, CL_COMPLETE)).unwrap();
            call!(table, clReleaseEvent(gate)).unwrap();
        });
        let data = Box::into_raw(Box::new(then_open));
        let run = Some(run as unsafe extern "C" fn(_, _, _));
        let set = call!(
            self.table,
            clSetEventCallback(marker, CL_COMPLETE, run, data)
        );
        self.release(Kind::Event, marker).and(set).and(held)
    }

    fn follow(&self, stream: Handle, event: Handle) -> Result {
        call!(
            self.table,
            clEnqueueBarrierWithWaitList(stream, 1, &raw const event, 0)
        )
    }

    fn wait(&self, event: Handle) -> Result {
        call!(self.table, clWaitForEvents(1, &raw const event))
    }

    fn finish(&self, stream: Handle) -> Result {
        call!(self.table, clFinish(stream))
    }

    fn misuse(&self, choice: usize, stream: Handle, program: Handle, buffer: Handle, words: usize) {
        let launch = |buffer, launch| self.launch(stream, program, buffer, launch);
        let affine = Launch::affine(words, [0; 2]);
        let (result, expected) = match choice % 13 {
            0 => (self.release(Kind::Buffer, stream), CL_INVALID_MEM_OBJECT),
            1 => (
                self.fill(stream, buffer, [0, words + 1], 0),
                CL_INVALID_VALUE,
            ),
            2 => (
                self.write(stream, buffer, words - 1, &[0; 2]),
                CL_INVALID_VALUE,
            ),
            3 => (self.copy(stream, buffer, buffer, 1), CL_MEM_COPY_OVERLAP),
            4 => (self.allocate(1 << 60).map(drop), CL_INVALID_BUFFER_SIZE),
            5 => (self.allocate(0).map(drop), CL_INVALID_BUFFER_SIZE),
            6 => (self.finish(0), CL_INVALID_COMMAND_QUEUE),
            7 => (self.wait(buffer), CL_INVALID_EVENT),
            8 => (self.load(&[b'x'; 256]).map(drop), CL_INVALID_BINARY),
            9 => (self.follow(stream, program), CL_INVALID_EVENT_WAIT_LIST),
            10 => (launch(program, affine), CL_INVALID_MEM_OBJECT),
            11 => {
                let missing = Launch::single(c"missing", [0; 2]);
                (launch(buffer, missing), CL_INVALID_KERNEL_NAME)
            }
            _ => {
                let group = 1 << 20;
                (
                    launch(buffer, Launch { group, ..affine }),
                    CL_INVALID_WORK_ITEM_SIZE,
                )
            }
        };
        assert_eq!(result, Err(expected), "OpenCL's misuse {}", choice % 13);
    }
}
