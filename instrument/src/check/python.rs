//! The line of Python from which the application called the runtime.
//!
//! Extensions release the interpreter's lock around such calls, and taking it here could deadlock
//! with their own locks. So the interpreter is asked to call back, which it does in the calling frame.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::{Arc, LazyLock, OnceLock};

use libloading::os::unix::Library;
use parking_lot::Mutex;

use crate::debug_info::Location;

type Object = *mut c_void;

/// A place that may be filled in after the call has returned.
pub(super) type PythonLine = Arc<OnceLock<Location>>;

/// The line of the call in progress, whose callback has yet to run.
static AWAITED: Mutex<Option<PythonLine>> = Mutex::new(None);

macro_rules! interpreter {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions of CPython's stable interface that are needed.
        #[allow(non_snake_case)]
        struct Interpreter {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        static INTERPRETER: LazyLock<Option<Interpreter>> = LazyLock::new(|| {
            let program = Library::this();
            // SAFETY: these are their types, and the interpreter is never unloaded.
            Some(unsafe {
                Interpreter { $($name: *program.get(stringify!($name).as_bytes()).ok()?,)* }
            })
        });
    };
}

interpreter! {
    Py_IsInitialized() -> c_int;
    PyGILState_Check() -> c_int;
    Py_AddPendingCall(extern "C" fn(Object) -> c_int, Object) -> c_int;
    PyEval_GetFrame() -> Object;
    PyFrame_GetLineNumber(Object) -> c_int;
    PyObject_GetAttrString(Object, *const c_char) -> Object;
    PyUnicode_AsUTF8AndSize(Object, *mut isize) -> *const c_char;
    PyErr_Occurred() -> Object;
    PyErr_Clear();
    Py_DecRef(Object);
}

/// Whether this process is a Python interpreter, or embeds one.
pub(super) fn is_present() -> bool {
    INTERPRETER.is_some()
}

/// `None` if no Python code is running on this thread, or it cannot be asked.
pub(super) fn capture() -> Option<PythonLine> {
    let python = INTERPRETER.as_ref()?;
    // SAFETY: these four may be called without the lock, and the frames are read only with it.
    unsafe {
        if (python.Py_IsInitialized)() == 0 {
            return None;
        }
        if (python.PyGILState_Check)() != 0 {
            return Some(OnceLock::from(python.current_line()?).into());
        }
        // Only the main thread runs callbacks.
        if libc::gettid() != libc::getpid() {
            return None;
        }
        let mut awaited = AWAITED.lock();
        if awaited.is_none() && (python.Py_AddPendingCall)(call_back, ptr::null_mut()) == 0 {
            *awaited = Some(PythonLine::default());
        }
        awaited.clone()
    }
}

extern "C" fn call_back(_: Object) -> c_int {
    let awaited = AWAITED.lock().take();
    // SAFETY: the interpreter calls this with its lock held.
    let line = (INTERPRETER.as_ref()).and_then(|python| unsafe { python.current_line() });
    if let Some((awaited, line)) = awaited.zip(line) {
        _ = awaited.set(line);
    }
    0
}

impl Interpreter {
    /// The innermost frame that is not in an installed package, or else the innermost.
    ///
    /// # Safety
    /// This thread holds the interpreter's lock.
    unsafe fn current_line(&self) -> Option<Location> {
        let is_installed = |file: &str| {
            let folders = ["/site-packages/", "/dist-packages/", "/lib/python3"];
            file.starts_with("<frozen") || folders.iter().any(|it| file.contains(it))
        };
        let mut innermost = None;
        // SAFETY: each frame keeps its caller, its code and that code's names alive.
        unsafe {
            if !(self.PyErr_Occurred)().is_null() {
                return None;
            }
            let mut frame = Some((self.PyEval_GetFrame)()).filter(|it| !it.is_null());
            // The outermost frame's caller is `None`, which has no code.
            while let Some((at, code)) = frame.and_then(|at| Some((at, self.field(at, c"f_code")?)))
            {
                let file = self.text(code, c"co_filename")?;
                let is_users = !is_installed(&file);
                let location = Location {
                    file: Some(file),
                    line: (self.PyFrame_GetLineNumber)(at).try_into().ok(),
                    function: self.text(code, c"co_name")?,
                    ..Location::default()
                };
                if is_users {
                    return Some(location);
                }
                innermost.get_or_insert(location);
                frame = self.field(at, c"f_back");
            }
        }
        innermost
    }

    /// # Safety
    /// This thread holds the lock, and `object` keeps the attribute alive.
    unsafe fn field(&self, object: Object, name: &CStr) -> Option<Object> {
        // SAFETY: the caller's promise.
        unsafe {
            let field = (self.PyObject_GetAttrString)(object, name.as_ptr());
            (self.PyErr_Clear)();
            (self.Py_DecRef)(field);
            Some(field).filter(|it| !it.is_null())
        }
    }

    /// # Safety
    /// As for [`Self::field`].
    unsafe fn text(&self, object: Object, name: &CStr) -> Option<String> {
        // SAFETY: the caller's promise. The string owns its UTF-8 form.
        unsafe {
            let text = (self.PyUnicode_AsUTF8AndSize)(self.field(object, name)?, ptr::null_mut());
            (self.PyErr_Clear)();
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }
}
