//! The loops around a kernel's code: over workgroups, and over the waves of each.
//!
//! A wave runs until it ends or stops. If waves can stop, each has a *state* that says where it
//! goes on, and the workgroup is swept until all have ended.

use super::abi::{ENTRY_SYMBOL, Launch, NEEDS_SYMBOL, PATIENCE, PRIVATE_SLACK};
use super::layout::Layout;
use super::llvm::{F32, I1, I8, I32, I64, Interrupted, Label, Mark, Operand, PTR, Ty, Writer};
use super::shared_bounds;
use super::suspend::{Flow, Stop};
use crate::ir::{Block, Input, KernelFacts, Trap};
use std::mem::offset_of;

const STARTING: u64 = 0;
const ENDED: u64 = u32::MAX as u64;

pub(super) struct Schedule {
    layout: Layout,
    suspends: bool,
    waits: bool,
    /// Whether a wave can stop short of a barrier, which must then hold the others.
    lags: bool,
    outer: Interrupted,
    /// Where values that hold for the whole call go.
    pub prologue: Mark,
    pub shared: Operand,
    /// How many bytes of it are in range.
    pub shared_size: Operand,
    pub private_size: Operand,
    pub grid_threads: Operand,

    group: [Operand; 3],
    /// The size of this workgroup, which is smaller at the edge of the grid.
    size: [Operand; 3],
    threads: Operand,

    variables: Variables,
    /// Where a wave can go on, by its state.
    resume_points: Vec<ResumePoint>,
    labels: Labels,
}

#[derive(Clone, Copy)]
struct ResumePoint {
    resume: Label,
    /// Leads there, unless it is past a barrier that another wave has yet to reach.
    gate: Label,
}

/// Stack slots, which LLVM turns into registers.
struct Variables {
    group: [Operand; 3],
    groups_left: Operand,
    wave: Operand,
    states: Operand,
    /// Whether a wave has stopped in this sweep, whether one did so short of a barrier, and whether
    /// one did so to wait.
    stopped: Operand,
    lagged: Operand,
    waited: Operand,
    /// Whether this sweep is only for the waves that lagged.
    retrying: Operand,
    patience: Operand,
}

#[derive(Clone, Copy)]
struct Labels {
    group: Label,
    sweep: Label,
    wave: Label,

    next_wave: Label,
    swept: Label,
    done: Label,
}

pub(super) fn launch_field(w: &mut Writer, ty: Ty, offset: usize) -> Operand {
    let pointer = w.offset_by(&PTR.named("%launch"), offset as i64);
    w.load(ty, &pointer)
}

fn launch_triple(w: &mut Writer, offset: usize) -> [Operand; 3] {
    [0, 4, 8].map(|axis| launch_field(w, I32, offset + axis))
}

