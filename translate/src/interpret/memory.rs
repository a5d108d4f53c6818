//! The interpreter's global memory.

/// Each allocation starts this far from the last, so that an overrun is a fault.
const SPACING: u64 = 1 << 36;
/// Allocations start just below a multiple of 2^32, so that address arithmetic has to carry.
const LEAD: u64 = 256;

/// Allocations, each at an address of its own.
#[derive(Clone, Default, PartialEq, Eq, Debug)]
pub struct Memory {
    allocations: Vec<Vec<u8>>,
    placed: Vec<(u64, Vec<u8>)>,
}

impl Memory {
    /// Copies `contents` into a new allocation, and gives its address.
    pub fn allocate(&mut self, contents: &[u8]) -> u64 {
        self.allocations.push(contents.to_vec());
        self.allocations.len() as u64 * SPACING - LEAD
    }

    /// Copies `contents` to an address of the caller's choice.
    pub fn place(&mut self, address: u64, contents: &[u8]) {
        self.placed.push((address, contents.to_vec()));
    }

    /// The `size` bytes at `address`, if they are within one allocation.
    pub fn bytes(&mut self, address: u64, size: usize) -> Option<&mut [u8]> {
        for (start, contents) in &mut self.placed {
            let offset = address.wrapping_sub(*start) as usize;
            if offset < contents.len() {
                return contents[offset..].get_mut(..size);
            }
        }
        let position = address.checked_add(LEAD)?;
        let allocation = self
            .allocations
            .get_mut((position / SPACING).checked_sub(1)? as usize)?;
        allocation
            .get_mut((position % SPACING) as usize..)?
            .get_mut(..size)
    }
}
