//! The functions that a replay calls in place of the runtime's, or for records that have no export.
//!
//! Each has the signature of its entry in the table, and is called only with arguments that were
//! built from that entry.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

use hrr_api::COPY_ENGINES;

use super::{Queue, Replay};
use crate::library::Function::{self, *};
use crate::library::SUCCESS;
use crate::locks::Locks;
use crate::packet::{Dispatch, Packet, Ring};
use crate::symbols::{DESCRIPTOR, Symbol};

const INVALID_SYMBOL_NAME: i32 = 0x1013;

impl Replay {
    /// The address of the function that replays the entry of this name. `None` if the runtime's own
    /// function does.
    pub fn entry_point(name: &str) -> Option<usize> {
        let function = match name {
            "aqlKernelDispatch" => dispatch as *const (),
            "aqlBarrier" => barrier as _,
            "hostFindsHsaKernel" => find_kernel as _,
            "hostFindsHsaVariable" => find_variable as _,
            "hostSeesSignal" => wait_for_signal as _,
            "hostWaitsForQueues" => wait_for_all as _,
            "hsa_queue_create" => create_queue as _,
            "hsa_queue_destroy" => destroy_queue as _,
            "hsa_amd_memory_pool_allocate" => allocate_in_pool as _,
            "hsa_memory_allocate" => allocate_in_region as _,
            "hsa_amd_memory_pool_free" => free_in_pool as _,
            "hsa_memory_free" => free_in_region as _,
            "hsa_amd_agents_allow_access" => allow_access as _,
            "hsa_amd_memory_lock" => lock as _,
            "hsa_amd_memory_lock_to_pool" => lock_to_pool as _,
            "hsa_amd_memory_unlock" => unlock as _,
            "hsa_amd_memory_async_copy" => copy::<false> as _,
            "hsa_amd_memory_async_copy_on_engine" => copy::<true> as _,
            "hsa_amd_memory_async_copy_rect" => copy_box as _,
            _ => return None,
        };
        Some(function as usize)
    }
}

/// # Safety
/// Unless `count` is 0 or the pointer null, it must lead to that many items, which outlive the result.
unsafe fn list<'a, T>(first: *const T, count: u64) -> &'a [T] {
    // SAFETY: the caller's promise.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count as usize) } }
}

/// Calls the runtime's function with the arguments that its stand-in was given.
///
/// # Safety
/// They must be valid for it.
unsafe fn forward(function: Function, words: &[u64]) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { Replay::get().hsa.call(function, words) }
}

#[repr(C)]
struct Dim3([u32; 3]);

/// The list in which a launch passes one buffer of arguments.
#[repr(C)]
struct Packed<'a> {
    _key: u64,
    bytes: *const u8,
    _other_key: u64,
    len: &'a u64,
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn dispatch(
    queue: u64,
    kernel: u64,
    Dim3(items): Dim3,
    Dim3(block): Dim3,
    shared: u32,
    stack: u32,
    args: Option<&Packed>,
    hidden: *const u8,
    hidden_len: u64,
    header: u32,
    done: u64,
) {
    let replay = Replay::get();
    // SAFETY: each buffer has the length beside it.
    let mut bytes =
        unsafe { [args.map_or(&[][..], |it| list(it.bytes, *it.len)), list(hidden, hidden_len)] }
            .concat();
    replay.known.lock().locks.in_words(&mut bytes, Locks::to_device);
    let block_of_arguments = replay.place_arguments(&bytes);
    let (arguments, block) = (block_of_arguments.map_or(0, |it| it.0), block.map(|it| it as u16));
    replay.submit_packet((queue, block_of_arguments), (&[], done), |_, done| {
        Packet::Dispatch(Dispatch {
            header,
            block,
            items,
            stack,
            shared,
            kernel,
            arguments,
            done,
            ..Dispatch::default()
        })
    });
}

unsafe extern "C" fn barrier(queue: u64, count: u32, after: *const u64, header: u32, done: u64) {
    // SAFETY: the list is as long as its count.
    let names = (unsafe { list(after, count.into()) }, done);
    Replay::get().submit_packet((queue, None), names, |after, done| Packet::Barrier {
        header,
        after,
        done,
    });
}

