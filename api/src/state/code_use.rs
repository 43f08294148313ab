//! Which code objects a run uses.
//!
//! A library loads far more code than it runs. To load a code object, to register its kernels and
//! variables, and to unload it needs none of its bytes. Any other call that names it, or a kernel or
//! variable of it, is a use. Capture stores a code object at its first use.

use std::collections::{HashMap, HashSet};

use hrr_format::{Error, Payload, Trace};

use crate::call::Invocation;
use crate::spec::Object;
use crate::table::Function;

/// The loaded modules whose code is not in a trace.
#[derive(Default)]
pub struct UnstoredCode(HashSet<u64>);

impl UnstoredCode {
    /// Whether a call only loads, registers or unloads code that is not in the trace, so that a
    /// replay skips it. This must be given all calls, in order.
    pub fn covers(&mut self, trace: &Trace, call: Invocation) -> bool {
        match call.loaded() {
            Some((module, image)) if trace.is_promised(image) => {
                self.0.insert(module);
                true
            }
            Some((module, _)) => {
                self.0.remove(&module);
                false
            }
            None => call.module_not_used().is_some_and(|module| self.0.contains(&module)),
        }
    }
}

/// A code object that a run loaded.
pub struct LoadedCode {
    pub image: Payload,
    /// The numbers of the calls that load it, register what is in it, and unload it.
    pub calls: Vec<u64>,
    pub is_used: bool,
}

/// Every code object that a trace loads. This reads all of the trace's calls.
pub fn loaded_code(trace: &Trace) -> Result<Vec<LoadedCode>, Error> {
    let (functions, mut code) = (Function::all_of(trace), Vec::<LoadedCode>::new());
    // Several code objects may register one kernel. A handle stays here when it is destroyed.
    let mut owners = HashMap::<(Object, u64), Vec<usize>>::new();
    for call in trace.calls() {
        let call = call?;
        let Some(function) = functions[call.function] else { continue };
        let invocation = Invocation::of(function, &call);
        if let Some((module, image)) = invocation.loaded() {
            owners.insert((Object::Module, module), vec![code.len()]);
            code.push(LoadedCode {
                image: image.clone(),
                calls: vec![call.number],
                is_used: false,
            });
        } else if let Some(module) = invocation.module_not_used().filter(|_| call.succeeded()) {
            let Some(&[owner]) = owners.get(&(Object::Module, module)).map(Vec::as_slice) else {
                continue;
            };
            code[owner].calls.push(call.number);
            invocation.registered().inspect(|token| owners.entry(*token).or_default().push(owner));
        } else {
            invocation.inputs(|part| {
                let owners = part.handle().and_then(|handle| owners.get(&handle));
                owners.into_iter().flatten().for_each(|owner| code[*owner].is_used = true);
            });
        }
    }
    Ok(code)
}

/// The code objects that a trace's calls use, and that it holds.
pub fn used_code(trace: &Trace) -> Result<Vec<Payload>, Error> {
    let used = loaded_code(trace)?.into_iter().filter(|code| code.is_used);
    Ok(used.map(|code| code.image).filter(|image| !trace.is_promised(image)).collect())
}
