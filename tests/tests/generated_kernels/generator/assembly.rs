//! Inline assembly that does scalar work under a partial EXEC, as no compiler would.
//!
//! Each piece is written twice: as instructions, and as the C that the host runs in their place.

use fastrand::Rng;
use ironstone_tests::spelled;

use super::lockstep::{self, Workgroup, pick};
use super::{Kernel, Launch, Variant};

const MAX_DEPTH: u32 = 2;
/// gfx11 needs this between vector writes under different masks and an instruction that reads both.
const WAIT_FOR_VECTOR_WRITES: &str = "s_waitcnt_depctr 0xfff";

/// Instructions, separated by `;`, and their meaning. In both, `@s` and `@t` stand for the two scalar
/// registers, `@v` and `@w` for the two vector registers, and `@k` for a constant.
type Op = (&'static str, &'static str);

const SCALAR: &[Op] = &[
    ("s_mov_b32 %[@s], @k", "@s = @k"),
    ("s_add_u32 %[@s], %[@s], @k", "@s += @k"),
    ("s_add_u32 %[@s], %[@s], 1", "@s += 1"),
    ("s_mul_i32 %[@s], %[@s], 3", "@s *= 3"),
    ("s_xor_b32 %[@s], %[@s], %[@t]", "@s ^= @t"),
    (
        "s_cmp_lt_u32 %[@s], @k; s_cselect_b32 %[@t], 40, %[@s]",
        "@t = @s < @k ? 40 : @s",
    ),
];
const VECTOR: &[Op] = &[
    ("v_add_nc_u32 %[@v], %[@s], %[@v]", "STEP(me.@v += @s)"),
    ("v_xor_b32 %[@v], @k, %[@v]", "STEP(me.@v ^= @k)"),
    ("v_mov_b32 %[@v], %[@s]", "STEP(me.@v = @s)"),
    (
        "@wait; v_sub_nc_u32 %[@v], %[@v], %[@w]",
        "STEP(me.@v -= me.@w)",
    ),
];
const CROSS_LANE: &[Op] = &[
    (
        "v_readfirstlane_b32 %[@s], %[@v]",
        "@s = wave_state[FIRST_LANE].@v",
    ),
    (
        "v_readfirstlane_b32 %[@s], %[key]",
        "@s = wave_state[FIRST_LANE].key",
    ),
    (
        "s_bcnt1_i32_@b %[@s], @exec",
        "@s = __builtin_popcountl(exec)",
    ),
    ("s_ff1_i32_@b %[@s], @exec", "@s = exec ? FIRST_LANE : -1"),
    (
        "s_cmp_lg_@u @exec, 0; s_addc_u32 %[@s], %[@s], 0",
        "@s += exec != 0",
    ),
];

/// A comparison's name and operands. `key` is random, and less than 64.
const COMPARISONS: &[(&str, &str, &str)] = &[
    ("eq", "@k, %[lane]", "@k == lane"),
    ("eq", "@k, %[lane]", "@k == lane"),
    ("gt", "@k, %[lane]", "@k > lane"),
    ("lt", "@k, %[lane]", "@k < lane"),
    ("eq", "@k, %[key]", "@k == me.key"),
    ("gt", "@k, %[key]", "@k > me.key"),
];

/// The pieces that go around and between a construct's blocks. `@cmp` and `@cmpx` are a comparison,
/// into VCC and EXEC, and `@vote` its result. `@1` and `@2` are labels, and `@d` is the depth.
/// A block leaves EXEC as it found it.
const BRANCHES: &[&[Op]] = &[
    &[SKIP_IF_NONE, ("@1: s_mov_@b @exec, %[saved@d]", RESTORE)],
    &[
        SKIP_IF_NONE,
        ("@1: s_or_@b @exec, @exec, %[saved@d]", RESTORE),
    ],
    &[
        (
            "s_mov_@b %[saved@d], @exec; @cmpx; s_cbranch_execz @1f",
            "saved@d = exec; exec = @vote; if (exec) {",
        ),
        ("@1: s_mov_@b @exec, %[saved@d]", RESTORE),
    ],
    // Scalar work happens even with no lane active.
    &[
        (
            "@cmp; s_and_saveexec_@b %[saved@d], @vcc",
            "saved@d = exec; exec = @vote; {",
        ),
        ("s_mov_@b @exec, %[saved@d]", RESTORE),
    ],
    &[
        (
            "@cmp; s_and_saveexec_@b %[saved@d], @vcc; s_cbranch_execnz @1f",
            "saved@d = exec; exec = @vote; if (!exec) {",
        ),
        ("s_branch @2f; @1:", "} else {"),
        ("@2: s_mov_@b @exec, %[saved@d]", RESTORE),
    ],
    &[
        SKIP_IF_NONE,
        (
            "@1: s_xor_@b @exec, @exec, %[saved@d]; s_cbranch_execz @2f",
            "} exec ^= saved@d; if (exec) {",
        ),
        ("@2: s_mov_@b @exec, %[saved@d]", RESTORE),
    ],
    &[("@cmp; s_cbranch_vccz @1f", "if (@vote) {"), ("@1:", "}")],
    &[("@cmp; s_cbranch_vccnz @1f", "if (!@vote) {"), ("@1:", "}")],
    &[
        (
            "@cmp; s_and_@b @vcc, @vcc, @exec; s_cbranch_scc0 @1f",
            "if (@vote) {",
        ),
        ("@1:", "}"),
    ],
];
const SKIP_IF_NONE: Op = (
    "@cmp; s_and_saveexec_@b %[saved@d], @vcc; s_cbranch_execz @1f",
    "saved@d = exec; exec = @vote; if (exec) {",
);
const RESTORE: &str = "} exec = saved@d";

