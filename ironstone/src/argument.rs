//! Kernel arguments, and their check against the kernel's metadata.

use std::any::{TypeId, type_name};

use bytemuck::Pod;
use ironstone_code_object::{self as code_object, ArgumentKind};
use ironstone_core::Launch;
use smallvec::SmallVec;

use crate::storage::{Access, Storage};
use crate::{Buffer, Error, Kernel, Result};

/// What a kernel's parameter can be given.
///
/// | parameter | argument |
/// | --- | --- |
/// | a number, vector or struct | a [`Pod`] value of its size |
/// | a pointer that the kernel only reads through | `&`[`Buffer`] |
/// | a pointer that the kernel writes through | `&mut `[`Buffer`] |
/// | OpenCL's `local` pointer | [`SharedMemory`] |
///
/// A launch checks the count, kinds and sizes of its arguments. The metadata of OpenCL C also
/// names types, so there a number, or a buffer's element, must be of the parameter's width and
/// class (integer or floating). Buffers of `u8` go with any pointer.
pub trait Argument: sealed::Argument {}

/// A tuple of up to 24 [`Argument`]s. One alone is written `(x,)`.
pub trait Arguments: sealed::Arguments {}

/// This many bytes of each workgroup's shared memory, for OpenCL's `local` pointer parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedMemory(pub usize);

mod sealed {
    use super::{Packer, Result};

    pub trait Argument {
        fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()>;
    }

    pub trait Arguments {
        const COUNT: usize;
        fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()>;
    }
}

impl<T: Pod> Argument for T {}
impl<T: Pod> sealed::Argument for T {
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
        let parameter = packer.parameter();
        if parameter.kind != ArgumentKind::ByValue
            || parameter.size != size_of::<T>()
            || !parameter.takes::<T>()
        {
            return Err(packer.mismatch(type_name::<T>()));
        }
        packer.push(bytemuck::bytes_of(self))
    }
}

impl<T: Pod> Argument for &Buffer<T> {}
impl<T: Pod> sealed::Argument for &Buffer<T> {
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
        packer.push_buffer(self, Access::Read)
    }
}

impl<T: Pod> Argument for &mut Buffer<T> {}
impl<T: Pod> sealed::Argument for &mut Buffer<T> {
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
        packer.push_buffer(self, Access::Write)
    }
}

impl Argument for SharedMemory {}
impl sealed::Argument for SharedMemory {
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) -> Result<()> {
        if packer.parameter().kind != ArgumentKind::DynamicSharedPointer {
            return Err(packer.mismatch("SharedMemory"));
        }
        packer.index += 1;
        packer
            .launch
            .set_shared_argument(packer.index - 1, self.0 as u64)
    }
}

macro_rules! tuples {
    (@one $($name:ident)*) => {
        impl<$($name: Argument),*> Arguments for ($($name,)*) {}
        impl<$($name: Argument),*> sealed::Arguments for ($($name,)*) {
            const COUNT: usize = <[&str]>::len(&[$(stringify!($name)),*]);

            #[allow(non_snake_case, reason = "each value has its type's name")]
            fn pack<'a>(&'a self, _packer: &mut Packer<'a>) -> Result<()> {
                let ($($name,)*) = self;
                $($name.pack(_packer)?;)*
                Ok(())
            }
        }
    };
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P Q R S T U V W X);

