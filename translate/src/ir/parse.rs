//! Reads the text that `print` writes. A `;` starts a comment.

use std::str::FromStr;

use super::{
    Access, Approx, AtomicOp, Block, BlockData, Element, FenceKind, FloatCond, Function, HalfOp,
    Input, Inst, IntCond, KernelFacts, Op, Space, Terminator, Trap, Type, Value, Width,
};

/// Values keep their numbers, so these must be small enough to index.
const MAX_NUMBER: u32 = 1 << 22;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ParseError {
    line: usize,
    problem: String,
}

type Parsed<T = ()> = Result<T, String>;

/// The result refers to nothing outside itself, and can be given to [`super::verify`].
impl FromStr for Function {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lines: Vec<_> = (1..)
            .zip(text.trim_start_matches('\u{feff}').lines())
            .map(|(number, line)| (number, line.split(';').next().unwrap_or_default().trim()))
            .filter(|(_, line)| !line.is_empty())
            .collect();
        let at = |line: usize| move |problem| ParseError { line, problem };
        let (first, header) = lines.first().copied().unwrap_or((1, ""));
        let mut parser = Parser {
            function: read_header(header).map_err(at(first))?,
            is_defined: Vec::new(),
            open: None,
        };
        for &(number, line) in &lines[1..] {
            parser.declare(line).map_err(at(number))?;
        }
        for &(number, line) in &lines[1..] {
            parser.line(line).map_err(at(number))?;
        }
        if parser.open.is_some() || parser.function.blocks.is_empty() {
            let last = lines.last().map_or(first, |line| line.0);
            return Err(at(last)(
                "the text must end with a block's terminator".into(),
            ));
        }
        Ok(parser.function)
    }
}

fn read_header(line: &str) -> Parsed<Function> {
    let parts = line
        .strip_prefix("kernel ")
        .and_then(|rest| rest.strip_suffix(')')?.rsplit_once(" ("));
    let (name, items) = parts.ok_or("expected `kernel NAME (wave32)`")?;
    let mut function = Function {
        facts: KernelFacts {
            name: name.into(),
            wave_size: 32,
            ..KernelFacts::default()
        },
        insts: Vec::new(),
        blocks: Vec::new(),
        needs_other_lanes: true,
        exchanges_registers: true,
    };
    let facts = &mut function.facts;
    for item in list(items) {
        let axis = |name| pick(name, [0, 1, 2]);
        match Vec::from_iter(item.split(' '))[..] {
            ["wave32"] => facts.wave_size = 32,
            ["wave64"] => facts.wave_size = 64,
            ["independent"] => function.needs_other_lanes = false,
            ["no_exchanges"] => function.exchanges_registers = false,
            ["dynamic_stack"] => facts.dynamic_stack = true,
            ["shared_aperture"] => facts.knows_shared_aperture = true,
            ["private_aperture"] => facts.knows_private_aperture = true,
            ["flushes_singles"] => facts.flushes_singles = true,
            ["shared", bytes] => facts.shared_size = number(bytes)?,
            ["private", bytes] => facts.private_size = number(bytes)?,
            ["arguments", bytes] => facts.kernarg_size = number(bytes)?,
            ["group_size", at, offset] => {
                facts.hidden_group_size[axis(at)?] = Some(number(offset)?)
            }
            ["remainder", at, offset] => facts.hidden_remainder[axis(at)?] = Some(number(offset)?),
            _ => return Err(unknown(item)),
        }
    }
    Ok(function)
}

struct Parser {
    function: Function,
    is_defined: Vec<bool>,
    /// The block that has had its label and not yet its terminator.
    open: Option<Block>,
}

