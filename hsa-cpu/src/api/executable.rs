//! Code object readers, executables and their symbols.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use ironstone_code_object::{Bytes, SymbolKind};
use ironstone_hsa_sys::*;
use parking_lot::Mutex;

use super::virtual_memory::duplicate;
use super::{Out, array, read, string, visit};
use crate::executable::Loaded;
use crate::status::{INVALID_ARGUMENT, Result, require};
use crate::topology::Agent;

static TABLES: Mutex<Tables> = Mutex::new(Tables {
    readers: BTreeMap::new(),
    executables: BTreeMap::new(),
    last_handle: 0,
});

/// Handles are never reused, so a stale one is always noticed.
struct Tables {
    readers: BTreeMap<u64, Bytes>,
    executables: BTreeMap<u64, Executable>,
    last_handle: u64,
}

impl Tables {
    fn new_handle(&mut self) -> u64 {
        self.last_handle += 1;
        self.last_handle
    }

    fn executable(&mut self, executable: hsa_executable_t) -> Result<&mut Executable> {
        self.executables
            .get_mut(&executable.handle)
            .ok_or(HSA_STATUS_ERROR_INVALID_EXECUTABLE)
    }

    fn unfrozen(&mut self, executable: hsa_executable_t) -> Result<&mut Executable> {
        let executable = self.executable(executable)?;
        require(!executable.frozen, HSA_STATUS_ERROR_FROZEN_EXECUTABLE)?;
        Ok(executable)
    }
}

struct Executable {
    profile: hsa_profile_t,
    rounding: hsa_default_float_rounding_mode_t,
    frozen: bool,
    /// The application's definitions, by name and by the agent that they are for, if only one.
    variables: BTreeMap<(String, Option<u32>), u64>,
    objects: Vec<Arc<Loaded>>,
}

/// A snapshot, so that callbacks run without the lock.
pub(super) fn objects_of(executable: hsa_executable_t) -> Result<Vec<Arc<Loaded>>> {
    Ok(TABLES.lock().executable(executable)?.objects.clone())
}

pub(super) fn executables() -> Vec<hsa_executable_t> {
    TABLES
        .lock()
        .executables
        .keys()
        .map(|&handle| hsa_executable_t { handle })
        .collect()
}

fn create_reader(file: Vec<u8>, out: Out<hsa_code_object_reader_t>) -> Result {
    require(!file.is_empty(), INVALID_ARGUMENT)?;
    let mut tables = TABLES.lock();
    let handle = tables.new_handle();
    tables.readers.insert(handle, file.into());
    out.put(hsa_code_object_reader_t { handle })
}

/// The bytes are copied: kernels are translated long after the application may have freed them.
pub(crate) unsafe fn hsa_code_object_reader_create_from_memory(
    file: *const c_void,
    size: usize,
    reader: *mut hsa_code_object_reader_t,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe { create_reader(array(file.cast(), size)?.to_vec(), Out::new(reader)?) }
}

/// Reads `size` bytes at `offset`, or else the whole file.
pub(super) unsafe fn create_reader_from_file(
    descriptor: hsa_file_t,
    part: Option<(usize, usize)>,
    reader: *mut hsa_code_object_reader_t,
) -> Result {
    // SAFETY: the caller's contract.
    let (out, file) = unsafe { (Out::new(reader)?, duplicate(descriptor)?) };
    let length = file
        .metadata()
        .or(Err(HSA_STATUS_ERROR_INVALID_FILE))?
        .len() as usize;
    let (offset, size) = part.unwrap_or((0, length));
    require(
        offset.saturating_add(size) <= length,
        HSA_STATUS_ERROR_INVALID_FILE,
    )?;
    let mut bytes = vec![0; size];
    file.read_exact_at(&mut bytes, offset as u64)
        .or(Err(HSA_STATUS_ERROR_INVALID_FILE))?;
    create_reader(bytes, out)
}

pub(crate) unsafe fn hsa_code_object_reader_create_from_file(
    descriptor: hsa_file_t,
    reader: *mut hsa_code_object_reader_t,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe { create_reader_from_file(descriptor, None, reader) }
}

pub(crate) fn hsa_code_object_reader_destroy(reader: hsa_code_object_reader_t) -> Result {
    let removed = TABLES.lock().readers.remove(&reader.handle);
    require(
        removed.is_some(),
        HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER,
    )
}

pub(crate) unsafe fn hsa_executable_create_alt(
    profile: hsa_profile_t,
    rounding: hsa_default_float_rounding_mode_t,
    _options: *const c_char,
    executable: *mut hsa_executable_t,
) -> Result {
    let known = profile <= HSA_PROFILE_FULL && rounding <= HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR;
    require(known, INVALID_ARGUMENT)?;
    // SAFETY: the caller's contract.
    let (out, mut tables) = (unsafe { Out::new(executable) }?, TABLES.lock());
    let handle = tables.new_handle();
    let (variables, objects) = Default::default();
    tables.executables.insert(
        handle,
        Executable {
            profile,
            rounding,
            frozen: false,
            variables,
            objects,
        },
    );
    out.put(hsa_executable_t { handle })
}

