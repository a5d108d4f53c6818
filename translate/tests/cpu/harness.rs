//! Builds small kernels in the IR, and runs them on the reference and on both of the CPU's tiers.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use ironstone_translate::cpu::abi::{self, Entry, Launch, Needs};
use ironstone_translate::cpu::bytecode::Interpreted;
use ironstone_translate::cpu::interpreter::{Interpreter, Memories, Outcome};
use ironstone_translate::cpu::{Host, Variant};
use ironstone_translate::interpret;
use ironstone_translate::ir::{
    self, Access, Builder, Function, Input, IntCond, KernelFacts, Op, Space, Terminator, Type,
    Value, Width,
};
use ironstone_translate::{Mode, translate_ir};
use memmap2::MmapMut;

pub const SHARED_BYTES: u32 = 8192;
pub const PRIVATE_BYTES: u32 = 64;

/// A kernel in the making. Its arguments are an input pointer, an output pointer and some words.
pub struct Kernel {
    pub ir: Builder,
    pub live: Value,
    pub input: Value,
    pub output: Value,
    /// The thread's index in its workgroup, and in the grid.
    pub local: Value,
    pub global: Value,
}

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub size: [u32; 3],
    pub workgroup: [u32; 3],
}

impl Grid {
    pub fn line(groups: u32, threads: u32) -> Grid {
        Grid {
            size: [groups * threads, 1, 1],
            workgroup: [threads, 1, 1],
        }
    }

    pub fn counts(self) -> [u32; 3] {
        std::array::from_fn(|axis| self.size[axis].div_ceil(self.workgroup[axis]))
    }

    /// With partial workgroups counted as whole.
    pub fn threads(self) -> u32 {
        self.counts().iter().chain(&self.workgroup).product()
    }
}

pub fn access(space: Space, width: Width) -> Access {
    Access {
        space,
        width,
        align: 1,
        coherent: false,
    }
}

impl Kernel {
    pub fn new(wave_size: u32, grid: Grid) -> Kernel {
        let facts = KernelFacts {
            wave_size,
            shared_size: SHARED_BYTES,
            private_size: PRIVATE_BYTES,
            kernarg_size: 64,
            ..KernelFacts::default()
        };
        let mut ir = Builder::new(facts);
        let live = ir.input(Input::LaneLive);
        let [input, output] = [0, 8].map(|offset| {
            let halves =
                [offset, offset + 4].map(|offset| ir.emit(Op::Argument(offset), Type::I32, &[]));
            ir.emit(Op::Pack, Type::I64, &halves)
        });
        let mut this = Kernel {
            ir,
            live,
            input,
            output,
            local: live,
            global: live,
        };
        this.local = this.flatten(Input::LocalId, grid.workgroup);
        let group = this.flatten(Input::WorkgroupId, grid.counts());
        let first = this.with(
            Op::Mul,
            group,
            grid.workgroup.iter().product::<u32>().into(),
        );
        this.global = this.op(Op::Add, &[first, this.local]);
        this
    }

    fn flatten(&mut self, id: fn(u8) -> Input, extents: [u32; 3]) -> Value {
        (0..3).rev().fold(self.word(0), |outer, axis| {
            let (outer, id) = (
                self.with(Op::Mul, outer, extents[usize::from(axis)].into()),
                self.ir.input(id(axis)),
            );
            self.op(Op::Add, &[outer, id])
        })
    }

    pub fn word(&mut self, bits: u32) -> Value {
        self.ir.constant(Type::I32, bits.into())
    }

    /// An operation whose result has the type of its last operand, or is a comparison.
    pub fn op(&mut self, op: Op, args: &[Value]) -> Value {
        let ty = match op {
            Op::ICmp(_) | Op::FCmp(_) => Type::Bool,
            Op::Shl | Op::ShrU | Op::ShrS => self.ir.ty(args[0]),
            _ => self.ir.ty(args[args.len() - 1]),
        };
        self.ir.emit(op, ty, args)
    }

    /// An operation whose second operand is a constant.
    pub fn with(&mut self, op: Op, a: Value, bits: u64) -> Value {
        let is_shift = matches!(op, Op::Shl | Op::ShrU | Op::ShrS);
        let b = self
            .ir
            .constant(if is_shift { Type::I32 } else { self.ir.ty(a) }, bits);
        self.op(op, &[a, b])
    }

    pub fn element(&mut self, array: Value, index: Value, bytes: u64) -> Value {
        let index = self.ir.emit(Op::SignExtend, Type::I64, &[index]);
        let offset = self.with(Op::Mul, index, bytes);
        self.op(Op::Add, &[array, offset])
    }

