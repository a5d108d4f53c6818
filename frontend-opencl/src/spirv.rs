//! SPIR-V modules, and their specialization constants (section 5.8.3).

use opencl_sys::*;

use crate::error::{Result, require};

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;

const OP_SPEC_CONSTANT_TRUE: u32 = 48;
const OP_SPEC_CONSTANT_FALSE: u32 = 49;
const OP_SPEC_CONSTANT: u32 = 50;
const OP_TYPE_INT: u32 = 21;
const OP_TYPE_FLOAT: u32 = 22;
const OP_DECORATE: u32 = 71;
const SPEC_ID: u32 = 1;

pub(crate) struct SpirV {
    /// As the application gave it.
    pub(crate) original: Vec<u8>,
    /// In the host's byte order, with each value that was set as its constant's default.
    words: parking_lot::Mutex<Vec<u32>>,
}

impl SpirV {
    pub(crate) fn new(bytes: &[u8]) -> Result<Self> {
        let (words, rest) = bytes.as_chunks();
        let mut words: Vec<_> = words.iter().copied().map(u32::from_le_bytes).collect();
        if words.first() == Some(&MAGIC.swap_bytes()) {
            words.iter_mut().for_each(|word| *word = word.swap_bytes());
        }
        require(
            rest.is_empty() && words.len() >= HEADER_WORDS && words[0] == MAGIC,
            CL_INVALID_VALUE,
        )?;
        Ok(Self {
            original: bytes.to_vec(),
            words: words.into(),
        })
    }

    /// The module to build.
    pub(crate) fn specialized(&self) -> Vec<u8> {
        let words = self.words.lock();
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    /// Sets each constant with this `SpecId`. A `value` of `None` stands for null.
    pub(crate) fn specialize(&self, id: u32, value: Option<&[u8]>) -> Result {
        let mut words = self.words.lock();
        let constants = constants_with_id(&words, id);
        require(!constants.is_empty(), CL_INVALID_SPEC_ID)?;
        let value = value.ok_or(CL_INVALID_VALUE)?;
        require(
            constants.iter().all(|&(_, size)| size == value.len()),
            CL_INVALID_VALUE,
        )?;
        for (start, _) in constants {
            if words[start] & 0xffff != OP_SPEC_CONSTANT {
                let opcode = match value[0] {
                    0 => OP_SPEC_CONSTANT_FALSE,
                    _ => OP_SPEC_CONSTANT_TRUE,
                };
                words[start] = words[start] & !0xffff | opcode;
                continue;
            }
            for (word, bytes) in words[start + 3..].iter_mut().zip(value.chunks(4)) {
                *word = (bytes.iter().rev()).fold(0, |word, &byte| word << 8 | u32::from(byte));
            }
        }
        Ok(())
    }
}

/// Where each constant's instruction starts, and the size of its value in bytes.
fn constants_with_id(words: &[u32], id: u32) -> Vec<(usize, usize)> {
    // A module has its decorations first, and a type before its constants.
    let mut named = rustc_hash::FxHashSet::default();
    let mut sizes = rustc_hash::FxHashMap::default();
    let mut found = Vec::new();
    let mut start = HEADER_WORDS;
    while let Some([first, operands @ ..]) = words
        .get(start)
        .and_then(|first| words.get(start..start + (first >> 16) as usize))
    {
        match (first & 0xffff, operands) {
            (OP_DECORATE, &[target, SPEC_ID, own]) if own == id => drop(named.insert(target)),
            (OP_TYPE_INT | OP_TYPE_FLOAT, &[result, bits, ..]) => {
                sizes.insert(result, bits as usize / 8);
            }
            (OP_SPEC_CONSTANT_TRUE | OP_SPEC_CONSTANT_FALSE, [_, result])
                if named.contains(result) =>
            {
                found.push((start, 1));
            }
            (OP_SPEC_CONSTANT, [kind, result, literal @ ..]) if named.contains(result) => {
                let size = sizes.get(kind).copied();
                let size = size.filter(|size| size.div_ceil(4) == literal.len());
                found.extend(size.map(|size| (start, size)));
            }
            _ => {}
        }
        start += 1 + operands.len();
    }
    found
}
