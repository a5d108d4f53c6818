//! One report, as JSON and as text.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::debug_info::Location;
use crate::dispatch::Triple;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    OutOfBounds,
    UseAfterFree,
    UninitialisedRead,
    Race,
    DivergentBarrier,
    MissingWait,
    Leak,
    MissingWaveBarrier,
    DroppedBufferAccess,
}

impl Kind {
    pub const ALL: [Kind; 9] = [
        Kind::OutOfBounds,
        Kind::UseAfterFree,
        Kind::UninitialisedRead,
        Kind::Race,
        Kind::DivergentBarrier,
        Kind::MissingWait,
        Kind::Leak,
        Kind::MissingWaveBarrier,
        Kind::DroppedBufferAccess,
    ];

    /// As options and JSON spell it.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// As a report's first line has it.
    pub fn problem(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Kind::OutOfBounds => ("out-of-bounds", "out of bounds"),
            Kind::UseAfterFree => ("use-after-free", "use after free"),
            Kind::UninitialisedRead => ("uninitialised-read", "uninitialised memory"),
            Kind::Race => ("race", "race"),
            Kind::DivergentBarrier => ("divergent-barrier", "divergent barrier"),
            Kind::MissingWait => ("missing-wait", "missing wait"),
            Kind::Leak => ("leak", "leak"),
            Kind::MissingWaveBarrier => ("missing-wave-barrier", "missing wave barrier"),
            Kind::DroppedBufferAccess => ("dropped-buffer-access", "dropped buffer access"),
        }
    }

    /// Correct code has the others too.
    pub(crate) fn is_default(self) -> bool {
        !matches!(self, Kind::MissingWaveBarrier | Kind::DroppedBufferAccess)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    /// Some correct code compiles to the same instructions, so it does not fail a run.
    Warning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Memory {
    Global,
    Shared,
    Private,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Operation {
    Read,
    Write,
    Atomic,
    Barrier,
    /// Of a value that was read: to write it out, as an address, or to decide something.
    Use,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    /// Findings with one cause share a number.
    pub group: usize,
    #[serde(flatten)]
    pub location: Location,
    /// The calls that were inlined to put the code there, innermost first.
    pub(crate) inlined_at: Vec<Location>,
    pub kernel: Option<String>,
    pub(crate) block: Option<[u32; 3]>,
    pub(crate) thread: Option<[u32; 3]>,
    pub(crate) access: Option<Access>,
    pub(crate) allocation: Option<Allocation>,
    /// The register that was used too soon.
    pub(crate) register: Option<String>,
    pub(crate) related: Vec<Related>,
    pub(crate) leaked: Option<Leaked>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Access {
    pub operation: Operation,
    pub memory: Memory,
    /// An offset, in shared and private memory.
    pub address: i64,
    pub bytes: u32,
}

/// The memory that an access is in, or nearest to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Allocation {
    pub memory: Memory,
    pub address: u64,
    pub size: u64,
    /// From its start to the access.
    pub offset: i64,
    /// The bytes between its end and the access or, if negative, the access and its start.
    pub distance: Option<i64>,
    /// The index of the kernel's argument that points into it.
    pub argument: Option<usize>,
    /// The name of that argument, or of a variable.
    pub name: Option<String>,
    /// Whether it is all of the shared or private memory, and not one array there.
    #[serde(skip)]
    pub is_whole: bool,
    pub allocated_at: Option<Location>,
    pub freed_at: Option<Location>,
}

/// The other side of a race or of a barrier, or the use that made a read matter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Related {
    pub operation: Operation,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    #[serde(flatten)]
    pub location: Location,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Leaked {
    pub allocations: u64,
    pub bytes: u64,
}

impl Leaked {
    pub fn add(&mut self, leak: &Finding) {
        self.allocations += 1;
        self.bytes += leak.allocation.as_ref().map_or(0, |it| it.size);
    }
}

/// What makes two findings the same.
pub(crate) type Place = (Kind, Severity, Option<(Operation, Memory)>, Vec<Location>);

/// What findings share that one mistake is likely to explain.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Cause {
    /// With the memory, and the argument or variable that an overrun or a stale read is of.
    InKernel(
        Kind,
        Severity,
        String,
        Option<Memory>,
        Option<usize>,
        Option<String>,
    ),
    OnHost(Place),
}

impl Finding {
    pub(crate) fn new(kind: Kind, location: Location) -> Finding {
        Finding {
            kind,
            severity: Severity::Error,
            group: 0,
            location,
            inlined_at: Vec::new(),
            kernel: None,
            block: None,
            thread: None,
            access: None,
            allocation: None,
            register: None,
            related: Vec::new(),
            leaked: None,
        }
    }

    /// Unrolling and templates make many instructions of one place in the source.
    pub(crate) fn place(&self) -> Place {
        let access = self.access.as_ref().map(|it| (it.operation, it.memory));
        let frames = std::iter::once(&self.location).chain(&self.inlined_at);
        (
            self.kind,
            self.severity,
            access,
            frames.map(in_source).collect(),
        )
    }

    /// Whether the two are one race, seen from either side.
    pub(crate) fn mirrors(&self, other: &Finding) -> bool {
        let names = |one: &Finding, another: &Finding| {
            let side = one.related.iter().find(|it| it.operation != Operation::Use);
            one.kind == Kind::Race
                && side.is_some_and(|it| in_source(&it.location) == in_source(&another.location))
        };
        self.kernel == other.kernel && names(self, other) && names(other, self)
    }

    pub(crate) fn cause(&self) -> Cause {
        let Some(kernel) = self.kernel.clone() else {
            return Cause::OnHost(self.place());
        };
        let memory = self.access.as_ref().map(|it| it.memory);
        // One missing barrier or wait affects all the memory around it.
        let is_of_one_array = !matches!(
            self.kind,
            Kind::Race | Kind::MissingWait | Kind::MissingWaveBarrier
        );
        let array = self.allocation.as_ref().filter(|_| is_of_one_array);
        let (argument, name) = array.map_or((None, None), |it| (it.argument, it.name.clone()));
        Cause::InKernel(self.kind, self.severity, kernel, memory, argument, name)
    }

    /// What a suppression can match: the kernel, and the function and file of each frame.
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        let frames = std::iter::once(&self.location).chain(&self.inlined_at);
        let names = frames.flat_map(|frame| frame.file.iter().chain([&frame.function]));
        names.chain(&self.kernel)
    }

    /// The places of the other accesses that it involves.
    pub fn related_locations(&self) -> impl Iterator<Item = &Location> {
        self.related.iter().map(|related| &related.location)
    }

    fn write_headline(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.severity == Severity::Warning {
            write!(f, "warning: possible ")?;
        }
        write!(f, "{}", self.kind.problem())?;
        if let Some(register) = &self.register {
            write!(f, ": use of {register}")?;
        }
        if let Some(access) = &self.access {
            let (operation, bytes) = (access.operation.noun(), count(access.bytes.into(), "byte"));
            write!(f, ": {operation} of {bytes} in {} memory", access.memory)?;
        }
        if let Some(Leaked { allocations, bytes }) = self.leaked {
            let (bytes, allocations) = (count(bytes, "byte"), count(allocations, "allocation"));
            write!(f, ": {bytes} in {allocations} never freed")?;
        }
        writeln!(f)
    }

    fn write_related(&self, f: &mut Formatter<'_>, related: &Related) -> fmt::Result {
        let (thread, location) = (Triple(related.thread), &related.location);
        let noun = related.operation.noun();
        match (self.kind, related.operation) {
            (_, Operation::Use) => writeln!(f, "    the value is used at {location}"),
            (Kind::Race, _) if Some(related.block) != self.block => writeln!(
                f,
                "    nothing orders it with the {noun} by block {}, thread {thread} at {location}",
                Triple(related.block)
            ),
            (Kind::Race | Kind::MissingWaveBarrier, _) => writeln!(
                f,
                "    no barrier separates it from the {noun} by thread {thread} at {location}"
            ),
            (Kind::MissingWait, _) => writeln!(
                f,
                "    nothing has waited for the {noun} by thread {thread} at {location}"
            ),
            _ => writeln!(
                f,
                "    thread {thread} misses it, and goes on to the {noun} at {location}"
            ),
        }
    }
}

