//! Points a runtime's exported symbols at stubs, as soon as it is loaded.
//!
//! The loader then finds a stub whichever way it looks, and finds nothing that the runtime lacks.
//! The imports that it had already bound, in the libraries that came with the runtime, are bound
//! again.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hrr_api::{Api, Function, OwnCall};

use super::hooks::{self, Library};
use super::{collectives, openmp, pytorch, roctx, runtimes, thread_exit};
use crate::output::settings;
use crate::output::status::report_missed;
use crate::sys::loader;
use crate::sys::objects::{self, Object};
use crate::sys::process::{has_environment, preserving_errno};

/// How many objects the loader had loaded when they were last hooked. 0 until that first happens.
static SEEN: AtomicU64 = AtomicU64::new(0);

/// Hooks any new libraries, but does nothing before [`start`] has run: a sanitizer calls `dlsym`
/// before memory can be allocated.
pub fn catch_up() {
    if SEEN.load(Relaxed) != 0 {
        start();
    }
}

/// Starts as a library is about to be initialised. One that needs no C library may come before that
/// has set up the environment, as Valgrind's does, and the settings cannot be read then.
pub fn start_early() {
    if SEEN.load(Relaxed) != 0 || has_environment() {
        start();
    }
}

/// Starts from capture's constructor. If no library has called `__gmon_start__` by now, the
/// program's own function of that name is taking their calls. That function acts only on its first
/// call, which the program makes too, so `noticed` can have the later ones.
pub fn start_late(noticed: extern "C" fn()) {
    if SEEN.load(Relaxed) == 0 {
        objects::each(|object| {
            let mut own = object.path.is_empty().then(|| object.functions()).into_iter().flatten();
            if let Some((_, slot)) = own.find(|(name, _)| *name == c"__gmon_start__") {
                // SAFETY: the function takes nothing, and does nothing on its later calls.
                unsafe { slot.set(noticed as usize) };
            }
        });
    }
    start();
}

/// Hooks the libraries that have been loaded since the last time.
fn start() {
    preserving_errno(|| {
        while let Some(loads) =
            objects::locked(|loads| (loads != SEEN.load(Relaxed)).then_some(loads))
        {
            // The loader lists an object before it has relocated it.
            loader::wait_until_idle();
            thread_exit::prepare();
            objects::locked(|now| {
                if now == loads && SEEN.swap(loads, Relaxed) != loads {
                    runtimes::locate();
                    collectives::locate();
                    objects::each(redirect);
                    objects::each(pytorch::hook);
                    objects::each(roctx::hook);
                    objects::each(openmp::hook);
                }
            });
        }
    })
}

/// The API whose calls to an object are recorded. A plug-in of NCCL has a name like NCCL's own.
fn recorded_api(object: &Object) -> Option<&'static Api> {
    let is_whole =
        |api: &&Api| api.own(OwnCall::OwnRank).and_then(|it| object.function(it)).is_some();
    let runtime = runtimes::api_of(object).filter(|_| !settings().keeps_only_collectives);
    runtime.or_else(|| Api::collectives_of_file(object.file_name()).filter(is_whole))
}

/// Hooks an object's functions, if it is a runtime or a library of collectives.
fn redirect(object: &Object) {
    let Some(api) = recorded_api(object) else { return };
    let is_ignored = |name: &[u8]| {
        !api.is_main()
            && str::from_utf8(name).ok().and_then(Function::named).is_some_and(|it| it.is_ignored())
    };
    let is_call = |name: &[u8]| api.call_of_export(name).is_some_and(|it| !is_ignored(it));
    let calls = || object.functions().filter(|(name, _)| is_call(name.to_bytes()));
    if calls().all(|(_, slot)| hooks::behind(slot.get()).is_some()) {
        return;
    }
    let library = Library { api, path: loader::leak(object.path) };
    let mut is_complete = true;
    for (name, slot) in calls().filter(|(_, slot)| hooks::behind(slot.get()).is_none()) {
        let call = api.call_of_export(name.to_bytes()).unwrap_or_default();
        let stub = library.hook(call, Some(name), slot.get());
        // SAFETY: the stub passes each call on to the function that it replaces.
        is_complete &= stub.is_some_and(|stub| unsafe { slot.set(stub) });
    }
    for (name, slot) in object.bindings().filter(|_| api.is_main()) {
        // SAFETY: the replacement has the import's signature, and also registers the destructor.
        is_complete &= thread_exit::replacement(name).is_none_or(|it| unsafe { slot.set(it) });
    }
    objects::each(|user| {
        // The runtime's calls to itself are not the program's.
        let bound = user.bindings().filter(|_| user.path != object.path);
        for (name, slot) in bound.filter(|(name, _)| is_call(name.to_bytes())) {
            let stub = hooks::stub_for(slot.get(), name.to_bytes());
            // SAFETY: the stub passes each call on to the function that the import was bound to.
            is_complete &= stub.is_none_or(|stub| unsafe { slot.set(stub) });
        }
    });
    if !is_complete {
        let path = object.path.to_string_lossy();
        report_missed(&format!("loaded {}, which could not be hooked", path.escape_debug()));
    }
}
