//! Threads that run jobs in order, start with their first job, and sleep between jobs.

use std::sync::OnceLock;
use std::sync::mpsc::{Sender, channel};

use crate::status::{OUT_OF_RESOURCES, Result, explain};

/// Generated code and applications' callbacks both expect a main thread's stack.
const STACK_BYTES: usize = 8 << 20;

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result {
    let builder = std::thread::Builder::new()
        .name(name.to_owned())
        .stack_size(STACK_BYTES);
    let failure = |error| {
        explain(
            OUT_OF_RESOURCES,
            format_args!("cannot start a thread: {error}"),
        )
    };
    builder.spawn(body).map(drop).map_err(failure)
}

pub(crate) struct Worker<Job> {
    name: &'static str,
    run: fn(Job),
    inbox: OnceLock<Sender<Job>>,
}

impl<Job: Send + 'static> Worker<Job> {
    pub(crate) const fn new(name: &'static str, run: fn(Job)) -> Self {
        Worker {
            name,
            run,
            inbox: OnceLock::new(),
        }
    }

    /// Hands `job` over. With no thread to be had, it is run here rather than lost.
    pub(crate) fn send(&self, job: Job) {
        let run = self.run;
        let inbox = self.inbox.get_or_init(|| {
            let (inbox, jobs) = channel();
            let _ = spawn(self.name, move || jobs.into_iter().for_each(run));
            inbox
        });
        if let Err(refused) = inbox.send(job) {
            run(refused.0);
        }
    }
}
