//! Loads a Vulkan loader at run time and makes an instance of it.

use std::ffi::OsStr;
use std::mem::ManuallyDrop;

use ash::vk;

use crate::error::{During, Error, Result};
use crate::exit::Permit;
use crate::validation;

pub(crate) struct Instance {
    /// Never unloaded: drivers leave threads and exit handlers behind.
    pub entry: ManuallyDrop<ash::Entry>,
    pub raw: ash::Instance,
    messenger: Option<vk::DebugUtilsMessengerEXT>,
}

impl Instance {
    pub fn new(loader: &OsStr, validate: bool) -> Result<Self> {
        // SAFETY: the library is a Vulkan loader, and stays loaded for ever.
        let entry = unsafe { ash::Entry::load_from(loader) }
            .map(ManuallyDrop::new)
            .map_err(|error| Error::NoLoader(error.to_string()))?;

        let application = vk::ApplicationInfo::default()
            .engine_name(c"Ironstone")
            .api_version(vk::API_VERSION_1_3);
        let layers = [validation::LAYER.as_ptr()];
        let extensions = [ash::ext::debug_utils::NAME.as_ptr()];
        let mut info = vk::InstanceCreateInfo::default().application_info(&application);
        if validate {
            info = info
                .enabled_layer_names(&layers)
                .enabled_extension_names(&extensions);
        }
        // SAFETY: `info` and all it points to outlive the call.
        let create = || unsafe { entry.create_instance(&info, None) };
        let raw = match ironstone_core::threads::without_signals(create) {
            Err(vk::Result::ERROR_LAYER_NOT_PRESENT) if validate => Err(Error::NoValidationLayer),
            Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER) => Err(Error::NoDevice),
            result => result.during("vkCreateInstance"),
        }?;

        let mut instance = Self {
            entry,
            raw,
            messenger: None,
        };
        if validate {
            let info = validation::messenger_info();
            // SAFETY: the extension is enabled, and the callback is a plain function.
            let messenger = unsafe {
                instance
                    .debug_utils()
                    .create_debug_utils_messenger(&info, None)
            };
            instance.messenger = Some(messenger.during("vkCreateDebugUtilsMessengerEXT")?);
        }
        Ok(instance)
    }

    pub fn physical_devices(&self) -> Result<Vec<vk::PhysicalDevice>> {
        // SAFETY: the instance is live.
        match unsafe { self.raw.enumerate_physical_devices() } {
            // The loader's answer when drivers are installed but none has its hardware.
            Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Ok(Vec::new()),
            result => result.during("vkEnumeratePhysicalDevices"),
        }
    }

    fn debug_utils(&self) -> ash::ext::debug_utils::Instance {
        ash::ext::debug_utils::Instance::new(&self.entry, &self.raw)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let Ok(_permit) = Permit::new() else { return };
        // SAFETY: each device holds the instance alive, so none is left.
        unsafe {
            if let Some(messenger) = self.messenger {
                self.debug_utils()
                    .destroy_debug_utils_messenger(messenger, None);
            }
            self.raw.destroy_instance(None);
        }
    }
}
