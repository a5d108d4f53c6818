//! Sampler objects (section 5.7).

use ironstone_core::Address;
use ironstone_core::image::{self as core, Addressing, Filter};
use opencl_sys::*;

use super::Descriptors;
use crate::context::Context;
use crate::error::{Result, require};
use crate::icd::{Id, In, Kind, Object, Ref, Value};
use crate::queue::Queue;

pub(crate) struct Sampler {
    context: Ref<Context>,
    core: core::Sampler,
    addressing: cl_addressing_mode,
    filter: cl_filter_mode,
    properties: Vec<cl_sampler_properties>,
    descriptors: Descriptors,
}

impl Kind for Sampler {
    const INVALID: cl_int = CL_INVALID_SAMPLER;
}

impl Sampler {
    /// What a kernel in this queue gets for it.
    pub(crate) fn argument(&self, queue: &Queue) -> Result<Address> {
        require(self.context == queue.context, CL_INVALID_CONTEXT)?;
        self.descriptors
            .address(queue, || queue.device.core.describe_sampler(&self.core))
    }
}

fn new(
    context: Ref<Context>,
    [normalized, addressing, filter]: [u32; 3],
    properties: Vec<cl_sampler_properties>,
) -> Result<Ref<Sampler>> {
    super::devices_of(&context).map(drop)?;
    let mode = match addressing {
        CL_ADDRESS_NONE | CL_ADDRESS_CLAMP_TO_EDGE => Addressing::Edge,
        CL_ADDRESS_CLAMP => Addressing::Border,
        CL_ADDRESS_REPEAT => Addressing::Repeat,
        CL_ADDRESS_MIRRORED_REPEAT => Addressing::Mirror,
        _ => return Err(CL_INVALID_VALUE),
    };
    require(normalized <= CL_TRUE, CL_INVALID_VALUE)?;
    let core = core::Sampler {
        normalized: normalized == CL_TRUE,
        addressing: [mode; 3],
        filter: match filter {
            CL_FILTER_NEAREST => Filter::Nearest,
            CL_FILTER_LINEAR => Filter::Linear,
            _ => return Err(CL_INVALID_VALUE),
        },
        ..core::Sampler::default()
    };
    Ok(Object::new(Sampler {
        descriptors: Descriptors::new(&context),
        context,
        core,
        addressing,
        filter,
        properties,
    }))
}

pub(crate) fn create(
    context: Id<Context>,
    normalized: cl_bool,
    addressing: cl_addressing_mode,
    filter: cl_filter_mode,
) -> Result<Ref<Sampler>> {
    new(context.get()?, [normalized, addressing, filter], Vec::new())
}

pub(crate) fn create_with_properties(
    context: Id<Context>,
    list: In<cl_sampler_properties>,
) -> Result<Ref<Sampler>> {
    const NAMES: [u32; 3] = [
        CL_SAMPLER_NORMALIZED_COORDS,
        CL_SAMPLER_ADDRESSING_MODE,
        CL_SAMPLER_FILTER_MODE,
    ];
    const DEFAULTS: [u32; 3] = [CL_TRUE, CL_ADDRESS_CLAMP, CL_FILTER_NEAREST];
    let (context, list) = (context.get()?, list.properties());
    let mut given = [None; 3];
    for &[name, value] in list.as_chunks().0 {
        let index = NAMES.iter().position(|&known| u64::from(known) == name);
        let (index, value) = index
            .zip(u32::try_from(value).ok())
            .ok_or(CL_INVALID_VALUE)?;
        require(given[index].replace(value).is_none(), CL_INVALID_VALUE)?;
    }
    new(
        context,
        [0, 1, 2].map(|index| given[index].unwrap_or(DEFAULTS[index])),
        list,
    )
}

pub(crate) fn info(id: Id<Sampler>, name: cl_sampler_info) -> Result<Value> {
    let sampler = id.get()?;
    Ok(match name {
        CL_SAMPLER_REFERENCE_COUNT => sampler.reference_count().into(),
        CL_SAMPLER_CONTEXT => (&sampler.context).into(),
        CL_SAMPLER_NORMALIZED_COORDS => sampler.core.normalized.into(),
        CL_SAMPLER_ADDRESSING_MODE => sampler.addressing.into(),
        CL_SAMPLER_FILTER_MODE => sampler.filter.into(),
        CL_SAMPLER_PROPERTIES => Value::array(sampler.properties.iter().copied()),
        _ => return Err(CL_INVALID_VALUE),
    })
}
