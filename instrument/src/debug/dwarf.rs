//! Rewrites a code object's DWARF to describe its stubs.

use gimli::write::{
    self, Address, AttributeValue, ConvertUnit, ConvertUnitEntry, Range, RangeList, UnitEntryId,
};
use ironstone_code_object::CodeObject;
use rustc_hash::FxHashMap;

use super::locations::Locations;
use super::{SymbolError, lines, names, view_types};
use crate::debug_info::{self, Reader};

/// For stubs at `base`, and an image at `image_base`.
pub(super) fn convert(
    object: &CodeObject,
    base: u64,
    image_base: u64,
) -> Result<write::Dwarf, SymbolError> {
    let mut converted = write::Dwarf::new();
    if let Some(original) = debug_info::dwarf(object.bytes()) {
        let locations = Locations::new(object, base, image_base);
        let renamed = names::renamed(object);
        let mut units = converted.convert(&original)?;
        while let Some((unit, root)) = units.read_unit()? {
            let converter = Converter {
                unit,
                base,
                locations: &locations,
                renamed: &renamed,
            };
            converter.run(root)?;
        }
    }
    converted.units.add(view_types::unit());
    Ok(converted)
}

struct Converter<'a, 'b> {
    unit: ConvertUnit<'a, Reader<'b>>,
    base: u64,
    locations: &'a Locations,
    renamed: &'a FxHashMap<u64, String>,
}

impl<'a, 'b> Converter<'a, 'b> {
    fn run(mut self, mut entry: ConvertUnitEntry<'a, Reader<'b>>) -> Result<(), SymbolError> {
        let folder = super::session_folder();
        lines::convert(&mut self.unit, self.base, folder.as_deref())?;
        let root = self.unit.unit.root();
        self.attributes(root, &entry)?;
        // With a base of zero, every list can hold whole addresses.
        let ranges = self.ranges(self.unit.read_unit.unit_ranges()?)?;
        let root = self.unit.unit.get_mut(root);
        root.delete(gimli::DW_AT_high_pc);
        root.set(
            gimli::DW_AT_low_pc,
            AttributeValue::Address(Address::Constant(0)),
        );
        root.set(gimli::DW_AT_ranges, ranges);
        while let Some(id) = self.unit.read_entry(&mut entry)? {
            let id = self.unit.add_entry(id, &entry);
            self.attributes(id, &entry)?;
        }
        Ok(())
    }

    fn attributes(
        &mut self,
        id: UnitEntryId,
        entry: &ConvertUnitEntry<Reader<'b>>,
    ) -> Result<(), SymbolError> {
        let (unit, base) = (entry.read_unit, self.base);
        for attribute in &entry.attrs {
            let value = match attribute.name() {
                gimli::DW_AT_location | gimli::DW_AT_frame_base => {
                    self.locations.convert(self.unit.unit, entry, attribute)
                }
                gimli::DW_AT_ranges => Some(self.ranges(unit.die_ranges(entry)?)?),
                // The locations have turned such pointers into flat ones.
                gimli::DW_AT_address_class => None,
                // An extension of AMD's compiler is left out, and the rest kept.
                _ => (self.unit)
                    .convert_attribute_value(unit, attribute, &|it| Some(stub(base, it)))
                    .ok(),
            };
            if let Some(value) = value {
                self.unit.unit.get_mut(id).set(attribute.name(), value);
            }
        }
        if let Some(location) = self.locations.of_shared(entry) {
            let location = AttributeValue::Exprloc(location);
            (self.unit.unit.get_mut(id)).set(gimli::DW_AT_location, location);
        }
        if entry.tag == gimli::DW_TAG_subprogram {
            // A stub can neither be called nor return a value.
            let convention = AttributeValue::CallingConvention(gimli::DW_CC_nocall);
            let function = self.unit.unit.get_mut(id);
            function.set(gimli::DW_AT_calling_convention, convention);
            let start = unit.die_ranges(entry)?.next()?.map(|it| it.begin);
            if let Some(name) = start.and_then(|it| self.renamed.get(&it)) {
                function.delete(gimli::DW_AT_linkage_name);
                function.set(
                    gimli::DW_AT_name,
                    AttributeValue::String(name.clone().into()),
                );
            }
        }
        Ok(())
    }

    fn ranges(
        &mut self,
        mut original: gimli::RangeIter<Reader<'b>>,
    ) -> Result<AttributeValue, SymbolError> {
        let mut ranges = Vec::new();
        while let Some(range) = original.next()? {
            let [begin, end] = [range.begin, range.end].map(|it| stub(self.base, it));
            ranges.extend((range.begin < range.end).then_some(Range::StartEnd { begin, end }));
        }
        Ok(AttributeValue::RangeListRef(
            self.unit.unit.ranges.add(RangeList(ranges)),
        ))
    }
}

pub(super) fn stub(base: u64, offset: u64) -> Address {
    Address::Constant(base.wrapping_add(offset))
}
