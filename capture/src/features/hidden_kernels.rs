//! Kernels that no recorded call gave out. cuFFT, for one, gets its kernels from the driver through
//! a private interface.

use std::io;

use hrr_api::{HostRecord, Invocation, Object};
use hrr_format::{Outcome, Value};

use crate::state::Recording;

/// The attribute that holds a kernel's limit on dynamic shared memory.
const MOST_SHARED_MEMORY: u64 = 8;

/// Before a call: records where each kernel that it names came from, if no record says so yet.
pub fn record_origins(recording: &Recording, call: Invocation) -> io::Result<()> {
    let Recording { trace, runtime, state } = *recording;
    if !runtime.api.behaviour.has_private_kernel_lookup {
        return Ok(());
    }
    let mut hidden = call.handles(Object::Kernel);
    hidden.retain(|kernel| !state.kernels.has_origin(*kernel));
    for kernel in hidden {
        let Some((module, name)) = runtime.origin_of(kernel) else { continue };
        recording.store_code(Object::Module, module)?;
        let found = HostRecord::FindsKernel { module, name: &name };
        let outcome = Outcome { outputs: vec![Value::Number(kernel)], ..Outcome::default() };
        trace.add_record(found.name(), &found.args(), &outcome)?;
        let attribute = MOST_SHARED_MEMORY;
        let value = runtime.kernel_attribute(kernel, attribute);
        trace.add_host_record(HostRecord::SetsUpKernel { kernel, attribute, value })?;
        state.kernels.set_origin(kernel, module);
    }
    Ok(())
}
