//! How well each opcode is checked: faults planted in some, and the table of all.

mod faults;
mod table;

use std::ops::Range;

use ironstone_code_object::CodeObject;
use ironstone_translate::decode::{Instruction, decode};
use ironstone_translate::isa::Family;

fn family(object: &CodeObject) -> &'static Family {
    Family::of(object.target().processor().name()).unwrap()
}

/// Every instruction of every function, with its place in the file.
fn instructions(object: &CodeObject) -> Vec<(Instruction, Range<usize>)> {
    let mut found = Vec::new();
    for function in object.functions() {
        let code = object.code_at(function.address).unwrap();
        let mut at = code.as_ptr() as usize - object.bytes().as_ptr() as usize;
        let end = at + function.size as usize;
        while at < end {
            let inst = decode(family(object), &object.bytes()[at..end]).unwrap();
            let place = at..at + inst.size();
            at = place.end;
            found.push((inst, place));
        }
    }
    found
}

/// Each file of `folder` that holds a code object.
fn objects_in(folder: &std::path::Path) -> Vec<(std::path::PathBuf, CodeObject)> {
    let paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let read = |path| {
        CodeObject::parse(std::fs::read(&path).unwrap())
            .ok()
            .map(|object| (path, object))
    };
    paths.filter_map(read).collect()
}
