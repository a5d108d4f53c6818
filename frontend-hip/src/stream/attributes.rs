//! A stream's attributes. They are hints, which are kept for the application to read back.

use std::ffi::c_int;

use super::Stream;
use crate::abi::{Handle, In, Out, require};
use crate::error::{Code, Result};
use crate::graph::attributes::{ACCESS_POLICY_WINDOW, PRIORITY, Window};

const SYNCHRONIZATION_POLICY: c_int = 3;
const DOMAIN_MAP: c_int = 9;
const DOMAIN: c_int = 10;

/// Automatic, spinning, yielding and blocking.
const POLICIES: std::ops::RangeInclusive<c_int> = 1..=4;

#[derive(Clone, Copy)]
pub(super) struct Attributes {
    window: Window,
    policy: c_int,
    domain_map: [u8; 2],
    domain: c_int,
}

impl Default for Attributes {
    fn default() -> Self {
        Self {
            window: Window::default(),
            policy: *POLICIES.start(),
            domain_map: [0; 2],
            domain: 0,
        }
    }
}

api!(
    fn hipStreamGetAttribute(stream: Handle, name: c_int, value: Out<u8>) -> Result {
        let stream = value.check().and_then(|_| Stream::get(stream))?;
        let attributes = *stream.attributes.lock();
        match name {
            ACCESS_POLICY_WINDOW => value.cast().write(attributes.window),
            SYNCHRONIZATION_POLICY => value.cast().write(attributes.policy),
            PRIORITY => value.cast().write(stream.priority),
            DOMAIN_MAP => value.cast().write(attributes.domain_map),
            DOMAIN => value.cast().write(attributes.domain),
            _ => Err(Code::InvalidValue),
        }
    }

    /// A stream's priority is fixed when it is made.
    fn hipStreamSetAttribute(stream: Handle, name: c_int, value: In<u8>) -> Result {
        let stream = Stream::get(stream)?;
        let mut attributes = *stream.attributes.lock();
        match name {
            ACCESS_POLICY_WINDOW => attributes.window = Window::checked(value)?,
            SYNCHRONIZATION_POLICY => attributes.policy = value.cast().read()?,
            DOMAIN_MAP => attributes.domain_map = value.cast().read()?,
            DOMAIN => attributes.domain = value.cast().read()?,
            _ => return Err(Code::InvalidValue),
        }
        // Every device has one domain, to which both of the logical ones lead.
        require(attributes.domain_map == [0; 2] && (0..=1).contains(&attributes.domain))?;
        require(POLICIES.contains(&attributes.policy))?;
        *stream.attributes.lock() = attributes;
        Ok(())
    }

    fn hipStreamCopyAttributes(to: Handle, from: Handle) -> Result {
        let (to, from) = (Stream::get(to)?, Stream::get(from)?);
        require(to.device.is(from.device))?;
        let attributes = *from.attributes.lock();
        *to.attributes.lock() = attributes;
        Ok(())
    }
);
