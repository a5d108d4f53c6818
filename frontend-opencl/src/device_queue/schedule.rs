//! Runs a kernel, and then the commands that it and its descendants queue.
//!
//! A kernel that can queue commands runs alone, so all that is in the queues when it ends is its
//! own. Other kernels go to the device back to back. Every child starts after its parent has ended,
//! which each of `enqueue_kernel`'s flags allows.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use ironstone_code_object::ArgumentKind;
use ironstone_core::{
    self as core, Address, Error, Grid, Launch, Module, Priority, Record, Result, Stream, Transfer,
};
use opencl_sys::CL_COMPLETE;
use rustc_hash::FxHashMap;

use super::layout::{Command, Commands, Event, Events, Packet};
use crate::kernel::asks_for;

/// A command that is not complete: it, or one of its descendants, has yet to end.
struct Node<'a> {
    parent: Option<Rc<Node<'a>>>,
    event: Option<&'a Event>,
    /// Itself, and its children that are not complete.
    unfinished: Cell<usize>,
    /// Negative if it or a descendant waited for an event that failed.
    status: Cell<i32>,
    /// Its start and its end.
    times: Cell<[u64; 2]>,
}

impl<'a> Node<'a> {
    fn new(parent: Option<&Rc<Self>>, event: Option<&'a Event>) -> Rc<Self> {
        if let Some(parent) = parent {
            parent.unfinished.update(|count| count + 1);
        }
        Rc::new(Self {
            parent: parent.cloned(),
            event,
            unfinished: Cell::new(1),
            status: Cell::new(CL_COMPLETE),
            times: Cell::default(),
        })
    }
}

/// A chain of ancestors can be too long to drop by recursion.
impl Drop for Node<'_> {
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(mut node) = parent.and_then(Rc::into_inner) {
            parent = node.parent.take();
        }
    }
}

struct Scheduler<'a> {
    module: &'a Module,
    /// The blocks' kernels, by what their runtime handles hold.
    blocks: FxHashMap<Address, String>,
    default: &'a Commands,
    queues: &'a [Arc<Commands>],
    events: &'a Events,
    stream: Stream,
    waiting: VecDeque<(Rc<Node<'a>>, Command<'a>)>,
    running: Vec<(Rc<Node<'a>>, Option<core::Event>)>,
}

/// The caller has the turn on the queues.
pub(super) fn run(
    module: &Module,
    launch: Launch,
    default: &Commands,
    queues: &[Arc<Commands>],
    events: &Events,
) -> Result<()> {
    let mut scheduler = Scheduler {
        module,
        blocks: blocks_of(module)?,
        default,
        queues,
        events,
        stream: Stream::new(module.context(), Priority::Normal)?,
        waiting: VecDeque::new(),
        running: Vec::new(),
    };
    let root = Node::new(None, None);
    let result = (scheduler.start(&root, launch)).and_then(|()| scheduler.drain());
    if result.is_err() {
        // The first error is the one to report.
        let _ = scheduler.stream.synchronize();
        // SAFETY: the kernels have ended, and the caller has the turn.
        queues.iter().for_each(|queue| unsafe { queue.clear() });
    }
    events.clear();
    match root.status.get() {
        CL_COMPLETE => result,
        status => result.and(Err(Error::Cancelled(status))),
    }
}

fn blocks_of(module: &Module) -> Result<FxHashMap<Address, String>> {
    let object = module.code_object();
    let locate = |kernel: Arc<ironstone_code_object::Kernel>| {
        let handle = kernel.runtime_handle.as_deref().unwrap_or_default();
        let offset = object.symbol(handle).map_or(0, |symbol| symbol.address);
        let base = module.variable(handle)?.0.wrapping_sub(offset);
        let descriptor = base.wrapping_add(kernel.descriptor_address);
        Ok((descriptor, kernel.name.clone()))
    };
    let kernels = object.kernels_with_runtime_handles();
    kernels.map(|kernel| locate(kernel?)).collect()
}

/// The worst status of the events that `command` waits for, once all have ended.
fn outcome_of_wait(command: &Command<'_>) -> Option<i32> {
    let mut statuses = command.after.iter().map(|event| event.status());
    statuses.try_fold(CL_COMPLETE, |worst, status| {
        (status <= CL_COMPLETE).then_some(worst.min(status))
    })
}

