//! Collects what the Khronos validation layer reports.

use std::ffi::{CStr, c_void};

use ash::vk;
use parking_lot::Mutex;

pub(crate) const LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";

/// The layer repeats one message only a few times, so this stays small.
static MESSAGES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Every warning and error that the validation layer has reported in this process.
///
/// It stays empty unless the devices came from [`validated_devices`](crate::validated_devices).
pub fn validation_messages() -> Vec<String> {
    MESSAGES.lock().clone()
}

pub(crate) fn messenger_info() -> vk::DebugUtilsMessengerCreateInfoEXT<'static> {
    use vk::DebugUtilsMessageSeverityFlagsEXT as Severity;
    vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(Severity::WARNING | Severity::ERROR)
        .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
        .pfn_user_callback(Some(record))
}

unsafe extern "system" fn record(
    _severity: vk::DebugUtilsMessageSeverityFlagsEXT,
    _kind: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    _user: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid callback data, which lives until this returns.
    if let Some(message) = unsafe { (*data).message_as_c_str() } {
        let message = message.to_string_lossy().into_owned();
        tracing::error!("Vulkan validation: {message}");
        MESSAGES.lock().push(message);
    }
    vk::FALSE
}
