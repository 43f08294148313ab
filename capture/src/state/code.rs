//! Stores each code object when a call first uses it.
//!
//! The record of the call that loads one holds only a promise of its bytes. They are written before
//! the record of the first call that needs them, so a run that is killed has all that it used.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock, Weak};

use hrr_api::code_object::{Source, argument_sizes, chip_of};
use hrr_api::{Invocation, Object};
use hrr_format::{Keep, Platform, Promise, Value};
use parking_lot::{Mutex, RwLock};

use crate::images::Image;
use crate::session::Session;

pub const GONE: &str = "its code object was gone when it was first used; capture with --all-code";

pub struct Module {
    handle: u64,
    /// `None` from its first use on.
    image: Mutex<Option<Image>>,
    /// On AMD, the sizes of each kernel's arguments. They are read at the first use.
    pub sizes: OnceLock<HashMap<String, Vec<usize>>>,
}

/// The modules that are loaded. A forked child keeps them, and has promises of its own.
#[derive(Default)]
pub struct Code {
    modules: RwLock<HashMap<u64, Arc<Module>>>,
    /// The module of each registered kernel and variable.
    owners: RwLock<HashMap<(Object, u64), Weak<Module>>>,
    /// The first device's, once the runtime has started.
    pub architecture: OnceLock<String>,
}

/// A code object that the call under way loads.
pub struct Loading {
    image: Image,
    /// `None` if it is stored already.
    promise: Option<Promise>,
}

fn store(session: &Session, promise: &Promise, bytes: &(dyn Source + Sync)) -> io::Result<bool> {
    session.writer.fulfil(promise, Keep::Settled, &|offset, into| bytes.read(offset, into))
}

impl Loading {
    /// Before the call. Also returns the argument to record.
    pub fn begin(session: &Session, image: Image) -> io::Result<(Self, Value)> {
        crate::software_gpu::offer(&image);
        let promise = session.writer.promise(image.len)?;
        let argument = Value::Payload(promise.payload());
        let is_stored =
            session.stores_all_code && image.open(|bytes| store(session, &promise, bytes))?;
        Ok((Self { image, promise: (!is_stored).then_some(promise) }, argument))
    }

    /// After the call, with the module that it made. To fail again, a load needs its bytes.
    pub fn end(self, session: &Session, module: Option<u64>) -> io::Result<()> {
        let Self { image, promise } = self;
        let Some(handle) = module else {
            let stored = promise.map(|promise| image.open(|bytes| store(session, &promise, bytes)));
            return stored.transpose().map(drop);
        };
        session.promised_code.lock().extend(promise.map(|promise| (handle, promise)));
        let cannot_wait = image.is_one_copy_too_many();
        let module =
            Arc::new(Module { handle, image: Mutex::new(Some(image)), sizes: OnceLock::new() });
        session.known.code.modules.write().insert(handle, module.clone());
        cannot_wait.then(|| module.begin_use(session)).transpose().map(drop)
    }
}

impl Module {
    /// Other threads wait here until it is stored. False if that finds its bytes gone.
    fn begin_use(&self, session: &Session) -> io::Result<bool> {
        let mut kept = self.image.lock();
        let Some(image) = kept.take() else { return Ok(true) };
        let promise = session.promised_code.lock().remove(&self.handle);
        image.open(|bytes| {
            if session.runtime.platform == Platform::Amd {
                let chip = session.known.code.architecture.get().map_or("", |it| chip_of(it));
                self.sizes.get_or_init(|| argument_sizes(bytes, chip));
            }
            promise.map_or(Ok(true), |promise| store(session, &promise, bytes))
        })
    }
}

impl Code {
    /// The module that a handle is, or that registered it.
    pub fn module_of(&self, object: Object, handle: u64) -> Option<Arc<Module>> {
        match object {
            Object::Module => self.modules.read().get(&handle).cloned(),
            _ => self.owners.read().get(&(object, handle))?.upgrade(),
        }
    }

    /// Before the record of a call that uses a module, a kernel or a variable. False if the code
    /// for it is gone.
    pub fn store_for(&self, session: &Session, object: Object, handle: u64) -> io::Result<bool> {
        self.module_of(object, handle).map_or(Ok(true), |module| module.begin_use(session))
    }

    /// Whether any call has used the module of a registered variable.
    pub fn may_have_changed(&self, symbol: u64) -> bool {
        self.module_of(Object::Symbol, symbol).is_some_and(|module| module.image.lock().is_none())
    }

    /// After a call that succeeded.
    pub fn follow(&self, session: &Session, call: Invocation) {
        let Some(handle) = call.module_not_used() else { return };
        let Some(token) = call.registered() else {
            self.modules.write().remove(&handle);
            session.promised_code.lock().remove(&handle);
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