    /// The words of a load, zero in the lanes outside `mask`.
    pub fn load(&mut self, access: Access, mask: Value, address: Value) -> Vec<Value> {
        let loaded = self
            .ir
            .emit(Op::Load(access), access.width.ty(), &[mask, address]);
        let words = match access.width.ty() {
            Type::Words(count) => (0..count)
                .map(|index| self.ir.emit(Op::Word(index), Type::I32, &[loaded]))
                .collect(),
            _ => vec![loaded],
        };
        let zero = self.word(0);
        words
            .into_iter()
            .map(|word| self.op(Op::Select, &[mask, word, zero]))
            .collect()
    }

    pub fn store(&mut self, access: Access, mask: Value, address: Value, words: &[Value]) {
        self.ir.emit(
            Op::Store(access),
            Type::Void,
            &[&[mask, address], words].concat(),
        );
    }

    /// Stores a word at this index of the output.
    pub fn write(&mut self, index: Value, word: Value) {
        let address = self.element(self.output, index, 4);
        self.store(
            access(Space::Global, Width::Words(1)),
            self.live,
            address,
            &[word],
        );
    }

    pub fn barrier(&mut self) {
        self.ir.emit(Op::Barrier, Type::Void, &[]);
    }

    /// Runs `body` again for as long as the uniform condition that it gives is true.
    pub fn repeat(&mut self, body: impl FnOnce(&mut Kernel) -> Value) {
        let header = self.begin_loop();
        let cond = body(self);
        self.end_loop(header, cond);
    }

    pub fn begin_loop(&mut self) -> ir::Block {
        let header = self.ir.new_block();
        self.ir.terminate(Terminator::Jump(header));
        self.ir.switch_to(header);
        header
    }

    pub fn end_loop(&mut self, then: ir::Block, cond: Value) {
        let otherwise = self.ir.new_block();
        self.ir.terminate(Terminator::Branch {
            cond,
            then,
            otherwise,
        });
        self.ir.switch_to(otherwise);
    }

    /// Whether any live lane has `a` below `b`.
    pub fn any_below(&mut self, a: Value, b: Value) -> Value {
        let below = self.op(Op::ICmp(IntCond::LtU), &[a, b]);
        let below = self.op(Op::And, &[below, self.live]);
        self.op(Op::Any, &[below])
    }

    /// The function, and the workgroup size that it is for.
    pub fn finish(mut self, workgroup_size: Option<[u32; 3]>) -> Built {
        self.ir.terminate(Terminator::Return);
        let function = self.ir.finish();
        ir::verify(&function).unwrap();
        Built {
            function,
            workgroup_size,
            lanes: None,
        }
    }
}

/// The generator's own choice, and those widths below a register that it can choose.
pub const WIDTHS: [Option<usize>; 4] = [None, Some(1), Some(4), Some(8)];

pub struct Built {
    pub function: Function,
    pub lanes: Option<usize>,
    workgroup_size: Option<[u32; 3]>,
}

pub struct Data<'a> {
    pub grid: Grid,
    pub input: &'a [u32],
    pub arguments: &'a [u32],
    pub output_words: usize,
}

impl Data<'_> {
    fn kernarg(&self, input: u64, output: u64) -> Vec<u8> {
        let mut kernarg = [
            &input.to_le_bytes()[..],
            &output.to_le_bytes(),
            &bytes(self.arguments),
        ]
        .concat();
        kernarg.resize(64, 0);
        kernarg
    }
}

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The kinds of host whose code this processor can run.
pub fn hosts() -> Vec<Host> {
    [Host::Avx512Vnni, Host::Avx512, Host::Avx2, Host::Portable]
        .into_iter()
        .skip_while(|&host| host != Host::detect())
        .collect()
}

impl Built {
    pub fn interpret(&self, data: &Data) -> Vec<u32> {
        let mut memory = interpret::Memory::default();
        let input = memory.allocate(&bytes(data.input));
        let output = memory.allocate(&vec![0; 4 * data.output_words]);
        let dispatch = interpret::Dispatch {
            grid_size: data.grid.size,
            workgroup_size: data.grid.workgroup,
            kernarg_address: memory.allocate(&data.kernarg(input, output)),
            ..Default::default()
        };
        interpret::run(&self.function, &dispatch, &mut memory).unwrap();
        let output = memory.bytes(output, 4 * data.output_words).unwrap();
        output
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .collect()
    }

    pub fn run(&self, host: Host, data: &Data) -> Vec<u32> {
        self.try_run(host, data).unwrap()
    }

