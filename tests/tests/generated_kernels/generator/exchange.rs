//! Wave-synchronous code: the lanes of a wave exchange data through memory.
//!
//! No two waves touch one word, and lanes that store to one word in one step store the same value.
//! So lockstep alone decides the result.

use fastrand::Rng;

use super::lockstep::{self, Workgroup, pick, with_constants};
use super::{Kernel, Kind, Launch, Pointer, Variant};

/// Every index into a wave's own region is less than this.
const MAX_INDEX: u32 = 320;
/// The words before a region's first element, for negative indices.
const MARGIN: u32 = 16;
const GLOBAL_REGION_WORDS: u32 = 4 * MAX_INDEX + 8 * MARGIN;
const SHARED_REGION_WORDS: u32 = MAX_INDEX + 2 * MARGIN;
const MAX_WAVES_PER_GROUP: u32 = 4;
const MAX_DEPTH: usize = 2;

/// How the waves keep out of each other's way.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// The grid is one wave.
    OneWave,
    /// Each workgroup is one wave, with a region of its own.
    RegionPerGroup,
    RegionPerWave,
    /// One array, indexed by the thread's id in the grid. Indices stay within the wave's part.
    Dense,
}

/// An element's index, in terms of `$`, which is consecutive in the lanes of a wave.
#[derive(Clone)]
struct Index {
    text: String,
    /// No two lanes have the same.
    is_unique: bool,
}

/// These keep to the same aligned run of `WAVE` elements as `$`.
const PERMUTATIONS: &[&str] = &[
    "$ ^ 1",
    "$ ^ @k",
    "$ ^ (WAVE / 2)",
    "$ ^ (WAVE - 1)",
    "$ ^ n",
    "$ / WAVE * WAVE + ($ + @k) % WAVE",
    "$ / WAVE * WAVE + ($ * 5 + @k) % WAVE",
];
const BROADCASTS: &[&str] = &["$ & ~@ku", "$ | @k", "$ / WAVE * WAVE + @k"];
/// These leave it, and so need a region.
const NEIGHBOURS: &[&str] = &[
    "$ + 1",
    "$ + 1",
    "$ - @j",
    "$ + @k",
    "$ + n",
    "$ + WAVE / 2",
    "2 * $",
    "2 * $ + 1",
    "($ + 1) % WAVE",
];
/// Addresses that vary by lane, but that several lanes share.
const LOOKALIKES: &[&str] = &[
    "$ / 2",
    "$ >> @j",
    "$ & @k",
    "$ & 15",
    "$ % 24",
    "$ % n",
    "$ * (n - N)",
    "(u8)($ * 16) / 16",
    "($ << 28) >> 26",
    "$ * $ % 64",
    "min_s($, @k)",
    "$ + ($ & 1)",
    "in[id] % 64",
];
const UNIFORM: &[&str] = &["0", "@k", "n"];
/// The same, where a wave spans several rows of its workgroup.
const ROWS_AND_COLUMNS: &[&str] = &["x", "x", "y", "x + y", "y * 4 + x", "y * (width - 1) + x"];

const CONDITIONS: &[&str] = &[
    "lane < @k",
    "lane >= @k",
    "lane == @k",
    "lane == 0",
    "t & 1",
    "t >> @j & 1",
    "in[id] & 1",
    "me.v0 & 4",
    "n > @j",
];

/// A type that is loaded and stored, and how many bytes apart consecutive indices put it.
#[derive(Clone, Copy)]
struct Element {
    name: &'static str,
    bytes: u32,
    stride: u32,
}

/// An expression for a pointer, and its address space.
#[derive(Clone)]
struct Array {
    pointer: String,
    space: &'static str,
    differs_by_lane: bool,
    /// The index of all its accesses, if they have but one.
    index: Option<Index>,
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

struct Generator<'a> {
    rng: &'a mut Rng,
    kind: Kind,
    layout: Layout,
    is_2d: bool,
    /// The lane's own index.
    home: &'static str,
    /// The index that each enclosing loop moves.
    cursors: Vec<String>,
    arrays: Vec<Array>,
    next_array: usize,
    /// The element of all accesses, if they have but one.
    element: Option<Element>,
    /// How many more branches and loops there may be.
    compounds: u32,
}

