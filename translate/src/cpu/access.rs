//! Loads and stores whose lanes are at known distances from a few pointers.
//!
//! The lanes are cut into *pieces*. Those of a piece share one address, or lie in a *window* that
//! is moved as whole registers and shuffled.

use super::Host;
use super::llvm::{I1, I32, I64, Operand, PTR, Ty, Writer};
use super::shape::MIN_PART;
use std::collections::BTreeSet;
use std::ops::Range;

pub(super) const CACHE_LINE: i64 = 64;

/// No gap in a window this long can hide an unmapped page.
pub(super) const PAGE: i64 = 4096;

/// A page that a load reads instead, when none of its lanes is active.
pub(super) const NOWHERE: &str = "@nowhere";

/// The instructions that it takes to choose a pointer by whether any of some lanes is active.
pub(super) const MASK_TEST: usize = 4;

/// What each lane moves, and the rules of the memory that it is in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub host: Host,
    pub element: Ty,
    /// The number of consecutive elements.
    pub fields: usize,
    /// The memory around the address is mapped, and no other thread of the host uses it.
    pub is_local: bool,
    pub is_store: bool,
    /// Another thread may be using the same elements, and must never meet half of one.
    pub is_racing: bool,
}

impl Transfer {
    /// LLVM splits a plain access whose halves are used apart.
    fn manner(self) -> &'static str {
        if self.is_racing { "volatile " } else { "" }
    }

    pub fn load(self, w: &mut Writer, ty: Ty, pointer: &Operand) -> Operand {
        w.inst(
            ty,
            format_args!("load {}{ty}, {pointer}, align 1", self.manner()),
        )
    }

    pub fn store(self, w: &mut Writer, value: &Operand, pointer: &Operand) {
        w.line(format_args!(
            "store {}{value}, {pointer}, align 1",
            self.manner()
        ));
    }

    pub fn element_bytes(self) -> i64 {
        i64::from(self.element.bits() / 8)
    }

    pub fn bytes(self) -> i64 {
        self.element_bytes() * self.fields as i64
    }

    /// The elements in one register.
    fn register(self) -> usize {
        4 * self.host.lanes() / self.element_bytes() as usize
    }
}

pub(super) fn declare_nowhere(w: &mut Writer) {
    w.global(&format!(
        "{NOWHERE} = internal global [{PAGE} x i8] zeroinitializer, align {PAGE}"
    ));
}

/// The lane and field, if any, that use one element of a window.
type User = Option<(usize, usize)>;

struct Piece {
    lanes: Range<usize>,
    /// The offset of its lowest address from the pointer of its part.
    start: i64,
    /// For each lane, the element where its fields begin.
    positions: Vec<usize>,
}

impl Piece {
    fn is_single_address(&self) -> bool {
        self.positions.iter().all(|&position| position == 0)
    }

    fn is_in_order(&self, transfer: Transfer) -> bool {
        transfer.fields == 1 && self.is_packed(transfer)
    }

    /// Whether the lanes follow each other with no gap, each with a power of two of fields.
    fn is_packed(&self, transfer: Transfer) -> bool {
        let packed = (0..self.lanes.len()).map(|lane| lane * transfer.fields);
        transfer.fields.is_power_of_two() && self.positions.iter().copied().eq(packed)
    }

    /// The users of the window, padded to whole chunks, and the length of a chunk.
    fn users(&self, transfer: Transfer) -> (Vec<User>, usize) {
        let length = self.positions.iter().max().unwrap_or(&0) + transfer.fields;
        let chunk = length.next_power_of_two().min(transfer.register());
        let mut users = vec![None; length.next_multiple_of(chunk)];
        for (lane, position) in self.lanes.clone().zip(&self.positions) {
            for field in 0..transfer.fields {
                users[position + field] = Some((lane, field));
            }
        }
        (users, chunk)
    }

