//! The loop nest of a control-flow graph, reducible or not.
//!
//! A loop is a strongly connected component. Its inner loops are the components that are left when
//! its entries are taken out (Steensgaard's forest).

use super::Cfg;
use crate::ir::Block;

pub struct Loop {
    /// The blocks that are entered from outside, in reverse postorder. A reducible loop has one.
    pub entries: Vec<Block>,
    /// All its blocks, those of inner loops included, in reverse postorder.
    pub blocks: Vec<Block>,
    /// 1 for an outermost loop.
    pub depth: usize,
    index: usize,
    parent: Option<usize>,
}

impl Loop {
    /// The first of its entries.
    pub fn header(&self) -> Block {
        self.entries[0]
    }
}

pub struct Loops {
    /// Each comes after the loop around it.
    loops: Vec<Loop>,
    innermost: Vec<Option<usize>>,
}

impl Loops {
    pub fn new(cfg: &Cfg) -> Self {
        let mut this = Loops {
            loops: Vec::new(),
            innermost: vec![None; cfg.block_count()],
        };
        let mut is_open = vec![false; cfg.block_count()];
        let mut regions = vec![(None, cfg.order().to_vec(), 1)];
        while let Some((parent, region, depth)) = regions.pop() {
            if !region.iter().any(|&block| cfg.has_back_edge(block)) {
                continue;
            }
            for mut blocks in cycles(cfg, &region, &mut is_open) {
                blocks.sort_unstable_by_key(|&block| cfg.rank(block));
                let index = this.loops.len();
                for block in &blocks {
                    this.innermost[block.index()] = Some(index);
                }
                let is_outside = |pred: &Block| this.innermost[pred.index()] != Some(index);
                let (entries, rest) = (blocks.iter())
                    .partition(|&&block| cfg.predecessors(block).iter().any(is_outside));
                regions.push((Some(index), rest, depth + 1));
                this.loops.push(Loop {
                    entries,
                    blocks,
                    depth,
                    index,
                    parent,
                });
            }
        }
        this
    }

    /// Every loop, each before those inside it.
    pub fn all(&self) -> &[Loop] {
        &self.loops
    }

    pub fn innermost(&self, block: Block) -> Option<&Loop> {
        self.innermost[block.index()].map(|index| &self.loops[index])
    }

    pub fn is_in_loop(&self, block: Block) -> bool {
        self.innermost(block).is_some()
    }

    /// The loops that hold `block`, innermost first.
    pub fn around(&self, block: Block) -> impl Iterator<Item = &Loop> {
        std::iter::successors(self.innermost(block), |inner| {
            inner.parent.map(|index| &self.loops[index])
        })
    }

    pub fn contains(&self, outer: &Loop, block: Block) -> bool {
        self.around(block).any(|it| it.index == outer.index)
    }

    /// The edges from inside a loop to its entries.
    pub fn back_edges(&self, cfg: &Cfg, of: &Loop) -> Vec<(Block, Block)> {
        let into = |&entry: &Block| cfg.predecessors(entry).iter().map(move |&it| (it, entry));
        let edges = of.entries.iter().flat_map(into);
        edges.filter(|&(from, _)| self.contains(of, from)).collect()
    }

    /// Whether `block` can branch out of a loop that holds it.
    pub fn is_exiting(&self, cfg: &Cfg, of: &Loop, block: Block) -> bool {
        (cfg.successors(block).iter()).any(|&next| !self.contains(of, next))
    }
}

/// The strongly connected components of `region` that hold a cycle, by Kosaraju's method.
/// `is_open` is scratch space, all false before and after.
fn cycles(cfg: &Cfg, region: &[Block], is_open: &mut [bool]) -> Vec<Vec<Block>> {
    let open = |is_open: &mut [bool]| region.iter().for_each(|it| is_open[it.index()] = true);
    let mut order = Vec::new();
    open(is_open);
    for &root in region {
        cfg.postorder_from(root, is_open, &mut order);
    }
    open(is_open);
    let mut claim = |block: &Block| std::mem::take(&mut is_open[block.index()]);
    let mut cycles = Vec::new();
    for root in order.into_iter().rev() {
        if !claim(&root) {
            continue;
        }
        let (mut component, mut next) = (vec![root], 0);
        while let Some(&block) = component.get(next) {
            next += 1;
            component.extend(cfg.predecessors(block).iter().copied().filter(&mut claim));
        }
        if component.len() > 1 || cfg.successors(root).contains(&root) {
            cycles.push(component);
        }
    }
    cycles
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The entries and the blocks of each loop, by their numbers.
    fn loops_of(edges: &[&[u32]]) -> Vec<[Vec<u32>; 2]> {
        let successors = edges
            .iter()
            .map(|to| to.iter().copied().map(Block).collect());
        let numbers = |blocks: &Vec<Block>| {
            let mut numbers = Vec::from_iter(blocks.iter().map(|block| block.0));
            numbers.sort();
            numbers
        };
        let loops = Loops::new(&Cfg::from_successors(successors.collect()));
        let describe = |it: &Loop| [&it.entries, &it.blocks].map(numbers);
        loops.all().iter().map(describe).collect()
    }

    #[test]
    fn a_loop_holds_its_inner_loops_and_not_its_exits() {
        assert_eq!(
            loops_of(&[&[1], &[2, 4], &[2, 3], &[1], &[]]),
            [[vec![1], vec![1, 2, 3]], [vec![2], vec![2]]]
        );
    }

    #[test]
    fn a_cycle_with_two_entries_is_one_loop() {
        assert_eq!(
            loops_of(&[&[1, 2], &[2], &[1, 3], &[]]),
            [[vec![1, 2], vec![1, 2]]]
        );
    }
}
