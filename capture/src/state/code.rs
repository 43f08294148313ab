//! The modules that are loaded. Each one's code object is stored when a call first uses it.
//!
//! The record of the call that loads a code object holds only a promise of its bytes. The bytes are
//! written before the record of the first call that needs them, so a run that is killed has all the
//! code that it used.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock, Weak};

use hrr_api::code_object::{KernelLayout, Source, argument_sizes, chip_of, kernels};
use hrr_api::{Invocation, Object};
use hrr_format::{Keep, Promise, Value};
use parking_lot::{Mutex, RwLock};

use super::images::Image;
use super::{Recording, software_gpu};
use crate::output::{ProcessTrace, settings};

pub struct Module {
    handle: u64,
    /// Where its code object can be read. `None` from the module's first use on.
    image: Mutex<Option<Image>>,
    /// The sizes of each kernel's arguments, by its name. They are read from the metadata at the
    /// module's first use, if the runtime does not tell them.
    sizes: OnceLock<HashMap<String, Vec<usize>>>,
    /// Takes the place of `sizes` where the program lays out the arguments itself.
    layouts: OnceLock<HashMap<String, KernelLayout>>,
}

/// A forked child keeps its parent's modules, and its trace has its own promises for them.
#[derive(Default)]
pub struct Modules {
    modules: RwLock<HashMap<u64, Arc<Module>>>,
    /// The module of each registered kernel and variable.
    owners: RwLock<HashMap<(Object, u64), Weak<Module>>>,
    /// The architecture of the first device, once the runtime has started.
    pub architecture: OnceLock<String>,
}

/// A code object that the current call is loading.
pub struct PendingLoad {
    image: Image,
    /// `None` if the code object is stored already.
    promise: Option<Promise>,
}

fn store(trace: &ProcessTrace, promise: &Promise, bytes: &(dyn Source + Sync)) -> io::Result<bool> {
    trace.writer.fulfil(promise, Keep::Settled, &|offset, into| bytes.read(offset, into))
}

impl PendingLoad {
    /// Begins a load before its call is made. Also returns the argument to record for the image.
    pub fn begin(trace: &ProcessTrace, image: Image) -> io::Result<(Self, Value)> {
        software_gpu::offer(&image);
        let promise = trace.writer.promise(image.len)?;
        let argument = Value::Payload(promise.payload());
        let is_stored = settings().all_code && image.open(|bytes| store(trace, &promise, bytes))?;
        Ok((Self { image, promise: (!is_stored).then_some(promise) }, argument))
    }

    /// Ends a load after its call, which made `module`. A load that failed is stored at once, since
    /// a replay needs its bytes to fail again.
    pub fn end(self, recording: &Recording, module: Option<u64>) -> io::Result<()> {
        let (Self { image, promise }, trace) = (self, recording.trace);
        let Some(handle) = module else {
            let stored = promise.map(|promise| image.open(|bytes| store(trace, &promise, bytes)));
            return stored.transpose().map(drop);
        };
        trace.promised_code.lock().extend(promise.map(|promise| (handle, promise)));
        let cannot_wait = image.exceeds_memory_budget();
        let (sizes, layouts) = Default::default();
        let module = Arc::new(Module { handle, image: Mutex::new(Some(image)), sizes, layouts });
        recording.state.modules.modules.write().insert(handle, module.clone());
        cannot_wait.then(|| module.store(recording)).transpose().map(drop)
    }
}

impl Module {
    pub(super) fn argument_sizes(&self, kernel_name: &str) -> Option<Vec<usize>> {
        self.sizes.get()?.get(kernel_name).cloned()
    }

    pub(super) fn layout(&self, kernel_name: &str) -> Option<&KernelLayout> {
        self.layouts.get()?.get(kernel_name)
    }

    /// Stores the code object at the module's first use, while other threads that use it wait.
    /// Returns false if its bytes turn out to be gone.
    fn store(&self, Recording { trace, runtime, state }: &Recording) -> io::Result<bool> {
        let mut kept = self.image.lock();
        let Some(image) = kept.take() else { return Ok(true) };
        let promise = trace.promised_code.lock().remove(&self.handle);
        image.open(|bytes| {
            let chip = state.modules.architecture.get().map_or("", |it| chip_of(it));
            if runtime.hsa.is_some() {
                self.layouts.get_or_init(|| kernels(bytes, chip));
            } else if !runtime.describes_kernels() {
                self.sizes.get_or_init(|| argument_sizes(bytes, chip));
            }
            promise.map_or(Ok(true), |promise| store(trace, &promise, bytes))
        })
    }
}

impl Recording {
    /// Stores the code of a module, a kernel or a variable, unless that is done. This must come
    /// before the record of a call that uses the handle. Returns false if the code is gone.
    pub fn store_code(&self, object: Object, handle: u64) -> io::Result<bool> {
        self.state.modules.module_of(object, handle).map_or(Ok(true), |module| module.store(self))
    }
}

impl Modules {
    /// The module with this handle, or the one that registered this kernel or variable.
    pub(super) fn module_of(&self, object: Object, handle: u64) -> Option<Arc<Module>> {
        match object {
            Object::Module => self.modules.read().get(&handle).cloned(),
            _ => self.owners.read().get(&(object, handle))?.upgrade(),
        }
    }

    /// Whether any call has used the module of a registered variable.
    pub(super) fn is_variable_in_use(&self, symbol: u64) -> bool {
        self.module_of(Object::Symbol, symbol).is_some_and(|module| module.image.lock().is_none())
    }

    /// Updates the modules after a successful call that may have unloaded one, or registered a
    /// kernel or variable in one.
    pub fn update(&self, trace: &ProcessTrace, call: Invocation) {
        let Some(handle) = call.module_not_used() else { return };
        let Some(token) = call.registered() else {
            self.modules.write().remove(&handle);
            trace.promised_code.lock().remove(&handle);
            return;
        };
        // Each source file that uses a template registers its kernels. The runtime keeps the first.
        let module = self.module_of(Object::Module, handle);
        let mut owners = self.owners.write();
        let owner = owners.entry(token).or_default();
        if owner.strong_count() == 0 {
            *owner = module.as_ref().map(Arc::downgrade).unwrap_or_default();
        }
    }
}
