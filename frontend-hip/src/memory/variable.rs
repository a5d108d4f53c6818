//! `__managed__` variables. In a code object each is a pointer to its storage, with its initial
//! value beside it under another name.

use std::sync::Arc;

use ironstone_code_object::SymbolKind;
use ironstone_core::{Address, Allocation, Context, Module, Transfer};
use rustc_hash::FxHashMap;

use super::{ATTACH_GLOBAL, BLOCKS, Block, Kind};
use crate::error::Result;

const INITIAL_VALUE_SUFFIX: &str = ".managed";

/// The storage of one variable, which the host and every device share.
pub(crate) struct ManagedVariable {
    storage: Arc<Allocation>,
    size: u64,
}

impl ManagedVariable {
    fn uninitialised(context: &Arc<Context>, size: u64) -> Result<Self> {
        let storage = Arc::new(context.allocate_managed(size.max(1))?);
        let kind = Kind::ManagedVariable(Arc::default());
        Block::publish(storage.clone(), kind, ATTACH_GLOBAL);
        Ok(Self { storage, size })
    }

    pub(crate) fn new(context: &Arc<Context>, initial: &[u8]) -> Result<Self> {
        let variable = Self::uninitialised(context, initial.len() as u64)?;
        let storage = variable.storage.host_address() as *mut u8;
        // SAFETY: the host reaches pinned memory, and nothing else uses this yet.
        unsafe { storage.copy_from(initial.as_ptr(), initial.len()) };
        Ok(variable)
    }

    /// Makes and binds the variables of a module that no host code has registered.
    pub(crate) fn all_of(module: &Module) -> Result<FxHashMap<String, Self>> {
        let mut variables = FxHashMap::default();
        for symbol in module.code_object().symbols() {
            if symbol.kind == SymbolKind::Variable
                && let Some(name) = symbol.name.strip_suffix(INITIAL_VALUE_SUFFIX)
            {
                let (initial, size) = module.variable(&symbol.name)?;
                let variable = Self::uninitialised(module.context(), size)?;
                let copy = Transfer::linear(variable.storage.address(), initial, size);
                // SAFETY: both variables have this size.
                unsafe { module.context().run(&copy.into()) }?;
                variable.bind(module, name)?;
                variables.insert(name.into(), variable);
            }
        }
        Ok(variables)
    }

    /// Its address on the host, and its size.
    pub(crate) fn range(&self) -> (Address, u64) {
        (self.storage.host_address(), self.size)
    }

    /// Points a module's kernels at the storage.
    pub(crate) fn bind(&self, module: &Module, name: &str) -> Result {
        // The compiler drops a variable that no kernel uses.
        let Ok((pointer, _)) = module.variable(name) else {
            return Ok(());
        };
        let value = self.storage.address();
        let copy = Transfer::linear(pointer, &raw const value as Address, 8);
        // SAFETY: `value` outlives the copy, and the core checks the variable's size.
        Ok(unsafe { module.context().run(&copy.into()) }?)
    }
}

impl Drop for ManagedVariable {
    fn drop(&mut self) {
        BLOCKS.lock().remove(&self.storage.span().id);
    }
}
