//! Queues. Their packets are in `records`.

use crate::table::words::*;

const ON_THE_HOST: &str = "it makes a queue that the program serves itself";
const MASKS: &str = "a replay's queue keeps all its compute units";
const STOPS: &str = "it stops a queue at a point that the trace does not have";

calls! {
    hsa_queue_create(agent: AgentId, size: Uint, kind: Uint, on_error: Dropped, data: Dropped, stack: Hex32,
        shared: Hex32, queue: Out<Stream>)
        => [creates_queue(queue)];
    hsa_queue_destroy(queue: Stream) => [destroys(queue)];
    hsa_amd_queue_set_priority(queue: Stream, priority: Uint) => [Sets];
}

queries! { QUERIES -> Status: hsa_amd_queue_get_info hsa_amd_queue_cu_get_mask }

// These only find a packet's place in the ring. A replay finds its own.
queries! { INDICES -> Nothing:
    hsa_queue_add_write_index_relaxed hsa_queue_add_write_index_acquire hsa_queue_add_write_index_release
    hsa_queue_add_write_index_acq_rel hsa_queue_add_write_index_scacquire hsa_queue_add_write_index_screlease
    hsa_queue_add_write_index_scacq_screl hsa_queue_cas_write_index_relaxed hsa_queue_cas_write_index_acquire
    hsa_queue_cas_write_index_release hsa_queue_cas_write_index_acq_rel hsa_queue_cas_write_index_scacquire
    hsa_queue_cas_write_index_screlease hsa_queue_cas_write_index_scacq_screl hsa_queue_load_read_index_relaxed
    hsa_queue_load_read_index_acquire hsa_queue_load_read_index_scacquire hsa_queue_load_write_index_relaxed
    hsa_queue_load_write_index_acquire hsa_queue_load_write_index_scacquire hsa_queue_store_read_index_relaxed
    hsa_queue_store_read_index_release hsa_queue_store_read_index_screlease hsa_queue_store_write_index_relaxed
    hsa_queue_store_write_index_release hsa_queue_store_write_index_screlease
}

refused! {
    ON_THE_HOST: hsa_soft_queue_create;
    MASKS: hsa_amd_queue_cu_set_mask;
    STOPS: hsa_queue_inactivate;
}