impl Schedule {
    /// Writes everything up to the point where a wave is chosen.
    pub fn begin(w: &mut Writer, layout: Layout, flow: &Flow, blocks: &[Label]) -> Schedule {
        let outer = w.begin_function();
        let variables = Variables::new(w, layout);
        let private_size = launch_field(w, I32, offset_of!(Launch, private_size));
        let grid = launch_triple(w, offset_of!(Launch, grid)).map(|extent| w.resize(&extent, I64));
        let grid_area = w.binary("mul", &grid[0], &grid[1]);
        let grid_threads = w.binary("mul", &grid_area, &grid[2]);
        let shared = PTR.named("%shared");
        let shared_size = shared_bounds::begin(w, &flow.function, &shared);
        let prologue = w.mark();
        let labels = Labels {
            group: w.fall_through(),
            sweep: w.label(),
            wave: w.label(),

            next_wave: w.label(),
            swept: w.label(),
            done: w.label(),
        };
        let group = variables.group.each_ref().map(|axis| w.load(I32, axis));
        let size = match layout.workgroup_size {
            Some(size) => size.map(|extent| I32.constant(extent.into())),
            None => size_of_group(w, &group),
        };
        let area = w.binary("mul", &size[0], &size[1]);
        let threads = w.binary("mul", &area, &size[2]);
        if flow.suspends {
            w.store(
                &I32.times(layout.waves()).constant(STARTING),
                &variables.states,
            );
        }
        w.store(&I1.constant(0), &variables.retrying);
        w.store(&I1.constant(0), &variables.stopped);
        w.jump(labels.sweep);

        w.begin(labels.sweep);
        w.store(&I32.constant(0), &variables.wave);
        w.store(&I1.constant(0), &variables.lagged);
        w.store(&I1.constant(0), &variables.waited);
        w.jump(labels.wave);

        let waits = flow.has(Stop::Waiting);
        let lags = flow.suspends && (waits || flow.has(Stop::Yield));
        let mut resume_point = |block: &Block| {
            let resume = blocks[block.index()];
            if !lags || flow.stops.get(block) != Some(&Stop::Barrier) {
                return ResumePoint {
                    resume,
                    gate: resume,
                };
            }
            let gate = w.label();
            w.begin(gate);
            let retrying = w.load(I1, &variables.retrying);
            w.branch(&retrying, labels.next_wave, resume);
            ResumePoint { resume, gate }
        };
        let resume_points = flow.starts.iter().map(&mut resume_point).collect();
        Schedule {
            layout,
            suspends: flow.suspends,
            waits,
            lags,
            outer,
            prologue,
            shared,
            shared_size,
            private_size,
            grid_threads,
            group,
            size,
            threads,
            variables,
            resume_points,
            labels,
        }
    }

    fn wave(&self, w: &mut Writer) -> Operand {
        w.load(I32, &self.variables.wave)
    }

    /// The running wave's share of `memory`, where each has `bytes`.
    fn share_of(&self, w: &mut Writer, memory: &Operand, bytes: &Operand) -> Operand {
        let wave = self.wave(w);
        let offset = w.binary("mul nuw", &wave, bytes);
        let offset = w.resize(&offset, I64);
        w.offset(memory, &offset)
    }

    fn state(&self, w: &mut Writer) -> Operand {
        self.share_of(w, &self.variables.states, &I32.constant(4))
    }

    /// Where the running wave keeps its accumulators, and other values while it is stopped.
    pub fn frame(&self, w: &mut Writer, offset: i64) -> Operand {
        let mut frame = PTR.named("%first_frame");
        if self.suspends {
            frame = self.share_of(w, &frame, &I32.named("%frame_bytes"));
        }
        w.offset_by(&frame, offset)
    }

    /// The running wave's private memory.
    pub fn private(&self, w: &mut Writer) -> Operand {
        let private = PTR.named("%private");
        if !self.suspends {
            return private;
        }
        let lane_bytes = w.immediate("add", &self.private_size, PRIVATE_SLACK.into());
        let bytes = w.immediate("mul", &lane_bytes, self.layout.lanes as u64);
        self.share_of(w, &private, &bytes)
    }

    /// An input in `lane`, or in all lanes.
    pub fn input(&self, w: &mut Writer, input: Input, lane: Option<usize>) -> Operand {
        let lanes = self.layout.lanes;
        let lane_id = || match lane {
            Some(lane) => I32.constant(lane as u64),
            None => I32.times(lanes).constants(0..lanes as u64),
        };
        let spread = |w: &mut Writer, scalar: &Operand| {
            if lane.is_some() {
                scalar.clone()
            } else {
                w.splat(scalar, lanes)
            }
        };
        let flat_id = |w: &mut Writer| {
            let wave = self.wave(w);
            let first = w.immediate("mul nuw nsw", &wave, lanes as u64);
            let first = spread(w, &first);
            w.binary("add", &first, &lane_id())
        };
        match input {
            Input::KernargAddress => launch_field(w, I64, offset_of!(Launch, kernarg)),
            Input::DispatchAddress => launch_field(w, I64, offset_of!(Launch, packet)),
            Input::QueueAddress => launch_field(w, I64, offset_of!(Launch, queue)),
            Input::DispatchId => launch_field(w, I64, offset_of!(Launch, dispatch_id)),
            Input::ImageBase => launch_field(w, I64, offset_of!(Launch, image_base)),
            Input::LinkTable => launch_field(w, I64, offset_of!(Launch, link_table)),
            Input::StatusAddress => launch_field(w, I64, offset_of!(Launch, status)),
            Input::WorkgroupId(axis) => self.group[usize::from(axis)].clone(),
            Input::WaveId => self.wave(w),
            Input::LaneId => lane_id(),
            Input::LaneLive if lane.is_some() => I1.constant(1),
            Input::LaneLive => {
                let (flat, threads) = (flat_id(w), spread(w, &self.threads));
                w.compare("icmp slt", &flat, &threads)
            }
            Input::LocalId(axis) => {
                let flat = flat_id(w);
                self.local_id(w, &flat, axis.into())
            }
        }
    }

