//! Queues and their indices.

use std::sync::atomic::Ordering::SeqCst;

use super::agent::Agent;
use super::system::handle_memory_fault;
use super::{INVALID_ARGUMENT, Out, SUCCESS, Status, status};
use crate::device::queue::{ErrorCallback, FaultHandlers, Queue};

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_create(
    agent: Agent,
    size: u32,
    _kind: u32,
    on_error: Option<ErrorCallback>,
    data: usize,
    _private_size: u32,
    _shared_size: u32,
    out: Out,
) -> Status {
    match agent.device() {
        Some(device) if size.is_power_of_two() => {
            let handlers = FaultHandlers { on_error, data, on_memory_fault: handle_memory_fault };
            out.write_created(Queue::create(device, size, handlers))
        }
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_destroy(queue: &Queue) -> Status {
    queue.destroy();
    SUCCESS
}

in_any_order! {
    [hsa_queue_add_write_index_relaxed hsa_queue_add_write_index_scacquire
     hsa_queue_add_write_index_screlease hsa_queue_add_write_index_scacq_screl
     hsa_queue_add_write_index_acquire hsa_queue_add_write_index_release
     hsa_queue_add_write_index_acq_rel]
    (queue: &Queue, amount: u64) -> u64 { queue.write_index.fetch_add(amount, SeqCst) }
}

in_any_order! {
    [hsa_queue_load_write_index_relaxed hsa_queue_load_write_index_scacquire
     hsa_queue_load_write_index_acquire]
    (queue: &Queue) -> u64 { queue.write_index.load(SeqCst) }
}

in_any_order! {
    [hsa_queue_load_read_index_relaxed hsa_queue_load_read_index_scacquire
     hsa_queue_load_read_index_acquire]
    (queue: &Queue) -> u64 { queue.read_index.load(SeqCst) }
}

/// A queue's thread runs whatever compute units it is given, so a valid mask changes nothing.
#[unsafe(no_mangle)]
extern "C" fn hsa_amd_queue_cu_set_mask(queue: Option<&Queue>, bits: u32, mask: usize) -> Status {
    status(queue.is_some() && bits.is_multiple_of(32) && (bits == 0 || mask != 0))
}

/// Queues do not compete for the device, so a valid priority changes nothing.
#[unsafe(no_mangle)]
extern "C" fn hsa_amd_queue_set_priority(queue: Option<&Queue>, priority: u32) -> Status {
    status(queue.is_some() && priority <= 2)
}

/// Every packet gets its timestamps, whether or not they are asked for.
#[unsafe(no_mangle)]
extern "C" fn hsa_amd_profiling_set_profiler_enabled(queue: Option<&Queue>) -> Status {
    status(queue.is_some())
}
