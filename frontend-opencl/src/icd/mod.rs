//! The C edge: handles, pointer arguments, and the table that the ICD loader calls through.

mod argument;
mod dispatch;
mod entry;
mod handle;
mod traced;
mod value;

pub(crate) use argument::{In, Out, UserData};
pub(crate) use entry::Partial;
pub(crate) use handle::{Id, Kind, Object, Ref, release, retain};
pub(crate) use value::{Value, version};