    fn local_id(&self, w: &mut Writer, flat: &Operand, axis: usize) -> Operand {
        if let Some(size) = self.layout.workgroup_size {
            let (divisor, modulus) = Layout::id_formula(size, axis);
            let id = w.immediate("udiv", flat, divisor);
            return modulus.map_or(id.clone(), |modulus| w.immediate("urem", &id, modulus));
        }
        let (mut rest, mut id) = (flat.clone(), flat.clone());
        for extent in &self.size[..=axis] {
            // Vectors have no integer division. Half a step is far more than the rounding error.
            let divisor = w.cast("sitofp", extent, F32);
            let inverse = w.binary("fdiv", &F32.float(1.0), &divisor);
            let inverse = w.splat(&inverse, self.layout.lanes);
            let dividend = w.cast("sitofp", &rest, F32);
            let dividend = w.binary("fadd", &dividend, &dividend.ty.float(0.5));
            let quotient = w.binary("fmul", &dividend, &inverse);
            let quotient = w.cast("fptosi", &quotient, I32);
            let extent = w.splat(extent, self.layout.lanes);
            let whole = w.binary("mul", &quotient, &extent);
            (id, rest) = (w.binary("sub", &rest, &whole), quotient);
        }
        id
    }

    pub fn clock(&self, w: &mut Writer) -> Operand {
        let clock = launch_field(w, PTR, offset_of!(Launch, clock));
        w.inst(I64, format_args!("call i64 {}()", clock.name))
    }

    /// Ends the block with a stop, after which the wave goes on at `resume`. `origins` are the
    /// states that the wave is likely to have started from.
    pub fn stop(&self, w: &mut Writer, stop: Stop, resume: Label, origins: &[usize]) {
        if stop == Stop::Waiting {
            let patience = w.load(I32, &self.variables.patience);
            let patience = w.immediate("sub", &patience, 1);
            w.store(&patience, &self.variables.patience);
            let (is_patient, impatient) = (w.compare_to("icmp ne", &patience, 0), w.label());
            w.branch_likely(&is_patient, resume, impatient);
            w.begin(impatient);
            if !self.suspends {
                w.store(&I32.constant(PATIENCE), &self.variables.patience);
                return self.pause(w, resume);
            }
            w.store(&I1.constant(1), &self.variables.waited);
        }
        let state = self
            .resume_points
            .iter()
            .position(|point| point.resume == resume)
            .expect("a stop is a start");
        self.set_state(w, state as u64);
        let flag = match stop {
            Stop::Barrier => &self.variables.stopped,
            Stop::Waiting | Stop::Yield => &self.variables.lagged,
        };
        w.store(&I1.constant(1), flag);
        if self.waits {
            return w.jump(self.labels.next_wave);
        }
        self.follow(w, origins);
        if stop == Stop::Yield {
            return w.jump(self.labels.swept);
        }
        if self.lags {
            let lagged = w.load(I1, &self.variables.lagged);
            let have_arrived = w.not(&lagged);
            w.require(&have_arrived, self.labels.swept);
            w.store(&I1.constant(0), &self.variables.retrying);
        }
        w.store(&I32.constant(0), &self.variables.wave);
        w.store(&I1.constant(0), &self.variables.stopped);
        self.guess(w, &[state]);
    }

