//! Queues and their indices.

use std::sync::atomic::Ordering::SeqCst;

use super::agent::Agent;
use super::{Answer, INVALID_ARGUMENT, SUCCESS, Status};
use crate::queue::{ErrorCallback, Queue};

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_create(
    agent: Agent,
    size: u32,
    _kind: u32,
    on_error: Option<ErrorCallback>,
    data: usize,
    _private_size: u32,
    _shared_size: u32,
    answer: Answer,
) -> Status {
    match agent.device() {
        Some(device) if size.is_power_of_two() => {
            answer.created(Queue::create(device, size, on_error, data))
        }
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_destroy(queue: &Queue) -> Status {
    queue.destroy();
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_add_write_index_screlease(queue: &Queue, amount: u64) -> u64 {
    queue.write_index.fetch_add(amount, SeqCst)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_load_write_index_relaxed(queue: &Queue) -> u64 {
    queue.write_index.load(SeqCst)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_load_read_index_relaxed(queue: &Queue) -> u64 {
    queue.read_index.load(SeqCst)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_load_read_index_scacquire(queue: &Queue) -> u64 {
    queue.read_index.load(SeqCst)
}
