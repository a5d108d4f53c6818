//! The cases that are known to fail on a device.

pub struct Failure {
    device: &'static str,
    /// A case in all its variants, or in the one that is named.
    case: &'static str,
    /// A case that hangs, or nearly, is not run. Any other is, and it is an error if it passes.
    pub hangs: bool,
    pub reason: &'static str,
}

const FAILURES: &[Failure] = &[];

pub fn of(device: &str, case: &str) -> Option<&'static Failure> {
    let base = case.split('.').next().unwrap_or(case);
    let mut failures = FAILURES.iter();
    failures.find(|failure| failure.device == device && [case, base].contains(&failure.case))
}
