//! Seeded random programs give the same results translated as they do compiled for the host.
//!
//! `IRONSTONE_TEST_SEEDS=100..200` runs other seeds. A program that fails is kept.

use crate::harness::{Random, TARGETS};
use crate::programs::mismatches;

const KERNELS_PER_SEED: usize = 4;
const INTEGERS: [&str; 9] = ["u32", "i32", "u32", "i32", "u64", "i64", "u16", "i16", "u8"];
const FLOATS: [&str; 3] = ["float", "float", "double"];
const VARIABLES: usize = 6;

struct Generator {
    random: Random,
    /// How many of the functions `f0`, `f1`, … are defined.
    functions: usize,
    loops: usize,
}

impl Generator {
    fn integer(&mut self, depth: usize) -> String {
        let ty = self.random.pick(&INTEGERS);
        if depth == 0 {
            return match self.random.below(8) {
                0 => format!("{ty}({}u)", self.random.edge()),
                1 => format!("t.uniform[{}]", self.random.below(60)),
                2 if self.loops > 0 => format!("n{}", self.random.below(self.loops)),
                3 => "s".to_owned(),
                _ => format!("i{}", self.random.below(VARIABLES)),
            };
        }
        let [a, b] = [depth - 1, self.random.below(depth)]
            .map(|depth| format!("{ty}({})", self.integer(depth)));
        match self.random.below(16) {
            0..6 => format!(
                "({a} {} {b})",
                self.random.pick(&["+", "+", "-", "*", "&", "|", "^"])
            ),
            6 => format!(
                "({a} {} ({b} & (8 * sizeof({ty}) - 1)))",
                self.random.pick(&["<<", ">>"])
            ),
            7 => format!(
                "({a} {} {})",
                self.random.pick(&["<<", ">>", "/", "%"]),
                1 + self.random.below(20)
            ),
            8 => format!(
                "({a} {} {ty}(({b} & 0x7fff7f) | 2))",
                self.random.pick(&["/", "%"])
            ),
            9 => format!("{}({a}, {b})", self.random.pick(&["min", "max"])),
            10 | 11 => format!("({} ? {a} : {b})", self.condition(depth - 1)),
            12 => format!(
                "{}[u32({a}) % 6]",
                self.random.pick(&["t.in", "t.uniform", "array"])
            ),
            13 => format!("truncated({})", self.float(depth - 1)),
            14 if self.functions > 0 => {
                format!("f{}(t, {a}, array)", self.random.below(self.functions))
            }
            _ => format!("({} + {a})", self.condition(depth - 1)),
        }
    }

    fn float(&mut self, depth: usize) -> String {
        let ty = self.random.pick(&FLOATS);
        if depth == 0 {
            return match self.random.below(4) {
                0 => format!("{ty}({})", self.random.pick(&["0.5", "-4", "1e-3", "3"])),
                _ => format!("x{}", self.random.below(2)),
            };
        }
        let [a, b] = [depth - 1, self.random.below(depth)]
            .map(|depth| format!("{ty}({})", self.float(depth)));
        match self.random.below(8) {
            0..4 => format!("({a} {} {b})", self.random.pick(&["+", "-", "*", "/"])),
            4 => format!(
                "__builtin_elementwise_{}({a})",
                self.random.pick(&["abs", "floor", "sqrt"])
            ),
            5 => format!("({} ? {a} : -{b})", self.condition(depth - 1)),
            6 => format!("__builtin_elementwise_fma({a}, {b}, {ty}(x0))"),
            _ => format!("{ty}({})", self.integer(depth - 1)),
        }
    }

    fn condition(&mut self, depth: usize) -> String {
        let order = self.random.pick(&["<", "<=", "!=", ">"]);
        match self.random.below(7) {
            0 if depth > 0 => {
                let [a, b] = [(); 2].map(|()| self.condition(depth - 1));
                format!("({a} {} !{b})", self.random.pick(&["&&", "||", "^"]))
            }
            1 => format!("({} {order} {})", self.float(depth), self.float(0)),
            2 => "flag".to_owned(),
            3 | 4 => format!("({} {order} {})", self.integer(depth), self.integer(0)),
            _ => format!(
                "bool({} & {})",
                self.integer(depth),
                1 << self.random.below(4)
            ),
        }
    }

    fn block(&mut self, depth: usize) -> String {
        (0..2 + self.random.below(3))
            .map(|_| self.statement(depth) + "\n")
            .collect()
    }