fn in_source(location: &Location) -> Location {
    match location.line {
        Some(_) => Location {
            function: String::new(),
            instruction: 0,
            ..location.clone()
        },
        None => location.clone(),
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_headline(f)?;
        let verb = if self.kind == Kind::Leak {
            "allocated "
        } else {
            ""
        };
        writeln!(f, "    {verb}at {}", self.location)?;
        for call in &self.inlined_at {
            writeln!(f, "    inlined at {call}")?;
        }
        if let (Some(kernel), Some(block), Some(thread)) = (&self.kernel, self.block, self.thread) {
            let (block, thread) = (Triple(block), Triple(thread));
            writeln!(f, "    in kernel {kernel}, block {block}, thread {thread}")?;
        }
        match (&self.access, &self.allocation) {
            (Some(_), Some(allocation)) => write!(f, "{allocation}")?,
            (Some(_), None) if self.kind == Kind::DroppedBufferAccess => {
                writeln!(f, "    it is outside the range of its buffer descriptor")?;
            }
            (Some(access), None) => writeln!(f, "    {:#x} is in no allocation", access.address)?,
            (None, _) => {}
        }
        (self.related.iter()).try_for_each(|related| self.write_related(f, related))
    }
}

impl Allocation {
    pub fn new(memory: Memory, address: u64, size: u64) -> Allocation {
        Allocation {
            memory,
            address,
            size,
            offset: 0,
            distance: None,
            argument: None,
            name: None,
            is_whole: false,
            allocated_at: None,
            freed_at: None,
        }
    }

