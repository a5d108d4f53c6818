//! Ironstone's conformance suite, on this backend.

use std::sync::atomic::Ordering::Relaxed;

use ironstone_tests::Case;

#[test]
fn conforms() {
    let device = counting_backend::devices().unwrap().remove(0);
    let mut cases = Case::all();
    cases.retain(|case| case.is_routine() && case.applies_to(device.info()));
    for case in &cases {
        if let Err(error) = case.run(device.clone(), None, None) {
            panic!("{}: {error:#}", case.name());
        }
    }
    println!("{} cases passed", cases.len());
    assert!(counting_backend::DISPATCHES.load(Relaxed) > 0);
}
