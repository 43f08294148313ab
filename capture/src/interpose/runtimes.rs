//! Which loaded libraries are runtimes, and which calls come from those.
//!
//! HIP runs on HSA, and calls it from threads of its own too. Those calls are not the program's, and
//! only the calling library tells them apart.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hrr_api::Api;

use crate::state::software_gpu;
use crate::sys::objects::{self, Object};

/// The start and the end of the code of a few libraries. The list ends at the first end that is 0.
pub struct Code([[AtomicUsize; 2]; 16]);

impl Code {
    pub const fn new() -> Self {
        Self([const { [const { AtomicUsize::new(0) }; 2] }; 16])
    }

    pub fn set(&self, code: &[Range<usize>]) {
        for (nth, [start, end]) in self.0.iter().enumerate() {
            let range = code.get(nth).cloned().unwrap_or_default();
            start.store(range.start, Relaxed);
            end.store(range.end, Relaxed);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0[0][1].load(Relaxed) == 0
    }

    #[inline]
    pub fn contains(&self, address: usize) -> bool {
        let ranges = self.0.iter().map(|[start, end]| start.load(Relaxed)..end.load(Relaxed));
        ranges.take_while(|it| it.end != 0).any(|it| it.contains(&address))
    }
}

static CODE: Code = Code::new();

/// The API that an object implements.
pub fn api_of(object: &Object) -> Option<&'static Api> {
    let beneath = || Api::ALL.into_iter().find(|api| !api.is_main());
    Api::of_library(object.path.to_bytes()).or_else(|| software_gpu::is(object).then(beneath)?)
}

/// Notes where the runtimes lie now. The caller must hold the loader's lock.
pub fn locate() {
    let mut code = Vec::new();
    objects::each(|object| code.extend(api_of(object).map(|_| object.addresses())));
    CODE.set(&code);
}

pub fn contain(address: usize) -> bool {
    CODE.contains(address)
}

/// Binds the runtimes' imports of a stub to its real function, so that their calls cost nothing more.
pub fn bypass(stub: usize, real: usize) {
    objects::each(|object| {
        let bindings = api_of(object).into_iter().flat_map(|_| object.bindings());
        for (_, slot) in bindings.filter(|(_, slot)| slot.get() == stub) {
            // SAFETY: the stub passed each call on to this function.
            unsafe { slot.set(real) };
        }
    });
}
