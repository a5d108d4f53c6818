use std::ptr::null_mut;

use crate::*;

const PAGES: usize = 64 << 10;

fn pool() -> hsa_amd_memory_pool_t {
    let (mut pool, agent) = (hsa_amd_memory_pool_t::default(), gpu());
    let status = hsa!(hsa_amd_agent_iterate_memory_pools(
        agent,
        Some(first),
        (&raw mut pool).cast()
    ));
    assert_eq!(status, HSA_STATUS_INFO_BREAK);
    pool
}

fn allocate(size: usize) -> *mut c_void {
    let (mut pointer, pool) = (null_mut(), pool());
    ok!(hsa_amd_memory_pool_allocate(pool, size, 0, &mut pointer));
    pointer
}

fn words(pointer: *mut c_void, count: usize) -> Vec<u32> {
    unsafe { std::slice::from_raw_parts(pointer.cast(), count) }.to_vec()
}

fn pointer_info(pointer: *mut c_void) -> (hsa_amd_pointer_type_t, *mut c_void, usize) {
    let size = size_of::<hsa_amd_pointer_info_t>() as u32;
    let mut info = hsa_amd_pointer_info_t {
        size,
        ..Default::default()
    };
    ok!(hsa_amd_pointer_info(
        pointer,
        &mut info,
        None,
        null_mut(),
        null_mut()
    ));
    (info.type_, info.agentBaseAddress, info.sizeInBytes)
}

#[test]
fn pointers_are_traced_to_their_allocation_or_lock() {
    let allocation = allocate(1000);
    assert_eq!(
        pointer_info(allocation.wrapping_byte_add(999)),
        (HSA_EXT_POINTER_TYPE_HSA, allocation, 1000)
    );
    assert_eq!(
        pointer_info(allocation.wrapping_byte_add(1000)).0,
        HSA_EXT_POINTER_TYPE_UNKNOWN
    );

    let (mut bytes, mut locked) = ([0u8; 100], null_mut());
    let host = bytes.as_mut_ptr().cast();
    ok!(hsa_amd_memory_lock(host, 100, null_mut(), 0, &mut locked));
    assert_eq!(
        pointer_info(host.wrapping_byte_add(50)),
        (HSA_EXT_POINTER_TYPE_LOCKED, locked, 100)
    );
    ok!(hsa_amd_memory_unlock(host));
    assert_eq!(pointer_info(host).0, HSA_EXT_POINTER_TYPE_UNKNOWN);
    assert_eq!(
        hsa!(hsa_amd_memory_lock(64 as _, 1, null_mut(), 0, &mut locked)),
        HSA_STATUS_ERROR
    );
}

#[test]
fn a_large_copy_waits_for_every_dependency() {
    const WORDS: usize = (1 << 20) + 3;
    let (source, destination, agent) = (allocate(WORDS * 4), allocate(WORDS * 4), gpu());
    let (gates, done) = ([signal(1), signal(1)], signal(1));
    ok!(hsa_amd_memory_async_copy(
        destination,
        agent,
        source,
        agent,
        WORDS * 4,
        2,
        gates.as_ptr(),
        done
    ));
    hsa!(hsa_signal_store_screlease(gates[1], 0));
    assert!(!reaches(done, 0, MOMENT));
    ok!(hsa_amd_memory_fill(source, 0x0102_0304, WORDS));
    hsa!(hsa_signal_store_screlease(gates[0], 0));
    assert!(reaches(done, 0, PATIENCE));
    assert!(words(destination, WORDS) == vec![0x0102_0304; WORDS]);
}

#[test]
fn a_box_is_copied_between_pitches() {
    let (mut source, mut destination): ([u8; 24], _) =
        (std::array::from_fn(|index| index as u8), [0u8; 8]);
    let from = hsa_pitched_ptr_t {
        base: source.as_mut_ptr().cast(),
        pitch: 4,
        slice: 12,
    };
    let to = hsa_pitched_ptr_t {
        base: destination.as_mut_ptr().cast(),
        pitch: 2,
        slice: 4,
    };
    let [origin, corner, extent] =
        [(0, 0, 0), (2, 1, 0), (2, 2, 2)].map(|(x, y, z)| hsa_dim3_t { x, y, z });
    let (agent, done) = (gpu(), signal(1));
    ok!(hsa_amd_memory_async_copy_rect(
        &to,
        &origin,
        &from,
        &corner,
        &extent,
        agent,
        0,
        0,
        null(),
        done
    ));
    assert!(reaches(done, 0, PATIENCE));
    assert_eq!(destination, [6, 7, 10, 11, 18, 19, 22, 23]);
}

