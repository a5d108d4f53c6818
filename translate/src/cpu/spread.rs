//! Accesses whose lanes are at known distances that suit no [`Plan`](super::access::Plan): they
//! overlap under a mask, are not whole elements apart, or are far apart.
//!
//! Lanes that are close are *sieved* out of the registers that cover them. Others go one by one.

use super::access::{MASK_TEST, NOWHERE, PAGE, Transfer};
use super::llvm::{I1, I64, Operand, PTR, Ty, Writer};
use super::scatter::each_lane;
use super::shape::{Linear, MIN_PART};

/// What a shuffle of units narrower than a word costs without AVX-512, in instructions.
const NARROW_SHUFFLE: usize = 3;

pub(super) struct Spread<'a> {
    transfer: Transfer,
    linear: &'a Linear,
    /// The bytes of which every distance is a multiple, if it is a sieve.
    unit: Option<i64>,
}

impl<'a> Spread<'a> {
    /// `None` if inactive lanes rule it out.
    pub fn new(transfer: Transfer, linear: &'a Linear, is_masked: bool) -> Option<Self> {
        let bits = linear
            .offsets
            .iter()
            .fold(transfer.element_bytes(), |bits, it| bits | it);
        let mut this = Spread {
            transfer,
            linear,
            unit: Some(1 << bits.trailing_zeros()),
        };
        let lanes = linear.offsets.len();
        let lane_by_lane = 2 * lanes + lanes * transfer.fields / 4;
        this.unit = this
            .unit
            .filter(|_| this.sieve_cost().is_some_and(|it| it <= lane_by_lane));
        let may_touch_all = !is_masked || (transfer.is_local && !transfer.is_store);
        (!transfer.is_racing && (this.unit.is_some() || may_touch_all)).then_some(this)
    }

    /// Roughly, the instructions that it takes, if it is a sieve.
    pub fn sieve_cost(&self) -> Option<usize> {
        let (Transfer { host, fields, .. }, unit) = (self.transfer, self.unit?);
        let mut parts = self.linear.offsets.chunks(self.linear.part_length());
        if self.transfer.is_store
            || !(MIN_PART..=64).contains(&self.linear.part_length())
            || parts.any(|part| self.extent(part).1 > PAGE)
        {
            return None;
        }
        let shuffle = if unit < 4 && !host.has_avx512() {
            NARROW_SHUFFLE
        } else {
            1
        };
        let groups = self.linear.offsets.chunks(self.group());
        let loads: usize = groups.map(|lanes| self.covering(lanes).1.len()).sum();
        Some(loads * (1 + fields * shuffle) + MASK_TEST * self.linear.parts)
    }

    /// How many lanes one shuffle serves.
    fn group(&self) -> usize {
        let register =
            4 * self.transfer.host.lanes() / self.transfer.element_bytes().max(4) as usize;
        register.min(self.linear.part_length())
    }

    /// The first byte that these lanes reach, and how many there are up to their last.
    fn extent(&self, offsets: &[i64]) -> (i64, i64) {
        let [least, most] =
            [offsets.iter().min(), offsets.iter().max()].map(|it| *it.unwrap_or(&0));
        (
            least,
            most.saturating_sub(least)
                .saturating_add(self.transfer.bytes()),
        )
    }

    /// The size and the starts of loads that cover these lanes, and nothing beyond them.
    fn covering(&self, offsets: &[i64]) -> (i64, Vec<i64>) {
        let (least, length) = self.extent(offsets);
        let size = (4 * self.transfer.host.lanes() as i64).min(1 << length.ilog2());
        let starts = (0..length).step_by(size as usize);
        (
            size,
            starts.map(|at| least + at.min(length - size)).collect(),
        )
    }

    /// Whether a global load may read the places of inactive lanes too: if they are on the pages of
    /// active ones. A part that has none is given another pointer.
    pub fn may_ignore_mask(
        &self,
        w: &mut Writer,
        pointers: &mut [Operand],
        mask: &Operand,
    ) -> Operand {
        let (mut join, whole, partial) = (w.new_join(), w.label(), w.label());
        let is_whole = w.all(mask);
        w.branch(&is_whole, whole, partial);
        w.begin(whole);
        w.arrive(&mut join, [pointers, &[I1.constant(1)][..]].concat());
        w.begin(partial);
        let may = self.is_on_active_pages(w, pointers, mask);
        w.arrive(&mut join, [pointers, &[may][..]].concat());
        let mut joined = w.join(join);
        pointers.clone_from_slice(&joined[..pointers.len()]);
        joined.remove(pointers.len())
    }

