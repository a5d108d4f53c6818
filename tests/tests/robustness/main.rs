//! Whatever goes wrong, the application lives. Each test is a process of its own, which calls the
//! packaged C libraries under `ironstone run`.

#[macro_use]
mod harness;

mod backend_calls;
mod cache;
mod faults;
mod fixtures;
mod gpu;
mod injection;
mod lifetime;
mod limits;
mod model;
mod saboteur;
mod signals;
mod trace;
mod usage;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use gpu::Api;
use harness::{CHILD_FLAG, Run, Scenario};

fn scenarios() -> impl Iterator<Item = (&'static str, Scenario)> {
    let groups = [
        ("cache", cache::scenarios()),
        ("faults", faults::scenarios()),
        ("injection", injection::scenarios()),
        ("lifetime", lifetime::scenarios()),
        ("limits", limits::scenarios()),
        ("model", model::scenarios()),
        ("signals", signals::scenarios()),
        ("trace", trace::scenarios()),
    ];
    let label = |(group, list): (_, Vec<_>)| list.into_iter().map(move |one| (group, one));
    groups.into_iter().flat_map(label)
}

fn trial(group: &str, scenario: Scenario, device: &'static str, api: Api) -> Trial {
    let name = format!("{group}::{}::{}_on_{device}", scenario.name, api.name());
    let run = move || {
        fixtures::build_all();
        (scenario.parent)(Run::new(scenario.name, device, api));
        Ok(())
    };
    Trial::test(name, run).with_ignored_flag(scenario.is_long)
}

fn main() -> ExitCode {
    if let [_, flag, name, api] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == CHILD_FLAG
    {
        // A failed assertion on any thread ends the scenario, and no exit handler delays that.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(101) };
        }));
        let (_, scenario) = scenarios().find(|(_, one)| one.name == name).unwrap();
        (scenario.child)(if api == "hip" { Api::Hip } else { Api::OpenCl });
        return ExitCode::SUCCESS;
    }
    let mut trials = Vec::new();
    for (group, scenario) in scenarios() {
        for device in scenario.devices {
            let apis = scenario.apis.iter();
            trials.extend(apis.map(|&api| trial(group, scenario, device, api)));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
