//! Choosing a backend and its devices.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use ironstone_core::{Context, Device, DeviceKind, Error, Result, messages};

use crate::backend::{REGISTERED, Registration};

/// A way to reach devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// AMD GPUs, through ROCr.
    Amd,
    /// Any Vulkan device, running translated code.
    Vulkan,
    /// The host's processor, running translated code.
    Cpu,
    /// A device for each ISA, which builds programs and never runs them.
    Null,
    /// One that another crate added with [`register_backend!`](crate::register_backend).
    Registered(&'static Registration),
    /// NVIDIA GPUs, running translated code through NVIDIA's driver.
    Nvidia,
}

impl Backend {
    /// Ironstone's own backends, in order of preference.
    const OWN: [Self; 5] = [Self::Amd, Self::Nvidia, Self::Vulkan, Self::Cpu, Self::Null];

    /// Ironstone's own backends, then the registered ones by name.
    pub fn all() -> impl Iterator<Item = Self> {
        let mut registered = REGISTERED.lock().clone();
        registered.sort_by_key(|registration| registration.name);
        let registered = registered.into_iter().map(Self::Registered);
        Self::OWN.into_iter().chain(registered)
    }

    /// Its name in a [`Selector`].
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd => "amd",
            Self::Nvidia => "nvidia",
            Self::Vulkan => "vulkan",
            Self::Cpu => "cpu",
            Self::Null => "null",
            Self::Registered(registration) => registration.name,
        }
    }

    /// Its devices, in the order of a [`Selector`]'s index, or the reason why it has none.
    ///
    /// These are for a backend that wraps another. Programs use [`Device`](crate::Device).
    pub fn devices(self) -> Result<Vec<Arc<dyn Device>>> {
        let devices: Result<Vec<_>> = match self {
            #[cfg(feature = "roc")]
            Self::Amd => ironstone_backend_roc::amd_devices(),
            #[cfg(feature = "roc")]
            Self::Cpu => ironstone_backend_roc::cpu_devices(),
            #[cfg(feature = "cuda")]
            Self::Nvidia => ironstone_backend_cuda::devices(),
            #[cfg(feature = "pal")]
            Self::Vulkan => ironstone_backend_pal::devices(),
            #[cfg(feature = "null")]
            Self::Null => ironstone_backend_null::devices(),
            Self::Registered(registration) => (registration.devices)(),
            #[allow(unreachable_patterns, reason = "it depends on the features")]
            _ => Err(Error::Unavailable(format!(
                "this build of Ironstone has no `{self}` backend: its cargo feature is off"
            ))),
        };
        match devices? {
            devices if devices.is_empty() => {
                Err(Error::Unavailable(format!("there is no `{self}` device")))
            }
            devices => Ok(devices),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Which devices to use: a backend's name, with an optional `:INDEX`.
///
/// The default is the first there is of AMD GPUs, NVIDIA GPUs, hardware Vulkan GPUs and the CPU. A GPU
/// that cannot do a copy and a launch is passed over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    backend: Option<Backend>,
    index: Option<usize>,
}

/// Devices, each with the selector that names it alone.
type Found<T> = Vec<(Selector, T)>;

impl Selector {
    /// What `IRONSTONE_DEVICE` says, or else the default.
    pub(crate) fn from_environment() -> Result<Self> {
        crate::environment::variable("IRONSTONE_DEVICE")
            .map_or_else(|| Ok(Self::default()), |text| text.parse())
    }

    /// A new context for each selected device; at least one. With `isa`, only devices that run it
    /// are taken, and they present it.
    #[doc(hidden)]
    pub fn open(&self, isa: Option<&str>) -> Result<Vec<Arc<Context>>> {
        let found = self.find(isa)?.into_iter();
        Ok(found.map(|(_, context)| context).collect())
    }

    pub(crate) fn checker(&self) -> Option<&'static dyn ironstone_core::Checker> {
        match self.backend? {
            #[cfg(feature = "roc")]
            Backend::Cpu => ironstone_backend_roc::cpu_checker(),
            _ => None,
        }
    }

    pub(crate) fn find(&self, isa: Option<&str>) -> Result<Found<Arc<Context>>> {
        let contexts = match self.backend {
            Some(backend) => with_isa(self.pick(backend)?, isa),
            None => best(isa),
        }?;
        for info in contexts.iter().map(|(_, context)| context.info()) {
            let why_device = match self.backend {
                Some(_) => format!("`{self}` was asked for"),
                None => "it comes first of AMD GPUs, NVIDIA GPUs, hardware Vulkan GPUs and the CPU"
                    .into(),
            };
            let why_isa = isa.map_or(
                "the first ISA that it runs",
                |_| "the ISA that was asked for",
            );
            let (name, isa) = (&info.name, info.isa());
            tracing::info!("using {name}, since {why_device}; as {isa}, {why_isa}");
        }
        Ok(contexts)
    }

    fn pick(&self, backend: Backend) -> Result<Found<Arc<dyn Device>>> {
        let mut devices = numbered(backend, backend.devices()?);
        if let Some(index) = self.index {
            let device = devices.get(index).ok_or_else(|| {
                Error::Unavailable(format!(
                    "there is no device {backend}:{index}; the last is {backend}:{}",
                    devices.len() - 1
                ))
            })?;
            return Ok(vec![device.clone()]);
        }
        // A program that spreads its work over all devices should not wait for a software driver.
        if devices.iter().any(|(_, device)| is_hardware(device)) {
            devices.retain(|(_, device)| is_hardware(device));
        }
        Ok(devices)
    }
}