/// # Safety
/// The name must be null or terminated.
unsafe fn symbol(
    executable: u64,
    name: *const c_char,
    suffix: &[u8],
    agent: u64,
) -> Option<Symbol> {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name.as_ref()?) }.to_bytes();
    Replay::get().hsa.symbol(executable, &[name, suffix].concat(), agent)
}

unsafe extern "C" fn find_kernel(
    kernel: Option<&mut u64>,
    executable: u64,
    name: *const c_char,
    agent: u64,
) -> i32 {
    // SAFETY: the name is text.
    let found = unsafe { symbol(executable, name, DESCRIPTOR, agent) };
    let Some((kernel, found)) = kernel.zip(found) else { return INVALID_SYMBOL_NAME };
    *kernel = found.address;
    SUCCESS
}

unsafe extern "C" fn find_variable(
    at: Option<&mut u64>,
    size: Option<&mut u64>,
    executable: u64,
    name: *const c_char,
    agent: u64,
) -> i32 {
    // SAFETY: the name is text.
    let found = unsafe { symbol(executable, name, b"", agent) };
    let Some(((at, size), found)) = at.zip(size).zip(found) else { return INVALID_SYMBOL_NAME };
    (*at, *size) = (found.address, found.size);
    Replay::get().known.lock().memory.insert(found.address, found.size, ());
    SUCCESS
}

extern "C" fn wait_for_signal(signal: u64) -> i32 {
    Replay::get().wait_for_name(signal);
    SUCCESS
}

extern "C" fn wait_for_all() -> i32 {
    Replay::get().wait_for_streams(None);
    SUCCESS
}

/// With no callback for errors, the runtime aborts at a fault.
unsafe extern "C" fn create_queue(
    agent: u64,
    size: u64,
    kind: u64,
    _: u64,
    _: u64,
    stack: u64,
    shared: u64,
    queue: *mut u64,
) -> i32 {
    // SAFETY: these are the function's arguments, and if it succeeds it has stored a queue.
    unsafe {
        let status =
            forward(hsa_queue_create, &[agent, size, kind, 0, 0, stack, shared, queue as u64]);
        if status == SUCCESS {
            Replay::get()
                .known
                .lock()
                .queues
                .insert(*queue, Queue { ring: Ring::of(*queue), agent });
        }
        status
    }
}

/// Its packets would never lower their signals, so they are given time to.
unsafe extern "C" fn destroy_queue(queue: u64) -> i32 {
    Replay::get().wait_for_streams(Some(queue));
    Replay::get().known.lock().queues.remove(&queue);
    // SAFETY: this is the function's argument.
    unsafe { forward(hsa_queue_destroy, &[queue]) }
}

/// # Safety
/// The arguments must be the function's: the second a size, and the last the place for an address.
unsafe fn allocate(function: Function, words: &[u64]) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        let status = forward(function, words);
        if status == SUCCESS {
            let address = *(words[words.len() - 1] as *const u64);
            Replay::get().known.lock().memory.insert(address, words[1], ());
        }
        status
    }
}

unsafe extern "C" fn allocate_in_pool(pool: u64, size: u64, flags: u64, place: u64) -> i32 {
    // SAFETY: these are the function's arguments.
    unsafe { allocate(hsa_amd_memory_pool_allocate, &[pool, size, flags, place]) }
}

unsafe extern "C" fn allocate_in_region(region: u64, size: u64, place: u64) -> i32 {
    // SAFETY: these are the function's arguments.
    unsafe { allocate(hsa_memory_allocate, &[region, size, place]) }
}

fn free(function: Function, address: u64) -> i32 {
    Replay::get().known.lock().memory.remove(address);
    // SAFETY: the runtime looks the address up, and does not follow it.
    unsafe { forward(function, &[address]) }
}

extern "C" fn free_in_pool(address: u64) -> i32 {
    free(hsa_amd_memory_pool_free, address)
}

extern "C" fn free_in_region(address: u64) -> i32 {
    free(hsa_memory_free, address)
}

