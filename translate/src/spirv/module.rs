//! Writes a SPIR-V module of one function, in terms of typed values and structured control flow.
//!
//! Methods take `&self` so that calls nest like the expressions that they build.

use rspirv::binary::Assemble;
use rspirv::dr::{self, Instruction, Operand};
use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel,
    FunctionControl, GlslStd450Op, LoopControl, MemoryModel, Op, SelectionControl, StorageClass,
    Word,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(super) enum Ty {
    Bool,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    /// A vector of two `F16`.
    HalfPair,
    /// A vector of `U32`.
    Words(u32),
}

impl Ty {
    pub fn bytes(self) -> u32 {
        match self {
            Ty::Bool | Ty::U8 => 1,
            Ty::U16 | Ty::F16 => 2,
            Ty::U32 | Ty::F32 | Ty::HalfPair => 4,
            Ty::U64 | Ty::F64 => 8,
            Ty::Words(count) => 4 * count,
        }
    }

    /// The integer type of a float's width.
    pub fn as_int(self) -> Ty {
        match self {
            Ty::F16 => Ty::U16,
            Ty::F32 | Ty::HalfPair => Ty::U32,
            Ty::F64 => Ty::U64,
            other => other,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(super) struct Val {
    pub id: Word,
    pub ty: Ty,
}

/// A pointer to a scalar or a vector.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pointer {
    pub id: Word,
    pub to: Ty,
    pub class: StorageClass,
}

/// A variable that holds an array, possibly as the only member of a block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Array {
    id: Word,
    element: Ty,
    class: StorageClass,
    in_block: bool,
}

pub(super) type Vals = SmallVec<[Val; 4]>;

const MAIN: Word = 1;
const GLSL: Word = 2;
const FIRST_LABEL: Word = 3;

#[derive(Default)]
pub(super) struct Module {
    loop_control: u32,
    address_bias: u64,
    last_id: Cell<Word>,
    label: Cell<Word>,
    open_constructs: Cell<u32>,
    sections: RefCell<dr::Module>,
    locals: RefCell<Vec<Word>>,
    code: RefCell<Vec<Word>>,
    interface: RefCell<Vec<Operand>>,
    types: RefCell<FxHashMap<Ty, Word>>,
    pointer_types: RefCell<FxHashMap<(StorageClass, Word), Word>>,
    constants: RefCell<FxHashMap<(Ty, u64), Word>>,
    constant_bits: RefCell<FxHashMap<Word, u64>>,
    built_ins: RefCell<FxHashMap<BuiltIn, Pointer>>,
}

impl Module {
    pub fn new(loop_control: LoopControl, address_bias: u64) -> Self {
        let module = Module {
            loop_control: loop_control.bits(),
            address_bias,
            last_id: Cell::new(FIRST_LABEL),
            label: Cell::new(FIRST_LABEL),
            ..Module::default()
        };
        for capability in [
            Capability::Shader,
            Capability::PhysicalStorageBufferAddresses,
            Capability::VulkanMemoryModel,
            Capability::VulkanMemoryModelDeviceScope,
        ] {
            module.require(capability);
        }
        module
    }

    pub fn require(&self, capability: Capability) {
        add_once(
            &mut self.sections.borrow_mut().capabilities,
            Op::Capability,
            vec![Operand::Capability(capability)],
        );
    }

    pub fn require_extension(&self, name: &str, capability: Capability) {
        add_once(
            &mut self.sections.borrow_mut().extensions,
            Op::Extension,
            vec![name.into()],
        );
        self.require(capability);
    }

    pub fn execution_mode(&self, mode: ExecutionMode, literals: &[u32]) {
        let mut operands = vec![Operand::IdRef(MAIN), Operand::ExecutionMode(mode)];
        operands.extend(
            literals
                .iter()
                .map(|&literal| Operand::LiteralBit32(literal)),
        );
        add_once(
            &mut self.sections.borrow_mut().execution_modes,
            Op::ExecutionMode,
            operands,
        );
    }