impl Parser {
    /// Makes room for what a line defines, since earlier lines may refer to it.
    fn declare(&mut self, line: &str) -> Parsed {
        let name = line.split_once(':').map_or("", |(name, _)| name);
        if let Ok(index) = numbered('b', name) {
            if index as usize != self.function.blocks.len() {
                return Err("blocks must be numbered in order, from b0".into());
            }
            self.function.blocks.push(BlockData {
                phis: Vec::new(),
                body: Vec::new(),
                terminator: Terminator::Return,
                preds: Default::default(),
            });
        } else if let Ok(index) = numbered('v', name) {
            while self.function.insts.len() <= index as usize {
                self.function.create(Op::Undef, Type::Void, &[], 0);
                self.is_defined.push(false);
            }
            if std::mem::replace(&mut self.is_defined[index as usize], true) {
                return Err(format!("{name} is defined twice"));
            }
        }
        Ok(())
    }

    fn line(&mut self, line: &str) -> Parsed {
        let Some(block) = self.open else {
            let (label, preds) = line.split_once(':').ok_or("expected a block's label")?;
            let block = self.block(label)?;
            let preds = list(preds.trim_start().trim_start_matches("from"));
            self.function[block].preds =
                preds.map(|pred| self.block(pred)).collect::<Parsed<_>>()?;
            self.open = Some(block);
            return Ok(());
        };
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        self.function[block].terminator = match (word, &Vec::from_iter(list(rest))[..]) {
            ("return", []) => Terminator::Return,
            ("trap", [code]) => Terminator::Trap(Trap::Requested(number(code)?)),
            ("stack_overflow", []) => Terminator::Trap(Trap::StackOverflow),
            ("unresolved_jump", [at]) => Terminator::Trap(Trap::UnresolvedJump(number(at)?)),
            ("halt", [at]) => Terminator::Trap(Trap::Halted(number(at)?)),
            ("jump", [to]) => Terminator::Jump(self.block(to)?),
            ("branch", [cond, then, otherwise]) => Terminator::Branch {
                cond: self.operand(cond)?,
                then: self.block(then)?,
                otherwise: self.block(otherwise)?,
            },
            _ => return self.instruction(block, line),
        };
        self.open = None;
        Ok(())
    }

    fn instruction(&mut self, block: Block, line: &str) -> Parsed {
        let (value, ty, text) = match line.split_once(" = ") {
            Some((result, text)) => {
                let (name, ty) = result.split_once(": ").ok_or("expected `vN: TYPE = …`")?;
                (self.value(name)?, read_type(ty)?, text)
            }
            None => (
                self.function.create(Op::Undef, Type::Void, &[], 0),
                Type::Void,
                line,
            ),
        };
        let end = text.rfind([')', '}']).map(|at| at + 1).or(text.find(' '));
        let (op, operands) = text.split_at(end.unwrap_or(text.len()));
        let op = read_op(op)?;
        let args = list(operands)
            .map(|operand| self.operand(operand))
            .collect::<Parsed<_>>()?;
        self.function[value] = Inst {
            op,
            ty,
            args,
            origin: 0,
        };
        let data = &mut self.function[block];
        if op == Op::Phi {
            &mut data.phis
        } else {
            &mut data.body
        }
        .push(value);
        Ok(())
    }

    fn block(&self, name: &str) -> Parsed<Block> {
        let block = Block(numbered('b', name)?);
        let exists = block.index() < self.function.blocks.len();
        exists
            .then_some(block)
            .ok_or_else(|| format!("{name} is not defined"))
    }

    fn value(&self, name: &str) -> Parsed<Value> {
        let value = Value(numbered('v', name)?);
        let exists = self.is_defined.get(value.index()) == Some(&true);
        exists
            .then_some(value)
            .ok_or_else(|| format!("{name} is not defined"))
    }