#[test]
fn an_exported_allocation_keeps_its_contents_and_shares_later_writes() {
    let (original, mut handle, mut attached) = (allocate(4000), Default::default(), null_mut());
    ok!(hsa_amd_memory_fill(original, 1, 2));
    ok!(hsa_amd_ipc_memory_create(original, 4000, &mut handle));
    ok!(hsa_amd_ipc_memory_attach(
        &handle,
        4000,
        0,
        null(),
        &mut attached
    ));
    ok!(hsa_amd_memory_fill(attached, 2, 1));
    assert_ne!(attached, original);
    assert_eq!(
        (words(original, 2), words(attached, 2)),
        (vec![2, 1], vec![2, 1])
    );
    ok!(hsa_amd_ipc_memory_detach(attached));
    ok!(hsa_amd_memory_pool_free(original));
    let status = hsa!(hsa_amd_ipc_memory_attach(
        &handle,
        4000,
        0,
        null(),
        &mut attached
    ));
    assert_eq!(status, HSA_STATUS_ERROR_INVALID_ARGUMENT);
}

#[test]
fn one_handle_is_seen_through_two_mappings() {
    let (mut low, mut handle, pool) = (null_mut(), Default::default(), pool());
    ok!(hsa_amd_vmem_address_reserve_align(
        &mut low,
        2 * PAGES,
        0,
        1 << 30,
        0
    ));
    assert_eq!(low as usize % (1 << 30), 0);
    let high = low.wrapping_byte_add(PAGES);
    ok!(hsa_amd_vmem_handle_create(
        pool,
        PAGES,
        MEMORY_TYPE_PINNED,
        0,
        &mut handle
    ));
    ok!(hsa_amd_vmem_map(low, PAGES, 0, handle, 0));
    ok!(hsa_amd_vmem_map(high, PAGES, 0, handle, 0));
    assert_eq!(
        hsa!(hsa_amd_vmem_map(high, PAGES, 0, handle, 0)),
        HSA_STATUS_ERROR_INVALID_ARGUMENT
    );
    ok!(hsa_amd_vmem_handle_release(handle));

    let grant = hsa_amd_memory_access_desc_t {
        permissions: HSA_ACCESS_PERMISSION_RW,
        agent_handle: gpu(),
    };
    ok!(hsa_amd_vmem_set_access(low, 2 * PAGES, &grant, 1));
    ok!(hsa_amd_memory_fill(low, 9, 1));
    assert_eq!(words(high, 2), [9, 0]);

    assert_eq!(
        hsa!(hsa_amd_vmem_address_free(low, 2 * PAGES)),
        HSA_STATUS_ERROR_RESOURCE_FREE
    );
    ok!(hsa_amd_vmem_unmap(low, 2 * PAGES));
    ok!(hsa_amd_vmem_address_free(low, 2 * PAGES));
}

#[test]
fn no_write_is_lost_while_an_allocation_is_first_exported() {
    use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

    const SIZE: usize = 32 << 20;
    let (mut pool, mut pointer) = (hsa_amd_memory_pool_t::default(), std::ptr::null_mut());
    let kept = (&raw mut pool).cast();
    hsa!(hsa_amd_agent_iterate_memory_pools(gpu(), Some(first), kept));
    ok!(hsa_amd_memory_pool_allocate(pool, SIZE, 0, &mut pointer));
    let (counter, done) = (
        unsafe { AtomicU64::from_ptr(pointer.cast()) },
        AtomicBool::new(false),
    );
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let writes = std::iter::repeat_with(|| counter.fetch_add(1, SeqCst));
            writes.take_while(|_| !done.load(SeqCst)).count() as u64 + 1
        });
        while counter.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
        let status = hsa!(hsa_amd_ipc_memory_create(
            pointer,
            SIZE,
            &mut Default::default()
        ));
        done.store(true, SeqCst);
        assert_eq!(status, HSA_STATUS_SUCCESS);
        assert_eq!(writer.join().unwrap(), counter.load(SeqCst));
    });
    ok!(hsa_amd_memory_pool_free(pointer));
}
