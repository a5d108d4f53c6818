//! Kernels that reach another device's memory. Copies work between any two devices regardless.

use std::ffi::{c_int, c_uint};

use ironstone_core::Link;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::Device;
use crate::abi::{Out, require};
use crate::error::{Code, Result};

/// `hsa_amd_link_info_type_t`.
const PCIE: u32 = 2;
const XGMI: u32 = 4;

/// The ordinals of the devices whose memory a device has asked to reach.
#[derive(Default)]
pub(super) struct Enabled(Mutex<FxHashSet<usize>>);

impl Enabled {
    pub(super) fn reset(&self) {
        self.0.lock().clear();
    }
}

impl Device {
    pub(crate) fn link_to(&self, owner: &Device) -> Option<Link> {
        (self.context.link_to(&owner.context)).filter(|_| !self.is(owner))
    }
}

fn link_type(link: Link) -> u32 {
    if link.is_fabric { XGMI } else { PCIE }
}

fn current_and_peer(peer: c_int) -> Result<(&'static Device, &'static Device)> {
    let (device, peer) = (Device::current()?, Device::get(peer)?);
    device.link_to(peer).ok_or(Code::InvalidDevice)?;
    Ok((device, peer))
}

api!(
    fn hipDeviceCanAccessPeer(can: Out<c_int>, ordinal: c_int, peer: c_int) -> Result {
        let link = can
            .check()
            .and(Device::get(ordinal))?
            .link_to(Device::get(peer)?);
        can.write(link.is_some().into())
    }

    fn hipDeviceGetP2PAttribute(value: Out<c_int>, name: c_uint, from: c_int, to: c_int) -> Result {
        value.check()?;
        if from == to {
            return Err(Code::InvalidDevice);
        }
        let (from, to) = (Device::get(from)?, Device::get(to)?);
        let link = from.link_to(to);
        value.write(match name {
            0 => link.map_or(0, link_type) as c_int,
            1 => link.is_some().into(),
            2 => link.is_some_and(|link| link.atomics).into(),
            // Arrays, whose layout is the ISA's.
            3 => (link.is_some() && from.info().isa() == to.info().isa()).into(),
            _ => return Err(Code::InvalidValue),
        })
    }

    fn hipExtGetLinkTypeAndHopCount(
        from: c_int,
        to: c_int,
        kind: Out<u32>,
        hops: Out<u32>,
    ) -> Result {
        require(!kind.is_null() && !hops.is_null() && from != to && from >= 0 && to >= 0)?;
        let link = Device::get(from)?.link_to(Device::get(to)?);
        let link = link.ok_or(Code::InvalidHandle)?;
        kind.write(link_type(link)).and(hops.write(link.hops))
    }

    fn hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint) -> Result {
        require(flags == 0)?;
        let (device, peer) = current_and_peer(peer)?;
        device.context.reach(&peer.context)?;
        let is_new = device.peers.0.lock().insert(peer.ordinal);
        is_new.then_some(()).ok_or(Code::PeerAccessAlreadyEnabled)
    }

    /// The application promises to keep out. Nothing holds it to that.
    fn hipDeviceDisablePeerAccess(peer: c_int) -> Result {
        let (device, peer) = current_and_peer(peer)?;
        let was_enabled = device.peers.0.lock().remove(&peer.ordinal);
        was_enabled.then_some(()).ok_or(Code::PeerAccessNotEnabled)
    }
);