    /// The output, or the entry's status if the kernel traps. Both tiers must give the same.
    pub fn try_run(&self, host: Host, data: &Data) -> Result<Vec<u32>, u32> {
        let variant = Variant {
            workgroup_size: self.workgroup_size,
            lanes: self.lanes,
            ..Variant::default()
        };
        let compiled = self.run_compiled(host, &variant, data);
        let interpreted = self.run_bytecode(host, &variant, data);
        if let (Ok(compiled), Ok(interpreted)) = (&compiled, &interpreted) {
            let mut words = compiled.iter().zip(interpreted).enumerate();
            let difference = words.find(|(_, (a, b))| a != b);
            assert!(
                difference.is_none(),
                "the tiers differ on {host:?}: {difference:x?}"
            );
        }
        assert_eq!(compiled.as_ref().err(), interpreted.as_ref().err());
        compiled
    }

    fn run_bytecode(&self, host: Host, variant: &Variant, data: &Data) -> Result<Vec<u32>, u32> {
        let target = Interpreted(host);
        let artifact = translate_ir(self.function.clone(), &target, variant, Mode::Optimised);
        // SAFETY: the bytecode is the translator's, and the tests use only hosts that can run.
        let interpreter = unsafe { Interpreter::new(artifact.unwrap().code, host, None) };
        let run = |launch: &Launch, memories, groups: Range<u64>| {
            // SAFETY: as for compiled code.
            let run = |group| unsafe { interpreter.run(launch, memories, group, || false) };
            match groups.map(run).find(|&it| it != Outcome::Ended(0)) {
                Some(Outcome::Ended(status)) => status,
                Some(Outcome::Withdrawn) => panic!("nobody asked for a restart"),
                None => 0,
            }
        };
        data.launch(interpreter.bytecode().needs, run)
    }

    fn run_compiled(&self, host: Host, variant: &Variant, data: &Data) -> Result<Vec<u32>, u32> {
        let artifact = translate_ir(self.function.clone(), &host, variant, Mode::Optimised);
        let llvm_ir = artifact.unwrap().code;
        let passes_one_bit = |line: &&str| line.contains("fastcc") && line.contains("<1 x i1>");
        assert_eq!(llvm_ir.lines().find(passes_one_bit), None, "LLVM can crash");
        let processor = if host == Host::Avx2 {
            "haswell"
        } else {
            "native"
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            ironstone_compiler::compile_host_library(&llvm_ir, processor, "kernel").unwrap(),
        )
        .unwrap();

        // SAFETY: the library is the generator's, the memories are as large as it asks, and the
        // tests' kernels stay within their input and output.
        unsafe {
            let library = libloading::Library::new(file.path()).unwrap();
            let entry = *library.get::<Entry>(abi::ENTRY_SYMBOL.as_bytes()).unwrap();
            let needs = library.get::<*const Needs>(abi::NEEDS_SYMBOL.as_bytes());
            data.launch(**needs.unwrap(), |launch, it, Range { start, end }| {
                entry(launch, it.shared, it.private, it.frames, start, end)
            })
        }
    }
}

impl Data<'_> {
    /// Has `run` take the workgroups in two ranges.
    fn launch(
        &self,
        needs: Needs,
        run: impl Fn(&Launch, Memories, Range<u64>) -> u32,
    ) -> Result<Vec<u32>, u32> {
        extern "C" fn clock() -> u64 {
            0
        }
        extern "C" fn pause(_: &Launch) -> bool {
            false
        }
        let mut output = vec![0u32; self.output_words];
        let kernarg = self.kernarg(self.input.as_ptr() as u64, output.as_mut_ptr() as u64);
        let launch = Launch {
            kernarg: kernarg.as_ptr() as u64,
            packet: 0,
            queue: 0,
            dispatch_id: 0,
            image_base: 0,
            link_table: 0,
            status: 0,
            grid: self.grid.size,
            workgroup_size: self.grid.workgroup,
            workgroup_count: self.grid.counts(),
            shared_size: SHARED_BYTES,
            private_size: PRIVATE_BYTES,
            clock,
            pause,
            abandoned: AtomicBool::new(false),
        };
        let private_bytes = needs.private_lanes * (PRIVATE_BYTES + abi::PRIVATE_SLACK);
        let [mut shared, mut private, mut frames] = [
            2 * abi::SHARED_REACH,
            private_bytes as usize,
            needs.frame_bytes as usize,
        ]
        .map(|bytes| MmapMut::map_anon(bytes).unwrap());
        frames.fill(0xa5);
        let memories = Memories {
            shared: shared.as_mut_ptr().wrapping_add(abi::SHARED_REACH),
            private: private.as_mut_ptr(),
            frames: frames.as_mut_ptr(),
        };
        let groups = u64::from(self.grid.counts().iter().product::<u32>());
        let halves = [0..groups / 2, groups / 2..groups].into_iter();
        let mut statuses =
            (halves.filter(|it| !it.is_empty())).map(|it| run(&launch, memories, it));
        statuses.find(|&status| status != 0).map_or(Ok(output), Err)
    }
}