impl<'a> Scheduler<'a> {
    fn drain(&mut self) -> Result<()> {
        // How many commands in a row were not ready.
        let mut passed_over = 0;
        while let Some((node, command)) = self.waiting.pop_front() {
            if outcome_of_wait(&command).is_none() && !self.running.is_empty() {
                self.finish_running()?;
            }
            let Some(status) = outcome_of_wait(&command) else {
                self.waiting.push_back((node, command));
                passed_over += 1;
                if passed_over == self.waiting.len() {
                    return Err(Error::Trap(format!(
                        "{passed_over} commands that kernels queued wait for events that nothing sets"
                    )));
                }
                continue;
            };
            passed_over = 0;
            for event in &command.after {
                self.events.release(event);
            }
            match command.kernel {
                Some((packet, arguments)) if status == CL_COMPLETE && !packet.grid.contains(&0) => {
                    self.start(&node, self.launch_of(&packet, &arguments)?)?;
                }
                _ => {
                    node.status.set(status);
                    node.times.set([core::now(); 2]);
                    self.finish(&node)?;
                }
            }
        }
        self.finish_running()
    }

    fn launch_of(&self, packet: &Packet, arguments: &[u8]) -> Result<Launch> {
        let invalid = || Error::Trap("a kernel queued a command that is not valid".into());
        let name = self.blocks.get(&packet.kernel_object).ok_or_else(invalid)?;
        let function = self.module.function(name)?;
        let hidden = |kind| {
            let mut declared = function.metadata().hidden_arguments.iter();
            let start = declared.find(|argument| argument.kind == kind)?.offset;
            let bytes = arguments.get(start as usize..)?.first_chunk()?;
            Some(u64::from_le_bytes(*bytes))
        };
        let offsets = [
            ArgumentKind::HiddenGlobalOffsetX,
            ArgumentKind::HiddenGlobalOffsetY,
            ArgumentKind::HiddenGlobalOffsetZ,
        ];
        let grid = Grid {
            dimensions: packet.dimensions as u8,
            size: packet.grid.map(u64::from),
            work_group: packet.work_group.map(u32::from),
            offset: offsets.map(|kind| hidden(kind).unwrap_or(0)),
        };
        let fixed = function.work_group_info().shared_memory_size;
        let mut launch = Launch::new(function, grid)?;
        launch.make_host_calls_optional();
        launch.add_shared_memory(packet.shared_memory_size.saturating_sub(fixed).into())?;
        let declared = launch.arguments_mut();
        declared.copy_from_slice(arguments.get(..declared.len()).ok_or_else(invalid)?);
        Ok(launch)
    }

    fn start(&mut self, node: &Rc<Node<'a>>, mut launch: Launch) -> Result<()> {
        let metadata = launch.function().metadata();
        let can_queue = asks_for(metadata, ArgumentKind::HiddenCompletionAction);
        launch.set_device_queue(self.default.address(), self.events.parent());
        let record = node.event.map_or(Record::None, |_| Record::Timed);
        // SAFETY: the first kernel's buffers outlive this host task, and the rest reach no others.
        let timer = unsafe { self.stream.submit_after(&[], &launch.into(), record) }?;
        self.running.push((node.clone(), timer));
        if !can_queue {
            return Ok(());
        }
        self.stream.synchronize()?;
        for queue in self.queues {
            // SAFETY: the stream is idle, and this launch has the turn.
            let commands = unsafe { queue.take(self.events) }?;
            // Depth first, which keeps the fewest commands waiting.
            for command in commands.into_iter().rev() {
                let child = Node::new(Some(node), command.event);
                self.waiting.push_front((child, command));
            }
        }
        self.finish_running()
    }

    fn finish_running(&mut self) -> Result<()> {
        self.stream.synchronize()?;
        for (node, timer) in std::mem::take(&mut self.running) {
            if let Some(times) = timer.map(|timer| timer.times()).transpose()?.flatten() {
                node.times.set([times.started, times.ended]);
            }
            self.finish(&node)?;
        }
        Ok(())
    }

    /// Notes that a command has ended, and completes it and the ancestors that only it held up.
    fn finish(&self, mut node: &Node<'a>) -> Result<()> {
        let last_end = node.times.get()[1];
        loop {
            node.unfinished.update(|count| count - 1);
            if node.unfinished.get() > 0 {
                return Ok(());
            }
            if let Some(event) = node.event {
                let [start, end] = node.times.get();
                let complete = last_end.max(end);
                if let Some(address) = event.end(node.status.get(), [start, end, complete]) {
                    let durations = [end - start, complete - start];
                    let copy = Transfer::linear(address, durations.as_ptr() as Address, 16);
                    // SAFETY: the kernel named this memory, and the copy has ended on return.
                    unsafe { self.stream.run(&copy.into()) }?;
                }
                self.events.release(event);
            }
            let Some(parent) = &node.parent else {
                return Ok(());
            };
            parent.status.update(|own| own.min(node.status.get()));
            node = parent;
        }
    }
}