    fn statement(&mut self, depth: usize) -> String {
        match self.random.below(if depth == 0 { 9 } else { 17 }) {
            0..3 => format!("i{} ^= {};", self.random.below(VARIABLES), self.integer(2)),
            3 => format!("x{} = {};", self.random.below(2), self.float(2)),
            4 => format!("array[u32({}) % 6] = {};", self.integer(1), self.integer(1)),
            5 => format!(
                "t.out[32 + u32({}) % 8] += i{};",
                self.integer(0),
                self.random.below(VARIABLES)
            ),
            6 => format!(
                "flag = {}, s = s * 5 + t.uniform[s % 60];",
                self.condition(1)
            ),
            7 | 8 if self.loops > 0 => {
                format!(
                    "if ({}) {};",
                    self.condition(1),
                    self.random.pick(&["break", "continue", "goto end"])
                )
            }
            7 | 8 => format!("i{} = {};", self.random.below(VARIABLES), self.integer(2)),
            9..11 => format!("if ({}) {{\n{}}}", self.condition(1), self.block(depth - 1)),
            11..13 => {
                format!(
                    "if ({}) {{\n{}}} else {{\n{}}}",
                    self.condition(1),
                    self.block(depth - 1),
                    self.block(depth - 1)
                )
            }
            13 => {
                let [a, b, c] = [(); 3].map(|()| self.statement(depth - 1));
                format!(
                    "switch ({} & 3) {{\ncase 0: {a}\ncase 2: {b} break;\ndefault: {c}\n}}",
                    self.integer(1)
                )
            }
            _ => {
                let (counter, limit) = (format!("n{}", self.loops), self.integer(0));
                self.loops += 1;
                let body = self.block(depth - 1);
                self.loops -= 1;
                format!(
                    "for (u32 {counter} = 0; {counter} < u32({limit}) % 4; {counter}++) {{\n{body}}}"
                )
            }
        }
    }

    fn body(&mut self, depth: usize) -> String {
        let mut text = "float x0 = t.get<float>(1); double x1 = t.get<double>(1);\n\
                        bool flag = t.in[4] & 4; u32 s = t.uniform[3];\n"
            .to_owned();
        for index in 0..VARIABLES {
            let ty = self.random.pick(&INTEGERS);
            text += &format!("{ty} i{index} = t.get<{ty}>({});\n", index % 3);
        }
        text + &self.block(depth) + "end:\n"
    }

    fn program(&mut self) -> String {
        let mut text = "#include \"case.h\"\n\
                        template <class T> INLINE i32 truncated(T x) { return x > -1e9 && x < 1e9 ? i32(x) : 7; }\n"
            .to_owned();
        for index in 0..2 {
            // Calls appear inside expressions, so a function changes nothing that its caller sees.
            text += &format!(
                "NOINLINE static u32 f{index}(Thread t, u64 given, const u32 *outer) {{\n\
                 u32 array[6] = {{outer[given % 6], u32(given)}}, out[40] = {{}};\nt.out = out;\n\
                 {}return i0 + i1 * 3 + i2 * 5 + array[1] + out[32 + given % 8] + truncated(x0);\n}}\n",
                self.body(1)
            );
            self.functions += 1;
        }
        for index in 0..KERNELS_PER_SEED {
            text += &format!(
                "CASE(kernel{index}) {{\nu32 array[6] = {{1, 2, 3}};\n{}",
                self.body(3)
            );
            text.extend(
                (0..VARIABLES).map(|index| format!("t.put(i{index}), t.put(array[{index}]);\n")),
            );
            text += "t.put(x0), t.put(x1), t.put(flag), t.put(s);\n}\n";
        }
        text
    }
}

#[test]
fn random_programs() {
    let seeds = std::env::var("IRONSTONE_TEST_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds
        .split_once("..")
        .expect("seeds are given as FIRST..END");
    let mut failures = Vec::new();
    for seed in first.parse::<usize>().unwrap()..end.parse().unwrap() {
        let file = tempfile::Builder::new().suffix(".cpp").tempfile().unwrap();
        let mut generator = Generator {
            random: Random(seed as u64),
            functions: 0,
            loops: 0,
        };
        std::fs::write(file.path(), generator.program()).unwrap();
        let level = ["-O3", "-O2", "-O0", "-O3", "-O1"][seed % 5];
        let found = mismatches(file.path(), &[(TARGETS[seed % 4], level)]);
        if !found.is_empty() {
            failures.push(format!(
                "seed {seed}, {}:\n{}",
                file.keep().unwrap().1.display(),
                found.join("\n")
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