pub fn kernel(name: &str, rng: &mut Rng, variant: Variant, kind: Kind) -> Kernel {
    use Layout::*;
    let layouts = [OneWave, RegionPerGroup, RegionPerWave, Dense];
    let is_shared = kind == Kind::SharedExchange;
    let layout = pick(rng, &layouts[..layouts.len() - usize::from(is_shared)]);
    let (workgroup, groups, regions, homes): (_, _, _, &[_]) = match layout {
        OneWave => (Workgroup::OneWave, 1, 1, &["id", "id", "t"]),
        RegionPerGroup => (Workgroup::OneWave, 3, 3, &["t", "t", "t", "HARDWARE_LANE"]),
        RegionPerWave => (
            Workgroup::SeveralWaves,
            2,
            2 * MAX_WAVES_PER_GROUP,
            &["lane", "lane", "HARDWARE_LANE"],
        ),
        Dense => (Workgroup::WholeWaves, 2, 2, &["id"]),
    };
    let launch = Launch {
        scratch_words: regions * GLOBAL_REGION_WORDS,
        ..Launch::new(workgroup.shape(rng, variant.wave_size), groups)
    };
    let mut generator = Generator {
        kind,
        layout,
        is_2d: launch.shape[1] > 1,
        home: pick(rng, homes),
        cursors: Vec::new(),
        arrays: Vec::new(),
        next_array: rng.usize(..3),
        element: None,
        compounds: pick(rng, &[0, 0, 0, 1, 1, 1, 1, 2, 3]),
        rng,
    };
    let body = generator.body();
    let launches = generator.launches(&launch);
    lockstep::kernel(name, rng, variant.wave_size, &body, launches)
}

