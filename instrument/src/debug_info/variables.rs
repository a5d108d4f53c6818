//! Where a kernel's shared and private arrays lie, as far as its debug information tells.

use std::cmp::Reverse;
use std::ops::Range;

use gimli::{
    AttributeValue, DwAt, EntriesTreeNode, Expression, Operation, UnitOffset, UnitRef,
    UnitSectionOffset,
};
use ironstone_code_object::{CodeObject, Kernel};
use ironstone_translate::ir::Space;

use crate::debug_info::{Reader, dwarf};

/// How many typedefs, qualifiers and scopes may nest.
const MAX_DEPTH: u32 = 64;
/// The compiler aligns each shared variable to its size, up to this.
const WIDEST_ACCESS: u64 = 16;

/// An array or a structure.
#[derive(Clone)]
pub(crate) struct Array {
    pub range: Range<u32>,
    pub name: Option<String>,
}

/// Each list is in order of address, with no overlaps.
#[derive(Default)]
pub(crate) struct Variables {
    pub shared: Vec<Array>,
    /// Those of the kernel's own frame.
    pub private: Vec<Array>,
    /// The offset of each shared variable, by the entry that has its location.
    pub shared_offsets: Vec<(UnitSectionOffset, u32)>,
}

/// The address space that a location ends by naming, if that is not global memory.
pub(crate) fn space_of(location: Expression<Reader>) -> Option<Space> {
    let &[.., space, swap, xderef] = location.0.slice() else {
        return None;
    };
    let names_space = [swap, xderef] == [gimli::DW_OP_swap.0, gimli::DW_OP_xderef.0];
    space_numbered(space.checked_sub(gimli::DW_OP_lit0.0)?.into()).filter(|_| names_space)
}

/// Each has two numbers, since LLVM has renumbered them.
pub(crate) fn space_numbered(number: u64) -> Option<Space> {
    match number {
        2 | 3 => Some(Space::Shared),
        1 | 5 => Some(Space::Private),
        _ => None,
    }
}

#[derive(Clone)]
struct Variable {
    entry: UnitSectionOffset,
    name: Option<String>,
    /// Sorts as its symbol does, if it is shared.
    symbol: String,
    size: u64,
    alignment: u64,
    is_array: bool,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Frame(u64),
    Shared,
    /// LLVM 22 gives a shared variable no location, but lists it before its function's parameters.
    Unstated,
}

impl Variable {
    fn at(self, start: u64) -> Option<Array> {
        let range = start.try_into().ok()?..start.checked_add(self.size)?.try_into().ok()?;
        let name = self.name;
        self.is_array.then_some(Array { range, name })
    }
}

impl Variables {
    pub fn of(object: &CodeObject, kernel: &Kernel) -> Variables {
        let declared = declared_in(object, kernel.entry_address).unwrap_or_default();
        let is_private = |it: &Variable| matches!(it.place, Place::Frame(_));
        let (private, mut shared): (Vec<_>, Vec<_>) = declared.into_iter().partition(is_private);
        let is_body =
            |name: &str| name.strip_prefix(super::KERNEL_BODY_PREFIX) == Some(&kernel.name);
        let body = object.functions().find(|it| is_body(&it.name));
        if let Some(in_body) = body
            .and_then(|it| declared_in(object, it.address))
            .filter(|_| shared.is_empty())
        {
            shared.extend(in_body.into_iter().filter(|it| !is_private(it)));
        }
        let size = kernel.group_segment_fixed_size;
        let whole = (size > 0).then_some(Array {
            range: 0..size,
            name: None,
        });
        // In a kernel with no parameters, locals that were optimised away follow the static ones.
        let mut placed = lay_out(shared.clone(), size.into());
        while placed.is_none() && shared.pop_if(|it| it.place == Place::Unstated).is_some() {
            placed = lay_out(shared.clone(), size.into());
        }
        let offsets = placed.iter().flatten();
        let shared_offsets = offsets
            .map(|(it, start)| (it.entry, *start as u32))
            .collect();
        let arrays = |placed: Vec<(Variable, u64)>| {
            let arrays = placed.into_iter();
            arrays.filter_map(|(it, start)| it.at(start)).collect()
        };
        Variables {
            shared: placed.map_or_else(|| whole.into_iter().collect(), arrays),
            private: join_overlapping(private),
            shared_offsets,
        }
    }
}

