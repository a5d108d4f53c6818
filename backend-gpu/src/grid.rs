//! Cuts a launch's grid into what one dispatch of a driver can run.

use ironstone_core::has_partial_groups;

/// A box of workgroups, which is never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Groups {
    pub first: [u32; 3],
    pub count: [u32; 3],
}

/// The boxes of equal workgroups in a grid, each with the work-items that its groups have.
/// There is more than one only where the workgroup size does not divide the grid.
pub fn regions(grid: [u32; 3], size: [u32; 3]) -> impl Iterator<Item = (Groups, [u32; 3])> {
    let whole: [u32; 3] = std::array::from_fn(|axis| grid[axis] / size[axis]);
    let kinds = if has_partial_groups(grid, size) { 8 } else { 1 };
    (0..kinds).filter_map(move |partial_axes| {
        let mut groups = Groups {
            first: [0; 3],
            count: whole,
        };
        let mut active = size;
        for axis in (0..3).filter(|axis| partial_axes >> axis & 1 != 0) {
            (groups.first[axis], groups.count[axis]) = (whole[axis], 1);
            active[axis] = grid[axis] - whole[axis] * size[axis];
        }
        (!groups.count.contains(&0) && !active.contains(&0)).then_some((groups, active))
    })
}

impl Groups {
    /// The size of the largest piece that `split` gives.
    pub fn piece(self, axis_limits: [u32; 3], total_limit: u32) -> [u32; 3] {
        let mut piece = [1; 3];
        let mut room = total_limit;
        for axis in 0..3 {
            piece[axis] = self.count[axis].min(axis_limits[axis]).min(room);
            // Workgroups that wait for earlier ones need them started in ascending order.
            if piece[axis] < self.count[axis] {
                break;
            }
            room /= piece[axis];
        }
        piece
    }

    /// Tiles the box with pieces, in ascending order.
    pub fn split(self, piece: [u32; 3]) -> impl Iterator<Item = Self> {
        let next = move |&(mut at): &[u32; 3]| {
            let axis = (0..3).find(|&axis| self.count[axis] - at[axis] > piece[axis])?;
            at[..axis].fill(0);
            at[axis] += piece[axis];
            Some(at)
        };
        std::iter::successors(Some([0; 3]), next).map(move |at| Self {
            first: std::array::from_fn(|axis| self.first[axis] + at[axis]),
            count: std::array::from_fn(|axis| piece[axis].min(self.count[axis] - at[axis])),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn each(groups: Groups) -> impl Iterator<Item = [u32; 3]> {
        groups.split([1; 3]).map(|one| one.first)
    }

    #[test]
    fn regions_hold_every_work_item_once() {
        for grid in [[8, 4, 2], [9, 4, 2], [3, 5, 1], [11, 7, 5]] {
            let items = |(groups, active): (Groups, [u32; 3])| {
                groups.count.iter().chain(&active).product::<u32>()
            };
            let total: u32 = regions(grid, [4, 2, 2]).map(items).sum();
            assert_eq!(total, grid.iter().product::<u32>(), "{grid:?}");
        }
        assert_eq!(regions([8, 4, 2], [4, 2, 2]).count(), 1);
        let last = Groups {
            first: [2, 0, 0],
            count: [1; 3],
        };
        assert_eq!(regions([9, 1, 1], [4, 1, 1]).last(), Some((last, [1; 3])));
    }

    #[test]
    fn pieces_keep_the_limits_and_the_order() {
        let groups = Groups {
            first: [3, 0, 1],
            count: [7, 5, 3],
        };
        for (axes, total) in [([4, 4, 4], 99), ([9, 2, 9], 99), ([9; 3], 20), ([9; 3], 1)] {
            let pieces: Vec<_> = groups.split(groups.piece(axes, total)).collect();
            for piece in &pieces {
                assert!(piece.count.iter().product::<u32>() <= total);
                assert!((0..3).all(|axis| piece.count[axis] <= axes[axis]));
            }
            assert!(pieces.into_iter().flat_map(each).eq(each(groups)));
        }
        assert_eq!(groups.piece([9; 3], 105), groups.count);
    }
}
