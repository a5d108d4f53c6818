//! Turns the locations of a kernel's variables into addresses in the [view](super::view).
//! One that cannot be turned is left out, and gdb shows its variable as optimised out.

use std::mem::offset_of;

use gimli::write::{AttributeValue, Expression, Location, LocationList, Unit};
use gimli::{Operation, UnitOffset, UnitSectionOffset};
use ironstone_code_object::CodeObject;
use ironstone_translate::ir::Space;
use rustc_hash::FxHashMap;

use super::dwarf::stub;
use super::stubs::{Frame, frame_field};
use super::view::{PRIVATE, Registers, SHARED};
use crate::debug_info::Reader;
use crate::debug_info::variables::{self, Variables, attribute};

type Entry<'a, 'b> = gimli::write::ConvertUnitEntry<'a, Reader<'b>>;

/// AMDGPU's DWARF numbers: each run's first, its length, and where that register is in the view.
const REGISTERS: [(u16, u16, usize); 4] = [
    (32, 64, offset_of!(Registers, s)),
    (1088, 42, offset_of!(Registers, s) + 4 * 64),
    (1536, 256, offset_of!(Registers, v)),
    (2560, 256, offset_of!(Registers, v)),
];
const STACK_POINTER: u16 = 64;
const FRAME_POINTER: u16 = 65;

/// How many typedefs and qualifiers may lie between a variable and its pointer type.
const MAX_DEPTH: usize = 16;

pub(super) struct Locations {
    base: u64,
    image_base: u64,
    /// `None` for a variable that two kernels place differently.
    shared: FxHashMap<UnitSectionOffset, Option<u32>>,
}

impl Locations {
    pub fn new(object: &CodeObject, base: u64, image_base: u64) -> Self {
        let mut shared = FxHashMap::default();
        for kernel in object
            .kernels()
            .flatten()
            .filter(|it| it.group_segment_fixed_size > 0)
        {
            for (entry, offset) in Variables::of(object, &kernel).shared_offsets {
                let known = shared.entry(entry).or_insert(Some(offset));
                known.take_if(|&mut known| known != offset);
            }
        }
        Locations {
            base,
            image_base,
            shared,
        }
    }

    pub fn convert<'a>(
        &self,
        unit: &mut Unit,
        entry: &Entry<'_, 'a>,
        attribute: &gimli::Attribute<Reader<'a>>,
    ) -> Option<AttributeValue> {
        if let Some(original) = attribute.exprloc_value() {
            return Some(AttributeValue::Exprloc(match attribute.name() {
                gimli::DW_AT_frame_base => frame_base(entry, original)?,
                _ => self.variable(entry, original)?,
            }));
        }
        let mut original = entry.read_unit.attr_locations(attribute.value()).ok()??;
        let mut list = Vec::new();
        while let Some(gimli::LocationListEntry { range, data }) = original.next().ok()? {
            let [begin, end] = [range.begin, range.end].map(|it| stub(self.base, it));
            let data = self
                .variable(entry, data)
                .filter(|_| range.begin < range.end);
            list.extend(data.map(|data| Location::StartEnd { begin, end, data }));
        }
        Some(AttributeValue::LocationListRef(
            unit.locations.add(LocationList(list)),
        ))
    }

    /// The location of a shared variable, which the original gives wrongly or not at all.
    pub fn of_shared(&self, entry: &Entry) -> Option<Expression> {
        let offset = (self.shared).get(&entry.offset.to_unit_section_offset(&entry.read_unit));
        let mut result = Expression::new();
        result.op_constu(SHARED + u64::from((*offset?)?));
        Some(result)
    }

    fn variable(
        &self,
        entry: &Entry,
        mut original: gimli::Expression<Reader>,
    ) -> Option<Expression> {
        let (unit, mut result) = (entry.read_unit, Expression::new());
        match variables::space_of(original) {
            Some(Space::Shared) => return None,
            // The frame base is a flat address already.
            Some(_) => original.0 = original.0.range_to(..original.0.len() - 3),
            None => {}
        }
        let (mut operations, mut is_in_memory) = (original.operations(unit.encoding()), true);
        while let Some(operation) = operations.next().ok()? {
            is_in_memory &= !matches!(operation, Operation::StackValue | Operation::Piece { .. });
            match operation {
                Operation::FrameOffset { offset } => result.op_fbreg(offset),
                Operation::Address { address } => result.op_constu(self.image_base + address),
                Operation::AddressIndex { index } => {
                    result.op_constu(self.image_base + unit.address(index).ok()?);
                }
                Operation::Register { register } => register_address(&mut result, register.0)?,
                Operation::UnsignedConstant { value } => result.op_constu(value),
                Operation::SignedConstant { value } => result.op_consts(value),
                Operation::PlusConstant { value } => result.op_plus_uconst(value),
                Operation::StackValue => result.op(gimli::DW_OP_stack_value),
                Operation::Deref {
                    size: 8,
                    space: false,
                    ..
                } => result.op_deref(),
                Operation::Piece {
                    size_in_bits,
                    bit_offset: None,
                } => result.op_piece(size_in_bits / 8),
                _ => return None,
            }
        }
        // OpenCL's pointers into these memories are 32-bit offsets.
        if let Some(space) = narrow_pointer(entry) {
            is_in_memory.then_some(())?;
            result.op_deref_size(4);
            result.op_plus_uconst(if space == Space::Shared {
                SHARED
            } else {
                PRIVATE
            });
            result.op(gimli::DW_OP_stack_value);
        }
        Some(result)
    }
}