/// Shared variables have no addresses in the debug information, so this places them as LLVM does:
/// with the least padding, the most aligned and then the largest first, and equals by their symbols.
/// It must come to `total`.
fn lay_out(mut variables: Vec<Variable>, total: u64) -> Option<Vec<(Variable, u64)>> {
    let alignment = |it: &Variable| {
        it.size
            .min(WIDEST_ACCESS)
            .next_power_of_two()
            .max(it.alignment)
    };
    let (mut placed, mut end) = (Vec::new(), 0u64);
    variables.sort_by(|a, b| a.symbol.cmp(&b.symbol));
    while let Some(next) = (0..variables.len()).min_by_key(|&index| {
        let (size, alignment) = (variables[index].size, alignment(&variables[index]));
        (end.next_multiple_of(alignment), Reverse((alignment, size)))
    }) {
        let variable = variables.remove(next);
        let start = end.next_multiple_of(alignment(&variable));
        end = start
            .checked_add(variable.size)
            .filter(|&end| end <= total)?;
        placed.push((variable, start));
    }
    // Dynamic shared memory follows, and may be aligned.
    (total <= end.next_multiple_of(WIDEST_ACCESS)).then_some(placed)
}

/// Variables whose lives do not overlap may share memory.
fn join_overlapping(variables: Vec<Variable>) -> Vec<Array> {
    let place = |it: Variable| match it.place {
        Place::Frame(start) => it.at(start),
        _ => None,
    };
    let mut arrays: Vec<_> = variables.into_iter().filter_map(place).collect();
    arrays.sort_by_key(|array| array.range.start);
    arrays.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(next.range.end);
            kept.name.take_if(|name| next.name.as_ref() != Some(name));
        }
        overlaps
    });
    arrays
}

/// The shared and private variables of the function at `entry`, and of those inlined in it.
fn declared_in(object: &CodeObject, entry: u64) -> Option<Vec<Variable>> {
    let dwarf = dwarf(object.bytes())?;
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()? {
        let unit = dwarf.unit(header).ok()?;
        let (unit, mut entries) = (unit.unit_ref(&dwarf), unit.entries());
        while let Some(function) = entries.next_dfs().ok()? {
            if function.tag() == gimli::DW_TAG_subprogram
                && let Some(start) = function.attr_value(gimli::DW_AT_low_pc)
                && unit.attr_address(start).ok()? == Some(entry)
            {
                let mut variables = Vec::new();
                let mut tree = unit.entries_tree(Some(function.offset())).ok()?;
                collect(unit, tree.root().ok()?, MAX_DEPTH, &mut variables)?;
                return Some(variables);
            }
        }
    }
    None
}

pub(crate) type Unit<'a, 'b> = UnitRef<'a, Reader<'b>>;

fn collect<'a>(
    unit: Unit<'_, 'a>,
    scope: EntriesTreeNode<Reader<'a>>,
    depth: u32,
    variables: &mut Vec<Variable>,
) -> Option<()> {
    let (function, mut children) = (scope.entry().offset(), scope.children());
    let mut may_be_static = depth == MAX_DEPTH;
    while let Some(child) = children.next().ok()? {
        may_be_static &= child.entry().tag() == gimli::DW_TAG_variable;
        let is_placed = |it: &Variable| may_be_static || it.place != Place::Unstated;
        let found = variable(unit, function, child.entry().offset());
        variables.extend(found.filter(|it| it.size > 0 && is_placed(it)));
        collect(unit, child, depth.checked_sub(1)?, variables)?;
    }
    Some(())
}