const COUNT_DOWN: Op = (
    "s_mov_@b %[saved@d], @exec; v_and_b32 %[round@d], 7, %[key]; @1:",
    "saved@d = exec; STEP(me.round@d = me.key & 7) do {",
);
const LOOPS: &[&[Op]] = &[
    // Lanes leave one by one.
    &[
        COUNT_DOWN,
        (
            "v_add_nc_u32 %[round@d], -1, %[round@d]; v_cmp_lt_i32 @vcc, 0, %[round@d]; \
             s_and_@b @exec, @exec, @vcc; s_cbranch_execnz @1b; s_mov_@b @exec, %[saved@d]",
            "} while ((exec = VOTE((int)--me.round@d > 0))); exec = saved@d",
        ),
    ],
    // All lanes stay while any has rounds left.
    &[
        COUNT_DOWN,
        (
            "v_add_nc_u32 %[round@d], -1, %[round@d]; v_cmp_lt_i32 @vcc, 0, %[round@d]; \
             s_cbranch_vccnz @1b",
            "} while (VOTE((int)--me.round@d > 0))",
        ),
    ],
    // A waterfall: one round for each distinct value.
    &[
        (
            "s_mov_@b %[saved@d], @exec; v_and_b32 %[round@d], 3, %[key]; \
             @1: v_readfirstlane_b32 %[@s], %[round@d]; v_cmp_eq_u32 @vcc, %[@s], %[round@d]; \
             s_and_saveexec_@b %[rest@d], @vcc; s_cbranch_execz @2f",
            "saved@d = exec; STEP(me.round@d = me.key & 3) \
             do { @s = wave_state[FIRST_LANE].round@d; rest@d = exec; \
             exec = VOTE(me.round@d == @s); if (exec) {",
        ),
        (
            "@2: s_xor_@b @exec, @exec, %[rest@d]; s_cbranch_execnz @1b; s_mov_@b @exec, %[saved@d]",
            "} } while ((exec ^= rest@d)); exec = saved@d",
        ),
    ],
];

/// These turn on lanes that an enclosing construct turned off. The last needs whole waves.
const WIDENINGS: &[&[Op]] = &[
    &[
        (
            "s_mov_@b %[saved@d], @exec; s_mov_@b @exec, %[all]",
            "saved@d = exec; exec = all; {",
        ),
        ("s_mov_@b @exec, %[saved@d]", RESTORE),
    ],
    &[
        ("s_xor_@b @exec, @exec, %[all]", "exec ^= all; {"),
        ("s_xor_@b @exec, @exec, %[all]", "} exec ^= all"),
    ],
    &[
        (
            "s_or_saveexec_@b %[saved@d], -1",
            "saved@d = exec; exec = all; {",
        ),
        ("s_mov_@b @exec, %[saved@d]", RESTORE),
    ],
];

struct Generator<'a> {
    rng: &'a mut Rng,
    isa: &'static str,
    wave_size: u32,
    whole_waves: bool,
    reads_across_lanes: bool,
    /// How many more constructs there may be inside others.
    nested: u32,
    labels: u32,
}