    fn is_on_active_pages(
        &self,
        w: &mut Writer,
        pointers: &mut [Operand],
        mask: &Operand,
    ) -> Operand {
        let (length, mut all) = (self.linear.part_length(), I1.constant(1));
        for (part, offsets) in self.linear.offsets.chunks(length).enumerate() {
            let (least, bytes) = self.extent(offsets);
            let lanes = w.pick(mask, part * length..(part + 1) * length);
            let active = w.mask_bits(&lanes);
            let is_idle = w.compare_to("icmp eq", &active, 0);
            let nowhere = w.offset_by(&PTR.named(NOWHERE), -least);
            pointers[part] = w.select(&is_idle, &nowhere, &pointers[part]);

            let lane_at = |offset| offsets.iter().position(|&it| it == offset).unwrap_or(0);
            let ends = 1 << lane_at(least) | 1 << lane_at(least + bytes - self.transfer.bytes());
            let active_ends = w.immediate("and", &active, ends);
            let has_both_ends = w.compare_to("icmp eq", &active_ends, ends);
            let address = w.cast("ptrtoint", &pointers[part], I64);
            let first = w.immediate("add", &address, least as u64);
            let in_page = w.immediate("and", &first, PAGE as u64 - 1);
            let is_one_page = w.compare_to("icmp ule", &in_page, (PAGE - bytes) as u64);
            let may = w.binary("or", &has_both_ends, &is_one_page);
            all = w.binary("and", &all, &may);
        }
        all
    }

    pub fn is_sieve(&self) -> bool {
        self.unit.is_some()
    }

    /// Stores `data`, or loads and returns a vector for each field, in every lane.
    pub fn run(
        &self,
        w: &mut Writer,
        attributes: &str,
        pointers: &[Operand],
        data: &[Operand],
    ) -> Vec<Operand> {
        let Spread {
            transfer, linear, ..
        } = *self;
        let lanes = linear.offsets.len();
        let offsets = String::from_iter(linear.offsets.iter().map(|it| format!(".{it}")));
        let (parts, fields, element) = (linear.parts, transfer.fields, transfer.element);
        let name = format!("spread.{}.{parts}.{fields}x{element}{offsets}", data.len());
        let results = (element.times(lanes), fields - data.len());
        let args = Vec::from_iter(pointers.iter().chain(data));
        w.call_helper(&name, attributes, &args, results, |w, args| {
            let (pointers, data) = args.split_at(parts);
            match self.unit {
                Some(unit) => self.sieve(w, unit, pointers),
                None => each_lane(w, transfer, lanes, data, |w, lane| {
                    w.offset_by(&pointers[lane / linear.part_length()], linear.offsets[lane])
                }),
            }
        })
    }

    fn sieve(&self, w: &mut Writer, unit: i64, pointers: &[Operand]) -> Vec<Operand> {
        let (transfer, group) = (self.transfer, self.group());
        let mut fields = vec![Vec::new(); transfer.fields];
        for (index, offsets) in self.linear.offsets.chunks(group).enumerate() {
            let pointer = &pointers[index * group / self.linear.part_length()];
            let (size, starts) = self.covering(offsets);
            let ty = Ty::int(8 * unit as u32).times((size / unit) as usize);
            let load = |&start: &i64| {
                let place = w.offset_by(pointer, start);
                w.load(ty, &place)
            };
            let registers = Vec::from_iter(starts.iter().map(load));
            let window = w.concat(&registers);
            let position = |byte: i64| {
                let register = (byte - starts[0]) / size;
                ((register * size + byte - starts[register as usize]) / unit) as usize
            };
            for (field, groups) in (0..).zip(&mut fields) {
                let bytes = transfer.element_bytes();
                let units = |&offset: &i64| {
                    (offset + field * bytes..)
                        .step_by(unit as usize)
                        .take((bytes / unit) as usize)
                };
                let picked = w.pick(&window, offsets.iter().flat_map(units).map(position));
                groups.push(w.reinterpret(&picked, transfer.element.times(group)));
            }
        }
        fields.iter().map(|groups| w.concat(groups)).collect()
    }
}