    pub fn decorate(&self, id: Word, decoration: Decoration, argument: Option<Operand>) {
        let operands = [Operand::IdRef(id), Operand::Decoration(decoration)]
            .into_iter()
            .chain(argument);
        self.sections
            .borrow_mut()
            .annotations
            .push(Instruction::new(
                Op::Decorate,
                None,
                None,
                operands.collect(),
            ));
    }

    /// The constant with these bits.
    pub fn constant(&self, ty: Ty, bits: u64) -> Val {
        let bits = bits & u64::MAX >> (64 - 8 * ty.bytes());
        let known = self.constants.borrow().get(&(ty, bits)).copied();
        let id = known.unwrap_or_else(|| {
            let (op, operands) = match ty {
                Ty::Bool if bits == 0 => (Op::ConstantFalse, vec![]),
                Ty::Bool => (Op::ConstantTrue, vec![]),
                Ty::U64 | Ty::F64 => (Op::Constant, vec![Operand::LiteralBit64(bits)]),
                _ => (Op::Constant, vec![Operand::LiteralBit32(bits as u32)]),
            };
            let id = self.declare(op, Some(self.type_id(ty)), operands);
            self.constants.borrow_mut().insert((ty, bits), id);
            self.constant_bits.borrow_mut().insert(id, bits);
            id
        });
        Val { id, ty }
    }

    /// The bits of `value`, if it is a constant.
    pub fn bits_of(&self, value: Val) -> Option<u64> {
        self.constant_bits.borrow().get(&value.id).copied()
    }

    /// Appends an instruction that has a result.
    pub fn instruction(&self, op: Op, ty: Ty, operands: Vec<Operand>) -> Val {
        Val {
            id: self.append(op, self.type_id(ty), operands),
            ty,
        }
    }

    /// Appends an instruction whose operands are all values.
    pub fn op(&self, op: Op, ty: Ty, args: &[Val]) -> Val {
        self.instruction(op, ty, ids(args).collect())
    }

    /// Appends a GLSL.std.450 instruction.
    pub fn glsl(&self, op: GlslStd450Op, ty: Ty, args: &[Val]) -> Val {
        let head = [
            Operand::IdRef(GLSL),
            Operand::LiteralExtInstInteger(op as u32),
        ];
        self.instruction(Op::ExtInst, ty, head.into_iter().chain(ids(args)).collect())
    }

    /// Appends an instruction that has no result.
    pub fn effect(&self, op: Op, operands: Vec<Operand>) {
        Instruction::new(op, None, None, operands).assemble_into(&mut self.code.borrow_mut());
    }

    pub fn built_in(&self, built_in: BuiltIn, ty: Ty) -> Val {
        let variable = *self
            .built_ins
            .borrow_mut()
            .entry(built_in)
            .or_insert_with(|| {
                let id = self.variable(StorageClass::Input, self.type_id(ty));
                self.decorate(id, Decoration::BuiltIn, Some(Operand::BuiltIn(built_in)));
                Pointer {
                    id,
                    to: ty,
                    class: StorageClass::Input,
                }
            });
        self.get(variable)
    }

    /// A new variable of the function.
    pub fn local(&self, ty: Ty) -> Pointer {
        Pointer {
            id: self.variable(StorageClass::Function, self.type_id(ty)),
            to: ty,
            class: StorageClass::Function,
        }
    }

    /// A new array whose layout is the driver's choice.
    pub fn array(&self, class: StorageClass, element: Ty, length: u32) -> Array {
        Array {
            id: self.variable(class, self.array_type(element, length)),
            element,
            class,
            in_block: false,
        }
    }

