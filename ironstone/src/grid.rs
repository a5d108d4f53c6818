//! The shape of a launch.

use ironstone_core as runtime;

/// How many work-items a launch has, on one to three axes, and how they are grouped.
///
/// A workgroup is what HIP calls a block, and a work-item a thread.
///
/// ```
/// use ironstone::Grid;
///
/// assert_eq!(Grid::covering([1000, 30], [16, 16]), Grid::groups([63, 2], [16, 16]));
/// assert_eq!(Grid::groups([4], [64]), Grid::exact([256], [64]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Grid {
    pub(crate) shape: runtime::Grid,
    pub(crate) shared_memory: usize,
}

impl Grid {
    /// `count` workgroups of `size` work-items, as in HIP's `<<<count, size>>>`.
    pub fn groups<const N: usize>(count: [usize; N], size: [u32; N]) -> Self {
        let items = std::array::from_fn(|i| count[i].saturating_mul(size[i] as usize));
        Self::exact(items, size)
    }

    /// The fewest whole workgroups that hold `items`. The kernel must ignore the excess.
    pub fn covering<const N: usize>(items: [usize; N], size: [u32; N]) -> Self {
        let count = std::array::from_fn(|i| items[i].div_ceil(size[i].max(1) as usize));
        Self::groups(count, size)
    }

    /// Just `items` work-items, as in OpenCL's global and local sizes.
    ///
    /// Only a kernel of OpenCL C 2.0 or later takes a `size` that does not divide `items`.
    pub fn exact<const N: usize>(items: [usize; N], size: [u32; N]) -> Self {
        const { assert!(N >= 1 && N <= 3, "a grid has one to three axes") };
        Self {
            shape: runtime::Grid {
                dimensions: N as u8,
                size: std::array::from_fn(|i| items.get(i).map_or(1, |&items| items as u64)),
                work_group: std::array::from_fn(|i| size.get(i).map_or(1, |&size| size)),
                offset: [0; 3],
            },
            shared_memory: 0,
        }
    }

    /// Gives each workgroup this many bytes for HIP's `extern __shared__` array.
    pub fn shared_memory(mut self, bytes: usize) -> Self {
        self.shared_memory = bytes;
        self
    }
}
