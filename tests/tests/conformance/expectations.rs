//! The cases that are known to fail on a device. One that starts to pass fails the run.

/// Devices, a case in all its variants or one named variant, and why it fails there.
const FAILURES: &[(&[&str], &str, &str)] = &[];

/// Why `case` is expected to fail on `device`, if it is.
pub fn failure(device: &str, case: &str) -> Option<&'static str> {
    let base = case.split('.').next().unwrap_or(case);
    let mut rows = FAILURES.iter();
    let row =
        rows.find(|(devices, name, _)| devices.contains(&device) && [case, base].contains(name));
    row.map(|&(.., reason)| reason)
}