    /// A new array, packed from offset 0 of a block. Shared blocks all cover the same memory.
    pub fn block(&self, class: StorageClass, element: Ty, length: u32) -> Array {
        let array = self.array_type(element, length);
        self.decorate(array, Decoration::ArrayStride, Some(element.bytes().into()));
        let block = self.declare(Op::TypeStruct, None, vec![Operand::IdRef(array)]);
        self.decorate(block, Decoration::Block, None);
        let offset = vec![
            Operand::IdRef(block),
            0u32.into(),
            Operand::Decoration(Decoration::Offset),
            0u32.into(),
        ];
        self.sections
            .borrow_mut()
            .annotations
            .push(Instruction::new(Op::MemberDecorate, None, None, offset));
        let id = self.variable(class, block);
        if class == StorageClass::Workgroup {
            self.decorate(id, Decoration::Aliased, None);
        }
        Array {
            id,
            element,
            class,
            in_block: true,
        }
    }

    pub fn element(&self, array: Array, index: Val) -> Pointer {
        let mut operands = vec![Operand::IdRef(array.id)];
        operands.extend(array.in_block.then(|| Operand::IdRef(self.u32(0).id)));
        operands.push(Operand::IdRef(index.id));
        self.pointer(Op::AccessChain, array.class, array.element, operands)
    }

    /// The `to` at an address in global memory.
    pub fn at_address(&self, to: Ty, address: Val) -> Pointer {
        let address = match self.address_bias {
            0 => address,
            bias => self.add(address, bias),
        };
        self.pointer(
            Op::ConvertUToPtr,
            StorageClass::PhysicalStorageBuffer,
            to,
            vec![Operand::IdRef(address.id)],
        )
    }

    /// Reads memory that no other invocation writes.
    pub fn get(&self, from: Pointer) -> Val {
        self.instruction(Op::Load, from.to, vec![Operand::IdRef(from.id)])
    }

    /// Writes memory that no other invocation reads.
    pub fn set(&self, to: Pointer, value: Val) {
        self.effect(
            Op::Store,
            vec![Operand::IdRef(to.id), Operand::IdRef(value.id)],
        );
    }

    /// Whether the code being appended is inside a selection or a loop.
    pub fn is_conditional(&self) -> bool {
        self.open_constructs.get() > 0
    }

    /// Opens a selection on `cond`, at its first arm.
    pub fn begin_if(&self, cond: Val) -> Selection {
        self.open_constructs.update(|open| open + 1);
        let [then, otherwise, merge] = [(); 3].map(|()| self.id());
        self.effect(
            Op::SelectionMerge,
            vec![
                Operand::IdRef(merge),
                Operand::SelectionControl(SelectionControl::NONE),
            ],
        );
        self.effect(
            Op::BranchConditional,
            [cond.id, then, otherwise].map(Operand::IdRef).into(),
        );
        self.begin_block(then);
        Selection {
            other: otherwise,
            merge,
        }
    }

    pub fn begin_else(&self, selection: Selection) -> Selection {
        let then_end = self.label.get();
        self.jump(selection.merge, selection.other);
        Selection {
            other: then_end,
            merge: selection.merge,
        }
    }

    /// Closes a selection, and merges the values that its arms give.
    pub fn end_if(&self, selection: Selection, then: &[Val], otherwise: &[Val]) -> Vals {
        self.open_constructs.update(|open| open - 1);
        let else_end = self.label.get();
        self.jump(selection.merge, selection.merge);
        let phi = |(a, b): (&Val, &Val)| {
            self.instruction(
                Op::Phi,
                a.ty,
                [a.id, selection.other, b.id, else_end]
                    .map(Operand::IdRef)
                    .into(),
            )
        };
        then.iter().zip(otherwise).map(phi).collect()
    }

    /// The values of whichever arm `cond` picks. Only that arm runs.
    pub fn branch(
        &self,
        cond: Val,
        then: impl FnOnce() -> Vals,
        otherwise: impl FnOnce() -> Vals,
    ) -> Vals {
        match self.bits_of(cond) {
            Some(0) => otherwise(),
            Some(_) => then(),
            None => {
                let selection = self.begin_if(cond);
                let then = then();
                let selection = self.begin_else(selection);
                self.end_if(selection, &then, &otherwise())
            }
        }
    }

