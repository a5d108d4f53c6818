//! Calls through pointers from one code object into another.
//!
//! Translated code has no functions, so a kernel holds a copy of each one that it may call. A
//! kernel that calls through pointers is therefore translated again, with the functions of the
//! other loaded code objects, whenever those change.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use ironstone_code_object::CodeObject;
use parking_lot::RwLock;

use crate::decode::{self, Instruction};
use crate::isa::Family;
use crate::isa::operation::{Carry, Op};
use crate::lift::KernelCode;

/// How many instructions may lie between an `s_getpc_b64` and the addition to it.
const LOOKAHEAD: usize = 256;

/// A code object, and where it is loaded.
#[derive(Debug)]
pub struct Image {
    pub object: CodeObject,
    pub base: u64,
    functions: OnceLock<AddressTaken>,
}

/// The functions of a code object whose address is taken, in data or in code.
#[derive(Debug, Default)]
struct AddressTaken {
    entries: Vec<u64>,
    /// A function does not state its wave size, so it is taken to have one of its object's kernels.
    wave_sizes: BTreeSet<u32>,
}

impl Image {
    pub fn new(object: CodeObject, base: u64) -> Arc<Self> {
        Arc::new(Image {
            object,
            base,
            functions: OnceLock::new(),
        })
    }

    pub(crate) fn family(&self) -> Option<&'static Family> {
        Family::of(self.object.target().processor().name())
    }

    /// The offset of each function that a pointer can name.
    pub(crate) fn pointer_targets(&self) -> &[u64] {
        &self.functions().entries
    }

    fn functions(&self) -> &AddressTaken {
        let find = || Some(AddressTaken::find(&self.object, self.family()?));
        self.functions.get_or_init(|| find().unwrap_or_default())
    }

    fn is_callable_from(&self, caller: &Image, wave_size: u32) -> bool {
        self.base != caller.base && self.family() == caller.family() && {
            let AddressTaken {
                entries,
                wave_sizes,
            } = self.functions();
            !entries.is_empty() && (wave_sizes.is_empty() || wave_sizes.contains(&wave_size))
        }
    }
}

/// The code objects that are loaded on one device.
#[derive(Default)]
pub struct LoadedImages(RwLock<Vec<Arc<Image>>>);

impl LoadedImages {
    pub fn insert(&self, image: &Arc<Image>) {
        self.0.write().push(image.clone());
    }

    pub fn remove(&self, image: &Arc<Image>) {
        self.0.write().retain(|other| !Arc::ptr_eq(other, image));
    }

    /// `code` with the other images whose functions it can reach through a pointer, if there are any.
    pub fn link(&self, code: &KernelCode) -> Option<KernelCode> {
        let (caller, wave_size) = (code.image(), code.kernel().wavefront_size);
        let all = self.0.read();
        let callable = all
            .iter()
            .filter(|it| it.is_callable_from(caller, wave_size));
        let mut links = Vec::from_iter(callable.cloned());
        // So that the cache serves a program whose threads load them in any order.
        links.sort_by_key(|image| *image.object.content_hash().as_bytes());
        (!links.is_empty()).then(|| code.linked_with(links))
    }
}

impl AddressTaken {
    fn find(object: &CodeObject, family: &'static Family) -> Self {
        let relocations = object.relocations().iter();
        let internal = relocations.filter(|entry| entry.external.is_none());
        let mut entries = BTreeSet::from_iter(internal.map(|entry| entry.addend as u64));
        for segment in object.segments().iter().filter(|it| it.executable) {
            let text = object.code_at(segment.address).unwrap_or_default();
            entries.extend(
                decode::find_get_pc(family, text).filter_map(|at| {
                    taken_address(family, segment.address + at as u64, &text[at..])
                }),
            );
        }
        entries.retain(|&entry| {
            let starts_function = || {
                object
                    .function_at(entry)
                    .is_none_or(|it| it.address == entry)
            };
            object.code_at(entry).is_some() && starts_function()
        });
        let mut wave_sizes = BTreeSet::new();
        // Most libraries take no address, and their thousands of kernels stay undecoded.
        if !entries.is_empty() {
            for kernel in object.kernels().flatten() {
                entries.remove(&kernel.entry_address);
                wave_sizes.insert(kernel.wavefront_size);
            }
        }
        AddressTaken {
            entries: entries.into_iter().collect(),
            wave_sizes,
        }
    }
}

/// The address that an `s_getpc_b64` at the start of `text` builds, unless it is only jumped to.
fn taken_address(family: &'static Family, address: u64, mut text: &[u8]) -> Option<u64> {
    let mut instructions = std::iter::from_fn(|| {
        let inst = decode::decode(family, text).ok()?;
        text = &text[inst.size()..];
        Some(inst)
    });
    let pointer = instructions.next()?.dst;
    let reads_pointer = |inst: &Instruction| {
        inst.halves()
            .flat_map(|half| half.src)
            .any(|source| source.operand == pointer)
    };
    let mut uses = instructions
        .take(LOOKAHEAD)
        .filter(|inst| reads_pointer(inst) || matches!(inst.opcode.op, Op::Flow(_)));
    let add = uses
        .next()
        .filter(|inst| inst.opcode.op == Op::ScalarCarry(Carry::Plus))?;
    let target = (address + 4).wrapping_add_signed(add.src[1].operand.constant()?);
    let is_jumped_to = uses
        .next()
        .is_some_and(|inst| matches!(inst.opcode.op, Op::Flow(_)) && reads_pointer(&inst));
    (!is_jumped_to).then_some(target)
}
