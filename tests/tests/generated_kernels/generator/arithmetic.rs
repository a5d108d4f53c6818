//! Random expressions and control flow, in terms of `arithmetic.h`.

use fastrand::Rng;

use super::{Kernel, Launch, Variant};

/// How many words each thread writes.
pub const OWN_WORDS: u32 = 16;
/// Whole waves, rows that are shorter than a wave, and a last wave that is partial.
const SHAPES: [[u32; 2]; 5] = [[128, 1], [16, 4], [64, 1], [8, 8], [25, 3]];

/// Each pattern's placeholders stand for an expression: `@a` a word, `@w` a 64-bit integer, `@f` a
/// float, `@d` a double, `@h` a vector of two shorts,
/// `@c` a condition and `@k` a small constant.
const WORD_LEAVES: &[&str] = &[
    "s->a0",
    "s->a1",
    "s->a2",
    "s->a3",
    "s->a0",
    "s->a1",
    "id",
    "n",
    "@ku",
    "0x80000001u",
    "in[id + @k]",
    "in[n + @k]",
];
const WORDS: &[&str] = &[
    "(@a + @a)",
    "(@a + @a)",
    "(@a - @a)",
    "(@a * @a)",
    "(@a ^ @a)",
    "(@a & @a)",
    "(@a | @a)",
    "(~@a)",
    "(@a << (@a & 31))",
    "(@a >> @k)",
    "(u32)((int)@a >> (@a & 31))",
    "(WORD(@a) / (WORD(@a) | 1))",
    "(WORD(@a) % (WORD(@a) | 1))",
    "((@a & 0xfffff) / (@a & 0xfff | 1))",
    "(@a % (@ku + 3))",
    "div_s(@a, @a)",
    "min_s(@a, @a)",
    "max_u(@a, @a)",
    "rotate_left(@a, @a)",
    "leading_zeros(@a)",
    "(u32)__builtin_popcount(@a)",
    "(u32)(signed char)@a",
    "(u32)(short)((u16)@a + (u16)@a)",
    "(u32)(u8)((u32)(u8)@a * (u8)@a)",
    "((@a & 0xffffff) * (@a >> 8))",
    "(@c ? @a : @a)",
    "(u32)@c",
    "(u32)@w",
    "(u32)(@w >> 32)",
    "(u32)(int)@f",
    "(u32)(int)@d",
    "float_bits(@f)",
    "in[@a & 255]",
    "own[@a % WORK_WORDS]",
    "(u32)((GLOBAL const u8 *)in)[@a & 1023]",
    "(u32)((GLOBAL const short *)in)[@a & 511]",
    "private_words[@a & 7]",
    "WORD(@h)",
    "WORD(@h)",
    "WORD(BYTES(@a) + BYTES(@a))",
    "WORD(BYTES(@a) * (BYTES(@a) >> 3))",
    "sum(*(GLOBAL const u32x4 *)(in + (@a & 252)) * (u32)@a)",
];
const PAIR_LEAVES: &[&str] = &["SHORTS(s->a0)", "SHORTS(s->a1)", "SHORTS(@a)"];
const PAIRS: &[&str] = &[
    "(@h + @h)",
    "(@h - @h)",
    "(@h * @h + @h)",
    "(@h << (@h & 15))",
    "(@h >> (@h & 15))",
    "(u16x2)((i16x2)@h >> (i16x2)(@h & 15))",
    "(u16x2)(@h < @h)",
    "swapped(@h)",
];
const WIDE_LEAVES: &[&str] = &["s->w0", "s->w1", "(u64)id", "0xfffffffful"];
const WIDES: &[&str] = &[
    "(@w + @w)",
    "(@w - @w)",
    "(@w * @w)",
    "(@w ^ @w)",
    "(@w << (@a & 63))",
    "(@w >> (@a & 63))",
    "(u64)((long)@w >> @k)",
    "(u64)@a",
    "(u64)(long)(int)@a",
    "((u64)@a * @a + @w)",
    "(@c ? @w : @w)",
    "((u64)@w / ((u64)@w | 1))",
    "double_bits(@d)",
];
const FLOAT_LEAVES: &[&str] = &["s->f0", "s->f1", "@k.25f"];
const FLOATS: &[&str] = &[
    "tame(@f + @f)",
    "tame(@f - @f)",
    "tame(@f * @f)",
    "tame(@f / @f)",
    "tame(__builtin_fmaf(@f, @f, @f))",
    "(-@f)",
    "__builtin_fabsf(@f)",
    "__builtin_fminf(@f, @f)",
    "tame(__builtin_floorf(@f))",
    "tame((float)(@a >> 14))",
    "tame(__builtin_sqrtf(__builtin_fabsf(@f)))",
    "tame((float)@d)",
    "(@c ? @f : @f)",
    "tame(halves_added(pair(@f, s->f1) * pair(s->f0, @f)))",
];
const DOUBLE_LEAVES: &[&str] = &["s->d0", "@k.5"];
const DOUBLES: &[&str] = &[
    "tamed(@d + @d)",
    "tamed(@d * @d)",
    "tamed(@d / @d)",
    "tamed(__builtin_fma(@d, @d, @d))",
    "(double)@f",
    "tamed((double)(int)@a)",
    "(@c ? @d : @d)",
    "__builtin_fmax(@d, -@d)",
];
const CONDITION_LEAVES: &[&str] = &[
    "((id >> @k % 7 & 1) != 0)",
    "((s->a0 >> @k & 1) != 0)",
    "(n > @k)",
    "(id < 3 * @k)",
    "flag",
];
const CONDITIONS: &[&str] = &[
    "(@a < @a)",
    "((int)@a >= (int)@a)",
    "(@a % 3 == 0)",
    "((@a & 3) != 0)",
    "(@w < @w)",
    "(@f < @f)",
    "(@d >= @d)",
    "(@c && @c)",
    "(@c || @c)",
    "(!@c)",
];
const ASSIGNMENTS: &[&str] = &[
    "s->a0 += @a;",
    "s->a0 ^= @a;",
    "s->a1 = @a;",
    "s->a2 -= @a;",
    "s->a3 = @a;",
    "s->w0 += @w;",
    "s->w1 = @w;",
    "s->f0 = @f;",
    "s->f1 = @f;",
    "s->d0 = @d;",
    "flag = @c;",
    "own[@a % WORK_WORDS] = @a;",
    "((GLOBAL u8 *)own)[@a % (4 * WORK_WORDS)] = @a;",
    "private_words[@a & 7] = @a;",
];

