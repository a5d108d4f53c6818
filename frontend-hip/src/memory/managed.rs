//! Advice about managed memory. It is kept for the application to read back, and passed on where
//! the device's driver moves pages. Elsewhere managed memory is pinned host memory.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::ops::Range;
use std::sync::Arc;

use ironstone_core::{self as core, Address, Allocation, Features, Operation, Place};
use parking_lot::Mutex;

use super::attributes::NO_DEVICE;
use super::pool::Location;
use super::{Block, HOST_NON_COHERENT, Kind};
use crate::abi::{Handle, In, Out, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::stream::Stream;

/// The ordinal that stands for the host.
pub(super) const CPU: c_int = -1;
const PAGE: u64 = 4096;

const ATTACH_SINGLE: c_uint = 4;
const FINE_GRAINED_FLAGS: [c_uint; 2] = [1, 3];

const READ_MOSTLY: c_int = 1;
const PREFERRED_LOCATION: c_int = 2;
const ACCESSED_BY: c_int = 3;
const LAST_PREFETCH_LOCATION: c_int = 4;
const COHERENCY: c_int = 100;

const INDETERMINATE: c_int = 2;

#[derive(Clone, Default)]
struct Advice {
    read_mostly: bool,
    coarse: bool,
    preferred: Option<c_int>,
    prefetched: Option<c_int>,
    accessed_by: Vec<c_int>,
}

/// An allocation's advice, by the offset from which each holds.
#[derive(Default)]
pub(super) struct Hints(Mutex<BTreeMap<u64, Advice>>);

impl Hints {
    /// Visits the advice of each part of a range, which is widened to whole pages.
    fn visit(&self, range: Range<u64>, visit: impl FnMut(&mut Advice)) {
        let (start, end) = (range.start / PAGE * PAGE, range.end.next_multiple_of(PAGE));
        let mut parts = self.0.lock();
        for cut in [start, end] {
            let before = parts.range(..=cut).next_back();
            let advice = before.map(|(_, advice)| advice.clone()).unwrap_or_default();
            parts.insert(cut, advice);
        }
        parts
            .range_mut(start..end)
            .map(|(_, advice)| advice)
            .for_each(visit);
    }
}

/// The hints of a managed range. Other host memory has none, and passes if the device reaches it.
fn hints_of(address: Address, size: u64) -> Result<Option<(Arc<Hints>, Range<u64>)>> {
    require(address != 0 && size > 0)?;
    let Some((block, offset)) = Block::find(address) else {
        let features = Device::current()?.info().features;
        return require(features.contains(Features::PAGEABLE_ACCESS)).map(|()| None);
    };
    require(size <= block.allocation.size() - offset)?;
    match block.kind {
        Kind::Managed(hints) | Kind::ManagedVariable(hints) => {
            Ok(Some((hints, offset..offset + size)))
        }
        Kind::Host | Kind::Registered => Ok(None),
        _ => Err(Code::InvalidValue),
    }
}

fn advise(address: Address, size: u64, change: impl FnMut(&mut Advice)) -> Result {
    if let Some((hints, range)) = hints_of(address, size)? {
        hints.visit(range, change);
    }
    Ok(())
}

fn location(ordinal: c_int) -> Result<c_int> {
    if ordinal != CPU {
        Device::get(ordinal)?;
    }
    Ok(ordinal)
}

fn place_of(ordinal: c_int) -> Result<Place<'static>> {
    Ok(match ordinal {
        CPU => Place::Host,
        _ => Place::Device(Device::get(ordinal)?.info()),
    })
}

/// The allocation that holds a checked range, if its pages move, and the range within it.
fn migrating(address: Address, size: u64) -> Option<(Arc<Allocation>, Range<u64>)> {
    let (block, offset) = Block::find(address)?;
    block.allocation.as_migratable()?;
    Some((block.allocation, offset..offset + size))
}