    pub fn end_wave(&self, w: &mut Writer, origins: &[usize]) {
        if self.suspends {
            self.set_state(w, ENDED);
        }
        if self.waits || !self.suspends {
            return w.jump(self.labels.next_wave);
        }
        self.follow(w, origins);
        w.jump(self.labels.swept);
    }

    fn set_state(&self, w: &mut Writer, state: u64) {
        let pointer = self.state(w);
        w.store(&I32.constant(state), &pointer);
    }

    /// Moves on to the next wave, and says whether there is one.
    fn advance(&self, w: &mut Writer) -> Operand {
        let wave = self.wave(w);
        let wave = w.immediate("add nuw nsw", &wave, 1);
        w.store(&wave, &self.variables.wave);
        let started = w.immediate("mul nuw nsw", &wave, self.layout.lanes as u64);
        w.compare("icmp ult", &started, &self.threads)
    }

    /// Runs the next wave, which nearly always starts where this one did. So each stretch between
    /// barriers becomes a loop of its own. What follows is reached when the sweep is over.
    fn follow(&self, w: &mut Writer, origins: &[usize]) {
        let (has_next, swept) = (self.advance(w), w.label());
        w.require(&has_next, swept);
        self.guess(w, origins);
        w.begin(swept);
    }

    /// Runs the current wave, by a direct branch if it is in one of these states.
    fn guess(&self, w: &mut Writer, states: &[usize]) {
        let pointer = self.state(w);
        let actual = w.load(I32, &pointer);
        for (position, &state) in states.iter().enumerate() {
            let (is_right, wrong) = (w.compare_to("icmp eq", &actual, state as u64), w.label());
            if position + 1 == states.len() {
                w.branch_likely(&is_right, self.resume_points[state].gate, wrong);
            } else {
                w.branch(&is_right, self.resume_points[state].gate, wrong);
            }
            w.begin(wrong);
        }
        w.jump(self.labels.wave);
    }

    pub fn trap(&self, w: &mut Writer, trap: Trap) {
        w.line(format_args!("ret i32 {}", trap.to_word()));
    }

    fn pause(&self, w: &mut Writer, then: Label) {
        let pause = launch_field(w, PTR, offset_of!(Launch, pause));
        let give_up = w.inst(I8, format_args!("call i8 {}(ptr %launch)", pause.name));
        let give_up = w.resize(&give_up, I1);
        w.branch(&give_up, self.labels.done, then);
    }

    /// Closes the loops. A frame has `below` bytes under its pointer and `above` from there on.
    pub fn finish(self, w: &mut Writer, (below, above): (usize, usize), facts: &KernelFacts) {
        let below = below.next_multiple_of(64);
        let frame_bytes = below + above.next_multiple_of(64);
        let back = w.go_to(self.prologue);
        w.line(format_args!("%frame_bytes = add i32 0, {frame_bytes}"));
        w.line(format_args!(
            "%first_frame = getelementptr i8, ptr %frames, i64 {below}"
        ));
        w.go_to(back);

        self.dispatch(w);
        self.next_wave(w);
        self.next_group(w);
        w.begin(self.labels.done);
        w.line(format_args!("ret i32 0"));
        let pointers =
            "ptr noalias %launch, ptr noalias %shared, ptr noalias %private, ptr noalias %frames";
        w.end_function(
            &format!("i32 @{ENTRY_SYMBOL}({pointers}, i64 %first, i64 %end)"),
            self.outer,
        );

        let waves = if self.suspends {
            self.layout.waves()
        } else {
            1
        };
        let needs = [
            (waves * frame_bytes) as u32,
            (waves * self.layout.lanes) as u32,
            facts.private_size,
            self.waits.into(),
            facts.calls_through_pointers.into(),
        ];
        let (count, needs) = (needs.len(), needs.map(|it| format!("i32 {it}")).join(", "));
        w.global(&format!(
            "@{NEEDS_SYMBOL} = constant [{count} x i32] [{needs}]"
        ));
    }