pub(crate) fn numbered(backend: Backend, devices: Vec<Arc<dyn Device>>) -> Found<Arc<dyn Device>> {
    let selectors = (0..).map(|index| Selector {
        backend: Some(backend),
        index: Some(index),
    });
    selectors.zip(devices).collect()
}

fn is_hardware(device: &Arc<dyn Device>) -> bool {
    matches!(device.info().kind, DeviceKind::AmdGpu | DeviceKind::Gpu)
}

fn best(isa: Option<&str>) -> Result<Found<Arc<Context>>> {
    for backend in [Backend::Amd, Backend::Nvidia, Backend::Vulkan] {
        let hardware = match backend {
            // This does not load a software driver, which takes long.
            #[cfg(feature = "pal")]
            Backend::Vulkan => ironstone_backend_pal::hardware_devices(),
            _ => backend.devices(),
        };
        let found = hardware.and_then(|devices| with_isa(numbered(backend, devices), isa));
        match found.and_then(working) {
            Ok(contexts) => return Ok(contexts),
            Err(reason) => tracing::info!("not using `{backend}`: {reason}"),
        }
    }
    with_isa(numbered(Backend::Cpu, Backend::Cpu.devices()?), isa)
}

/// Leaves out the devices that fail their own test. A GPU that goes unused is worth a message.
fn working(mut contexts: Found<Arc<Context>>) -> Result<Found<Arc<Context>>> {
    contexts.retain(|(selector, context)| {
        let explain = |reason: &Error| {
            let name = &context.info().name;
            messages::print_once(format!("not using {name} ({selector}): {reason}"));
        };
        context.device().self_test().inspect_err(explain).is_ok()
    });
    if contexts.is_empty() {
        return Err(Error::Unavailable("none of its GPUs works".into()));
    }
    Ok(contexts)
}

fn with_isa(devices: Found<Arc<dyn Device>>, isa: Option<&str>) -> Result<Found<Arc<Context>>> {
    let (mut contexts, mut refusal) = (Vec::new(), None);
    for (selector, device) in devices {
        match isa.map(|isa| Context::with_isa(device.clone(), isa)) {
            None => contexts.push((selector, Context::new(device))),
            Some(Ok(context)) => contexts.push((selector, context)),
            Some(Err(error)) => refusal = refusal.or(Some(error)),
        }
    }
    if contexts.is_empty() {
        return Err(refusal.unwrap_or_else(|| Error::Unavailable("it has no hardware GPU".into())));
    }
    Ok(contexts)
}

impl From<Backend> for Selector {
    fn from(backend: Backend) -> Self {
        Self {
            backend: Some(backend),
            index: None,
        }
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || {
            let mut names: Vec<_> = Backend::all().map(Backend::name).collect();
            let last = names.pop().unwrap_or_default();
            Error::InvalidValue(format!(
                "`{text}` is not a device: use {} or {last}, with an optional :INDEX",
                names.join(", ")
            ))
        };
        let (name, index) = match text.split_once(':') {
            Some((name, index)) => (name, Some(index.parse().map_err(|_| invalid())?)),
            None => (text, None),
        };
        let mut named = Backend::all().filter(|backend| backend.name() == name);
        let backend = Some(named.next().ok_or_else(invalid)?);
        if named.next().is_some() {
            return Err(Error::InvalidValue(format!(
                "two backends are called `{name}`: register one under another name"
            )));
        }
        Ok(Self { backend, index })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.backend.map_or("", Backend::name))?;
        self.index.map_or(Ok(()), |index| write!(f, ":{index}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_round_trip() {
        for text in ["amd", "nvidia", "vulkan:1", "cpu", "null:12"] {
            assert_eq!(text.parse::<Selector>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bad_selector_lists_the_good_ones() {
        for text in ["", "gpu", "cpu:", "cpu:-1", "vulkan:0:1"] {
            let message = text.parse::<Selector>().unwrap_err().to_string();
            assert!(
                message.contains("amd, nvidia, vulkan, cpu or null"),
                "{message}"
            );
        }
    }
}
