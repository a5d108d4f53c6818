//! Reads this process's memory at addresses that may not be mapped.

use rustc_hash::FxHashSet;

pub(crate) const PAGE: u64 = 4096;

/// Remembers the pages that could be read.
#[derive(Default)]
pub(crate) struct ReadablePages(FxHashSet<u64>);

impl ReadablePages {
    pub fn holds(&mut self, address: u64) -> bool {
        let page = address / PAGE * PAGE;
        self.0.contains(&page) || !read_words(page, &mut [0]).is_empty() && self.0.insert(page)
    }
}

/// Fills as much of `words` as can be read from `address` on, and gives that part.
pub(crate) fn read_words(address: u64, words: &mut [u64]) -> &[u64] {
    let [local, remote] = [words.as_mut_ptr() as u64, address].map(|start| libc::iovec {
        iov_base: start as _,
        iov_len: size_of_val(words),
    });
    // SAFETY: only `words` is written, and the kernel checks the other range.
    let bytes = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    &words[..usize::try_from(bytes).unwrap_or(0) / size_of::<u64>()]
}
