//! Where each element of a matrix lies, after AMD's Matrix Instruction Calculator and CDNA 4's manual.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Cdna,
    Rdna3,
    Rdna4,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub unit: Unit,
    pub lanes: usize,
    pub side: usize,
    pub blocks: usize,
}

/// A lane, and an element's number within it.
pub type Place = (usize, usize);

impl Layout {
    /// Term `k` of the `depth` that are held for a row of A or a column of B. RDNA 3 has copies of
    /// it in every 16 lanes.
    pub fn factor(self, bits: usize, depth: usize, [block, line, k]: [usize; 3]) -> Place {
        let (lines, half) = (self.side * self.blocks, depth / 2);
        let (group, element) = match (self.unit, self.lanes, bits) {
            (Unit::Cdna, ..) => match depth * lines / 64 {
                // Eight registers hold the two halves of the terms, four registers each.
                held if held * bits == 256 => {
                    let run = held / 2;
                    (k % half / run, k / half * run + k % run)
                }
                held => (k / held, k % held),
            },
            (Unit::Rdna3, ..) => (0, k),
            (_, 32, 16) => (k / (half / 2) % 2, k / half * (half / 2) + k % (half / 2)),
            (_, _, 16) => (k / (half / 2), k % (half / 2)),
            _ if self.lanes == 32 || half * bits == 32 => (k / half, k % half),
            _ => (k / (half / 2) % 2 * 2 + k / half, k % (half / 2)),
        };
        (group * lines + block * self.side + line, element)
    }

    pub fn sum(self, bits: usize, [block, row, column]: [usize; 3]) -> Place {
        let (side, groups) = (self.side, self.lanes / self.side);
        let (group, element) = match (self.unit, self.lanes) {
            (Unit::Cdna, _) => {
                let height: usize = if bits == 64 { 1 } else { 4 };
                let blocks_in_register = (64 * height).div_ceil(side * side);
                (
                    block % blocks_in_register + row / height % groups * blocks_in_register,
                    block * (side * side / 64) + row / (height * groups) * height + row % height,
                )
            }
            (Unit::Rdna3, _) => (row % groups, row / groups),
            (Unit::Rdna4, 32) => (row / 8, row % 8),
            (Unit::Rdna4, _) => (row / 4 % 2 * 2 + row / 8, row % 4),
        };
        (group * side + column, element)
    }
}
