//! The application's own resources, kept alive by graphs.

use std::ffi::c_uint;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::GRAPHS;
use crate::abi::{Handle, Out, Table, Tag, require};
use crate::error::{Code, Result};
use crate::work::HostFunction;

const NO_DESTRUCTOR_SYNC: c_uint = 1;
const MOVE: c_uint = 1;

static OBJECTS: Table<UserObject> = Table::new(Tag::UserObject, Code::InvalidValue);

struct UserObject {
    references: AtomicU64,
    destroy: extern "C" fn(usize),
    data: usize,
}

fn counted(count: c_uint) -> Result<u64> {
    require((1..=i32::MAX as c_uint).contains(&count)).map(|()| count.into())
}

/// As in AMD's runtime, releasing more than there is, or an object that is gone, does nothing.
fn release(handle: Handle, count: u64) -> Result {
    let Ok(object) = OBJECTS.get(handle) else {
        return require(handle != 0);
    };
    let less = |held: u64| held.checked_sub(count);
    let before = object
        .references
        .fetch_update(Ordering::AcqRel, Ordering::Acquire, less);
    if before == Ok(count) {
        OBJECTS.remove(handle)?;
        (object.destroy)(object.data);
    }
    Ok(())
}

/// References that a graph owns. Its clones, executables and launches share them.
pub(super) struct Owned {
    object: Handle,
    count: u64,
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = release(self.object, self.count);
    }
}

pub(super) type Reference = Arc<Owned>;

api!(
    fn hipUserObjectCreate(
        object: Out<Handle>,
        data: usize,
        destroy: HostFunction,
        count: c_uint,
        flags: c_uint,
    ) -> Result {
        require(flags == NO_DESTRUCTOR_SYNC)?;
        object.check()?.write(OBJECTS.insert(UserObject {
            references: counted(count)?.into(),
            destroy: destroy.ok_or(Code::InvalidValue)?,
            data,
        })?)
    }

    fn hipUserObjectRetain(object: Handle, count: c_uint) -> Result {
        OBJECTS
            .get(object)?
            .references
            .fetch_add(counted(count)?, Ordering::Relaxed);
        Ok(())
    }

    fn hipUserObjectRelease(object: Handle, count: c_uint) -> Result {
        release(object, counted(count)?)
    }

    fn hipGraphRetainUserObject(
        graph: Handle,
        object: Handle,
        count: c_uint,
        flags: c_uint,
    ) -> Result {
        let graph = GRAPHS.get(graph)?;
        OBJECTS.get(object).and(require(flags <= MOVE))?;
        if flags != MOVE {
            hipUserObjectRetain(object, count)?;
        }
        let count = counted(count)?;
        graph
            .body
            .lock()
            .user_objects
            .push(Arc::new(Owned { object, count }));
        Ok(())
    }

    fn hipGraphReleaseUserObject(graph: Handle, object: Handle, count: c_uint) -> Result {
        let graph = GRAPHS.get(graph)?;
        let mut body = graph.body.lock();
        let is_it = |owned: &Reference| owned.object == object;
        let held: u64 = body
            .user_objects
            .iter()
            .filter(|owned| is_it(owned))
            .map(|owned| owned.count)
            .sum();
        let Some(count) = held.checked_sub(counted(count)?) else {
            return require(object != 0);
        };
        // Executables may share the old references, so those that remain are new ones.
        if let Ok(object) = OBJECTS.get(object) {
            object.references.fetch_add(count, Ordering::Relaxed);
        }
        let old: Vec<_> = body
            .user_objects
            .extract_if(.., |owned| is_it(owned))
            .collect();
        body.user_objects
            .extend((count > 0).then(|| Arc::new(Owned { object, count })));
        drop(body);
        drop(old);
        Ok(())
    }
);
