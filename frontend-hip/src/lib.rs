//! The HIP and hipRTC C APIs.
//!
//! This library holds all the state, and exports each function as `ironstone_NAME`. The libraries
//! that programs link, such as `libamdhip64.so.6`, are jump tables into it: see `exports.txt`.

#![allow(non_snake_case, reason = "entry points have HIP's names")]
#![allow(clippy::too_many_arguments, reason = "and HIP's signatures")]

#[macro_use]
mod entry;

mod abi;
mod context;
mod device;
mod device_code;
mod error;
mod event;
mod function;
mod graph;
mod host_process;
mod image;
mod launch;
mod library;
mod memory;
mod module;
mod registry;
mod rtc;
mod stream;
mod version;
mod work;