    /// Roughly, the instructions that it takes, or `None` if it cannot be moved as one.
    fn cost(&self, transfer: Transfer, is_masked: bool) -> Option<usize> {
        if self.is_single_address() {
            return Some(transfer.fields);
        }
        let (users, chunk) = self.users(transfer);
        let overlaps = users.iter().flatten().count() < self.lanes.len() * transfer.fields;
        if overlaps && (is_masked || transfer.is_store) {
            return None;
        }
        let moves = users
            .chunks(chunk)
            .filter(|users| users.iter().any(Option::is_some))
            .count();
        let shuffles = transfer.fields * moves.max(self.lanes.len().div_ceil(transfer.register()));
        Some(
            moves
                + if self.is_packed(transfer) {
                    moves * transfer.fields.ilog2() as usize
                } else {
                    shuffles
                },
        )
    }
}

pub(super) struct Plan {
    transfer: Transfer,
    part_length: usize,
    /// All of one length, in order.
    pieces: Vec<Piece>,
    /// The passes, each of which moves the next `transfer.fields` fields.
    passes: usize,
    cost: usize,
    /// Whether the dispatch is large enough for whole cache lines to be stored past the caches.
    bypasses_caches: Option<Operand>,
}

impl Plan {
    /// The cheapest way to reach `offsets`, if one beats going lane by lane.
    pub fn new(transfer: Transfer, offsets: &[i64], parts: usize, is_masked: bool) -> Option<Plan> {
        // Field by field suits lanes that overlap, as the neighbours of a stencil do.
        let by_field = (transfer.fields > 1).then_some((
            Transfer {
                fields: 1,
                ..transfer
            },
            transfer.fields,
        ));
        let plan =
            |(transfer, passes)| Plan::in_passes(transfer, passes, offsets, parts, is_masked);
        [(transfer, 1)]
            .into_iter()
            .chain(by_field)
            .filter_map(plan)
            .min_by_key(|plan| plan.cost)
    }

    fn in_passes(
        transfer: Transfer,
        passes: usize,
        offsets: &[i64],
        parts: usize,
        is_masked: bool,
    ) -> Option<Plan> {
        let is_masked = is_masked && (transfer.is_store || !transfer.is_local);
        let (lanes, part_length) = (offsets.len(), offsets.len() / parts);
        let piece = |lanes: Range<usize>| {
            let start = *offsets[lanes.clone()].iter().min()?;
            let position = |offset: &i64| {
                let distance = offset.checked_sub(start)?;
                let fits =
                    distance % transfer.element_bytes() == 0 && distance <= PAGE - transfer.bytes();
                fits.then(|| (distance / transfer.element_bytes()) as usize)
            };
            Some(Piece {
                positions: offsets[lanes.clone()]
                    .iter()
                    .map(position)
                    .collect::<Option<_>>()?,
                lanes,
                start,
            })
        };
        let cut = |length: usize| {
            let pieces: Vec<_> = (0..lanes)
                .step_by(length)
                .map(|first| piece(first..first + length))
                .collect::<Option<_>>()?;
            let joins = transfer.fields
                * pieces
                    .len()
                    .saturating_sub(lanes.div_ceil(transfer.register()));
            let cost: usize = pieces
                .iter()
                .map(|piece| piece.cost(transfer, is_masked))
                .sum::<Option<_>>()?;
            Some((cost + joins, pieces))
        };
        let lengths = std::iter::successors(Some(part_length), |length| Some(length / 2));
        let (cost, pieces) = lengths
            .take_while(|&length| length >= MIN_PART.min(lanes))
            .filter_map(cut)
            .min_by_key(|(cost, _)| *cost)?;
        let lane_by_lane = 2 * lanes + lanes * transfer.fields / 4;
        (cost * passes <= lane_by_lane).then_some(Plan {
            transfer,
            part_length,
            pieces,
            passes,
            cost: cost * passes,
            bypasses_caches: None,
        })
    }

