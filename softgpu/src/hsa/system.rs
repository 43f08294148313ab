//! Starting and stopping, statuses in words, and the handlers that are told of faults.

use std::ffi::c_char;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use parking_lot::Mutex;

use super::agent::Agent;
use super::{ERROR, INVALID_ARGUMENT, Out, SUCCESS, Status};

const NOT_INITIALIZED: Status = 0x100B;

/// Calls of `hsa_init` that no `hsa_shut_down` has matched. The devices need no start of their own.
static USERS: AtomicU32 = AtomicU32::new(0);

#[unsafe(no_mangle)]
extern "C" fn hsa_init() -> Status {
    if USERS.fetch_add(1, SeqCst) == 0 {
        super::handlers::watch_for_exit_of_main_thread();
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_shut_down() -> Status {
    USERS
        .fetch_update(SeqCst, SeqCst, |users| users.checked_sub(1))
        .map_or(NOT_INITIALIZED, |_| SUCCESS)
}

/// The runtime asks for tables that it can do without, such as the profiler's. There are none.
#[unsafe(no_mangle)]
extern "C" fn hsa_system_get_major_extension_table() -> Status {
    ERROR
}

#[unsafe(no_mangle)]
extern "C" fn hsa_status_string(status: Status, text: Out) -> Status {
    let words = match status {
        SUCCESS => c"HSA_STATUS_SUCCESS",
        0x1016 => c"HSA_STATUS_ERROR_EXCEPTION: a kernel raised an exception",
        _ => c"HSA_STATUS_ERROR: the software GPU refused the request",
    };
    text.write::<*const c_char>(words.as_ptr())
}

/// An `hsa_amd_event_t` that tells of a memory fault.
#[repr(C)]
struct MemoryFault {
    kind: u32,
    agent: Agent,
    page: u64,
    reasons: u32,
}

type Handler = extern "C" fn(event: &MemoryFault, data: usize) -> Status;

static HANDLERS: Mutex<Vec<(Handler, usize)>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_register_system_event_handler(
    handler: Option<Handler>,
    data: usize,
) -> Status {
    let Some(handler) = handler else { return INVALID_ARGUMENT };
    HANDLERS.lock().push((handler, data));
    SUCCESS
}

/// Tells every handler that a device touched a bad address. Returns true if one of them takes
/// responsibility, as ROCm 7's does when core dumps are off. Otherwise the process must abort.
pub fn handle_memory_fault(device: usize, address: u64) -> bool {
    const PAGE_NOT_PRESENT: u32 = 1;
    let page = address / crate::memory::PAGE * crate::memory::PAGE;
    let event = MemoryFault { kind: 0, agent: Agent::of(device), page, reasons: PAGE_NOT_PRESENT };
    let handlers = HANDLERS.lock().clone();
    handlers.into_iter().filter(|(handler, data)| handler(&event, *data) == SUCCESS).count() > 0
}
