//! Runs the conformance suite on each backend, as `DEVICE::GROUP::CASE[.VARIANT]`.
//!
//! `radv`, the `hardware_` devices, and the variants that are not routine, run with
//! `--ignored`. `IRONSTONE_ISA` picks the ISA. `IRONSTONE_TEST_PROGRAMS` names a folder that keeps
//! the built programs, so that a machine with no compiler can run what another one built.

mod compile_only;
mod expectations;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;
use std::{env, process, thread};

use anyhow::{Result, bail, ensure};
use ironstone::Backend;
use ironstone_backend_pal::validation_messages;
use ironstone_core::{Device, DeviceInfo, DeviceKind};
use ironstone_tests::Case;
use libtest_mimic::{Arguments, Completion, Trial};

use expectations::Failure;

/// A case that takes longer has hung, and holds its device for good.
const TIME_LIMIT: Duration = Duration::from_secs(300);

type Found = ironstone::Result<Vec<Arc<dyn Device>>>;

struct Subject {
    name: &'static str,
    /// Empty only for a kind of GPU that this machine lacks.
    devices: LazyLock<Found>,
}

const fn subject(name: &'static str, find: fn() -> Found) -> Subject {
    Subject {
        name,
        devices: LazyLock::new(find),
    }
}

static SUBJECTS: [Subject; 14] = [
    subject("null", || {
        keep(Backend::Null.devices(), |device| {
            device.info().isa() == "gfx1030"
        })
    }),
    subject("cpu", || Backend::Cpu.devices()),
    subject("cpu_gfx1150", || Backend::Cpu.devices()),
    subject("cpu_gfx1201", || Backend::Cpu.devices()),
    subject("cpu_gfx900", || Backend::Cpu.devices()),
    subject("cpu_gfx942", || Backend::Cpu.devices()),
    subject("cpu_gfx950", || Backend::Cpu.devices()),
    subject("lavapipe", || {
        keep(ironstone_backend_pal::validated_devices(), |device| {
            device.info().kind == DeviceKind::Cpu
        })
    }),
    subject("radv", compile_only::radv),
    subject("ptxas", compile_only::ptxas),
    subject("ptxas_gfx950", compile_only::ptxas),
    subject("hardware_amd", || {
        Ok(Backend::Amd.devices().unwrap_or_default())
    }),
    subject("hardware_nvidia", || {
        Ok(Backend::Nvidia.devices().unwrap_or_default())
    }),
    subject("hardware_vulkan", || {
        Ok(ironstone_backend_pal::hardware_devices().unwrap_or_default())
    }),
];

fn keep(found: Found, wanted: fn(&dyn Device) -> bool) -> Found {
    Ok(found?
        .into_iter()
        .filter(|device| wanted(&**device))
        .collect())
}

impl Subject {
    fn is_hardware(&self) -> bool {
        self.name.starts_with("hardware")
    }

    fn devices(&self) -> Result<&[Arc<dyn Device>]> {
        let devices = self.devices.as_ref().map_err(Clone::clone)?;
        let present = |subject: &Self| {
            subject
                .devices
                .as_ref()
                .is_ok_and(|devices| !devices.is_empty())
        };
        // The hardware set needs one GPU of any kind.
        let excused = self.is_hardware()
            && SUBJECTS
                .iter()
                .filter(|other| other.is_hardware())
                .any(present);
        ensure!(
            !devices.is_empty() || excused,
            "there is no {} device",
            self.name
        );
        Ok(devices)
    }

    fn run(&self, case: Case) -> Result<Completion> {
        let isa = match self.name.split_once("_gfx") {
            Some((_, number)) => Some(format!("gfx{number}")),
            None => env::var("IRONSTONE_ISA")
                .ok()
                .filter(|_| self.name != "null"),
        };
        let presented = |info: &DeviceInfo| info.presenting(isa.as_deref().unwrap_or(info.isa()));
        let devices = self.devices()?.iter();
        let devices: Vec<_> = devices
            .filter(|device| case.applies_to(&presented(device.info())))
            .collect();
        if devices.is_empty() {
            return Ok(Completion::ignored_with("it does not apply to the device"));
        }
        let expectation = expectations::of(self.name, &case.name());
        if let Some(Failure {
            hangs: true,
            reason,
            ..
        }) = expectation
        {
            return Ok(Completion::ignored_with(format!("not run: {reason}")));
        }
        let known_messages = validation_messages().len();
        let prebuilt = env::var_os("IRONSTONE_TEST_PROGRAMS").map(PathBuf::from);
        let run_on =
            |device: &Arc<_>| case.run(Arc::clone(device), isa.as_deref(), prebuilt.as_deref());
        let outcome = devices.into_iter().try_for_each(run_on);
        let messages = &validation_messages()[known_messages..];
        ensure!(
            messages.is_empty(),
            "the validation layer reported:\n{}",
            messages.join("\n")
        );
        match (outcome, expectation) {
            (outcome, None) => outcome.map(|()| Completion::Completed),
            (Err(_), Some(Failure { reason, .. })) => Ok(Completion::ignored_with(format!(
                "expected to fail: {reason}"
            ))),
            (Ok(()), Some(_)) => bail!("it passes; take it off the list of expected failures"),
        }
    }
}

fn with_time_limit<T>(name: String, work: impl FnOnce() -> T) -> T {
    let (_running, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(TIME_LIMIT) == Err(mpsc::RecvTimeoutError::Timeout) {
            eprintln!("{name} has hung");
            process::abort();
        }
    });
    work()
}

fn trial(subject: &'static Subject, case: Case) -> Trial {
    let name = format!("{}::{}", subject.name, case.name());
    let trial = Trial::ignorable_test(name.clone(), move || {
        with_time_limit(name, || subject.run(case)).map_err(|error| format!("{error:#}").into())
    });
    trial.with_ignored_flag(subject.is_hardware() || subject.name == "radv" || !case.is_routine())
}

fn main() -> process::ExitCode {
    let mut arguments = Arguments::from_args();
    // Cases share their device, and the validation layer's one list of messages.
    arguments.test_threads = Some(1);
    let trials = SUBJECTS.iter().flat_map(|subject| {
        // Each of the other ISAs runs what shows most of how it differs.
        let parts: &[&str] = match subject.name {
            "null" => &["programs::"],
            "cpu_gfx1150" => &[
                "::scalar",
                "::integers",
                "::floats",
                "::comparisons",
                "::memory",
                "::buffers",
            ],
            "cpu_gfx1201" => &[
                "waves::",
                "calls::",
                "grids::",
                "::scalar",
                "::memory",
                "::matrices",
            ],
            "cpu_gfx900" => &["::scalar", "::floats", "::buffers"],
            "cpu_gfx942" => &[
                "waves::",
                "calls::",
                "control::",
                "::memory",
                "::narrow_floats",
            ],
            "cpu_gfx950" => &["::integers", "::narrow_floats", "::matrices", "::tiles"],
            "ptxas_gfx950" => &["waves::", "::matrices", "::tiles"],
            _ => &[""],
        };
        let wanted = move |case: &Case| {
            let name = case.name().replace("instructions::", "::");
            parts.iter().any(|part| name.starts_with(part))
        };
        Case::all()
            .into_iter()
            .filter(wanted)
            .map(move |case| trial(subject, case))
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