    /// Roughly, the instructions that it takes.
    pub fn cost(&self, is_masked: bool) -> usize {
        let for_masks = |piece: &Piece| match piece.is_single_address() {
            true => MASK_TEST,
            false if piece.is_packed(self.transfer) => 0,
            false => piece.lanes.len(),
        };
        let is_tested = is_masked && !self.transfer.is_local;
        let for_masks: usize = self
            .pieces
            .iter()
            .filter(|_| is_tested)
            .map(for_masks)
            .sum();
        self.cost + self.passes * for_masks
    }

    /// Each part's lanes are `stride` bytes apart.
    pub fn strided(transfer: Transfer, lanes: usize, parts: usize, stride: i64) -> Option<Plan> {
        let offsets: Vec<_> = (0..lanes)
            .map(|lane| (lane % (lanes / parts)) as i64 * stride)
            .collect();
        Plan::new(transfer, &offsets, parts, true)
    }

    /// Has no effect unless each piece is a run of whole cache lines.
    pub fn bypass_caches_if(&mut self, cond: Operand) {
        let fills_lines = |piece: &Piece| {
            let (users, _) = piece.users(self.transfer);
            users.iter().all(Option::is_some)
                && users.len() as i64 * self.transfer.element_bytes() % CACHE_LINE == 0
        };
        self.bypasses_caches =
            (self.passes == 1 && self.pieces.iter().all(fills_lines)).then_some(cond);
    }

    /// Asks for the cache lines that are `distance` bytes past those that the plan reaches.
    pub fn prefetch(&self, w: &mut Writer, pointers: &[Operand], distance: &Operand) {
        for piece in self
            .pieces
            .iter()
            .filter(|piece| !piece.is_single_address())
        {
            let line =
                |&position: &usize| position as i64 * self.transfer.element_bytes() / CACHE_LINE;
            for line in piece.positions.iter().map(line).collect::<BTreeSet<_>>() {
                let pointer = &pointers[piece.lanes.start / self.part_length];
                let pointer = w.offset_by(pointer, piece.start.wrapping_add(line * CACHE_LINE));
                let pointer = w.offset(&pointer, distance);
                w.prefetch(&pointer, 1);
            }
        }
    }

    /// Stores `data`, or loads and returns a vector for each field. No `mask` means every lane.
    pub fn run(
        &self,
        w: &mut Writer,
        pointers: &[Operand],
        mask: Option<&Operand>,
        data: &[Operand],
    ) -> Vec<Operand> {
        let Some(is_large) = &self.bypasses_caches else {
            return self.run_cached(w, pointers, mask, data);
        };
        let (mut join, cached) = (w.new_join(), w.label());
        w.require(is_large, cached);
        let start = |piece: &Piece| {
            w.offset_by(&pointers[piece.lanes.start / self.part_length], piece.start)
        };
        let starts: Vec<_> = self.pieces.iter().map(start).collect();
        let mixed = starts.iter().fold(I64.constant(0), |mixed, start| {
            let address = w.cast("ptrtoint", start, I64);
            w.binary("or", &mixed, &address)
        });
        let excess = w.immediate("and", &mixed, CACHE_LINE as u64 - 1);
        let is_aligned = w.compare_to("icmp eq", &excess, 0);
        for cond in mask.map(|mask| w.all(mask)).iter().chain([&is_aligned]) {
            w.require(cond, cached);
        }
        for (piece, start) in self.pieces.iter().zip(&starts) {
            for (pointer, value, _) in chunks_to_store(w, self.transfer, piece, start, data) {
                w.store_streaming(&value, &pointer);
            }
        }
        w.arrive(&mut join, Vec::new());
        w.begin(cached);
        self.run_cached(w, pointers, mask, data);
        w.arrive(&mut join, Vec::new());
        w.join(join)
    }

