//! The dynamic symbol table of a loaded library.

use std::ffi::{CStr, c_char, c_int};
use std::ops::Range;
use std::slice;

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym};
use object::elf::{DT_GNU_HASH, DT_NULL, DT_STRTAB, DT_SYMTAB, STT_FUNC};
use object::elf::{PF_R, PF_W, PF_X, PT_LOAD, gnu_hash};

const PAGE_BYTES: usize = 4096;

/// The public start of the loader's `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    base: usize,
    name: *const c_char,
    /// Pairs of a tag and a value.
    dynamic: *const [usize; 2],
}

impl LinkMap {
    pub fn name(&self) -> &CStr {
        // SAFETY: only the loader makes one of these, and each has a name.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// The table that the dynamic section names by `tag`.
    fn table<T>(&self, tag: u32) -> Option<*mut T> {
        // SAFETY: the section is read no further than its last entry.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) });
        let mut entries = entries.take_while(|[its, _]| *its != DT_NULL as usize);
        let [_, value] = entries.find(|[its, _]| *its == tag as usize)?;
        // The loader adds the base only where the section is writable.
        let base = if value < self.base { self.base } else { 0 };
        Some((base + value) as *mut T)
    }

    /// The pages of the segment that holds `address`, and their protection.
    ///
    /// # Safety
    /// The library was linked at address 0, so that its headers lie at its base.
    unsafe fn segment_at(&self, address: usize) -> Option<(Range<usize>, c_int)> {
        // SAFETY: the caller's promise.
        let segments: &[Elf64_Phdr] = unsafe {
            let header = &*(self.base as *const Elf64_Ehdr);
            let first = self.base + header.e_phoff as usize;
            slice::from_raw_parts(first as *const _, header.e_phnum.into())
        };
        segments.iter().find_map(|segment| {
            let start = self.base + segment.p_vaddr as usize;
            let pages = start - start % PAGE_BYTES..start + segment.p_memsz as usize;
            let protection = [
                (PF_R, libc::PROT_READ),
                (PF_W, libc::PROT_WRITE),
                (PF_X, libc::PROT_EXEC),
            ]
            .map(|(flag, bit)| if segment.p_flags & flag != 0 { bit } else { 0 });
            (segment.p_type == PT_LOAD && pages.contains(&address))
                .then_some((pages, protection.into_iter().sum()))
        })
    }
}

/// A table that is writable until this is dropped.
pub struct SymbolTable {
    base: usize,
    symbols: *mut Elf64_Sym,
    names: *const c_char,
    hashes: *const u32,
    pages: Range<usize>,
    protection: c_int,
}

impl SymbolTable {
    /// # Safety
    /// `library` is not prelinked, and nothing else uses its symbols meanwhile.
    pub unsafe fn unprotect(library: &LinkMap) -> Option<Self> {
        let symbols = library.table::<Elf64_Sym>(DT_SYMTAB)?;
        // SAFETY: the caller's promise.
        let (pages, protection) = unsafe { library.segment_at(symbols.addr()) }?;
        let table = Self {
            base: library.base,
            symbols,
            names: library.table(DT_STRTAB)?,
            hashes: library.table(DT_GNU_HASH)?,
            pages,
            protection,
        };
        table
            .protect(protection | libc::PROT_WRITE)
            .then_some(table)
    }

    fn protect(&self, protection: c_int) -> bool {
        // SAFETY: the pages keep every permission that they were mapped with.
        unsafe { libc::mprotect(self.pages.start as _, self.pages.len(), protection) == 0 }
    }

    /// Gives each version of the function `name` the address that `replace` makes of its own.
    pub fn rebind(&mut self, name: &str, mut replace: impl FnMut(usize) -> Option<usize>) {
        // SAFETY: the loader trusts these tables too. The hash table has four counts, a Bloom filter
        // of 64-bit words, the buckets, and then a word for each symbol, odd at the end of a chain.
        unsafe {
            let word = |index: usize| *self.hashes.add(index) as usize;
            let (bucket_count, first_symbol) = (word(0), word(1));
            let buckets = 4 + 2 * word(2);
            let mut index = word(buckets + gnu_hash(name.as_bytes()) as usize % bucket_count);
            while index >= first_symbol.max(1) {
                let symbol = &mut *self.symbols.add(index);
                let its_name = CStr::from_ptr(self.names.add(symbol.st_name as usize));
                if its_name.to_bytes() == name.as_bytes()
                    && symbol.st_info & 0xf == STT_FUNC
                    && let Some(new) = replace(self.base + symbol.st_value as usize)
                {
                    symbol.st_value = new.wrapping_sub(self.base) as u64;
                }
                if word(buckets + bucket_count + index - first_symbol) & 1 != 0 {
                    break;
                }
                index += 1;
            }
        }
    }
}

impl Drop for SymbolTable {
    fn drop(&mut self) {
        self.protect(self.protection);
    }
}
