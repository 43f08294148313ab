//! Points a runtime's exported symbols at stubs, as soon as it is loaded.
//!
//! The loader then finds a stub by whatever way it looks, and finds nothing that the runtime lacks.
//! What it had bound already, in the libraries that came with the runtime, is bound again.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hrr_api::platform_of;
use hrr_format::Platform;

use crate::hooks::{self, Library};
use crate::objects::{self, Object};
use crate::{host, runtime, session, thread_exit};

/// How many objects the loader had loaded at the last look. 0 until the process is ready for one.
static SEEN: AtomicU64 = AtomicU64::new(0);

/// Does nothing before [`start`]: a sanitizer calls `dlsym` before memory can be allocated.
pub fn catch_up() {
    if SEEN.load(Relaxed) != 0 {
        start();
    }
}

/// If no library has announced itself by now, the program's own `__gmon_start__` takes their calls.
/// It acts only on the first, which the program makes too, so `noticed` can have the later ones.
pub fn start_late(noticed: extern "C" fn()) {
    if SEEN.load(Relaxed) == 0 {
        objects::each(|object| {
            let mut own = object.path.is_empty().then(|| object.functions()).into_iter().flatten();
            if let Some((_, word)) = own.find(|(name, _)| *name == c"__gmon_start__") {
                word.set(noticed as usize);
            }
        });
    }
    start();
}

pub fn start() {
    let errno = host::errno();
    while let Some(loads) = objects::locked(|loads| (loads != SEEN.load(Relaxed)).then_some(loads))
    {
        // The loader lists an object before it has relocated it.
        host::wait_for_loader();
        thread_exit::prepare();
        objects::locked(|now| {
            if now == loads && SEEN.swap(loads, Relaxed) != loads {
                objects::each(redirect);
                objects::each(crate::blocks::hook_pytorch);
                objects::each(crate::markers::hook_roctx);
            }
        });
    }
    host::set_errno(errno);
}

fn redirect(object: &Object) {
    let platforms = [Platform::Amd, Platform::Nvidia];
    let Some(platform) = platforms.into_iter().find(|it| runtime::is_library_of(*it, object.path))
    else {
        return;
    };
    let is_call = |name: &[u8]| platform_of(name) == Some(platform);
    let calls = || object.functions().filter(|(name, _)| is_call(name.to_bytes()));
    if calls().all(|(_, word)| hooks::behind(word.get()).is_some()) {
        return;
    }
    let library = Library { platform, path: hooks::keep(object.path) };
    let mut complete = true;
    for (name, word) in calls().filter(|(_, word)| hooks::behind(word.get()).is_none()) {
        let stub = library.hook(name.to_bytes(), Some(name), word.get());
        complete &= stub.is_some_and(|stub| word.set(stub));
    }
    for (name, word) in object.bindings() {
        complete &= thread_exit::stand_in(name).is_none_or(|stand_in| word.set(stand_in));
    }
    objects::each(|user| {
        // The runtime's calls to itself are not the program's.
        let bound = user.bindings().filter(|_| user.path != object.path);
        for (name, word) in bound.filter(|(name, _)| is_call(name.to_bytes())) {
            let stub = hooks::stub_for(word.get(), name.to_bytes());
            complete &= stub.is_none_or(|stub| word.set(stub));
        }
    });
    if !complete {
        let path = object.path.to_string_lossy();
        session::report_missed(&format!(
            "loaded {}, which could not be hooked",
            path.escape_debug()
        ));
    }
}