    fn run_cached(
        &self,
        w: &mut Writer,
        pointers: &[Operand],
        mask: Option<&Operand>,
        data: &[Operand],
    ) -> Vec<Operand> {
        let transfer = self.transfer;
        let mask = mask.filter(|_| transfer.is_store || !transfer.is_local);
        let is_plain = |piece: &Piece| piece.is_single_address() || piece.is_in_order(transfer);
        let has_cheap_masks = transfer.host.has_avx512() || transfer.is_local;
        let Some(mask) = mask.filter(|_| !(has_cheap_masks && self.pieces.iter().all(is_plain)))
        else {
            return self.move_pieces(w, pointers, mask, data);
        };
        let (mut join, whole, partial) = (w.new_join(), w.label(), w.label());
        let is_whole = w.all(mask);
        w.branch_likely(&is_whole, whole, partial);
        for (label, mask) in [(whole, None), (partial, Some(mask))] {
            w.begin(label);
            let fields = self.move_pieces(w, pointers, mask, data);
            w.arrive(&mut join, fields);
        }
        w.join(join)
    }

    fn move_pieces(
        &self,
        w: &mut Writer,
        pointers: &[Operand],
        mask: Option<&Operand>,
        data: &[Operand],
    ) -> Vec<Operand> {
        let pass = |pass: usize| {
            let skipped = pass as i64 * self.transfer.bytes();
            let pointers: Vec<_> = pointers
                .iter()
                .map(|pointer| w.offset_by(pointer, skipped))
                .collect();
            let data = data
                .chunks(self.transfer.fields)
                .nth(pass)
                .unwrap_or_default();
            self.move_fields(w, &pointers, mask, data)
        };
        (0..self.passes).flat_map(pass).collect()
    }

    fn move_fields(
        &self,
        w: &mut Writer,
        pointers: &[Operand],
        mask: Option<&Operand>,
        data: &[Operand],
    ) -> Vec<Operand> {
        let transfer = self.transfer;
        let mut loaded = Vec::new();
        for piece in &self.pieces {
            let pointer = w.offset_by(&pointers[piece.lanes.start / self.part_length], piece.start);
            match (transfer.is_store, piece.is_single_address()) {
                (true, true) => store_one(w, transfer, piece, &pointer, mask, data),
                (true, false) => store_window(w, transfer, piece, &pointer, mask, data),
                (false, true) => {
                    let mask = mask.map(|mask| w.pick(mask, piece.lanes.clone()));
                    let is_wanted = mask.map(|mask| w.any(&mask));
                    let fields = load_scalars(w, transfer, &pointer, is_wanted.as_ref());
                    loaded.push(
                        fields
                            .iter()
                            .map(|field| w.splat(field, piece.lanes.len()))
                            .collect(),
                    );
                }
                (false, false) => loaded.push(load_window(w, transfer, piece, &pointer, mask)),
            }
        }
        let join = |field: usize| {
            w.concat(
                &loaded
                    .iter()
                    .map(|fields: &Vec<_>| fields[field].clone())
                    .collect::<Vec<_>>(),
            )
        };
        if transfer.is_store {
            Vec::new()
        } else {
            (0..transfer.fields).map(join).collect()
        }
    }
}

/// Loads each field once, unless `is_wanted` is false.
pub(super) fn load_scalars(
    w: &mut Writer,
    transfer: Transfer,
    pointer: &Operand,
    is_wanted: Option<&Operand>,
) -> Vec<Operand> {
    let pointer = is_wanted.map_or(pointer.clone(), |is_wanted| {
        w.select(is_wanted, pointer, &PTR.named(NOWHERE))
    });
    let load = |field: usize| {
        let pointer = w.offset_by(&pointer, field as i64 * transfer.element_bytes());
        transfer.load(w, transfer.element, &pointer)
    };
    (0..transfer.fields).map(load).collect()
}

fn store_one(
    w: &mut Writer,
    transfer: Transfer,
    piece: &Piece,
    pointer: &Operand,
    mask: Option<&Operand>,
    data: &[Operand],
) {
    let (mut lane, after) = (I32.constant(0), w.label());
    if let Some(mask) = mask {
        let mask = w.pick(mask, piece.lanes.clone());
        let is_wanted = w.any(&mask);
        w.require(&is_wanted, after);
        lane = w.first_lane(&mask);
    }
    for (field, vector) in data.iter().enumerate() {
        let vector = w.pick(vector, piece.lanes.clone());
        let element = w.extract(&vector, &lane);
        let pointer = w.offset_by(pointer, field as i64 * transfer.element_bytes());
        transfer.store(w, &element, &pointer);
    }
    w.jump(after);
    w.begin(after);
}