/// The runtime refuses memory that a replay has mapped in place of an allocation. Every GPU may use
/// that already.
unsafe extern "C" fn allow_access(count: u64, agents: u64, flags: u64, address: u64) -> i32 {
    // SAFETY: these are the function's arguments.
    let status = unsafe { forward(hsa_amd_agents_allow_access, &[count, agents, flags, address]) };
    if Replay::get().known.lock().memory.at(address).is_some() { status } else { SUCCESS }
}

/// # Safety
/// The arguments must be the function's: first an address and a size, and last the place for the
/// device's address.
unsafe fn add_lock(function: Function, words: &[u64]) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        let status = forward(function, words);
        if status == SUCCESS {
            let device = *(words[words.len() - 1] as *const u64);
            Replay::get().known.lock().locks.add(words[0], device, words[1]);
        }
        status
    }
}

unsafe extern "C" fn lock(host: u64, size: u64, agents: u64, count: u64, place: u64) -> i32 {
    // SAFETY: these are the function's arguments.
    unsafe { add_lock(hsa_amd_memory_lock, &[host, size, agents, count, place]) }
}

unsafe extern "C" fn lock_to_pool(
    host: u64,
    size: u64,
    agents: u64,
    count: u64,
    pool: u64,
    flags: u64,
    place: u64,
) -> i32 {
    // SAFETY: these are the function's arguments.
    unsafe {
        add_lock(hsa_amd_memory_lock_to_pool, &[host, size, agents, count, pool, flags, place])
    }
}

extern "C" fn unlock(host: u64) -> i32 {
    Replay::get().known.lock().locks.remove(host);
    // SAFETY: the runtime looks the address up, and does not follow it.
    unsafe { forward(hsa_amd_memory_unlock, &[host]) }
}

/// Issues a copy with the replay's signals, which go between the arguments `head` and `tail`.
///
/// # Safety
/// Those must be the function's other arguments, and `after` must lead to `count` signals.
unsafe fn submit_copy(
    function: Function,
    [head, tail]: [&[u64]; 2],
    (count, after, done): (u32, *const u64, u64),
) -> i32 {
    // SAFETY: the caller's promise.
    let names = (unsafe { list(after, count.into()) }, done);
    Replay::get().submit((COPY_ENGINES, None), names, |after, piece| {
        let first = if after.is_empty() { 0 } else { after.as_ptr() as u64 };
        // SAFETY: the caller's promise.
        unsafe {
            forward(function, &[head, &[after.len() as u64, first, piece.signal], tail].concat())
        }
    })
}

fn on_device(address: u64) -> u64 {
    Replay::get().known.lock().locks.to_device(address)
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn copy<const ON_ENGINE: bool>(
    to: u64,
    to_agent: u64,
    from: u64,
    from_agent: u64,
    size: u64,
    count: u32,
    after: *const u64,
    done: u64,
    engine: u64,
    force: u64,
) -> i32 {
    let function =
        if ON_ENGINE { hsa_amd_memory_async_copy_on_engine } else { hsa_amd_memory_async_copy };
    let head = [on_device(to), to_agent, on_device(from), from_agent, size];
    // SAFETY: these are the function's arguments.
    unsafe { submit_copy(function, [&head, &[engine, force]], (count, after, done)) }
}

/// `hsa_pitched_ptr_t`, which starts with an address.
type Pitched = [u64; 3];

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn copy_box(
    to: *mut Pitched,
    to_corner: u64,
    from: *mut Pitched,
    from_corner: u64,
    extent: u64,
    agent: u64,
    direction: u64,
    count: u32,
    after: *const u64,
    done: u64,
) -> i32 {
    let head = [to as u64, to_corner, from as u64, from_corner, extent, agent, direction];
    // SAFETY: these are the function's arguments, and the two structs are the replay's own copies.
    unsafe {
        [to, from].into_iter().filter_map(|it| it.as_mut()).for_each(|it| it[0] = on_device(it[0]));
        submit_copy(hsa_amd_memory_async_copy_rect, [&head, &[]], (count, after, done))
    }
}