pub(crate) fn hsa_executable_destroy(executable: hsa_executable_t) -> Result {
    let removed = TABLES.lock().executables.remove(&executable.handle);
    let objects = removed.ok_or(HSA_STATUS_ERROR_INVALID_EXECUTABLE)?.objects;
    objects.iter().for_each(|object| object.unload());
    Ok(())
}

pub(crate) unsafe fn hsa_executable_load_agent_code_object(
    handle: hsa_executable_t,
    agent: hsa_agent_t,
    reader: hsa_code_object_reader_t,
    _options: *const c_char,
    loaded: *mut hsa_loaded_code_object_t,
) -> Result {
    let (agent, mut tables) = (Agent::find(agent)?, TABLES.lock());
    require(agent.is_gpu(), HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS)?;
    let file = tables.readers.get(&reader.handle).cloned();
    let file = file.ok_or(HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER)?;
    let executable = tables.unfrozen(handle)?;
    let resolve = |name: &str| {
        let defined = |node| executable.variables.get(&(name.to_owned(), node)).copied();
        let mut earlier = executable
            .objects
            .iter()
            .filter(|object| object.agent.node == agent.node);
        (defined(Some(agent.node)).or(defined(None)))
            .or_else(|| earlier.find_map(|object| object.image.symbol_address(name)))
    };
    let object = Loaded::new(file, agent, handle, resolve)?;
    let object = executable.objects.push_mut(object);
    // SAFETY: the caller's contract. This result is optional.
    unsafe { Out::new(loaded) }.map_or(Ok(()), |out| out.put(object.handle()))
}

pub(crate) fn hsa_executable_freeze(
    executable: hsa_executable_t,
    _options: *const c_char,
) -> Result {
    TABLES.lock().unfrozen(executable)?.frozen = true;
    Ok(())
}

pub(crate) unsafe fn hsa_executable_get_info(
    executable: hsa_executable_t,
    attribute: hsa_executable_info_t,
    value: *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    let (out, mut tables) = (unsafe { Out::new(value) }?, TABLES.lock());
    let executable = tables.executable(executable)?;
    out.answer(match attribute {
        HSA_EXECUTABLE_INFO_PROFILE => executable.profile,
        HSA_EXECUTABLE_INFO_STATE if executable.frozen => HSA_EXECUTABLE_STATE_FROZEN,
        HSA_EXECUTABLE_INFO_STATE => HSA_EXECUTABLE_STATE_UNFROZEN,
        HSA_EXECUTABLE_INFO_DEFAULT_FLOAT_ROUNDING_MODE => executable.rounding,
        _ => return Err(INVALID_ARGUMENT),
    })
}

/// Loading has already refused whatever is invalid.
pub(crate) unsafe fn hsa_executable_validate(
    executable: hsa_executable_t,
    result: *mut u32,
) -> Result {
    TABLES.lock().executable(executable)?;
    // SAFETY: the caller's contract.
    unsafe { Out::new(result) }?.put(0)
}

pub(crate) unsafe fn hsa_executable_validate_alt(
    executable: hsa_executable_t,
    _options: *const c_char,
    result: *mut u32,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe { hsa_executable_validate(executable, result) }
}

unsafe fn define(
    executable: hsa_executable_t,
    node: Option<u32>,
    name: *const c_char,
    address: *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    let (key, mut tables) = ((unsafe { string(name) }?.into_owned(), node), TABLES.lock());
    let variables = &mut tables.unfrozen(executable)?.variables;
    require(
        !variables.contains_key(&key),
        HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED,
    )?;
    variables.insert(key, address as u64);
    Ok(())
}

pub(crate) unsafe fn hsa_executable_global_variable_define(
    executable: hsa_executable_t,
    name: *const c_char,
    address: *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe { define(executable, None, name, address) }
}

pub(crate) unsafe fn hsa_executable_agent_global_variable_define(
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    name: *const c_char,
    address: *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe { define(executable, Some(Agent::find(agent)?.node), name, address) }
}

pub(crate) use self::hsa_executable_agent_global_variable_define as hsa_executable_readonly_variable_define;

pub(crate) unsafe fn hsa_executable_get_symbol_by_name(
    executable: hsa_executable_t,
    name: *const c_char,
    agent: *const hsa_agent_t,
    symbol: *mut hsa_executable_symbol_t,
) -> Result {
    // SAFETY: the caller's contract.
    let (name, out, agent) = unsafe { (string(name)?, Out::new(symbol)?, read(agent).ok()) };
    // Without an agent the search is among a program's symbols, and every symbol here is an agent's.
    let node = agent.map(Agent::find).transpose()?.map(|agent| agent.node);
    let objects = objects_of(executable)?;
    let mut objects = objects
        .iter()
        .filter(|object| Some(object.agent.node) == node);
    out.put(
        objects
            .find_map(|object| object.symbol_named(&name))
            .ok_or(HSA_STATUS_ERROR_INVALID_SYMBOL_NAME)?,
    )
}

