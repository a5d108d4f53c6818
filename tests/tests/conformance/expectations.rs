//! The cases that are known to fail on a device.

#[derive(Clone, Copy)]
pub enum Failure {
    /// The case is run, and it is an error if it passes.
    Fails,
    /// The case is not run.
    Hangs,
}

/// A device, a case in all its variants or in a named one, and how and why it fails there.
const FAILURES: &[(&str, &str, Failure, &str)] = &[(
    "lavapipe",
    "workgroups::wave_handoff",
    Failure::Hangs,
    "lavapipe switches between a workgroup's subgroups only at barriers",
)];

pub fn of(device: &str, case: &str) -> Option<(Failure, &'static str)> {
    let base = case.split('.').next().unwrap_or(case);
    let mut rows = FAILURES.iter();
    let row = rows.find(|(subject, name, ..)| *subject == device && [case, base].contains(name));
    row.map(|&(.., failure, reason)| (failure, reason))
}