fn advise_driver(address: Address, size: u64, advice: c_int, ordinal: c_int) -> Result {
    let Some((allocation, range)) = migrating(address, size) else {
        return Ok(());
    };
    let advice = match advice {
        1 | 2 => core::Advice::ReadMostly(advice == 1),
        3 => core::Advice::PreferredPlace(Some(place_of(ordinal)?)),
        4 => core::Advice::PreferredPlace(None),
        5 | 6 => core::Advice::AccessedBy(place_of(ordinal)?, advice == 5),
        _ => core::Advice::Coarse(advice == 100),
    };
    let pages = allocation.as_migratable();
    Ok(pages.map_or(Ok(()), |pages| pages.advise(range, advice))?)
}

/// Moves the pages in the stream's turn, so that kernels before and after find them as planned.
fn queue_prefetch(address: Address, size: u64, ordinal: c_int, stream: Handle) -> Result {
    let Some((allocation, range)) = migrating(address, size) else {
        return Ok(());
    };
    let place = place_of(ordinal)?;
    let allocation = Arc::downgrade(&allocation);
    let task = Operation::host(move || {
        let allocation = allocation.upgrade();
        let pages = allocation.as_deref().and_then(Allocation::as_migratable);
        pages.map_or(Ok(()), |pages| pages.prefetch(range.clone(), place))
    });
    // SAFETY: the task names no memory that it does not hold.
    Ok(unsafe { Stream::get(stream)?.ordered()?.submit(&task) }?)
}

/// The ranges of a call for several, each of which must be managed.
fn batch(
    addresses: In<Address>,
    sizes: In<u64>,
    count: usize,
    flags: u64,
    stream: Handle,
) -> Result<Vec<(Address, u64)>> {
    require(count > 0 && flags == 0 && !Stream::get(stream)?.is_null())?;
    let range = |index| {
        let (address, size) = (addresses.at(index)?, sizes.at(index)?);
        hints_of(address, size).map(|_| (address, size))
    };
    (0..count).map(range).collect()
}

/// The one value that all of `parts` have.
fn common<T: PartialEq>(parts: &[Advice], read: impl Fn(&Advice) -> T) -> Option<T> {
    let first = read(parts.first()?);
    parts
        .iter()
        .all(|part| read(part) == first)
        .then_some(first)
}