/// The elements of a chunk that active lanes use.
fn chunk_mask(w: &mut Writer, users: &[User], mask: Option<&Operand>) -> Operand {
    match mask {
        Some(mask) => w.pick(
            mask,
            users
                .iter()
                .map(|user| user.map_or(usize::MAX, |(lane, _)| lane)),
        ),
        None => I1
            .times(users.len())
            .constants(users.iter().map(|user| user.is_some().into())),
    }
}

fn load_window(
    w: &mut Writer,
    transfer: Transfer,
    piece: &Piece,
    pointer: &Operand,
    mask: Option<&Operand>,
) -> Vec<Operand> {
    let (all_users, chunk) = piece.users(transfer);
    let ty = transfer.element.times(chunk);
    let load = |(index, users): (usize, &[Option<_>])| {
        if users.iter().all(Option::is_none) {
            return ty.constant(0);
        }
        let pointer = w.offset_by(pointer, (index * chunk) as i64 * transfer.element_bytes());
        let is_inside = all_users[(index + 1) * chunk - 1..]
            .iter()
            .any(Option::is_some);
        if transfer.is_local || (mask.is_none() && is_inside) {
            return transfer.load(w, ty, &pointer);
        }
        let mask = chunk_mask(w, users, mask);
        w.call(
            ty,
            &format!("llvm.masked.load.{}.p0", ty.suffix()),
            &[&pointer, &I32.constant(1), &mask, &ty.constant(0)],
        )
    };
    let chunks: Vec<_> = all_users.chunks(chunk).enumerate().map(load).collect();
    let window = w.concat(&chunks);
    if piece.is_packed(transfer) {
        return w.deinterleave(&window, transfer.fields, transfer.host);
    }
    (0..transfer.fields)
        .map(|field| {
            w.pick(
                &window,
                piece.positions.iter().map(|position| position + field),
            )
        })
        .collect()
}

/// The pointer, contents and users of each chunk of a window that some lane uses.
fn chunks_to_store(
    w: &mut Writer,
    transfer: Transfer,
    piece: &Piece,
    pointer: &Operand,
    data: &[Operand],
) -> Vec<(Operand, Operand, Vec<User>)> {
    let (users, chunk) = piece.users(transfer);
    let (lanes, fields) = (data[0].ty.count(), w.concat(data));
    let used = users
        .chunks(chunk)
        .enumerate()
        .filter(|(_, users)| users.iter().any(Option::is_some));
    let describe = |(index, users): (usize, &[User])| {
        let pointer = w.offset_by(pointer, (index * chunk) as i64 * transfer.element_bytes());
        let source = |user: &User| user.map_or(usize::MAX, |(lane, field)| field * lanes + lane);
        (
            pointer,
            w.pick(&fields, users.iter().map(source)),
            users.to_vec(),
        )
    };
    used.map(describe).collect()
}

fn store_window(
    w: &mut Writer,
    transfer: Transfer,
    piece: &Piece,
    pointer: &Operand,
    mask: Option<&Operand>,
    data: &[Operand],
) {
    for (pointer, value, users) in chunks_to_store(w, transfer, piece, pointer, data) {
        if mask.is_none() && users.iter().all(Option::is_some) {
            transfer.store(w, &value, &pointer);
            continue;
        }
        let mask = chunk_mask(w, &users, mask);
        if transfer.is_local && !transfer.host.has_avx512() {
            let old = w.load(value.ty, &pointer);
            let value = w.select(&mask, &value, &old);
            w.store(&value, &pointer);
        } else {
            w.call_void(
                &format!("llvm.masked.store.{}.p0", value.ty.suffix()),
                &[&value, &pointer, &I32.constant(1), &mask],
            );
        }
    }
}