/// An attribute of an entry, or of the entry that it is an inlined copy of.
pub(crate) fn attribute<'a>(
    unit: Unit<'_, 'a>,
    at: UnitOffset,
    name: DwAt,
) -> Option<AttributeValue<Reader<'a>>> {
    let own = |at, name| unit.entry(at).ok()?.attr_value(name);
    own(at, name).or_else(|| match own(at, gimli::DW_AT_abstract_origin)? {
        AttributeValue::UnitRef(original) => own(original, name),
        _ => None,
    })
}

fn text(unit: Unit, at: UnitOffset, name: DwAt) -> Option<String> {
    let text = unit.attr_string(attribute(unit, at, name)?).ok()?;
    Some(text.to_string_lossy().into_owned())
}

/// The part of a static variable's symbol that orders it among those of a kernel.
fn symbol(unit: Unit, function: UnitOffset, name: &str) -> String {
    let language = attribute(unit, unit.header.root_offset(), gimli::DW_AT_language);
    let is_mangled = language.is_some_and(|it| {
        matches!(it, AttributeValue::Language(it) if it != gimli::DW_LANG_OpenCL && it != gimli::DW_LANG_C99)
    });
    let scope = text(unit, function, gimli::DW_AT_linkage_name).unwrap_or_default();
    match is_mangled {
        true => format!("{scope}E{}{name}", name.len()),
        false => name.to_owned(),
    }
}

fn place_of(unit: Unit, at: UnitOffset) -> Option<Place> {
    let Some(location) = attribute(unit, at, gimli::DW_AT_location) else {
        let is_constant = attribute(unit, at, gimli::DW_AT_const_value).is_some();
        return (!is_constant).then_some(Place::Unstated);
    };
    let location = location.exprloc_value()?;
    let mut operations = location.operations(unit.encoding());
    match (operations.next().ok()?, operations.next().ok()?) {
        _ if space_of(location) == Some(Space::Shared) => Some(Place::Shared),
        (Some(Operation::FrameOffset { offset }), next)
            if next.is_none() || space_of(location) == Some(Space::Private) =>
        {
            Some(Place::Frame(offset.try_into().ok()?))
        }
        _ => None,
    }
}

fn variable(unit: Unit, function: UnitOffset, mut at: UnitOffset) -> Option<Variable> {
    let place = place_of(unit, at)?;
    let name = text(unit, at, gimli::DW_AT_name);
    let mut variable = Variable {
        entry: at.to_unit_section_offset(&unit),
        symbol: symbol(unit, function, name.as_deref().unwrap_or_default()),
        name,
        size: 1,
        alignment: 1,
        is_array: false,
        place,
    };
    let number = |at, name| attribute(unit, at, name)?.udata_value();
    for _ in 0..MAX_DEPTH {
        let alignment = number(at, gimli::DW_AT_alignment).filter(|&it| it <= u32::MAX.into());
        variable.alignment = variable.alignment.max(alignment.unwrap_or(1));
        let mut tree = unit.entries_tree(Some(at)).ok()?;
        let node = tree.root().ok()?;
        let tag = node.entry().tag();
        variable.is_array |= matches!(
            tag,
            gimli::DW_TAG_array_type
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_union_type
        );
        if let Some(size) = number(at, gimli::DW_AT_byte_size) {
            variable.size = variable.size.checked_mul(size)?;
            return Some(variable);
        }
        match tag {
            // A pointer's size depends on its address space.
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type => return None,
            gimli::DW_TAG_array_type => {
                let mut axes = node.children();
                while let Some(axis) = axes.next().ok()? {
                    let count = number(axis.entry().offset(), gimli::DW_AT_count)?;
                    variable.size = variable.size.checked_mul(count)?;
                }
            }
            _ => {}
        }
        let AttributeValue::UnitRef(inner) = attribute(unit, at, gimli::DW_AT_type)? else {
            return None;
        };
        at = inner;
    }
    None
}