    /// The values of `then`, which runs only if `cond` holds. Otherwise they are zero.
    pub fn when(&self, cond: Val, then: impl FnOnce() -> Vals) -> Vals {
        if self.bits_of(cond) == Some(1) {
            return then();
        }
        let selection = self.begin_if(cond);
        let then = then();
        let zeros: Vals = then
            .iter()
            .map(|value| self.constant(value.ty, 0))
            .collect();
        self.end_if(self.begin_else(selection), &then, &zeros)
    }

    /// Opens a loop whose body runs at least once.
    pub fn begin_loop(&self) -> Loop {
        self.open_constructs.update(|open| open + 1);
        let [header, body, latch, merge] = [(); 4].map(|()| self.id());
        self.jump(header, header);
        self.effect(
            Op::LoopMerge,
            vec![
                Operand::IdRef(merge),
                Operand::IdRef(latch),
                Operand::LiteralBit32(self.loop_control),
            ],
        );
        self.jump(body, body);
        Loop {
            header,
            latch,
            merge,
        }
    }

    pub fn end_loop(&self, open: Loop, again: Val) {
        self.open_constructs.update(|open| open - 1);
        self.effect(
            Op::BranchConditional,
            [again.id, open.latch, open.merge]
                .map(Operand::IdRef)
                .into(),
        );
        self.begin_block(open.latch);
        self.jump(open.header, open.merge);
    }

    /// Runs `body` until it gives false.
    pub fn repeat(&self, body: impl FnOnce() -> Val) {
        let open = self.begin_loop();
        self.end_loop(open, body());
    }

    pub fn finish(self) -> Vec<u32> {
        let void = self.declare(Op::TypeVoid, None, vec![]);
        let signature = self.declare(Op::TypeFunction, None, vec![Operand::IdRef(void)]);
        self.effect(Op::Return, vec![]);
        self.effect(Op::FunctionEnd, vec![]);

        let mut sections = self.sections.into_inner();
        let mut header = dr::ModuleHeader::new(self.last_id.get() + 1);
        header.set_version(1, 5);
        sections.header = Some(header);
        sections.ext_inst_imports.push(Instruction::new(
            Op::ExtInstImport,
            None,
            Some(GLSL),
            vec!["GLSL.std.450".into()],
        ));
        let model = vec![
            Operand::AddressingModel(AddressingModel::PhysicalStorageBuffer64),
            Operand::MemoryModel(MemoryModel::Vulkan),
        ];
        sections.memory_model = Some(Instruction::new(Op::MemoryModel, None, None, model));
        let mut entry = vec![
            Operand::ExecutionModel(ExecutionModel::GLCompute),
            Operand::IdRef(MAIN),
            "main".into(),
        ];
        entry.extend(self.interface.into_inner());
        sections
            .entry_points
            .push(Instruction::new(Op::EntryPoint, None, None, entry));

        let mut words = sections.assemble();
        let function = vec![
            Operand::FunctionControl(FunctionControl::NONE),
            Operand::IdRef(signature),
        ];
        Instruction::new(Op::Function, Some(void), Some(MAIN), function).assemble_into(&mut words);
        Instruction::new(Op::Label, None, Some(FIRST_LABEL), vec![]).assemble_into(&mut words);
        words.extend(self.locals.into_inner());
        words.extend(self.code.into_inner());
        words
    }

    pub fn next_id(&self) -> Word {
        self.last_id.get() + 1
    }

