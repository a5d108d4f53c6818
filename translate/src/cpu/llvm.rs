//! Writes textual LLVM IR, in the forms that LLVM 15 to 20 all read.

mod types;

use super::Host;
use rustc_hash::FxHashSet;
use std::fmt::{self, Display, Formatter, Write};
use std::rc::Rc;

pub(super) use types::{Element, F32, HALF, I1, I8, I32, I64, Operand, PTR, Ty};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) struct Label(u32);

impl Display for Label {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%b{}", self.0)
    }
}

/// A place in a function where instructions can be added later.
#[derive(Clone, Copy)]
pub(super) struct Mark(usize);

/// Writes a module, one function at a time.
#[derive(Default)]
pub(super) struct Writer {
    module: String,
    known_functions: FxHashSet<String>,
    body: Body,
    names: u32,
}

#[derive(Default)]
struct Body {
    pieces: Vec<String>,
    piece: usize,
    label: u32,
}

impl Writer {
    pub fn finish(self) -> String {
        self.module + "!0 = !{!\"branch_weights\", i32 2000, i32 1}\n!1 = !{i32 1}\n"
    }

    pub fn global(&mut self, text: &str) {
        self.module.extend([text, "\n"]);
    }

    /// Starts a function, setting aside the one in progress for [`Self::end_function`].
    pub fn begin_function(&mut self) -> Interrupted {
        let outer = std::mem::take(&mut self.body);
        self.body.pieces.push(String::new());
        let entry = self.label();
        self.begin(entry);
        self.mark();
        Interrupted(outer)
    }

    pub fn end_function(&mut self, head: &str, outer: Interrupted) {
        let body = std::mem::replace(&mut self.body, outer.0);
        // Unless told to align the stack, LLVM spills vectors across cache lines.
        self.module
            .extend(["define ", head, " nounwind alignstack(64) {\n"]);
        self.module.extend(body.pieces);
        self.module.push_str("}\n");
    }

