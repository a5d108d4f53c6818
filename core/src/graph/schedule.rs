//! Running a graph: which stream takes each node, and where streams wait for each other.
//!
//! A chain of nodes stays on one stream. Independent chains go to branches of the launching stream,
//! which fork from it and join it again.

use std::cmp::Reverse;
use std::sync::Arc;

use smallvec::SmallVec;

use super::replay::Replay;
use crate::{Context, Error, Event, Features, Operation, Record, Result, Stream};

/// The most streams that one launch uses on a device, unless kernels that may wait hold them all.
const MAX_STREAMS: usize = 8;
/// The most even then, which is as many kernels as any GPU runs at once.
const MAX_WAITING_STREAMS: usize = 128;

/// A node that only its frontend can queue, such as the recording of one of its events.
pub trait Action {
    type Error: From<Error>;

    fn perform(&self, stream: &Stream) -> Result<(), Self::Error>;
}

/// What a node does at each launch.
pub enum Task<'a, A> {
    Submit(&'a Operation),
    /// The launch waits for it.
    Run(&'a Operation),
    Perform(A),
}

/// A set of nodes with all their ancestors, as a vector clock: how many nodes of each stream it has.
#[derive(Clone, Default)]
pub struct Progress(SmallVec<[usize; 2]>);

impl Progress {
    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            *own = (*own).max(*other);
        }
    }

    fn on(&self, stream: usize) -> usize {
        self.0.get(stream).copied().unwrap_or(0)
    }
}

struct Node<'a, A> {
    stream: usize,
    task: Task<'a, A>,
    /// The nodes of other streams that it waits for.
    awaited: SmallVec<[usize; 2]>,
    is_awaited: bool,
    /// What has ended when it has.
    progress: Progress,
}

struct Chain {
    context: Arc<Context>,
    nodes: Vec<usize>,
    /// For each of its first nodes, how many up to and including that one may wait. Finding out
    /// builds their kernels, so only wide graphs do.
    waiters: Vec<usize>,
}

impl Chain {
    fn new(context: &Arc<Context>) -> Self {
        Self {
            context: context.clone(),
            nodes: Vec::new(),
            waiters: Vec::new(),
        }
    }

    /// How many of its first `count` nodes are kernels that may wait.
    fn waiters_in<A>(&mut self, count: usize, nodes: &[Node<'_, A>]) -> usize {
        for &node in self.nodes.iter().take(count).skip(self.waiters.len()) {
            let may_wait = matches!(nodes[node].task, Task::Submit(Operation::Launch(launch)) if launch.may_wait());
            let before = self.waiters.last().unwrap_or(&0);
            self.waiters.push(before + usize::from(may_wait));
        }
        count.checked_sub(1).map_or(0, |last| self.waiters[last])
    }
}

/// Takes a graph's nodes, each after its dependencies, and makes a [`Schedule`].
pub struct Scheduler<'a, A> {
    nodes: Vec<Node<'a, A>>,
    /// One for each stream. The first is the launching one.
    chains: Vec<Chain>,
}

impl<'a, A> Scheduler<'a, A> {
    /// For launches on streams of `context`.
    pub fn new(context: &Arc<Context>) -> Self {
        Self {
            nodes: Vec::new(),
            chains: vec![Chain::new(context)],
        }
    }

    /// Adds a node that the device of `context` runs `after` others. Returns what its dependents follow.
    pub fn add(&mut self, context: &Arc<Context>, task: Task<'a, A>, after: Progress) -> Progress {
        if matches!(task, Task::Submit(Operation::Marker)) {
            return after;
        }
        let stream = self.choose_stream(context, &after);
        self.append(stream, task, &after)
    }

    /// Best is a stream that holds only ancestors, since the node then waits for nothing needlessly.
    fn choose_stream(&mut self, context: &Arc<Context>, after: &Progress) -> usize {
        let chains = self.chains.iter().enumerate();
        let own = chains.filter(|(_, chain)| Arc::ptr_eq(&chain.context, context));
        let free = (own.clone()).filter(|&(stream, chain)| after.on(stream) == chain.nodes.len());
        if let Some((stream, _)) = free.max_by_key(|(_, chain)| chain.nodes.last()) {
            return stream;
        }
        let overlaps = (context.info().features).contains(Features::CONCURRENT_KERNELS);
        let mut shared: Vec<_> = own
            .map(|(at, chain)| (chain.nodes.last().copied(), at))
            .collect();
        if !overlaps && let Some(&(_, stream)) = shared.first() {
            return stream;
        }
        if shared.len() >= MAX_STREAMS {
            // The least recently used comes first.
            shared.sort_unstable();
            if shared.len() >= MAX_WAITING_STREAMS {
                return shared[0].1;
            }
            let mut streams = shared.into_iter().map(|(_, stream)| stream);
            if let Some(stream) = streams.find(|&stream| !self.may_block(stream, after)) {
                return stream;
            }
        }
        self.chains.push(Chain::new(context));
        self.chains.len() - 1
    }

    /// Whether `stream` would put a node behind a kernel that is no ancestor, and may wait for it.
    fn may_block(&mut self, stream: usize, after: &Progress) -> bool {
        let Some(&last) = self.chains[stream].nodes.last() else {
            return false;
        };
        let (nodes, progress) = (&self.nodes, &self.nodes[last].progress);
        std::iter::once(stream)
            .chain(0..progress.0.len())
            .any(|other| {
                let (chain, ancestors, all) =
                    (&mut self.chains[other], after.on(other), progress.on(other));
                ancestors < all && chain.waiters_in(ancestors, nodes) < chain.waiters_in(all, nodes)
            })
    }