pub fn kernel(name: &str, rng: &mut Rng, variant: Variant) -> Kernel {
    let wave_size = variant.wave_size;
    let workgroup = pick(rng, &[Workgroup::OneWave, Workgroup::SeveralWaves]);
    let launch = Launch::new(workgroup.shape(rng, wave_size), 2);
    let mut generator = Generator {
        isa: variant.isa,
        wave_size,
        whole_waves: launch.group_size().is_multiple_of(wave_size),
        reads_across_lanes: rng.u32(0..4) == 0,
        nested: pick(rng, &[0, 0, 1, 1, 2]),
        labels: 10,
        rng,
    };
    let mut body = "BEGIN_WITH(me.key = in[id + 7] % 64)\nBEGIN_ASM\n".to_owned();
    body += &generator.line("BEGIN_OP", ("s_mov_@b %[all], @exec", "all = exec"));
    for _ in 0..pick(generator.rng, &[1, 1, 1, 2]) {
        body += &generator.construct(0);
    }
    // Without this, scalars reach only the lanes that were active beside them.
    if generator.rng.u32(0..4) > 0 {
        let publish = (
            "v_add_nc_u32 %[v0], %[s0], %[v0]; v_xor_b32 %[v1], %[s1], %[v1]",
            "STEP(me.v0 += s0; me.v1 ^= s1)",
        );
        body += &generator.line("OP", publish);
    }
    body += &generator.line("END_OP", ("@wait", ""));
    body += "END_ASM\n";
    lockstep::kernel(name, rng, wave_size, &body, vec![launch])
}

impl Generator<'_> {
    fn block(&mut self, depth: u32) -> String {
        let mut text = String::new();
        for _ in 0..self.rng.u32(1..=3) {
            if depth < MAX_DEPTH && self.nested > 0 && self.rng.bool() {
                self.nested -= 1;
                text += &self.construct(depth);
                continue;
            }
            let choices = match self.rng.u32(0..6) {
                0 | 1 => VECTOR,
                2 | 3 if self.reads_across_lanes => CROSS_LANE,
                _ => SCALAR,
            };
            let op = pick(self.rng, choices);
            text += &self.line("OP", op);
        }
        text
    }

    fn construct(&mut self, depth: u32) -> String {
        let without_last =
            |all: &'static [&'static [Op]], keep: bool| &all[..all.len() - usize::from(!keep)];
        let choices = match self.rng.u32(0..8) {
            0 | 1 => without_last(LOOPS, self.reads_across_lanes),
            2..=5 if depth > 0 => without_last(WIDENINGS, self.whole_waves),
            _ => BRANCHES,
        };
        let (test, operands, meaning) = pick(self.rng, COMPARISONS);
        self.labels += 2;
        let names = [
            ("@cmpx", format!("v_cmpx_{test}_u32 {operands}")),
            ("@cmp", format!("v_cmp_{test}_u32 @vcc, {operands}")),
            ("@vote", format!("VOTE({meaning})")),
            ("@1", self.labels.to_string()),
            ("@2", (self.labels + 1).to_string()),
            ("@d", depth.to_string()),
        ];
        let mut text = String::new();
        for (position, &(instructions, meaning)) in pick(self.rng, choices).iter().enumerate() {
            if position > 0 {
                text += &self.block(depth + 1);
            }
            let name = if position > 0 { "END_OP" } else { "OP" };
            let op = (
                substitute(instructions, &names),
                substitute(meaning, &names),
            );
            text += &self.line(name, (&op.0, &op.1));
        }
        text
    }

    fn line(&mut self, name: &str, (instructions, meaning): (&str, &str)) -> String {
        let (scalar, vector) = (self.rng.u32(0..2), self.rng.u32(0..2));
        let low = if self.wave_size == 32 { "_lo" } else { "" };
        let wait = if self.isa.starts_with("gfx9") {
            "s_nop 0"
        } else {
            WAIT_FOR_VECTOR_WRITES
        };
        let names = [
            ("@wait", wait.to_owned()),
            ("@exec", format!("exec{low}")),
            ("@vcc", format!("vcc{low}")),
            ("@b", format!("b{}", self.wave_size)),
            ("@u", format!("u{}", self.wave_size)),
            ("@s", format!("s{scalar}")),
            ("@t", format!("s{}", 1 - scalar)),
            ("@v", format!("v{vector}")),
            ("@w", format!("v{}", 1 - vector)),
            ("@k", self.rng.u32(1..self.wave_size + 1).to_string()),
        ];
        let lines = instructions.split("; ").map(|line| spelled(self.isa, line));
        let instructions = Vec::from_iter(lines).join("\\n");
        substitute(&format!("{name}(\"{instructions}\", {meaning})\n"), &names)
    }
}

fn substitute(text: &str, names: &[(&str, String)]) -> String {
    let replace = |text: String, (name, value): &(&str, String)| text.replace(name, value);
    names.iter().fold(text.to_owned(), replace)
}
