//! What HIP and OpenCL have in common, so that one scenario can run through either C API.

pub mod hip;
pub mod opencl;

use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

/// The API's own error code.
pub type Result<T = ()> = std::result::Result<T, i32>;
pub type Handle = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Hip,
    OpenCl,
}

impl Api {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hip => "hip",
            Self::OpenCl => "opencl",
        }
    }

    /// For OpenCL, a new context.
    pub fn open(self) -> Result<Gpu> {
        Ok(Gpu(match self {
            Self::Hip => Arc::new(hip::Hip::open()?),
            Self::OpenCl => Arc::new(opencl::OpenCl::open()?),
        }))
    }

    /// The way that the API offers of going on after a fault.
    pub fn recover(self) -> Gpu {
        if self == Self::Hip {
            hip::reset().unwrap();
        }
        self.open().unwrap()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Buffer,
    Stream,
    Program,
    Event,
}

/// A kernel of `kernels.cl`, with the two numbers that follow its buffer.
#[derive(Clone, Copy)]
pub struct Launch {
    pub kernel: &'static CStr,
    pub items: usize,
    pub group: usize,
    pub numbers: [u32; 2],
}

impl Launch {
    pub fn single(kernel: &'static CStr, numbers: [u32; 2]) -> Self {
        Self {
            kernel,
            items: 1,
            group: 1,
            numbers,
        }
    }

    pub fn affine(items: usize, numbers: [u32; 2]) -> Self {
        Self {
            kernel: c"affine",
            items,
            group: 64,
            numbers,
        }
    }
}

pub type Callback = Box<dyn FnOnce() + Send>;

/// Sizes and offsets count 32-bit words. Only `read`, `write`, `finish` and `wait` block.
pub trait Calls: Send + Sync {
    fn allocate(&self, words: usize) -> Result<Handle>;
    /// The flag picks between two kinds: blocking or not in HIP, profiled or not in OpenCL.
    fn stream(&self, flag: bool) -> Result<Handle>;
    fn load(&self, code_object: &[u8]) -> Result<Handle>;
    fn record(&self, stream: Handle) -> Result<Handle>;
    fn release(&self, kind: Kind, handle: Handle) -> Result;

    fn write(&self, stream: Handle, buffer: Handle, offset: usize, words: &[u32]) -> Result;
    fn read(&self, stream: Handle, buffer: Handle, words: &mut [u32]) -> Result;
    fn fill(&self, stream: Handle, buffer: Handle, range: [usize; 2], word: u32) -> Result;
    fn copy(&self, stream: Handle, to: Handle, from: Handle, words: usize) -> Result;
    fn launch(&self, stream: Handle, program: Handle, buffer: Handle, launch: Launch) -> Result;
    /// The stream's later work waits for `callback`, which is called even after a fault.
    fn call(&self, stream: Handle, callback: Callback) -> Result;
    fn follow(&self, stream: Handle, event: Handle) -> Result;
    fn wait(&self, event: Handle) -> Result;
    fn finish(&self, stream: Handle) -> Result;

    /// Makes one of the invalid calls that it knows, and checks the error. It changes nothing.
    fn misuse(&self, choice: usize, stream: Handle, program: Handle, buffer: Handle, words: usize);
}

#[derive(Clone)]
pub struct Gpu(Arc<dyn Calls>);

impl std::ops::Deref for Gpu {
    type Target = dyn Calls;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Gpu {
    pub fn own(&self, kind: Kind, handle: Result<Handle>) -> Result<Owned> {
        Ok(Owned {
            raw: handle?,
            gpu: self.clone(),
            kind,
        })
    }

    pub fn program(&self) -> Result<Owned> {
        self.own(Kind::Program, self.load(crate::fixtures::code_object()))
    }
}

/// An object that is released on drop.
pub struct Owned {
    pub raw: Handle,
    gpu: Gpu,
    kind: Kind,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // Of these calls only `hipFree` waits, and so passes on the faults of streams.
        let result = self.gpu.release(self.kind, self.raw);
        let may_fail = matches!(self.kind, Kind::Buffer) || std::thread::panicking();
        assert!(result.is_ok() || may_fail, "{:?}: {result:?}", self.kind);
    }
}

pub const BENCH_WORDS: usize = 256;

/// The objects that most scenarios need.
pub struct Bench {
    pub buffer: Owned,
    pub program: Owned,
    pub stream: Owned,
    pub gpu: Gpu,
}

impl Bench {
    pub fn open(api: Api) -> Self {
        Self::on(api.open().unwrap()).unwrap()
    }

    pub fn on(gpu: Gpu) -> Result<Self> {
        let bench = Self {
            buffer: gpu.own(Kind::Buffer, gpu.allocate(BENCH_WORDS))?,
            program: gpu.program()?,
            stream: gpu.own(Kind::Stream, gpu.stream(false))?,
            gpu,
        };
        bench.fill(0).map(|()| bench)
    }

    pub fn fill(&self, word: u32) -> Result {
        (self.gpu).fill(self.stream.raw, self.buffer.raw, [0, BENCH_WORDS], word)
    }

    pub fn launch(&self, launch: Launch) -> Result {
        (self.gpu).launch(self.stream.raw, self.program.raw, self.buffer.raw, launch)
    }

    pub fn finish(&self) -> Result {
        self.gpu.finish(self.stream.raw)
    }

    pub fn read(&self) -> Result<[u32; BENCH_WORDS]> {
        let mut words = [0; BENCH_WORDS];
        self.gpu
            .read(self.stream.raw, self.buffer.raw, &mut words)?;
        Ok(words)
    }

    /// Holds the stream's later work back.
    pub fn pause(&self, time: Duration) {
        let sleep = Box::new(move || std::thread::sleep(time));
        self.gpu.call(self.stream.raw, sleep).unwrap();
    }

    pub fn assert_works(&self) {
        self.fill(5).unwrap();
        self.launch(Launch::affine(BENCH_WORDS, [3, 1])).unwrap();
        assert_eq!(self.read(), Ok([16; BENCH_WORDS]));
    }
}