    /// A constant becomes an instruction of the entry block.
    fn operand(&mut self, text: &str) -> Parsed<Value> {
        let (ty, literal) = match text.split_once(':') {
            Some((ty, literal)) => (read_type(ty)?, literal),
            None if text.starts_with('v') => return self.value(text),
            None if matches!(text, "true" | "false") => (Type::Bool, text),
            None => (Type::I32, text),
        };
        let op = match (ty, literal) {
            (_, "undef") => Op::Undef,
            (Type::Bool, _) => Op::Const(pick(literal, [false, true])?.into()),
            (Type::F32, _) if let Ok(float) = literal.parse::<f32>() => {
                Op::Const(float.to_bits().into())
            }
            (Type::F64, _) if let Ok(float) = literal.parse::<f64>() => Op::Const(float.to_bits()),
            _ => Op::Const(number(literal)?),
        };
        let value = self.function.create(op, ty, &[], 0);
        self.function[Block::ENTRY].body.push(value);
        Ok(value)
    }
}

fn unknown(text: &str) -> String {
    format!("`{text}` is not understood here")
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

fn number<T: TryFrom<u64>>(text: &str) -> Parsed<T> {
    let parsed = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    parsed
        .ok()
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| unknown(text))
}

fn numbered(prefix: char, name: &str) -> Parsed<u32> {
    let index = name
        .strip_prefix(prefix)
        .and_then(|digits| digits.parse().ok());
    index
        .filter(|&index| index < MAX_NUMBER)
        .ok_or_else(|| unknown(name))
}

/// The one of `choices` that prints as `text`.
fn pick<T: std::fmt::Debug>(text: &str, choices: impl IntoIterator<Item = T>) -> Parsed<T> {
    let mut choices = choices.into_iter();
    choices
        .find(|choice| format!("{choice:?}") == text)
        .ok_or_else(|| unknown(text))
}

fn read_type(text: &str) -> Parsed<Type> {
    let scalars = [Type::I32, Type::Bool, Type::I64, Type::F32, Type::F64];
    pick(text, scalars.into_iter().chain((1..=32).map(Type::Words)))
}

fn read_space(text: &str) -> Parsed<Space> {
    pick(
        text,
        [Space::Global, Space::Shared, Space::Private, Space::Flat],
    )
}

fn read_access(text: &str) -> Parsed<Access> {
    let words = Vec::from_iter(text.split(' '));
    let &[space, bytes, "align", align, ref rest @ ..] = &words[..] else {
        return Err(unknown(text));
    };
    let mut widths = [Width::Byte, Width::Short]
        .into_iter()
        .chain((1..=16).map(Width::Words));
    let width = widths.find(|width| format!("{}B", width.bytes()) == bytes);
    Ok(Access {
        space: read_space(space)?,
        width: width
            .filter(|_| matches!(rest, [] | ["coherent"]))
            .ok_or_else(|| unknown(text))?,
        align: pick(align, [1, 2, 4, 8, 16])?,
        coherent: !rest.is_empty(),
    })
}

fn read_matrix(text: &str) -> Parsed<super::Matrix> {
    use super::MatrixForm::{Dense, Saturating, Scaled, Sparse};
    let &[layout, form, shape, rows, columns] = &Vec::from_iter(text.split(' '))[..] else {
        return Err(unknown(text));
    };
    let &[blocks, side, depth] = &Vec::from_iter(shape.split('x'))[..] else {
        return Err(unknown(shape));
    };
    Ok(super::Matrix {
        layout: pick(layout, super::Layout::ALL)?,
        side: number(side)?,
        depth: number(depth)?,
        blocks: number(blocks)?,
        rows: pick(rows, Element::ALL)?,
        columns: pick(columns, Element::ALL)?,
        form: pick(form, [Dense, Saturating, Sparse, Scaled])?,
    })
}

