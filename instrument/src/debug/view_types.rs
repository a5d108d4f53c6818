//! DWARF for the variables that no kernel declares: `threadIdx` and its kin, and `amd`.

use std::mem::offset_of;

use gimli::write::{AttributeValue, Expression, LineProgram, Unit, UnitEntryId};
use gimli::{DwAt, DwTag, Encoding, Format};

use super::view::{Registers, SCALAR_REGISTERS, VECTOR_REGISTERS, VIEW, View};

pub(super) fn unit() -> Unit {
    let encoding = Encoding {
        format: Format::Dwarf32,
        version: 4,
        address_size: 8,
    };
    let mut types = Types(Unit::new(encoding, LineProgram::none()));
    let root = types.0.root();
    types
        .0
        .get_mut(root)
        .set(gimli::DW_AT_name, text("<thread>"));
    let language = AttributeValue::Language(gimli::DW_LANG_C99);
    types.0.get_mut(root).set(gimli::DW_AT_language, language);

    let [word, long] = [("unsigned int", 4), ("unsigned long", 8)].map(|it| types.integer(it));
    let pointer = types.add(root, gimli::DW_TAG_pointer_type, [size(8)]);
    let triple = types.structure(12, &[("x", word, 0), ("y", word, 4), ("z", word, 8)]);
    let [scalars, vectors] = [SCALAR_REGISTERS, VECTOR_REGISTERS].map(|it| types.array(word, it));
    let registers = types.structure(
        size_of::<Registers>(),
        &[
            ("pc", long, offset_of!(Registers, pc)),
            ("exec", long, offset_of!(Registers, exec)),
            ("vcc", long, offset_of!(Registers, vcc)),
            (
                "dynamic_shared",
                pointer,
                offset_of!(Registers, dynamic_shared),
            ),
            ("m0", word, offset_of!(Registers, m0)),
            ("scc", word, offset_of!(Registers, scc)),
            ("wave", word, offset_of!(Registers, wave)),
            ("lane", word, offset_of!(Registers, lane)),
            ("s", scalars, offset_of!(Registers, s)),
            ("v", vectors, offset_of!(Registers, v)),
        ],
    );
    for (variable, ty, offset) in [
        ("threadIdx", triple, offset_of!(View, thread)),
        ("blockIdx", triple, offset_of!(View, block)),
        ("blockDim", triple, offset_of!(View, block_size)),
        ("gridDim", triple, offset_of!(View, block_counts)),
        ("warpSize", word, offset_of!(View, wave_size)),
        ("amd", registers, offset_of!(View, registers)),
    ] {
        let mut location = Expression::new();
        location.op_constu(VIEW + offset as u64);
        let location = (gimli::DW_AT_location, AttributeValue::Exprloc(location));
        let external = (gimli::DW_AT_external, AttributeValue::Flag(true));
        types.add(
            root,
            gimli::DW_TAG_variable,
            [name(variable), of_type(ty), location, external],
        );
    }
    types.0
}

struct Types(Unit);

type Attribute = (DwAt, AttributeValue);

fn text(text: &str) -> AttributeValue {
    AttributeValue::String(text.into())
}

fn name(name: &str) -> Attribute {
    (gimli::DW_AT_name, text(name))
}

fn size(bytes: usize) -> Attribute {
    (gimli::DW_AT_byte_size, AttributeValue::Udata(bytes as u64))
}

fn of_type(ty: UnitEntryId) -> Attribute {
    (gimli::DW_AT_type, AttributeValue::UnitRef(ty))
}

impl Types {
    fn add(
        &mut self,
        parent: UnitEntryId,
        tag: DwTag,
        attributes: impl IntoIterator<Item = Attribute>,
    ) -> UnitEntryId {
        let id = self.0.add(parent, tag);
        for (name, value) in attributes {
            self.0.get_mut(id).set(name, value);
        }
        id
    }

    fn integer(&mut self, (called, bytes): (&str, usize)) -> UnitEntryId {
        let encoding = (
            gimli::DW_AT_encoding,
            AttributeValue::Encoding(gimli::DW_ATE_unsigned),
        );
        self.add(
            self.0.root(),
            gimli::DW_TAG_base_type,
            [name(called), size(bytes), encoding],
        )
    }

    fn array(&mut self, element: UnitEntryId, count: usize) -> UnitEntryId {
        let array = self.add(self.0.root(), gimli::DW_TAG_array_type, [of_type(element)]);
        let count = (gimli::DW_AT_count, AttributeValue::Udata(count as u64));
        self.add(array, gimli::DW_TAG_subrange_type, [count]);
        array
    }

    fn structure(&mut self, bytes: usize, members: &[(&str, UnitEntryId, usize)]) -> UnitEntryId {
        let structure = self.add(self.0.root(), gimli::DW_TAG_structure_type, [size(bytes)]);
        for &(called, ty, offset) in members {
            let place = (
                gimli::DW_AT_data_member_location,
                AttributeValue::Udata(offset as u64),
            );
            self.add(
                structure,
                gimli::DW_TAG_member,
                [name(called), of_type(ty), place],
            );
        }
        structure
    }
}
