//! Threads that run jobs in order, start with their first job, and sleep between jobs.

use std::sync::mpsc::{Sender, channel};

use ironstone_core::threads;
use parking_lot::Mutex;

use crate::status::{OUT_OF_RESOURCES, Result, explain};

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result {
    #[cfg(test)]
    if ironstone_interleave::is_exploring() {
        ironstone_interleave::spawn(body);
        return Ok(());
    }
    let started = threads::spawn(name, body).map(drop);
    started.map_err(|error| explain(OUT_OF_RESOURCES, error))
}

pub(crate) struct Worker<Job> {
    name: &'static str,
    run: fn(Job),
    inbox: Mutex<Option<Sender<Job>>>,
}

impl<Job: Send + 'static> Worker<Job> {
    pub(crate) const fn new(name: &'static str, run: fn(Job)) -> Self {
        Worker {
            name,
            run,
            inbox: Mutex::new(None),
        }
    }

    /// Hands `job` over. With no thread to be had, it is run here rather than lost.
    pub(crate) fn send(&self, job: Job) {
        let (run, mut inbox) = (self.run, self.inbox.lock());
        if inbox.is_none() {
            let (sender, jobs) = channel();
            let started = spawn(self.name, move || jobs.into_iter().for_each(run));
            *inbox = started.ok().map(|()| sender);
        }
        let refused = match &*inbox {
            Some(sender) => sender.send(job).err().map(|refused| refused.0),
            None => Some(job),
        };
        drop(inbox);
        refused.into_iter().for_each(run);
    }
}