pub(crate) unsafe fn hsa_executable_iterate_symbols(
    executable: hsa_executable_t,
    callback: Option<
        unsafe extern "C" fn(
            hsa_executable_t,
            hsa_executable_symbol_t,
            *mut c_void,
        ) -> hsa_status_t,
    >,
    data: *mut c_void,
) -> Result {
    let (callback, objects) = (callback.ok_or(INVALID_ARGUMENT)?, objects_of(executable)?);
    let symbols = objects.iter().flat_map(|object| object.global_symbols());
    // SAFETY: the caller's contract.
    visit(symbols, |symbol| unsafe {
        callback(executable, symbol, data)
    })
}

type AgentSymbolVisitor = unsafe extern "C" fn(
    hsa_executable_t,
    hsa_agent_t,
    hsa_executable_symbol_t,
    *mut c_void,
) -> hsa_status_t;

pub(crate) unsafe fn hsa_executable_iterate_agent_symbols(
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    callback: Option<AgentSymbolVisitor>,
    data: *mut c_void,
) -> Result {
    let (callback, objects) = (callback.ok_or(INVALID_ARGUMENT)?, objects_of(executable)?);
    let node = Agent::find(agent)?.node;
    let objects = objects.iter().filter(|object| object.agent.node == node);
    let symbols = objects.flat_map(|object| object.global_symbols());
    // SAFETY: the caller's contract.
    visit(symbols, |symbol| unsafe {
        callback(executable, agent, symbol, data)
    })
}

pub(crate) unsafe fn hsa_executable_symbol_get_info(
    handle: hsa_executable_symbol_t,
    attribute: hsa_executable_symbol_info_t,
    value: *mut c_void,
) -> Result {
    const INVALID_SYMBOL: hsa_status_t = HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL;
    let loaded = Loaded::at(handle.handle).ok_or(INVALID_SYMBOL)?;
    let symbol = loaded.symbol(handle).ok_or(INVALID_SYMBOL)?;
    // SAFETY: the caller's contract.
    let out = unsafe { Out::new(value) }?;
    let object = loaded.image.code_object();
    let kernel = || object.kernel_at(symbol.address).ok_or(INVALID_ARGUMENT);
    let is_constant = || {
        let segment = object
            .segments()
            .iter()
            .rfind(|segment| segment.address <= symbol.address);
        segment.is_some_and(|segment| !segment.writable)
    };
    match attribute {
        HSA_EXECUTABLE_SYMBOL_INFO_TYPE if symbol.kind == SymbolKind::Variable => {
            out.answer(HSA_SYMBOL_KIND_VARIABLE)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_TYPE => out.answer(HSA_SYMBOL_KIND_KERNEL),
        // Unlike an ISA's name, this has no terminator.
        HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH => out.answer(symbol.name.len() as u32),
        HSA_EXECUTABLE_SYMBOL_INFO_NAME => out.text(&symbol.name, symbol.name.len()),
        HSA_EXECUTABLE_SYMBOL_INFO_MODULE_NAME_LENGTH => out.answer(0u32),
        HSA_EXECUTABLE_SYMBOL_INFO_MODULE_NAME => Ok(()),
        HSA_EXECUTABLE_SYMBOL_INFO_AGENT => out.answer(loaded.agent.handle()),
        HSA_EXECUTABLE_SYMBOL_INFO_LINKAGE if symbol.global => {
            out.answer(HSA_SYMBOL_LINKAGE_PROGRAM)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_LINKAGE => out.answer(HSA_SYMBOL_LINKAGE_MODULE),
        HSA_EXECUTABLE_SYMBOL_INFO_IS_DEFINITION => out.answer(true),
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS | HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT => {
            out.answer(loaded.image.base() + symbol.address)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ALLOCATION => out.answer(HSA_VARIABLE_ALLOCATION_AGENT),
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SEGMENT if is_constant() => {
            out.answer(HSA_VARIABLE_SEGMENT_READONLY)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SEGMENT => out.answer(HSA_VARIABLE_SEGMENT_GLOBAL),
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_IS_CONST => out.answer(is_constant()),
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ALIGNMENT => {
            out.answer(1u32 << symbol.address.trailing_zeros().min(12))
        }
        HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE => out.answer(symbol.size as u32),
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE => {
            out.answer(kernel()?.kernarg_segment_size)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT => {
            out.answer(kernel()?.kernarg_segment_align.max(16))
        }
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE => {
            out.answer(kernel()?.group_segment_fixed_size)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE => {
            out.answer(kernel()?.private_segment_fixed_size)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK => {
            out.answer(kernel()?.uses_dynamic_stack)
        }
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_CALL_CONVENTION => out.answer(0u32),
        _ => Err(INVALID_ARGUMENT),
    }
}
