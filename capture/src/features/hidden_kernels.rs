//! Kernels that no recorded call gave out. cuFFT gets its own from the driver by a private way.

use std::collections::HashMap;
use std::io;

use hrr_api::{Invocation, Object};
use hrr_format::{Platform, Value};
use parking_lot::RwLock;

use crate::log::note;
use crate::session::Session;

const MOST_SHARED_MEMORY: u64 = 8;

/// The kernels that a replay knows, each with the module that it came from, or else 0.
#[derive(Default)]
pub struct Origins(RwLock<HashMap<u64, u64>>);

impl Origins {
    /// Before a call: records where each kernel that it names came from, if nothing has yet.
    pub fn adopt(&self, session: &'static Session, call: Invocation) -> io::Result<()> {
        let mut strangers = Vec::new();
        if session.runtime.platform == Platform::Nvidia {
            call.inputs(|part| match part.handle() {
                Some((Object::Kernel, kernel @ 1..)) if !self.0.read().contains_key(&kernel) => {
                    strangers.push(kernel)
                }
                _ => {}
            });
        }
        for kernel in strangers {
            let Some((module, name)) = session.runtime.origin_of(kernel) else { continue };
            session.known.code.store_for(session, Object::Module, module)?;
            let found = [Value::Number(1), Value::Number(module), Value::Bytes(name)];
            note(session, "hostFindsKernel", &found, vec![Value::Number(kernel)])?;
            let shared = session.runtime.kernel_attribute(kernel, MOST_SHARED_MEMORY);
            note(
                session,
                "hostSetsUpKernel",
                &[kernel, MOST_SHARED_MEMORY, shared].map(Value::Number),
                Vec::new(),
            )?;
            self.0.write().insert(kernel, module);
        }
        Ok(())
    }

    /// After a successful call on NVIDIA. Returns the kernels that went with a module.
    pub fn follow(&self, call: Invocation) -> Vec<u64> {
        for (_, kernel) in
            call.handles_made().into_iter().filter(|(object, _)| *object == Object::Kernel)
        {
            let mut origins = self.0.write();
            let mut module = origins.get(&kernel).copied();
            call.inputs(|part| match part.handle() {
                Some((Object::Module, from)) => module = Some(from),
                Some((Object::Kernel, from)) => module = origins.get(&from).copied(),
                _ => {}
            });
            origins.insert(kernel, module.unwrap_or(0));
        }
        let Some((Object::Module, module)) = call.destroyed() else { return Vec::new() };
        self.0.write().extract_if(|_, from| *from == module).map(|(kernel, _)| kernel).collect()
    }
}