    /// `range`, as seen from an access at `address`.
    pub fn around(memory: Memory, range: Range<u64>, address: u64) -> Allocation {
        let size = range.end - range.start;
        let offset = address.wrapping_sub(range.start) as i64;
        let past = offset.checked_sub_unsigned(size).filter(|&past| past >= 0);
        Allocation {
            offset,
            distance: past.or((offset < 0).then_some(offset)),
            ..Allocation::new(memory, range.start, size)
        }
    }
}

impl Display for Allocation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (bytes, relation) = match self.distance {
            Some(distance @ 0..) => (distance, "past the end of"),
            Some(distance) => (distance, "before the start of"),
            None => (self.offset, "into"),
        };
        let (size, address) = (self.size, self.address);
        write!(f, "    {} {relation} ", count(bytes.unsigned_abs(), "byte"))?;
        match (self.memory, self.argument, &self.name) {
            (_, None, Some(name)) => write!(f, "the {size}-byte variable `{name}`")?,
            (Memory::Global, ..) => write!(f, "the {size}-byte allocation at {address:#x}")?,
            _ if !self.is_whole => write!(f, "the {size}-byte array at offset {address}")?,
            (Memory::Shared, ..) => write!(f, "the block's {size} bytes of shared memory")?,
            (Memory::Private, ..) => write!(f, "the thread's {size} bytes of private memory")?,
        }
        match (self.argument, &self.name) {
            (Some(index), Some(name)) => writeln!(f, " (argument {index}, `{name}`)")?,
            (Some(index), None) => writeln!(f, " (argument {index})")?,
            (None, _) => writeln!(f)?,
        }
        for (verb, place) in [("allocated", &self.allocated_at), ("freed", &self.freed_at)] {
            if let Some(place) = place {
                writeln!(f, "    {verb} at {place}")?;
            }
        }
        Ok(())
    }
}

impl Display for Memory {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Memory::Global => "global",
            Memory::Shared => "shared",
            Memory::Private => "private",
        })
    }
}

impl Operation {
    fn noun(self) -> &'static str {
        match self {
            Operation::Read => "read",
            Operation::Write => "write",
            Operation::Atomic => "atomic update",
            Operation::Barrier => "barrier",
            Operation::Use => "use",
        }
    }
}

pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