    /// Calls the internal function `name`, which `define` writes if this is its first use.
    /// Its results are of one type. `attributes` are those of the call.
    pub fn call_helper(
        &mut self,
        name: &str,
        attributes: &str,
        args: &[&Operand],
        (ty, count): (Ty, usize),
        define: impl FnOnce(&mut Writer, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let result = format!("[{count} x {ty}]");
        // LLVM 19 can crash on passing a mask of one lane, so that goes as a scalar.
        let passed_as = |ty: Ty| if ty == I1.times(1) { I1 } else { ty };
        if self.known_functions.insert(name.to_owned()) {
            let outer = self.begin_function();
            let parameters: Vec<_> = (args.iter())
                .map(|arg| self.fresh(passed_as(arg.ty)))
                .collect();
            let received: Vec<_> = (parameters.iter().zip(args))
                .map(|(parameter, arg)| self.reinterpret(parameter, arg.ty))
                .collect();
            let mut all = Rc::from("poison");
            for (index, value) in define(self, &received).iter().enumerate() {
                all = self
                    .inst(
                        ty,
                        format_args!("insertvalue {result} {all}, {value}, {index}"),
                    )
                    .name;
            }
            self.line(format_args!("ret {result} {all}"));
            self.end_function(
                &format!("internal fastcc {result} @{name}({})", list(&parameters)),
                outer,
            );
        }
        let args: Vec<_> = (args.iter())
            .map(|arg| self.reinterpret(arg, passed_as(arg.ty)))
            .collect();
        let all = self
            .inst(
                ty,
                format_args!("call fastcc {result} @{name}({}) {attributes}", list(&args)),
            )
            .name;
        (0..count)
            .map(|index| self.inst(ty, format_args!("extractvalue {result} {all}, {index}")))
            .collect()
    }

    pub fn line(&mut self, text: fmt::Arguments<'_>) {
        // Writing to a string cannot fail.
        _ = writeln!(self.body.pieces[self.body.piece], "  {text}");
    }

    pub fn next_number(&self) -> u32 {
        self.names + 1
    }

    pub fn fresh(&mut self, ty: Ty) -> Operand {
        self.names += 1;
        ty.named(format!("%v{}", self.names))
    }

    pub fn inst(&mut self, ty: Ty, text: fmt::Arguments<'_>) -> Operand {
        let result = self.fresh(ty);
        self.line(format_args!("{} = {text}", result.name));
        result
    }

    pub fn mark(&mut self) -> Mark {
        let mark = Mark(self.body.piece);
        if self.body.piece + 1 == self.body.pieces.len() {
            self.body.pieces.push(String::new());
            self.body.piece += 1;
        }
        mark
    }

    /// Sends what follows to `mark`, and returns the mark that leads back.
    pub fn go_to(&mut self, mark: Mark) -> Mark {
        Mark(std::mem::replace(&mut self.body.piece, mark.0))
    }

    pub fn label(&mut self) -> Label {
        self.names += 1;
        Label(self.names)
    }

    pub fn current_label(&self) -> Label {
        Label(self.body.label)
    }

    pub fn begin(&mut self, label: Label) {
        self.body.label = label.0;
        _ = writeln!(self.body.pieces[self.body.piece], "b{}:", label.0);
    }

    pub fn jump(&mut self, to: Label) {
        self.line(format_args!("br label {to}"));
    }

    /// Ends the block with a jump to a new one, which it begins.
    pub fn fall_through(&mut self) -> Label {
        let label = self.label();
        self.jump(label);
        self.begin(label);
        label
    }

    pub fn branch(&mut self, cond: &Operand, then: Label, otherwise: Label) {
        self.line(format_args!("br {cond}, label {then}, label {otherwise}"));
    }

    pub fn branch_likely(&mut self, cond: &Operand, then: Label, otherwise: Label) {
        self.line(format_args!(
            "br {cond}, label {then}, label {otherwise}, !prof !0"
        ));
    }

    /// Goes on only if `cond` holds, else to `otherwise`.
    pub fn require(&mut self, cond: &Operand, otherwise: Label) {
        let next = self.label();
        self.branch(cond, next, otherwise);
        self.begin(next);
    }

    /// Defines `result`, made earlier by [`Self::fresh`], as a phi.
    pub fn define_phi(&mut self, result: &Operand, incoming: &[(Operand, Label)]) {
        let arms = incoming
            .iter()
            .map(|(value, from)| format!("[{}, {from}]", value.name));
        self.line(format_args!(
            "{} = phi {} {}",
            result.name,
            result.ty,
            list(arms)
        ));
    }

    /// A loop of `count` rounds, at least one. `round` takes its number, and what the last one gave.
    pub fn repeat(
        &mut self,
        count: usize,
        starts: Vec<Operand>,
        round: impl FnOnce(&mut Writer, &Operand, &[Operand]) -> Vec<Operand>,
    ) -> Vec<Operand> {
        if count == 1 {
            return round(self, &I64.constant(0), &starts);
        }
        let (entry, top, phis) = (self.current_label(), self.fall_through(), self.mark());
        let (index, values) = (
            self.fresh(I64),
            Vec::from_iter(starts.iter().map(|it| self.fresh(it.ty))),
        );
        let results = round(self, &index, &values);
        let next = self.immediate("add", &index, 1);
        let (goes_on, done) = (
            self.compare_to("icmp ne", &next, count as u64),
            self.label(),
        );
        self.branch(&goes_on, top, done);
        let (latch, back) = (self.current_label(), self.go_to(phis));
        self.define_phi(&index, &[(I64.constant(0), entry), (next, latch)]);
        for ((value, start), result) in values.iter().zip(starts).zip(&results) {
            self.define_phi(value, &[(start, entry), (result.clone(), latch)]);
        }
        self.go_to(back);
        self.begin(done);
        results
    }

    pub fn new_join(&mut self) -> Join {
        Join {
            label: self.label(),
            arms: Vec::new(),
        }
    }

    /// Ends the block by bringing `values` to `join`.
    pub fn arrive(&mut self, join: &mut Join, values: Vec<Operand>) {
        join.arms.push((values, self.current_label()));
        self.jump(join.label);
    }

    /// Begins the block of `join`, and gives the values of whichever arm led there.
    pub fn join(&mut self, join: Join) -> Vec<Operand> {
        self.begin(join.label);
        let first = &join.arms[0].0;
        let merge = |index: usize| {
            let result = self.fresh(first[index].ty);
            let incoming: Vec<_> = join
                .arms
                .iter()
                .map(|(values, from)| (values[index].clone(), *from))
                .collect();
            self.define_phi(&result, &incoming);
            result
        };
        (0..first.len()).map(merge).collect()
    }

    pub fn binary(&mut self, op: &str, a: &Operand, b: &Operand) -> Operand {
        self.inst(a.ty, format_args!("{op} {a}, {}", b.name))
    }

    /// A binary operation whose second operand is a constant.
    pub fn immediate(&mut self, op: &str, a: &Operand, bits: u64) -> Operand {
        match (op, bits) {
            ("add" | "shl" | "lshr", 0) => a.clone(),
            _ => self.binary(op, a, &a.ty.constant(bits)),
        }
    }

    pub fn not(&mut self, a: &Operand) -> Operand {
        self.immediate("xor", a, u64::MAX)
    }

    /// `test` is a whole predicate, such as `icmp eq`.
    pub fn compare(&mut self, test: &str, a: &Operand, b: &Operand) -> Operand {
        self.inst(a.ty.of(I1), format_args!("{test} {a}, {}", b.name))
    }

    pub fn compare_to(&mut self, test: &str, a: &Operand, bits: u64) -> Operand {
        self.compare(test, a, &a.ty.constant(bits))
    }

    pub fn select(&mut self, cond: &Operand, a: &Operand, b: &Operand) -> Operand {
        self.inst(a.ty, format_args!("select {cond}, {a}, {b}"))
    }

    /// Converts each lane to the element of `to`.
    pub fn cast(&mut self, op: &str, a: &Operand, to: Ty) -> Operand {
        let ty = a.ty.of(to);
        if ty == a.ty {
            a.clone()
        } else {
            self.inst(ty, format_args!("{op} {a} to {ty}"))
        }
    }

    /// Extends each lane with zeros, or truncates it.
    pub fn resize(&mut self, a: &Operand, to: Ty) -> Operand {
        self.cast(
            if to.bits() < a.ty.bits() {
                "trunc"
            } else {
                "zext"
            },
            a,
            to,
        )
    }

    pub fn reinterpret(&mut self, a: &Operand, ty: Ty) -> Operand {
        if a.ty == ty {
            return a.clone();
        }
        self.inst(ty, format_args!("bitcast {a} to {ty}"))
    }

    /// A vector of `i1` as one integer.
    pub fn mask_bits(&mut self, mask: &Operand) -> Operand {
        self.reinterpret(mask, Ty::int(mask.ty.count() as u32))
    }

    pub fn any(&mut self, mask: &Operand) -> Operand {
        let bits = self.mask_bits(mask);
        self.compare_to("icmp ne", &bits, 0)
    }

    pub fn all(&mut self, mask: &Operand) -> Operand {
        let bits = self.mask_bits(mask);
        self.compare_to("icmp eq", &bits, u64::MAX)
    }

    /// The lowest lane of `mask`, or 0 if it is empty.
    pub fn first_lane(&mut self, mask: &Operand) -> Operand {
        let bits = self.mask_bits(mask);
        let lane = self.intrinsic("cttz", &[&bits, &I1.constant(0)]);
        self.immediate("and", &lane, mask.ty.count() as u64 - 1)
    }

    pub fn extract(&mut self, vector: &Operand, lane: &Operand) -> Operand {
        self.inst(
            vector.ty.one(),
            format_args!("extractelement {vector}, {lane}"),
        )
    }

    pub fn insert(&mut self, vector: &Operand, element: &Operand, lane: &Operand) -> Operand {
        self.inst(
            vector.ty,
            format_args!("insertelement {vector}, {element}, {lane}"),
        )
    }

    pub fn splat(&mut self, scalar: &Operand, lanes: usize) -> Operand {
        let ty = scalar.ty.times(lanes);
        let first = self.insert(&ty.named("poison"), scalar, &I32.constant(0));
        self.inst(
            ty,
            format_args!("shufflevector {first}, {ty} poison, <{lanes} x i32> zeroinitializer"),
        )
    }

    /// Picks lanes of `a` by index. Indices past its end give zero.
    pub fn pick(&mut self, a: &Operand, lanes: impl IntoIterator<Item = usize>) -> Operand {
        let lanes: Vec<_> = lanes
            .into_iter()
            .map(|lane| lane.min(a.ty.count()))
            .collect();
        if lanes.iter().copied().eq(0..a.ty.count()) {
            return a.clone();
        }
        let count = a.ty.count();
        if a.ty != I1.times(count) || !lanes.contains(&count) {
            return self.shuffle(a, &a.ty.constant(0), &lanes);
        }
        // LLVM 22 can turn a mask's shuffle with zeros into a `kshiftr` of a wider register, which
        // shifts in other lanes. So the zeros are put in afterwards.
        let loose = self.shuffle(a, &a.ty.named("poison"), &lanes);
        let frozen = self.inst(loose.ty, format_args!("freeze {loose}"));
        let kept = lanes.iter().map(|&lane| u64::from(lane < count));
        self.binary("and", &frozen, &loose.ty.constants(kept))
    }

    fn shuffle(&mut self, a: &Operand, b: &Operand, lanes: &[usize]) -> Operand {
        let indices = I32
            .times(lanes.len())
            .constants(lanes.iter().map(|&lane| lane as u64));
        self.inst(
            a.ty.times(lanes.len()),
            format_args!("shufflevector {a}, {b}, {indices}"),
        )
    }

    /// Splits `a` into `count` vectors, a power of two, whose elements it holds in turn. Halving again
    /// and again takes far fewer shuffles than picking each vector from the whole.
    pub fn deinterleave(&mut self, a: &Operand, count: usize, host: Host) -> Vec<Operand> {
        if count == 1 {
            return vec![a.clone()];
        }
        let halves = [0, 1].map(|first| {
            let half = self.pick(a, (first..a.ty.count()).step_by(2));
            let half = if count > 2 {
                self.opaque(&half, host)
            } else {
                half
            };
            self.deinterleave(&half, count / 2, host)
        });
        (0..count)
            .map(|index| halves[index % 2][index / 2].clone())
            .collect()
    }

    /// `a`, hidden from LLVM so that it does not merge the shuffles on either side.
    fn opaque(&mut self, a: &Operand, host: Host) -> Operand {
        let register = 32 * host.lanes() / a.ty.bits() as usize;
        if host == Host::Portable || a.ty.count() < register {
            return a.clone();
        }
        let hide = |start: usize| {
            let part = self.pick(a, start..start + register);
            self.inst(
                part.ty,
                format_args!("call {} asm \"\", \"=v,0\"({part}) readnone", part.ty),
            )
        };
        let parts: Vec<_> = (0..a.ty.count()).step_by(register).map(hide).collect();
        self.concat(&parts)
    }

    /// Applies an instruction that takes `width` lanes to scalars, or to vectors of any one length.
    pub fn by_registers<const N: usize>(
        &mut self,
        operands: [&Operand; N],
        width: usize,
        mut operate: impl FnMut(&mut Writer, [Operand; N]) -> Operand,
    ) -> Operand {
        let Some(lanes) = operands[0].ty.lanes else {
            let vectors = operands.map(|it| self.splat(it, width));
            let result = operate(self, vectors);
            return self.extract(&result, &I32.constant(0));
        };
        let register = |start: usize| {
            let parts = operands.map(|it| self.pick(it, start..start + width));
            operate(self, parts)
        };
        let registers = Vec::from_iter((0..lanes).step_by(width).map(register));
        let result = self.concat(&registers);
        self.pick(&result, 0..lanes)
    }

    /// Joins vectors of one type. Zeros pad their number to a power of two.
    pub fn concat(&mut self, vectors: &[Operand]) -> Operand {
        if let [only] = vectors {
            return only.clone();
        }
        let (low, high) = vectors.split_at(vectors.len().next_power_of_two() / 2);
        let (low, high) = (self.concat(low), self.concat(high));
        let high = self.pick(&high, 0..low.ty.count());
        self.shuffle(&low, &high, &(0..2 * low.ty.count()).collect::<Vec<_>>())
    }

    /// Calls `llvm.NAME`, which is overloaded on its first operand's type, and returns that type.
    pub fn intrinsic(&mut self, name: &str, args: &[&Operand]) -> Operand {
        self.call(
            args[0].ty,
            &format!("llvm.{name}.{}", args[0].ty.suffix()),
            args,
        )
    }

    pub fn call(&mut self, ty: Ty, name: &str, args: &[&Operand]) -> Operand {
        self.declare(&ty, name, args);
        self.inst(ty, format_args!("call {ty} @{name}({})", list(args)))
    }

    pub fn call_void(&mut self, name: &str, args: &[&Operand]) {
        self.declare(&"void", name, args);
        self.line(format_args!("call void @{name}({})", list(args)));
    }

    fn declare(&mut self, result: &dyn Display, name: &str, args: &[&Operand]) {
        if self.known_functions.insert(name.to_owned()) {
            self.global(&format!(
                "declare {result} @{name}({})",
                list(args.iter().map(|arg| arg.ty))
            ));
        }
    }

    /// Adds a number of bytes, or a vector of them, to a pointer.
    pub fn offset(&mut self, pointer: &Operand, bytes: &Operand) -> Operand {
        let ty = if bytes.ty.lanes.is_some() {
            bytes.ty.of(PTR)
        } else {
            pointer.ty
        };
        self.inst(ty, format_args!("getelementptr i8, {pointer}, {bytes}"))
    }

    pub fn offset_by(&mut self, pointer: &Operand, bytes: i64) -> Operand {
        if bytes == 0 {
            pointer.clone()
        } else {
            self.offset(pointer, &I64.constant(bytes as u64))
        }
    }

    pub fn load(&mut self, ty: Ty, pointer: &Operand) -> Operand {
        self.inst(ty, format_args!("load {ty}, {pointer}, align 1"))
    }

    pub fn store(&mut self, value: &Operand, pointer: &Operand) {
        self.line(format_args!("store {value}, {pointer}, align 1"));
    }

    /// A load that LLVM does not replace by a value that it would have to keep meanwhile.
    pub fn load_in_place(&mut self, ty: Ty, pointer: &Operand) -> Operand {
        self.inst(ty, format_args!("load volatile {ty}, {pointer}, align 1"))
    }

    pub fn store_in_place(&mut self, value: &Operand, pointer: &Operand) {
        self.line(format_args!("store volatile {value}, {pointer}, align 1"));
    }

    /// Asks for a line to be brought to the cache of this level.
    pub fn prefetch(&mut self, pointer: &Operand, level: u64) {
        let [read, locality, data] = [0, 4 - level, 1].map(|flag| I32.constant(flag));
        self.call_void("llvm.prefetch.p0", &[pointer, &read, &locality, &data]);
    }

    /// Stores a whole, aligned register past the caches.
    pub fn store_streaming(&mut self, value: &Operand, pointer: &Operand) {
        let bytes = value.ty.count() * value.ty.bits() as usize / 8;
        self.line(format_args!(
            "store {value}, {pointer}, align {bytes}, !nontemporal !1"
        ));
    }

    /// Stack memory, which goes in the function's first block.
    pub fn alloca(&mut self, ty: Ty) -> Operand {
        let back = self.go_to(Mark(0));
        let memory = self.inst(PTR, format_args!("alloca {ty}"));
        self.go_to(back);
        memory
    }
}

/// A function whose writing waits for that of another.
pub(super) struct Interrupted(Body);

/// Where the arms of a choice meet.
pub(super) struct Join {
    label: Label,
    arms: Vec<(Vec<Operand>, Label)>,
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