#[rustfmt::skip]
fn read_op(text: &str) -> Parsed<Op> {
    use {self::Approx as A, self::Input as I, AtomicOp as X, FloatCond as F, IntCond as C, Op::*};
    const HALF_OPS: [HalfOp; 4] = [HalfOp::Add, HalfOp::Sub, HalfOp::Mul, HalfOp::Fma];
    const ATOMIC_OPS: [AtomicOp; 16] = [
        X::Swap, X::CompareSwap, X::Add, X::Sub, X::And, X::Or, X::Xor, X::MinS, X::MinU, X::MaxS, X::MaxU,
        X::IncWrap, X::DecWrap, X::FAdd, X::FMin, X::FMax,
    ];
    let parts = text.strip_suffix(')').and_then(|text| text.split_once('('));
    let (name, detail) = parts.unwrap_or((text, ""));
    Ok(match name {
        "Argument" => Argument(number(detail)?),
        "Word" => Word(number(detail)?),
        "Probe" => Probe(number(detail)?),
        "Load" => Load(read_access(detail)?),
        "Store" => Store(read_access(detail)?),
        "BufferLoad" => BufferLoad(read_access(detail)?),
        "BufferStore" => BufferStore(read_access(detail)?),
        "BufferAtomic" => BufferAtomic(pick(detail, ATOMIC_OPS)?),
        "ICmp" => ICmp(pick(detail, [C::Eq, C::Ne, C::LtU, C::LeU, C::LtS, C::LeS])?),
        "FCmp" => FCmp(pick(detail, [F::Eq, F::Ne, F::Lt, F::Le, F::Unordered])?),
        "Approx" => Approx(pick(detail, [A::Rcp, A::Rsq, A::Sqrt, A::Exp2, A::Log2, A::SinTurns, A::CosTurns])?),
        "Half" => Half(pick(detail, HALF_OPS)?),
        "HalfPair" => HalfPair(pick(detail, HALF_OPS)?),
        "Fence" => Fence(pick(detail, [FenceKind::Acquire, FenceKind::AcquireWorkgroup, FenceKind::Release, FenceKind::Wave])?),
        "Input" => {
            let of_the_launch = [I::KernargAddress, I::DispatchAddress, I::QueueAddress, I::DispatchId, I::ImageBase, I::LinkTable, I::StatusAddress];
            let by_axis = (0..3).flat_map(|axis| [I::WorkgroupId(axis), I::LocalId(axis)]);
            Input(pick(detail, by_axis.chain(of_the_launch).chain([I::WaveId, I::LaneId, I::LaneLive]))?)
        }
        "Dot" => {
            let factors = detail.strip_suffix(", saturating");
            let (left, right) = factors.unwrap_or(detail).split_once(", ").unwrap_or_default();
            Dot(super::Dot { left: pick(left, Element::ALL)?, right: pick(right, Element::ALL)?, saturates: factors.is_some() })
        }
        "Widen" => Widen(pick(detail, Element::ALL)?),
        "Matrix" => Matrix(read_matrix(detail)?),
        "Atomic" => {
            let (space, op) = detail.split_once(", ").unwrap_or_default();
            Atomic(read_space(space)?, pick(op, ATOMIC_OPS)?)
        }
        _ => pick(text, [
            Phi, Select, Active, Exec, Add, Sub, Mul, MulHiU, MulHiS, And, Or, Xor, Not, Shl, ShrU, ShrS, MinS, MinU,
            MaxS, MaxU, PopCount, LeadingZeros, TrailingZeros, BitReverse, FAdd, FSub, FMul, FDiv, Fma, Sqrt, FNeg,
            FAbs, FMin, FMax, Floor, Ceil, Trunc, RoundEven, Ldexp, Flush, Bitcast, ZeroExtend, SignExtend, Lo, Hi,
            Pack, FloatCast, HalfToFloat, FloatToHalf, Ballot, LaneBit, Any, ReadLane, ReadFirstLane, Shuffle,
            WriteLane, Barrier, Sleep, Yield, Clock, AddCarry, CarryOut, SubBorrow, BorrowOut,
            Quiet, IsSignalling, Unlikely, BufferAddress, BufferContains,
            IntToFloat { signed: false }, IntToFloat { signed: true },
            FloatToInt { signed: false }, FloatToInt { signed: true },
        ])?,
    })
}