impl Generator<'_> {
    fn body(&mut self) -> String {
        use Access::*;
        if self.layout == Layout::Dense || self.rng.u32(0..4) > 0 {
            self.element = Some(self.any_element());
        }
        let pairs = [[Write, Read], [Read, Write], [Write, Write]];
        let mut accesses = pick(self.rng, &pairs).to_vec();
        for _ in 0..pick(self.rng, &[0, 0, 0, 0, 1, 1, 2, 4]) {
            accesses.push(pick(self.rng, &[Read, Write]));
        }
        let (begin, end) = match self.kind {
            Kind::SharedExchange => self.declare_shared(),
            _ => (self.declare_global(), String::new()),
        };
        self.fix_indices();
        begin + &self.block(&accesses) + &end
    }

    /// Gives the statements that go before and after the accesses.
    fn declare_shared(&mut self) -> (String, String) {
        let words = SHARED_REGION_WORDS;
        let (waves, base) = match self.layout {
            Layout::RegionPerWave => (MAX_WAVES_PER_GROUP, format!("t / WAVE * {words}")),
            _ => (1, "0".to_owned()),
        };
        self.arrays.push(Array {
            pointer: format!("tile + {MARGIN} + {base}"),
            space: "LOCAL",
            differs_by_lane: false,
            index: None,
        });
        (
            format!("BEGIN_SHARED({waves}, {base}, {words})\n"),
            format!("END_SHARED({base}, {words})\n"),
        )
    }

    fn declare_global(&mut self) -> String {
        let region = match self.layout {
            Layout::RegionPerGroup => "group".to_owned(),
            Layout::RegionPerWave => format!("(group * {MAX_WAVES_PER_GROUP} + t / WAVE)"),
            Layout::OneWave | Layout::Dense => "0".to_owned(),
        };
        let is_aliasing = self.kind == Kind::Aliasing;
        let count = if is_aliasing {
            self.rng.usize(2..=3)
        } else {
            1
        };
        let mut loads = String::new();
        for (number, argument) in ["a", "b", "c"].into_iter().enumerate().take(count) {
            let loaded = format!("me.pointers[{number}]");
            let (space, source, differs_by_lane) = match self.rng.u32(0..16) {
                0 | 1 if is_aliasing => ("GLOBAL", format!("table[{number}]"), false),
                2 | 3 if is_aliasing => ("FLAT", format!("table[{number}]"), false),
                4 if is_aliasing => ("GLOBAL", "table[t % 3]".to_owned(), true),
                5 if is_aliasing => ("GLOBAL", format!("(u64)(n > 1 ? {argument} : out)"), false),
                6 if is_aliasing => ("GLOBAL", "(u64)(t & 1 ? a : b)".to_owned(), true),
                _ => ("GLOBAL", String::new(), false),
            };
            let pointer = if source.is_empty() {
                argument
            } else {
                loads += &format!("BEGIN_WITH({loaded} = {source})\n");
                &loaded
            };
            self.arrays.push(Array {
                pointer: format!("({space} u32 *){pointer} + {region} * {GLOBAL_REGION_WORDS}"),
                space,
                differs_by_lane,
                index: None,
            });
        }
        loads
    }

    /// In some kernels each array has one index, so that every access seems to be to the lane's own
    /// element. Whether it is depends on the index, the element's width, the loops and the launch.
    fn fix_indices(&mut self) {
        let is_aliasing = self.kind == Kind::Aliasing;
        if self.rng.u32(0..5) >= if is_aliasing { 4 } else { 2 } {
            return;
        }
        for array in 0..self.arrays.len() {
            let index = match (self.rng.u32(0..6), self.layout) {
                (0 | 1, _) => self.index_from(&["$"], true),
                (2 | 3, _) if is_aliasing => self.index_from(&["$"], true),
                _ if is_aliasing => self.any_index(),
                (_, Layout::Dense) => self.index_from(&["$ / 2", "$ >> @j", "$ & ~@ku"], false),
                (2..=4, _) if self.is_2d => self.index_from(ROWS_AND_COLUMNS, false),
                _ => self.index_from(LOOKALIKES, false),
            };
            self.arrays[array].index = Some(index);
        }
    }

    /// A kernel with several pointers is launched with them apart and with them aliased, in either
    /// order, so that what was proved for one launch must not be used for the next.
    fn launches(&mut self, launch: &Launch) -> Vec<Launch> {
        let with = |pointers: [(usize, u32); 3]| Launch {
            pointers: pointers.map(|(allocation, offset)| Pointer {
                allocation,
                word: MARGIN + offset,
            }),
            ..launch.clone()
        };
        let mut launches = vec![with([(0, 0), (1, 0), (2, 0)])];
        if self.kind == Kind::Aliasing {
            launches.push(with([(0, 0); 3]));
            let offsets: &[u32] = match self.layout {
                Layout::Dense => &[0],
                _ => &[0, 0, 1, 1, 2, 4, 8, 16, 31, 64],
            };
            for allocations in [
                [0, 0, 0],
                pick(self.rng, &[[0, 0, 1], [0, 1, 0], [0, 1, 1]]),
            ] {
                launches.push(with(allocations.map(|it| (it, pick(self.rng, offsets)))));
            }
            self.rng.shuffle(&mut launches);
        }
        launches
    }

    fn block(&mut self, mut accesses: &[Access]) -> String {
        let mut text = String::new();
        while let Some(&access) = accesses.first() {
            if self.compounds == 0 || self.rng.u32(0..4) == 0 {
                text += &self.access(access);
                accesses = &accesses[1..];
                continue;
            }
            self.compounds -= 1;
            let (inner, rest) = accesses.split_at(self.rng.usize(1..=accesses.len()));
            accesses = rest;
            text += &if self.cursors.len() < MAX_DEPTH && self.rng.u32(0..5) < 3 {
                self.any_loop(inner)
            } else {
                format!(
                    "IF({}) {{\n{}}} SYNC\n",
                    self.condition(),
                    self.block(inner)
                )
            };
        }
        text
    }

    fn condition(&mut self) -> String {
        if !self.cursors.is_empty() && self.rng.u32(0..3) == 0 {
            let test = pick(self.rng, &["<", "==", ">"]);
            return format!("lane {test} me.round{}", self.cursors.len() - 1);
        }
        let pattern = pick(self.rng, CONDITIONS);
        with_constants(self.rng, pattern)
    }

    /// All the lanes that are still in a loop have the same `round`.
    fn any_loop(&mut self, accesses: &[Access]) -> String {
        let (home, depth) = (self.home, self.cursors.len());
        let (round, index) = (format!("me.round{depth}"), format!("me.index{depth}"));
        let is_dense = self.layout == Layout::Dense;
        let (header, cursor) = match self.rng.u32(0..5) {
            0 | 1 => {
                let rounds = pick(self.rng, &["n % 5", "n % 5", "3", "t % 4", "in[id] % 4"]);
                let cursor = match pick(self.rng, &[0, 1, 1, 8, 16, 32]) {
                    0 => home.to_owned(),
                    _ if is_dense => format!("({home} ^ {round} * 9)"),
                    step => format!("({home} + {round} * {step})"),
                };
                (
                    format!("{round} = 0, {round} < {rounds}, {round}++"),
                    cursor,
                )
            }
            2 | 3 => {
                let (steps, ends): (&[_], &[_]) = if is_dense {
                    (&["2 * threads"], &["300", "n * 30"])
                } else {
                    let steps = &["3", "8", "16", "n", "WAVE / 2", "WAVE", "width", "threads"];
                    (steps, &["n * 4", "n * 6", "100"])
                };
                let (step, end) = (pick(self.rng, steps), pick(self.rng, ends));
                let start = format!("({round} = 0, {index} = {home})");
                let next = format!("({round}++, {index} += {step})");
                (format!("{start}, {index} < {end}, {next}"), index)
            }
            _ => {
                let start = pick(self.rng, &["WAVE / 2", "n - 2"]);
                let operator = if is_dense || self.rng.bool() {
                    '^'
                } else {
                    '+'
                };
                let header = format!("{round} = {start}, {round} > 0, {round} /= 2");
                (header, format!("({home} {operator} {round})"))
            }
        };
        self.cursors.push(cursor);
        let mut body = self.block(accesses);
        if self.rng.u32(0..6) == 0 {
            body += &format!("BREAK_IF({})\n", self.condition());
        }
        self.cursors.pop();
        format!("FOR({header}) {{\n{body}}} SYNC\n")
    }

    fn access(&mut self, access: Access) -> String {
        self.next_array += 1;
        let array = self.arrays[self.next_array % self.arrays.len()].clone();
        let cursor = match self.cursors.last() {
            Some(cursor) if array.index.is_some() || self.rng.u32(0..3) > 0 => cursor.clone(),
            _ => self.home.to_owned(),
        };
        let mut guard = None;
        let index = match &array.index {
            Some(index) => index.clone(),
            // A neighbour is in the same wave, for the lanes that are not at its end.
            None if self.layout == Layout::Dense && self.rng.u32(0..4) == 0 => {
                let distance = pick(self.rng, &[1, 1, 2, 8, 16]);
                guard = Some(format!("{cursor} % WAVE < WAVE - {distance}"));
                self.index_from(&[&format!("$ + {distance}")], true)
            }
            None if self.rng.u32(0..5) < 2 => self.index_from(&["$"], true),
            None => self.any_index(),
        };
        let element = self.element.unwrap_or_else(|| self.any_element());
        let address = self.address(&array, element, &index.text.replace('$', &cursor));
        let is_exclusive =
            index.is_unique && element.bytes <= element.stride && !array.differs_by_lane;
        let statement = match access {
            Access::Read => format!("LOAD({}, {address})\n", element.name),
            Access::Write => self.write(element.name, &address, is_exclusive),
        };
        match guard {
            Some(guard) => format!("IF({guard}) {{\n{statement}}} SYNC\n"),
            None => statement,
        }
    }

    fn address(&mut self, array: &Array, element: Element, index: &str) -> String {
        let (Array { pointer, space, .. }, Element { name, bytes, .. }) = (array, element);
        let is_signed = index.contains('-') || self.rng.u32(0..3) == 0;
        let index = format!("{}({index})", if is_signed { "(int)" } else { "" });
        if bytes == element.stride {
            return format!("({space} {name} *)({pointer}) + {index}");
        }
        let part = self.rng.u32(..(element.stride / bytes).max(1));
        format!("({space} {name} *)({pointer} + {index}) + {part}")
    }

    /// `is_exclusive` if no two lanes' bytes overlap.
    fn write(&mut self, element: &str, address: &str, is_exclusive: bool) -> String {
        let mut uniform = format!("n + {}", self.rng.u32(1..100));
        for depth in 0..self.cursors.len() {
            uniform += &format!(" + me.round{depth}");
        }
        let own = pick(self.rng, &["me.v0", "me.v0", "me.v1"]);
        match self.rng.u32(0..8) {
            0 if element == "u32" && is_exclusive => {
                format!("MIX(ATOMIC(add, {address}, {own}))\n")
            }
            0 | 1 if element == "u32" => format!("STEP(ATOMIC(add, {address}, {own}))\n"),
            0..=5 if is_exclusive => format!("STORE({element}, {address}, {own} + {uniform})\n"),
            2 | 3 => format!("FILL({element}, {address}, {uniform})\n"),
            _ => format!("UPDATE({element}, {address}, {uniform})\n"),
        }
    }

    fn any_element(&mut self) -> Element {
        let others = [("u8", 1), ("u16", 2), ("u32x2", 8), ("u32x4", 16)];
        let (name, bytes) = match self.rng.bool() {
            true => ("u32", 4),
            false => pick(self.rng, &others),
        };
        let is_packed = match (self.kind, self.layout) {
            (Kind::SharedExchange, _) if bytes > 4 => false,
            (_, Layout::Dense) => true,
            _ => self.rng.bool(),
        };
        let stride = if is_packed { bytes } else { 4 };
        Element {
            name,
            bytes,
            stride,
        }
    }

    fn any_index(&mut self) -> Index {
        match self.rng.u32(0..12) {
            0..=2 => self.index_from(PERMUTATIONS, true),
            3 => self.index_from(BROADCASTS, false),
            _ if self.layout == Layout::Dense => self.index_from(PERMUTATIONS, true),
            4 | 5 => self.index_from(LOOKALIKES, false),
            6 | 7 => self.index_from(UNIFORM, false),
            8 if self.is_2d => self.index_from(ROWS_AND_COLUMNS, false),
            9 if self.is_2d => self.index_from(&["x * 8 + y"], true),
            _ => self.index_from(NEIGHBOURS, true),
        }
    }

    fn index_from(&mut self, patterns: &[&str], is_unique: bool) -> Index {
        let pattern = pick(self.rng, patterns);
        Index {
            text: with_constants(self.rng, pattern),
            is_unique,
        }
    }
}