fn frame_base(entry: &Entry, original: gimli::Expression<Reader>) -> Option<Expression> {
    let operation = original
        .operations(entry.read_unit.encoding())
        .next()
        .ok()??;
    let field = match operation {
        Operation::Register { register } if register.0 == STACK_POINTER => {
            offset_of!(Frame, stack_pointer)
        }
        Operation::Register { register } if register.0 == FRAME_POINTER => {
            offset_of!(Frame, frame_pointer)
        }
        _ => return None,
    };
    let mut result = Expression::new();
    frame_field(&mut result, field);
    result.op_deref();
    Some(result)
}

fn register_address(result: &mut Expression, number: u16) -> Option<()> {
    let mut runs = REGISTERS.into_iter();
    let (first, _, offset) = runs.find(|&(first, count, _)| number.wrapping_sub(first) < count)?;
    frame_field(result, offset_of!(Frame, registers));
    result.op_deref();
    result.op_plus_uconst(offset as u64 + 4 * u64::from(number - first));
    Some(())
}

/// The memory that a variable points into, if that is not flat or global.
fn narrow_pointer(entry: &Entry) -> Option<Space> {
    let unit = entry.read_unit;
    let type_of = |&at: &UnitOffset| match attribute(unit, at, gimli::DW_AT_type)? {
        gimli::AttributeValue::UnitRef(ty) => Some(ty),
        _ => None,
    };
    let is_alias = |&at: &UnitOffset| {
        let tags = [
            gimli::DW_TAG_typedef,
            gimli::DW_TAG_const_type,
            gimli::DW_TAG_volatile_type,
            gimli::DW_TAG_restrict_type,
        ];
        unit.entry(at).is_ok_and(|it| tags.contains(&it.tag()))
    };
    let mut types = std::iter::successors(type_of(&entry.offset), type_of).take(MAX_DEPTH);
    match attribute(
        unit,
        types.find(|it| !is_alias(it))?,
        gimli::DW_AT_address_class,
    )? {
        // Since the renumbering, 1 is the flat space. Before, it was the private one.
        gimli::AttributeValue::AddressClass(gimli::DwAddr(class @ 2..)) => {
            variables::space_numbered(class)
        }
        _ => None,
    }
}