    fn append(&mut self, stream: usize, task: Task<'a, A>, after: &Progress) -> Progress {
        let chain = &self.chains[stream].nodes;
        let previous = chain.last().map(|&node| self.nodes[node].progress.clone());
        let mut progress = previous.unwrap_or_default();
        let last_of =
            |(other, chain): (usize, &Chain)| Some(chain.nodes[after.on(other).checked_sub(1)?]);
        let latest = self.chains.iter().enumerate().filter_map(last_of);
        let mut awaited: SmallVec<[usize; 2]> = latest.collect();
        // Waiting for a later node may cover an earlier one.
        awaited.sort_unstable_by_key(|&node| Reverse(node));
        awaited.retain(|&mut node| {
            let node = &mut self.nodes[node];
            let is_needed = progress.on(node.stream) < after.on(node.stream);
            node.is_awaited |= is_needed;
            progress.join(&node.progress);
            is_needed
        });
        progress.0.resize(progress.0.len().max(stream + 1), 0);
        progress.0[stream] += 1;
        self.chains[stream].nodes.push(self.nodes.len());
        self.nodes.push(Node {
            stream,
            task,
            awaited,
            is_awaited: false,
            progress: progress.clone(),
        });
        progress
    }

    pub fn finish(self) -> Result<Schedule<A>> {
        let mut steps: Vec<Step<A>> = Vec::new();
        // Of each stream, the replay that its next operation can be added to.
        let mut open: Vec<Option<usize>> = vec![None; self.chains.len()];
        let (mut event_of, mut event_count) = (Vec::with_capacity(self.nodes.len()), 0);
        let mut is_started = vec![false; self.chains.len()];
        let mut forks = Vec::new();
        for node in self.nodes {
            let stream = node.stream;
            let is_first = !std::mem::replace(&mut is_started[stream], true);
            forks.extend((is_first && stream > 0 && node.awaited.is_empty()).then_some(stream));
            let mut push = |command| {
                steps.push(Step { stream, command });
                steps.len() - 1
            };
            for &awaited in &node.awaited {
                push(Command::Wait(event_of[awaited]));
            }
            let reusable = open[stream].take().filter(|_| node.awaited.is_empty());
            match node.task {
                Task::Run(operation) => _ = push(Command::Run(operation.clone().into())),
                Task::Perform(action) => _ = push(Command::Perform(action)),
                Task::Submit(operation) => {
                    let step = reusable.unwrap_or_else(|| push(Command::Replay(Replay::default())));
                    if let Command::Replay(replay) = &mut steps[step].command {
                        replay.push(operation)?;
                    }
                    open[stream] = (!node.is_awaited).then_some(step);
                }
            }
            event_of.push(event_count);
            if node.is_awaited {
                let command = Command::Record;
                steps.push(Step { stream, command });
                event_count += 1;
            }
        }
        let branches = self.chains.into_iter().skip(1);
        Ok(Schedule {
            steps,
            branches: branches.map(|chain| chain.context).collect(),
            forks,
        })
    }
}

enum Command<A> {
    Replay(Replay),
    Run(Box<Operation>),
    Perform(A),
    /// A launch numbers its events as it records them.
    Record,
    Wait(usize),
}

struct Step<A> {
    stream: usize,
    command: Command<A>,
}

/// A graph that is ready to be launched any number of times.
pub struct Schedule<A> {
    steps: Vec<Step<A>>,
    /// The device of each stream after the first.
    branches: Vec<Arc<Context>>,
    /// The branches that start with no wait of their own.
    forks: Vec<usize>,
}

impl<A: Action> Schedule<A> {
    /// Queues the graph after the work of `stream`, whose later work follows all of it.
    ///
    /// # Safety
    /// As for [`Stream::submit`], for each operation.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<(), A::Error> {
        let branches = stream.branches(&self.branches)?;
        let nth = |index: usize| index.checked_sub(1).map_or(stream, |at| &*branches[at]);
        for &fork in &self.forks {
            nth(fork).follow(stream)?;
        }
        let (mut events, mut awaited) = (Vec::<Event>::new(), Vec::new());
        let queued = self.steps.iter().try_for_each(|step| {
            let stream = nth(step.stream);
            match &step.command {
                // SAFETY: the caller's promise is the same.
                Command::Replay(replay) => unsafe { replay.submit(stream) }?,
                // SAFETY: as above.
                Command::Run(operation) if branches.is_empty() => unsafe { stream.run(operation) }?,
                // It may follow a kernel that waits for a branch which is not queued yet.
                Command::Run(operation) => {
                    // SAFETY: as above.
                    let end = unsafe { stream.submit_after(&[], operation, Record::Event) }?;
                    awaited.extend(end);
                }
                Command::Perform(action) => action.perform(stream)?,
                Command::Record => events.push(stream.record(false)?),
                Command::Wait(event) => stream.wait_for(&events[*event])?,
            }
            Ok(())
        });
        // What was queued before a failure is still the stream's work.
        let joined = branches.iter().map(|branch| stream.follow(branch));
        let ended = joined.chain(awaited.iter().map(Event::wait));
        queued.and(ended.fold(Ok(()), Result::and).map_err(Into::into))
    }
}