/// How many branches and loops a kernel may have. Compilers take far longer over a large kernel, and
/// most faults show in a small one.
const SIZES: [u32; 12] = [1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 6, 12];

struct Generator {
    rng: Rng,
    name: String,
    /// The functions written so far. Later ones may call earlier ones.
    functions: Vec<String>,
    loops: u32,
    /// How many more statements may hold others.
    compounds: u32,
}

/// The `number`th kernel of this kind.
pub fn kernel(name: &str, number: u64, variant: Variant) -> Kernel {
    let launch = Launch {
        output_words: OWN_WORDS,
        ..Launch::new(SHAPES[number as usize % SHAPES.len()], 2)
    };
    // Unoptimised code is ten times the size.
    let most_compounds = if variant.is_optimised() { u32::MAX } else { 1 };
    let full_waves = launch.group_size().is_multiple_of(64);
    Kernel {
        source: source(name, number, full_waves, most_compounds),
        launches: vec![launch],
    }
}

/// `full_waves` allows shuffles, which read from other lanes.
fn source(name: &str, seed: u64, full_waves: bool, most_compounds: u32) -> String {
    let mut generator = Generator {
        rng: Rng::with_seed(seed),
        name: name.to_owned(),
        functions: Vec::new(),
        loops: 0,
        compounds: 0,
    };
    generator.compounds = SIZES[generator.rng.usize(..SIZES.len())].min(most_compounds);
    let cooperates = generator.rng.bool();
    let mut steps = String::new();
    for _ in 0..generator.rng.u32(1..=(1 + generator.compounds / 2).min(3)) {
        let phase = generator.function();
        let amount = generator.rng.u32(1..32);
        steps += &match generator.rng.u32(0..4) {
            0 if cooperates => format!("EXCHANGE({amount}) PHASE({phase})\n"),
            1 if cooperates && full_waves => format!("SHUFFLE({amount}) PHASE({phase})\n"),
            2 if cooperates => format!("PHASE({phase}) COUNT({amount})\n"),
            3 if cooperates => format!("IF_ANY({amount}, {phase})\n"),
            _ => format!("PHASE({phase})\n"),
        };
    }
    format!(
        "{}KERNEL({name})\n{steps}END_KERNEL\n",
        generator.functions.concat()
    )
}

