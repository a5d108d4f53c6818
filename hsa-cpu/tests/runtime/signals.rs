use std::time::Duration;

use crate::*;

#[test]
fn operations_give_the_old_value_and_amds_layout_holds_the_new() {
    let signal = signal(12);
    hsa!(hsa_signal_xor_relaxed(signal, 5));
    assert_eq!(hsa!(hsa_signal_cas_scacq_screl(signal, 1, 2)), 9);
    assert_eq!(hsa!(hsa_signal_exchange_relaxed(signal, -4)), 9);
    hsa!(hsa_signal_subtract_screlease(signal, 1));
    let raw = unsafe { *(signal.handle as *const amd_signal_t) };
    assert_eq!(
        (raw.kind, unsafe { raw.__bindgen_anon_1.value }),
        (AMD_SIGNAL_KIND_USER.into(), -5)
    );
}

/// The pauses straddle the moment at which a waiter stops spinning and goes to sleep.
#[test]
fn no_wake_up_is_lost() {
    const ROUNDS: i64 = 1000;
    let ball = signal(0);
    let play = move |side: i64| {
        for round in 0..ROUNDS {
            assert!(reaches(ball, 2 * round + side, PATIENCE));
            let start = std::time::Instant::now();
            while start.elapsed() < Duration::from_micros(round as u64 % 150) {}
            hsa!(hsa_signal_add_screlease(ball, 1));
        }
    };
    let partner = std::thread::spawn(move || play(1));
    play(0);
    partner.join().unwrap();
    assert_eq!(hsa!(hsa_signal_load_relaxed(ball)), 2 * ROUNDS);
}

#[test]
fn waiting_for_any_names_the_signal_or_times_out() {
    let (mut signals, mut tests, mut bounds) =
        ([signal(1), signal(1)], [HSA_SIGNAL_CONDITION_LT; 2], [1, 1]);
    let second = signals[1];
    let mut wait = |timeout| {
        let (signals, tests, bounds) = (
            signals.as_mut_ptr(),
            tests.as_mut_ptr(),
            bounds.as_mut_ptr(),
        );
        let mut value = 0;
        (
            hsa!(hsa_amd_signal_wait_any(
                2, signals, tests, bounds, timeout, 0, &mut value
            )),
            value,
        )
    };
    assert_eq!(wait(MOMENT).0, u32::MAX);
    std::thread::spawn(move || hsa!(hsa_signal_store_screlease(second, -3)));
    assert_eq!(wait(PATIENCE), (1, -3));
}

#[test]
fn a_sleeper_notices_a_write_through_the_value_pointer() {
    let (signal, mut pointer) = (signal(0), std::ptr::null_mut());
    ok!(hsa_amd_signal_value_pointer(signal, &mut pointer));
    let waiter = std::thread::spawn(move || reaches(signal, 8, u64::MAX));
    std::thread::sleep(Duration::from_nanos(MOMENT));
    unsafe { std::sync::atomic::AtomicI64::from_ptr(pointer) }
        .store(8, std::sync::atomic::Ordering::Release);
    assert!(waiter.join().unwrap());
}

#[test]
fn a_handler_is_called_again_while_it_returns_true() {
    unsafe extern "C" fn count_down(_: i64, signal: *mut c_void) -> bool {
        let signal = hsa_signal_t {
            handle: signal as u64,
        };
        hsa!(hsa_signal_subtract_screlease(signal, 1));
        hsa!(hsa_signal_load_relaxed(signal)) > 5
    }
    let signal = signal(0);
    ok!(hsa_amd_signal_async_handler(
        signal,
        HSA_SIGNAL_CONDITION_GTE,
        1,
        Some(count_down),
        signal.handle as _
    ));
    hsa!(hsa_signal_store_screlease(signal, 9));
    assert!(reaches(signal, 5, PATIENCE));
    assert!(!reaches(signal, 4, MOMENT));
}
