//! Turns any control-flow graph into nested ifs and loops, without copying a block.
//!
//! A block with one predecessor goes inside that predecessor's branch. Any other follows its
//! immediate dominator, or the loops around that dominator which it is outside of. An edge to it
//! raises its flag and falls through, and the block is wrapped in a test of the flag unless every
//! path that falls through is bound for it. So paths meet again as early as they can.
//!
//! A loop is left only at its end. Some drivers run what follows a `break` with no invocation
//! active, barriers included.

use super::reducible::{Graph, Kind};
use crate::Error;
use crate::ir::{Block, Function, Terminator, Value};
use rustc_hash::FxHashSet;

/// Past this depth, branches are laid out side by side behind their flags.
const MAX_IF_DEPTH: usize = 24;

/// Says that control is bound for one vertex of the graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) struct Flag(pub Block);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Test {
    Always,
    /// The branch condition of the block just run.
    Value(Value),
    Selector(u32),
    Flag(Flag),
}

#[derive(Debug)]
pub(crate) enum Node {
    /// Runs a block, and hands its successors' phis their arguments.
    Block(Block),
    /// Sets the selector.
    Choose(u32),
    /// Sets the flag to whether the test gives `outcome`.
    Set {
        flag: Flag,
        test: Test,
        outcome: bool,
    },
    If {
        test: Test,
        then: Vec<Node>,
        otherwise: Vec<Node>,
    },
    /// Runs `body`, and again while it leaves `again` raised.
    Loop { body: Vec<Node>, again: Flag },
}

pub(crate) struct Structure {
    pub nodes: Vec<Node>,
    /// The flags that something tests. Setting another has no effect.
    pub tested: FxHashSet<Flag>,
}

impl Structure {
    pub fn new(function: &Function) -> Result<Self, Error> {
        let graph = Graph::new(function).ok_or_else(|| Error::NestedTooDeep {
            kernel: function.facts.name.clone(),
        })?;
        let mut nester = Nester::new(function, graph);
        let nodes = nester.sequence(
            vec![Block::ENTRY],
            &mut Pending::from_iter([Block::ENTRY]),
            0,
        );
        Ok(Structure {
            nodes,
            tested: nester.tested,
        })
    }
}

/// The vertices that paths falling through to some point are bound for.
type Pending = FxHashSet<Block>;

struct Nester<'a> {
    function: &'a Function,
    graph: Graph,
    /// For each vertex, those to place after it, last first.
    followers: Vec<Vec<Block>>,
    /// For each loop header, those to place after its loop, last first.
    loop_followers: Vec<Vec<Block>>,
    tested: FxHashSet<Flag>,
}

impl<'a> Nester<'a> {
    fn new(function: &'a Function, graph: Graph) -> Self {
        let (cfg, loops) = (&graph.cfg, &graph.loops);
        let mut followers = vec![Vec::new(); cfg.block_count()];
        let mut loop_followers = followers.clone();
        for &vertex in cfg.order()[1..].iter().rev() {
            let dominator = cfg.idom(vertex);
            let left = loops
                .around(dominator)
                .take_while(|it| !loops.contains(it, vertex));
            match left.last() {
                Some(outermost) => loop_followers[outermost.header().index()].push(vertex),
                None => followers[dominator.index()].push(vertex),
            }
        }
        Nester {
            function,
            graph,
            followers,
            loop_followers,
            tested: FxHashSet::default(),
        }
    }

    /// Whether only one edge leads to `vertex` from outside the loop that it may head.
    fn has_one_entry(&self, vertex: Block) -> bool {
        let cfg = &self.graph.cfg;
        let enters = |&&from: &&Block| !cfg.is_back_edge(from, vertex);
        cfg.predecessors(vertex).iter().filter(enters).count() == 1
    }

