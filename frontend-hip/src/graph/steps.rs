//! An executable's copy of a graph: one list in which each node follows its dependencies, and a
//! child graph's nodes follow the node that holds it.

use ironstone_core::NodeId;
use rustc_hash::FxHashMap;

use super::user_object::Reference;
use super::{Body, GRAPHS};
use crate::abi::Handle;
use crate::error::{Code, Result};
use crate::work::{Call, Work};

/// Other steps are named by how far back in the list they are, so that a part of it stands alone.
pub(super) struct Step {
    pub(super) node: Handle,
    pub(super) work: Work,
    pub(super) enabled: bool,
    /// Those of the graph that it holds.
    pub(super) user_objects: Vec<Reference>,
    dependencies: Vec<usize>,
    after_frees: Vec<usize>,
    has_dependents: bool,
    /// How many of the next steps are within it.
    within: usize,
}

impl Step {
    pub(super) fn has_edges_of(&self, other: &Self) -> bool {
        (&self.dependencies, self.within) == (&other.dependencies, other.within)
    }
}

#[derive(Default)]
pub(super) struct Steps {
    list: Vec<Step>,
    /// Of each node's step.
    positions: FxHashMap<Handle, usize>,
    /// Those of the outermost graph.
    user_objects: Vec<Reference>,
}

/// A graph whose steps are being listed.
struct Level {
    /// The position of the step that holds it.
    holder: Option<usize>,
    /// They still name each other by their places in this graph.
    rest: std::vec::IntoIter<Step>,
    positions: Vec<usize>,
}

impl Level {
    fn of(graph: Handle, holder: Option<usize>) -> Result<(Self, Vec<Reference>)> {
        let graph = GRAPHS.get(graph)?;
        let body = graph.body.lock();
        let order = order_of(&body)?;
        let places: FxHashMap<_, _> = order.iter().zip(0..).collect();
        let places_of = |ids: &[NodeId]| {
            let mut places: Vec<usize> = ids.iter().map(|id| places[id]).collect();
            places.sort_unstable();
            places
        };
        let step = |&id| {
            let node = body.nodes.get(id).ok_or(Code::InvalidValue)?;
            Ok(Step {
                node: node.handle,
                work: node.attributes.applied_to(node.work.clone())?,
                enabled: true,
                user_objects: Vec::new(),
                dependencies: places_of(body.nodes.dependencies(id)),
                after_frees: places_of(&node.after_frees),
                has_dependents: !body.nodes.dependents(id).is_empty(),
                within: 0,
            })
        };
        let steps = order.iter().map(step).collect::<Result<Vec<_>>>()?;
        let level = Self {
            holder,
            rest: steps.into_iter(),
            positions: Vec::new(),
        };
        Ok((level, body.user_objects.clone()))
    }
}

/// An allocation follows the frees of its memory, even if the edges between them have been removed.
fn order_of(body: &Body) -> Result<Vec<NodeId>> {
    let mut shape = body.nodes.try_map(|_, _| Ok::<_, Code>(()))?;
    for (id, node) in body.nodes.nodes() {
        for &free in &node.after_frees {
            // The edge may be there already.
            let _ = shape.add_edge(free, id);
        }
    }
    Ok(shape.in_order()?.into_iter().map(|(id, _)| id).collect())
}

impl Steps {
    pub(super) fn of(graph: Handle) -> Result<Self> {
        let (outermost, user_objects) = Level::of(graph, None)?;
        let (mut levels, mut list) = (vec![outermost], Vec::<Step>::new());
        while let Some(level) = levels.last_mut() {
            let position = list.len();
            let Some(mut step) = level.rest.next() else {
                if let Some(holder) = level.holder {
                    list[holder].within = position - holder - 1;
                }
                levels.pop();
                continue;
            };
            for other in step.dependencies.iter_mut().chain(&mut step.after_frees) {
                *other = position - level.positions[*other];
            }
            level.positions.push(position);
            if let Call::Graph(child) = &step.work.call {
                let inner;
                (inner, step.user_objects) = Level::of(child.0, Some(position))?;
                levels.push(inner);
            }
            list.push(step);
        }
        Ok(Self {
            positions: list.iter().map(|step| step.node).zip(0..).collect(),
            list,
            user_objects,
        })
    }

    pub(super) fn all(&self) -> &[Step] {
        &self.list
    }

    /// The steps that are in no child graph.
    pub(super) fn outermost(&self) -> impl Iterator<Item = &Step> {
        let mut rest = self.list.iter();
        std::iter::from_fn(move || {
            let step = rest.next()?;
            rest = rest.as_slice()[step.within..].iter();
            Some(step)
        })
    }

    /// A node's step, and those within it.
    pub(super) fn find(&mut self, node: Handle) -> Result<(&mut Step, &mut [Step])> {
        let position = *self.positions.get(&node).ok_or(Code::InvalidValue)?;
        let (step, rest) = (self.list[position..].split_first_mut()).ok_or(Code::InvalidValue)?;
        let within = step.within;
        Ok((step, &mut rest[..within]))
    }

    pub(super) fn user_objects(&self) -> impl Iterator<Item = &Reference> {
        let inner = self.list.iter().flat_map(|step| &step.user_objects);
        self.user_objects.iter().chain(inner)
    }

    pub(super) fn take_work_from(&mut self, new: Self) {
        self.user_objects = new.give_work_to(&mut self.list);
    }

    /// `old` has the same edges, and keeps the names of the nodes from which it was first made.
    /// Returns the outermost graph's user objects.
    pub(super) fn give_work_to(self, old: &mut [Step]) -> Vec<Reference> {
        for (old, new) in old.iter_mut().zip(self.list) {
            *old = Step {
                node: old.node,
                enabled: old.enabled,
                ..new
            };
        }
        self.user_objects
    }

    /// Visits what a launch does, in order. A `P` stands for some nodes: `visit` gets those that the
    /// work follows, and gives what its dependents follow. Returns the last nodes of all.
    pub(super) fn walk<'a, P: Clone + Default>(
        &'a self,
        start: P,
        join: impl Fn(&mut P, &P),
        mut visit: impl FnMut(&'a Work, P) -> Result<P>,
    ) -> Result<P> {
        // Of each step. While a child graph is open, its holder's is what the child's roots follow.
        let mut ends: Vec<P> = Vec::with_capacity(self.list.len());
        // The holder of each open child graph, and the last nodes in it so far.
        let mut open: Vec<(usize, P)> = Vec::new();
        let mut last = P::default();
        for (position, step) in self.list.iter().enumerate() {
            let mut after = match open.last() {
                _ if !step.dependencies.is_empty() => P::default(),
                Some(&(holder, _)) => ends[holder].clone(),
                None => start.clone(),
            };
            for distance in step.dependencies.iter().chain(&step.after_frees) {
                join(&mut after, &ends[position - distance]);
            }
            let has_work = step.enabled && !matches!(step.work.call, Call::Graph(_));
            ends.push(if has_work {
                visit(&step.work, after)?
            } else {
                after
            });
            if step.within > 0 {
                open.push((position, P::default()));
                continue;
            }
            let mut ended = position;
            loop {
                if !self.list[ended].has_dependents {
                    join(
                        open.last_mut().map_or(&mut last, |it| &mut it.1),
                        &ends[ended],
                    );
                }
                let closes =
                    |(holder, _): &mut (usize, P)| *holder + self.list[*holder].within == position;
                let Some((holder, end)) = open.pop_if(closes) else {
                    break;
                };
                (ends[holder], ended) = (end, holder);
            }
        }
        Ok(if self.list.is_empty() { start } else { last })
    }
}