impl Generator {
    /// Writes a function, and gives its name.
    fn function(&mut self) -> String {
        let linkage = if self.rng.u32(0..6) == 0 {
            "OUTLINE"
        } else {
            "INLINE"
        };
        let body = self.block(3, false);
        let name = self.function_name(self.functions.len());
        self.functions.push(format!(
            "{linkage} void {name}(State *s, INPUTS) {{\n\
             u32 private_words[8] = {{id, n, 2, 3, 4, 5, 6, 7}};\nint flag = id & 1;\n{body}}}\n"
        ));
        name
    }

    fn function_name(&self, index: usize) -> String {
        format!("{}_f{index}", self.name)
    }

    fn block(&mut self, depth: u32, in_loop: bool) -> String {
        (0..self.rng.u32(1..=2) + depth / 3)
            .map(|_| self.statement(depth, in_loop) + "\n")
            .collect()
    }

    fn statement(&mut self, depth: u32, in_loop: bool) -> String {
        let inner = depth.saturating_sub(1);
        let depth = if self.compounds == 0 { 0 } else { depth };
        let kind = self.rng.u32(0..if depth > 0 { 13 } else { 16 });
        self.compounds -= u32::from(depth > 0 && kind < 8);
        match kind {
            0 | 1 if depth > 0 => format!(
                "if ({}) {{\n{}}}",
                self.expand("@c", 2),
                self.block(inner, in_loop)
            ),
            2 | 3 if depth > 0 => format!(
                "if ({}) {{\n{}}} else {{\n{}}}",
                self.expand("@c", 2),
                self.block(inner, in_loop),
                self.block(inner, in_loop)
            ),
            4..=6 if depth > 0 => self.counted_loop(inner),
            7 if depth > 0 => format!(
                "switch ({} & 3) {{\ncase 0: {{\n{}}}\ncase 1: {{\n{}break; }}\ndefault: {{\n{}}}\n}}",
                self.expand("@a", 1),
                self.block(0, in_loop),
                self.block(inner, in_loop),
                self.block(0, in_loop)
            ),
            8 if in_loop => self.pick(&["if (@c) break;", "if (@c) continue;"], 2),
            9 if depth < 2 && self.rng.bool() => self.expand("if (@c) return;", 2),
            10 if depth > 1 && !self.functions.is_empty() => {
                let callee = self.rng.usize(..self.functions.len());
                format!("{}(s, PASS);", self.function_name(callee))
            }
            _ => self.pick(ASSIGNMENTS, 3),
        }
    }

    fn counted_loop(&mut self, depth: u32) -> String {
        self.loops += 1;
        let header = self.pick(
            &[
                "for (u32 $ = 0, end_$ = @a % 5; $ < end_$; $++)",
                "for (u32 $ = 0; $ < n % 5; $++)",
                "for (u32 $ = id; $ < n * 9; $ += 64)",
                "for (u64 $ = id; $ < 150; $ += n * 3)",
            ],
            1,
        );
        let counter = format!("i{}", self.loops);
        let header = format!("{header} {{\ns->a2 += in[$];\n").replace('$', &counter);
        format!("{header}{}}}", self.block(depth, true))
    }

    fn pick(&mut self, patterns: &[&str], depth: u32) -> String {
        let pattern = patterns[self.rng.usize(..patterns.len())];
        self.expand(pattern, depth)
    }

    fn expand(&mut self, pattern: &str, depth: u32) -> String {
        let mut pieces = pattern.split('@');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (kind, rest) = piece.split_at(1);
            text += &self.expression(kind, depth);
            text += rest;
        }
        text
    }

    fn expression(&mut self, kind: &str, depth: u32) -> String {
        let (leaves, operations) = match kind {
            "a" => (WORD_LEAVES, WORDS),
            "w" => (WIDE_LEAVES, WIDES),
            "f" => (FLOAT_LEAVES, FLOATS),
            "d" => (DOUBLE_LEAVES, DOUBLES),
            "h" => (PAIR_LEAVES, PAIRS),
            "c" => (CONDITION_LEAVES, CONDITIONS),
            _ => return self.rng.u32(0..32).to_string(),
        };
        if depth == 0 || self.rng.u32(0..3) == 0 {
            self.pick(leaves, 0)
        } else {
            self.pick(operations, depth - 1)
        }
    }
}