    /// Places the stack `work`, and all that it dominates.
    fn sequence(&mut self, mut work: Vec<Block>, pending: &mut Pending, depth: usize) -> Vec<Node> {
        let mut nodes = Vec::new();
        while let Some(vertex) = work.pop() {
            pending.remove(&vertex);
            if self.graph.kind(vertex) == Kind::Exit {
                pending.insert(vertex);
            } else if pending.is_empty() {
                self.place(vertex, &mut nodes, &mut work, pending, depth);
            } else {
                let mut then = Vec::new();
                if depth < MAX_IF_DEPTH {
                    then = self.nested(vertex, pending, depth);
                } else {
                    // The guard may skip `vertex`, but not the tests of its followers' flags.
                    self.lower_flags(&self.followers[vertex.index()], &mut nodes);
                    self.lower_flags(&self.loop_followers[vertex.index()], &mut nodes);
                    self.place(vertex, &mut then, &mut work, pending, depth + 1);
                }
                self.tested.insert(Flag(vertex));
                nodes.push(Node::If {
                    test: Test::Flag(Flag(vertex)),
                    then,
                    otherwise: Vec::new(),
                });
            }
        }
        nodes
    }

    /// Places all that `vertex` dominates in a sequence of its own.
    fn nested(&mut self, vertex: Block, pending: &mut Pending, depth: usize) -> Vec<Node> {
        let mut leaving = Pending::default();
        let nodes = self.sequence(vec![vertex], &mut leaving, depth + 1);
        pending.extend(leaving);
        nodes
    }

    /// Places `vertex`, or the whole loop that it heads, and adds what follows it to `work`.
    fn place(
        &mut self,
        vertex: Block,
        nodes: &mut Vec<Node>,
        work: &mut Vec<Block>,
        pending: &mut Pending,
        depth: usize,
    ) {
        if !self.graph.is_header(vertex) {
            return self.place_alone(vertex, nodes, work, pending, depth);
        }
        let (mut body, mut inside, mut leaving) = (Vec::new(), Vec::new(), Pending::default());
        self.lower_flags(&self.loop_followers[vertex.index()], nodes);
        self.lower_flags(&[vertex], &mut body);
        self.place_alone(vertex, &mut body, &mut inside, &mut leaving, depth + 1);
        body.extend(self.sequence(inside, &mut leaving, depth + 1));
        leaving.remove(&vertex);
        pending.extend(leaving);
        work.extend(&self.loop_followers[vertex.index()]);
        self.tested.insert(Flag(vertex));
        nodes.push(Node::Loop {
            body,
            again: Flag(vertex),
        });
    }

    fn place_alone(
        &mut self,
        vertex: Block,
        nodes: &mut Vec<Node>,
        work: &mut Vec<Block>,
        pending: &mut Pending,
        depth: usize,
    ) {
        let mut followers = std::mem::take(&mut self.followers[vertex.index()]);
        self.lower_flags(&followers, nodes);
        let test = match self.graph.kind(vertex) {
            Kind::Block(block) => {
                nodes.push(Node::Block(block));
                match self.function[block].terminator {
                    Terminator::Branch { cond, .. } => Test::Value(cond),
                    _ => Test::Always,
                }
            }
            Kind::Choose(choice) => {
                nodes.push(Node::Choose(choice));
                Test::Always
            }
            Kind::Dispatch(choice) => Test::Selector(choice),
            Kind::Exit => Test::Always,
        };
        let mut arms = [Vec::new(), Vec::new()];
        for (arm, to) in self
            .graph
            .cfg
            .successors(vertex)
            .to_vec()
            .into_iter()
            .enumerate()
        {
            if test != Test::Always
                && depth < MAX_IF_DEPTH
                && self.has_one_entry(to)
                && followers.contains(&to)
            {
                followers.retain(|&follower| follower != to);
                arms[arm] = self.nested(to, pending, depth);
            } else {
                pending.insert(to);
                nodes.push(Node::Set {
                    flag: Flag(to),
                    test,
                    outcome: arm == 0,
                });
            }
        }
        if arms.iter().any(|arm| !arm.is_empty()) {
            let [then, otherwise] = arms;
            nodes.push(Node::If {
                test,
                then,
                otherwise,
            });
        }
        work.extend(followers);
    }

