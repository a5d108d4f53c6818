//! Where a kernel's shared and private arrays lie, as far as its debug information tells.

use std::cmp::Reverse;
use std::ops::Range;

use addr2line::gimli::{
    self, AttributeValue, DwAt, EntriesTreeNode, Operation, UnitOffset, UnitRef,
};
use ironstone_code_object::{CodeObject, Kernel};

use crate::debug_info::{Reader, dwarf};

/// How many typedefs, qualifiers and scopes may nest.
const MAX_DEPTH: u32 = 64;
/// How a location ends that is in AMDGPU's shared address space.
const IN_SHARED_MEMORY: [u8; 3] = [
    gimli::DW_OP_lit2.0,
    gimli::DW_OP_swap.0,
    gimli::DW_OP_xderef.0,
];
/// And one in its private address space.
const IN_PRIVATE_MEMORY: [u8; 3] = [
    gimli::DW_OP_lit1.0,
    gimli::DW_OP_swap.0,
    gimli::DW_OP_xderef.0,
];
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
}

#[derive(Clone)]
struct Variable {
    name: Option<String>,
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
        let size = kernel.group_segment_fixed_size;
        let whole = (size > 0).then_some(Array {
            range: 0..size,
            name: None,
        });
        // In a kernel with no parameters, locals that were optimised away follow the static ones.
        let mut laid_out = lay_out(shared.clone(), size.into());
        while laid_out.is_none() && shared.pop_if(|it| it.place == Place::Unstated).is_some() {
            laid_out = lay_out(shared.clone(), size.into());
        }
        Variables {
            shared: laid_out.unwrap_or_else(|| whole.into_iter().collect()),
            private: join_overlapping(private),
        }
    }
}

/// Shared variables have no addresses in the debug information, so this places them as LLVM does:
/// with the least padding, the most aligned and then the largest first. It must come to `total`.
fn lay_out(mut variables: Vec<Variable>, total: u64) -> Option<Vec<Array>> {
    let alignment = |it: &Variable| {
        it.size
            .min(WIDEST_ACCESS)
            .next_power_of_two()
            .max(it.alignment)
    };
    let (mut arrays, mut end) = (Vec::new(), 0u64);
    // The order of equals decides no bounds, only which name is whose.
    let sizes: Vec<_> = variables.iter().map(|it| it.size).collect();
    for variable in &mut variables {
        let equals = sizes.iter().filter(|&&size| size == variable.size).count();
        variable.name.take_if(|_| equals > 1);
    }
    while let Some(next) = (0..variables.len()).min_by_key(|&index| {
        let (size, alignment) = (variables[index].size, alignment(&variables[index]));
        (end.next_multiple_of(alignment), Reverse((alignment, size)))
    }) {
        let variable = variables.remove(next);
        let start = end.next_multiple_of(alignment(&variable));
        end = start
            .checked_add(variable.size)
            .filter(|&end| end <= total)?;
        arrays.extend(variable.at(start));
    }
    // Dynamic shared memory follows, and may be aligned.
    (total <= end.next_multiple_of(WIDEST_ACCESS)).then_some(arrays)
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
        while let Some((_, function)) = entries.next_dfs().ok()? {
            if function.tag() == gimli::DW_TAG_subprogram
                && let Some(start) = function.attr_value(gimli::DW_AT_low_pc).ok()?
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

type Unit<'a, 'b> = UnitRef<'a, Reader<'b>>;

fn collect<'a>(
    unit: Unit<'_, 'a>,
    scope: EntriesTreeNode<Reader<'a>>,
    depth: u32,
    variables: &mut Vec<Variable>,
) -> Option<()> {
    let mut children = scope.children();
    let mut may_be_static = depth == MAX_DEPTH;
    while let Some(child) = children.next().ok()? {
        may_be_static &= child.entry().tag() == gimli::DW_TAG_variable;
        let is_placed = |it: &Variable| may_be_static || it.place != Place::Unstated;
        let found = variable(unit, child.entry().offset());
        variables.extend(found.filter(|it| it.size > 0 && is_placed(it)));
        collect(unit, child, depth.checked_sub(1)?, variables)?;
    }
    Some(())
}

/// An attribute of an entry, or of the entry that it is an inlined copy of.
fn attribute<'a>(
    unit: Unit<'_, 'a>,
    at: UnitOffset,
    name: DwAt,
) -> Option<AttributeValue<Reader<'a>>> {
    let own = |at, name| unit.entry(at).ok()?.attr_value(name).ok()?;
    own(at, name).or_else(|| match own(at, gimli::DW_AT_abstract_origin)? {
        AttributeValue::UnitRef(original) => own(original, name),
        _ => None,
    })
}

fn place_of(unit: Unit, at: UnitOffset) -> Option<Place> {
    let Some(location) = attribute(unit, at, gimli::DW_AT_location) else {
        let is_constant = attribute(unit, at, gimli::DW_AT_const_value).is_some();
        return (!is_constant).then_some(Place::Unstated);
    };
    let location = location.exprloc_value()?;
    let mut operations = location.operations(unit.encoding());
    match (operations.next().ok()?, operations.next().ok()?) {
        _ if location.0.ends_with(&IN_SHARED_MEMORY) => Some(Place::Shared),
        (Some(Operation::FrameOffset { offset }), next)
            if next.is_none() || location.0.ends_with(&IN_PRIVATE_MEMORY) =>
        {
            Some(Place::Frame(offset.try_into().ok()?))
        }
        _ => None,
    }
}

fn variable(unit: Unit, mut at: UnitOffset) -> Option<Variable> {
    let place = place_of(unit, at)?;
    let name = attribute(unit, at, gimli::DW_AT_name).and_then(|it| unit.attr_string(it).ok());
    let mut variable = Variable {
        name: name.map(|name| name.to_string_lossy().into_owned()),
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