/// Lays out the arguments of one launch, and gathers its buffers.
pub struct Packer<'a> {
    kernel: &'a Kernel,
    index: usize,
    pub(crate) launch: Launch,
    pub(crate) buffers: SmallVec<[(&'a Storage, Access); 8]>,
}

impl<'a> Packer<'a> {
    pub(crate) fn new(kernel: &'a Kernel, launch: Launch) -> Self {
        Self {
            kernel,
            index: 0,
            launch,
            buffers: SmallVec::new(),
        }
    }

    pub(crate) fn pack<A: Arguments>(&mut self, arguments: &'a A) -> Result<()> {
        let (name, count) = (self.kernel.name(), self.kernel.parameters.len());
        if A::COUNT != count {
            return Err(Error::InvalidValue(format!(
                "kernel `{name}` has {count} parameters, and was given {} arguments",
                A::COUNT
            )));
        }
        arguments.pack(self)
    }

    fn parameter(&self) -> &'a Parameter {
        &self.kernel.parameters[self.index]
    }

    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.index += 1;
        self.launch.set_argument(self.index - 1, bytes)
    }

    fn push_buffer<T: Pod>(&mut self, buffer: &'a Buffer<T>, access: Access) -> Result<()> {
        let parameter = self.parameter();
        let is_bytes = TypeId::of::<T>() == TypeId::of::<u8>();
        if parameter.kind != ArgumentKind::GlobalBuffer || !(is_bytes || parameter.takes::<T>()) {
            return Err(self.mismatch(&format!("a buffer of {}", type_name::<T>())));
        }
        if parameter.is_written && access == Access::Read {
            return Err(self.mismatch("`&Buffer`, and the kernel writes it: pass `&mut`"));
        }
        self.buffers.push((&buffer.storage, access));
        self.push(&buffer.address().to_le_bytes())
    }

    #[cold]
    fn mismatch(&self, given: &str) -> Error {
        let declared = &self.kernel.function.metadata().arguments[self.index];
        let kind = match declared.kind {
            ArgumentKind::ByValue => format!("a value of {} bytes", declared.size),
            ArgumentKind::GlobalBuffer => "a pointer to a buffer".to_owned(),
            ArgumentKind::DynamicSharedPointer => "a pointer to shared memory".to_owned(),
            other => format!("of the kind {other:?}"),
        };
        let type_name = declared.type_name.as_ref();
        Error::InvalidValue(format!(
            "parameter {} of kernel `{}` is {kind}{}, but was given {given}",
            self.index,
            self.kernel.name(),
            type_name
                .map(|name| format!(" (`{name}`)"))
                .unwrap_or_default(),
        ))
    }
}

/// What a launch checks of a parameter, read from the metadata once.
pub(crate) struct Parameter {
    kind: ArgumentKind,
    size: usize,
    /// The type of the value, of what it points to, or of the lanes of either.
    number: Option<Number>,
    /// The compiler has found a store through it. It looks only at `restrict` pointers.
    is_written: bool,
}

impl Parameter {
    pub(crate) fn new(argument: &code_object::Argument) -> Self {
        let access = argument.actual_access;
        Self {
            kind: argument.kind,
            size: argument.size as usize,
            number: argument.type_name.as_deref().and_then(Number::named),
            is_written: access.is_some_and(|access| access != code_object::Access::ReadOnly),
        }
    }

    /// False only where both types are numbers, and differ.
    fn takes<T: 'static>(&self) -> bool {
        let both = self.number.zip(Number::of::<T>());
        both.is_none_or(|(declared, given)| declared == given)
    }
}

/// A class of numbers and their size in bytes. Signs mix freely, as in C.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Number {
    Integer(usize),
    Float(usize),
}

impl Number {
    /// Reads an OpenCL type such as `uint` or `float4*`.
    fn named(name: &str) -> Option<Self> {
        let name = name.strip_suffix('*').unwrap_or(name);
        let lanes = ["2", "3", "4", "8", "16"];
        let scalar = lanes.iter().find_map(|lanes| name.strip_suffix(lanes));
        match scalar.unwrap_or(name) {
            "char" | "uchar" => Some(Self::Integer(1)),
            "short" | "ushort" => Some(Self::Integer(2)),
            "int" | "uint" => Some(Self::Integer(4)),
            "long" | "ulong" => Some(Self::Integer(8)),
            "float" => Some(Self::Float(4)),
            "double" => Some(Self::Float(8)),
            _ => None,
        }
    }

    fn of<T: 'static>() -> Option<Self> {
        macro_rules! is_any_of {
            ($($type:ty)*) => { [$(TypeId::of::<$type>()),*].contains(&TypeId::of::<T>()) };
        }
        if is_any_of!(f32 f64) {
            return Some(Self::Float(size_of::<T>()));
        }
        is_any_of!(i8 u8 i16 u16 i32 u32 i64 u64 isize usize)
            .then_some(Self::Integer(size_of::<T>()))
    }
}