    fn lower_flags(&self, vertices: &[Block], nodes: &mut Vec<Node>) {
        nodes.extend(vertices.iter().map(|&vertex| Node::Set {
            flag: Flag(vertex),
            test: Test::Always,
            outcome: false,
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Builder, KernelFacts, Op, Type};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    /// Each block has two targets: none is the entry, and a first that is out of range returns.
    fn function(targets: &[(usize, usize)]) -> Function {
        let mut builder = Builder::new(KernelFacts::default());
        let blocks: Vec<_> = targets.iter().map(|_| builder.new_block()).collect();
        builder.terminate(Terminator::Jump(blocks[0]));
        let mut seen = vec![0];
        for next in 0.. {
            let Some(&index) = seen.get(next) else { break };
            let (then, otherwise) = (targets[index].0, targets[index].1 % blocks.len());
            builder.switch_to(blocks[index]);
            if then < blocks.len() {
                let cond = builder.emit(Op::Undef, Type::Bool, &[]);
                builder.terminate(Terminator::Branch {
                    cond,
                    then: blocks[then],
                    otherwise: blocks[otherwise],
                });
                for to in [then, otherwise] {
                    if !seen.contains(&to) {
                        seen.push(to);
                    }
                }
            }
        }
        builder.finish()
    }

    /// Runs nodes, taking the `n`th block's branch as `outcomes[n]` says, until those run out.
    struct Walk<'a> {
        outcomes: &'a [bool],
        trace: Vec<Block>,
        raised: FxHashSet<Flag>,
        selector: u32,
    }

    impl Walk<'_> {
        fn test(&self, test: Test) -> bool {
            match test {
                Test::Always => true,
                Test::Value(_) => self.outcomes[self.trace.len() - 1],
                Test::Selector(choice) => self.selector == choice,
                Test::Flag(flag) => self.raised.contains(&flag),
            }
        }

        fn run(&mut self, nodes: &[Node]) -> Option<()> {
            for node in nodes {
                match node {
                    Node::Block(block) => {
                        self.outcomes.get(self.trace.len())?;
                        self.trace.push(*block);
                    }
                    Node::Choose(choice) => self.selector = *choice,
                    Node::Set {
                        flag,
                        test,
                        outcome,
                    } if self.test(*test) == *outcome => _ = self.raised.insert(*flag),
                    Node::Set { flag, .. } => _ = self.raised.remove(flag),
                    Node::If {
                        test,
                        then,
                        otherwise,
                    } => self.run(if self.test(*test) { then } else { otherwise })?,
                    Node::Loop { body, again } => {
                        self.run(body)?;
                        while self.raised.contains(again) {
                            self.run(body)?;
                        }
                    }
                }
            }
            Some(())
        }
    }

    fn assert_same_path(function: &Function, outcomes: &[bool]) {
        let structure = Structure::new(function).expect("loops nest within the limit");
        // Flags start raised, so that one which is tested before it is set shows.
        let mut walk = Walk {
            outcomes,
            trace: Vec::new(),
            raised: structure.tested.clone(),
            selector: 0,
        };
        walk.run(&structure.nodes);
        let mut taken = outcomes.iter();
        let path = std::iter::successors(Some(Block::ENTRY), |&block| {
            let successors = function[block].terminator.successors();
            if *taken.next()? {
                successors.first()
            } else {
                successors.last()
            }
            .copied()
        });
        assert_eq!(walk.trace, path.take(outcomes.len()).collect::<Vec<_>>());
    }

    fn config() -> Config {
        Config {
            cases: 600,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        }
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn any_graph_keeps_its_paths(
            targets in (1..24usize).prop_flat_map(|count| prop::collection::vec((0..=count, 0..count), count)),
            outcomes in prop::collection::vec(any::<bool>(), 100),
        ) {
            assert_same_path(&function(&targets), &outcomes);
        }

        #[test]
        fn branches_nested_past_the_limit_keep_their_paths(
            steps in prop::collection::vec(-3..4isize, 30),
            outcomes in prop::collection::vec(prop::bool::weighted(0.7), 120),
        ) {
            let depth = MAX_IF_DEPTH + 2;
            let last = depth + steps.len();
            let mut targets: Vec<_> = (0..depth).map(|index| (index + 1, last)).collect();
            targets.extend((depth..).zip(steps).map(|(index, step)| (index + 1, index.saturating_add_signed(step).min(last))));
            targets.push((usize::MAX, 0));
            let outcomes = [vec![true; depth + 1], outcomes].concat();
            assert_same_path(&function(&targets), &outcomes);
        }
    }

    #[test]
    fn a_diamond_needs_no_flag() {
        let diamond = function(&[(1, 2), (3, 3), (3, 3), (usize::MAX, 0)]);
        assert!(
            Structure::new(&diamond)
                .expect("it has no loop")
                .tested
                .is_empty()
        );
    }
}