    fn id(&self) -> Word {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    fn declare(&self, op: Op, ty: Option<Word>, operands: Vec<Operand>) -> Word {
        let id = self.id();
        self.sections
            .borrow_mut()
            .types_global_values
            .push(Instruction::new(op, ty, Some(id), operands));
        id
    }

    fn append(&self, op: Op, ty: Word, operands: Vec<Operand>) -> Word {
        let id = self.id();
        Instruction::new(op, Some(ty), Some(id), operands)
            .assemble_into(&mut self.code.borrow_mut());
        id
    }

    fn type_id(&self, ty: Ty) -> Word {
        if let Some(&id) = self.types.borrow().get(&ty) {
            return id;
        }
        match ty {
            Ty::U8 => self.require(Capability::Int8),
            Ty::U16 => self.require(Capability::Int16),
            Ty::F16 => self.require(Capability::Float16),
            Ty::U64 => self.require(Capability::Int64),
            Ty::F64 => self.require(Capability::Float64),
            _ => {}
        }
        let bits = Operand::LiteralBit32(8 * ty.bytes());
        let vector = |element, count: u32| {
            let operands = vec![Operand::IdRef(self.type_id(element)), count.into()];
            self.declare(Op::TypeVector, None, operands)
        };
        let id = match ty {
            Ty::Bool => self.declare(Op::TypeBool, None, vec![]),
            Ty::F16 | Ty::F32 | Ty::F64 => self.declare(Op::TypeFloat, None, vec![bits]),
            Ty::HalfPair => vector(Ty::F16, 2),
            Ty::Words(count) => vector(Ty::U32, count),
            _ => self.declare(Op::TypeInt, None, vec![bits, 0u32.into()]),
        };
        self.types.borrow_mut().insert(ty, id);
        id
    }

    fn array_type(&self, element: Ty, length: u32) -> Word {
        self.declare(
            Op::TypeArray,
            None,
            [self.type_id(element), self.u32(length).id]
                .map(Operand::IdRef)
                .into(),
        )
    }

    fn pointer_type(&self, class: StorageClass, to: Word) -> Word {
        let declare = || {
            self.declare(
                Op::TypePointer,
                None,
                vec![Operand::StorageClass(class), Operand::IdRef(to)],
            )
        };
        *self
            .pointer_types
            .borrow_mut()
            .entry((class, to))
            .or_insert_with(declare)
    }

    fn pointer(&self, op: Op, class: StorageClass, to: Ty, operands: Vec<Operand>) -> Pointer {
        Pointer {
            id: self.append(op, self.pointer_type(class, self.type_id(to)), operands),
            to,
            class,
        }
    }

    fn variable(&self, class: StorageClass, ty: Word) -> Word {
        let (ty, operands) = (
            Some(self.pointer_type(class, ty)),
            vec![Operand::StorageClass(class)],
        );
        if class == StorageClass::Function {
            let id = self.id();
            Instruction::new(Op::Variable, ty, Some(id), operands)
                .assemble_into(&mut self.locals.borrow_mut());
            return id;
        }
        let id = self.declare(Op::Variable, ty, operands);
        self.interface.borrow_mut().push(Operand::IdRef(id));
        id
    }

    fn begin_block(&self, label: Word) {
        Instruction::new(Op::Label, None, Some(label), vec![])
            .assemble_into(&mut self.code.borrow_mut());
        self.label.set(label);
    }

    /// Ends the current block with a branch to `to`, and begins `next`.
    fn jump(&self, to: Word, next: Word) {
        self.effect(Op::Branch, vec![Operand::IdRef(to)]);
        self.begin_block(next);
    }
}

/// An open selection.
pub(super) struct Selection {
    /// In the first arm, the second's label; in the second, the first's last label.
    other: Word,
    merge: Word,
}

/// An open loop.
pub(super) struct Loop {
    header: Word,
    latch: Word,
    merge: Word,
}

pub(super) fn ids(values: &[Val]) -> impl Iterator<Item = Operand> + '_ {
    values.iter().map(|value| Operand::IdRef(value.id))
}

fn add_once(section: &mut Vec<Instruction>, op: Op, operands: Vec<Operand>) {
    if section
        .iter()
        .all(|instruction| instruction.operands != operands)
    {
        section.push(Instruction::new(op, None, None, operands));
    }
}