    fn dispatch(&self, w: &mut Writer) {
        w.begin(self.labels.wave);
        w.store(&I32.constant(PATIENCE), &self.variables.patience);
        if !self.suspends {
            return w.jump(self.resume_points[0].resume);
        }
        let points = self.resume_points.iter().enumerate();
        let cases = String::from_iter(
            points.map(|(state, point)| format!(" i32 {state}, label {}", point.gate)),
        );
        let state = self.state(w);
        let state = w.load(I32, &state);
        w.line(format_args!(
            "switch {state}, label {} [{cases}]",
            self.labels.next_wave
        ));
    }

    fn next_wave(&self, w: &mut Writer) {
        let (variables, labels) = (&self.variables, self.labels);
        w.begin(labels.next_wave);
        let has_next = self.advance(w);
        w.branch(&has_next, labels.wave, labels.swept);

        w.begin(labels.swept);
        let waited = w.load(I1, &variables.waited);
        let lagged = w.load(I1, &variables.lagged);
        w.store(&lagged, &variables.retrying);
        let [retry, pause, release] = [(); 3].map(|()| w.label());
        w.branch(&lagged, retry, release);
        w.begin(retry);
        w.branch(&waited, pause, labels.sweep);
        w.begin(pause);
        self.pause(w, labels.sweep);

        w.begin(release);
        let stopped = w.load(I1, &variables.stopped);
        w.store(&I1.constant(0), &variables.stopped);
        let have_ended = w.not(&stopped);
        w.require(&have_ended, labels.sweep);
    }

    fn next_group(&self, w: &mut Writer) {
        let left = w.load(I64, &self.variables.groups_left);
        let left = w.immediate("sub", &left, 1);
        w.store(&left, &self.variables.groups_left);
        let has_more = w.compare_to("icmp ne", &left, 0);
        w.require(&has_more, self.labels.done);
        let counts = launch_triple(w, offset_of!(Launch, workgroup_count));
        for ((id, variable), count) in self.group.iter().zip(&self.variables.group).zip(&counts) {
            let next = w.immediate("add", id, 1);
            w.store(&next, variable);
            let wraps = w.compare("icmp eq", &next, count);
            w.require(&wraps, self.labels.group);
            w.store(&I32.constant(0), variable);
        }
        w.jump(self.labels.done);
    }
}

impl Variables {
    fn new(w: &mut Writer, layout: Layout) -> Variables {
        let this = Variables {
            group: [(); 3].map(|()| w.alloca(I32)),
            groups_left: w.alloca(I64),
            wave: w.alloca(I32),
            states: w.alloca(I32.times(layout.waves())),
            stopped: w.alloca(I1),
            lagged: w.alloca(I1),
            waited: w.alloca(I1),
            retrying: w.alloca(I1),
            patience: w.alloca(I32),
        };
        let mut rest = I64.named("%first");
        let count = w.binary("sub", &I64.named("%end"), &rest);
        w.store(&count, &this.groups_left);
        for (variable, count) in this
            .group
            .iter()
            .zip(launch_triple(w, offset_of!(Launch, workgroup_count)))
        {
            let count = w.resize(&count, I64);
            let id = w.binary("urem", &rest, &count);
            let id = w.resize(&id, I32);
            w.store(&id, variable);
            rest = w.binary("udiv", &rest, &count);
        }
        this
    }
}

fn size_of_group(w: &mut Writer, group: &[Operand; 3]) -> [Operand; 3] {
    let grid = launch_triple(w, offset_of!(Launch, grid));
    let whole = launch_triple(w, offset_of!(Launch, workgroup_size));
    std::array::from_fn(|axis| {
        let before = w.binary("mul", &group[axis], &whole[axis]);
        let left = w.binary("sub", &grid[axis], &before);
        w.intrinsic("umin", &[&left, &whole[axis]])
    })
}