api!(
    fn hipMemAdvise(address: Address, size: u64, advice: c_int, ordinal: c_int) -> Result {
        if matches!(advice, 3 | 5 | 6) {
            location(ordinal)?;
        }
        require(matches!(advice, 1..=6 | 100 | 101))?;
        advise(address, size, |part| match advice {
            1 | 2 => part.read_mostly = advice == 1,
            3 | 4 => part.preferred = (advice == 3).then_some(ordinal),
            5 | 6 => {
                part.accessed_by.retain(|&other| other != ordinal);
                part.accessed_by.extend((advice == 5).then_some(ordinal));
            }
            _ => part.coarse = advice == 100,
        })?;
        advise_driver(address, size, advice, ordinal)
    }

    fn hipMemAdvise_v2(address: Address, size: u64, advice: c_int, place: Location) -> Result {
        hipMemAdvise(address, size, advice, place.ordinal_or_host()?)
    }

    fn hipMemPrefetchAsync(address: Address, size: u64, ordinal: c_int, stream: Handle) -> Result {
        // AMD's runtime takes device memory too, which has nowhere to go.
        if let Some((block, offset)) = Block::find(address)
            && !block.is_managed()
        {
            require((1..=block.allocation.size() - offset).contains(&size))?;
            return Stream::get(stream).and(location(ordinal)).map(drop);
        }
        hints_of(address, size).and(Stream::get(stream))?;
        let place = location(ordinal)?;
        queue_prefetch(address, size, place, stream)?;
        advise(address, size, |part| part.prefetched = Some(place))
    }

    fn hipMemPrefetchAsync_v2(
        address: Address,
        size: u64,
        place: Location,
        flags: c_uint,
        stream: Handle,
    ) -> Result {
        require(flags == 0)?;
        hipMemPrefetchAsync(address, size, place.ordinal_or_host()?, stream)
    }

    /// Each place is for the ranges from its own index up to the next one's.
    fn hipMemPrefetchBatchAsync(
        addresses: In<Address>,
        sizes: In<u64>,
        count: usize,
        places: In<Location>,
        firsts: In<usize>,
        place_count: usize,
        flags: u64,
        stream: Handle,
    ) -> Result {
        let ranges = batch(addresses, sizes, count, flags, stream)?;
        require((1..=count).contains(&place_count))?;
        let bounds = [firsts.to_vec(place_count)?, vec![count]].concat();
        require(bounds[0] == 0 && bounds.is_sorted_by(|a, b| a < b))?;
        let ordinal = |place: Location| location(place.ordinal_or_host()?);
        let ordinals = places.to_vec(place_count)?.into_iter().map(ordinal);
        for (ordinal, ends) in ordinals
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .zip(bounds.windows(2))
        {
            for &(address, size) in &ranges[ends[0]..ends[1]] {
                hipMemPrefetchAsync(address, size, ordinal, stream)?;
            }
        }
        Ok(())
    }

    /// What was discarded may read as anything, so it is left as it is.
    fn hipMemDiscardBatchAsync(
        addresses: In<Address>,
        sizes: In<u64>,
        count: usize,
        flags: u64,
        stream: Handle,
    ) -> Result {
        batch(addresses, sizes, count, flags, stream).map(drop)
    }

    /// Managed memory is always visible to every stream. A size of 0 means the whole allocation.
    fn hipStreamAttachMemAsync(
        stream: Handle,
        address: Address,
        size: u64,
        flags: c_uint,
    ) -> Result {
        let stream = Stream::get(stream)?;
        require(flags.is_power_of_two() && flags <= ATTACH_SINGLE)?;
        require(!(flags == ATTACH_SINGLE && stream.is_null()))?;
        match Block::find(address).filter(|(block, _)| block.is_managed()) {
            Some((block, _)) => require(size == 0 || size == block.allocation.size()),
            None => hints_of(address, size).map(drop),
        }
    }

    fn hipMemRangeGetAttribute(
        value: Out<c_int>,
        capacity: usize,
        name: c_int,
        address: Address,
        size: u64,
    ) -> Result {
        require(
            capacity == 4 || (name == ACCESSED_BY && capacity > 0 && capacity.is_multiple_of(4)),
        )?;
        let block = Block::find(address).map(|(block, _)| block);
        if let Some(block) = block.filter(|block| name == COHERENCY && !block.is_managed()) {
            let is_coarse = match block.kind {
                Kind::Host | Kind::Registered => block.flags & HOST_NON_COHERENT != 0,
                _ => !FINE_GRAINED_FLAGS.contains(&block.flags),
            };
            return value.write(is_coarse.into());
        }
        let (hints, range) = hints_of(address, size)?.ok_or(Code::InvalidValue)?;
        let mut parts = Vec::new();
        hints.visit(range, |part| parts.push(part.clone()));
        let place = |read: fn(&Advice) -> Option<c_int>| {
            common(&parts, read).flatten().unwrap_or(NO_DEVICE)
        };
        match name {
            READ_MOSTLY => value.write(parts.iter().all(|part| part.read_mostly).into()),
            PREFERRED_LOCATION => value.write(place(|part| part.preferred)),
            LAST_PREFETCH_LOCATION => value.write(place(|part| part.prefetched)),
            COHERENCY => {
                value.write(common(&parts, |part| part.coarse).map_or(INDETERMINATE, c_int::from))
            }
            ACCESSED_BY => {
                let in_all = |one: &c_int| parts.iter().all(|part| part.accessed_by.contains(one));
                let places = (0..Device::all()?.len() as c_int)
                    .chain([CPU])
                    .filter(in_all);
                value.write_all(
                    places
                        .chain(std::iter::repeat(NO_DEVICE))
                        .take(capacity / 4),
                )
            }
            _ => Err(Code::InvalidValue),
        }
    }

    fn hipMemRangeGetAttributes(
        values: In<Out<c_int>>,
        capacities: In<usize>,
        names: In<c_int>,
        count: usize,
        address: Address,
        size: u64,
    ) -> Result {
        require(count > 0)?;
        (0..count).try_for_each(|i| {
            hipMemRangeGetAttribute(
                values.at(i)?,
                capacities.at(i)?,
                names.at(i)?,
                address,
                size,
            )
        })
    }
);
