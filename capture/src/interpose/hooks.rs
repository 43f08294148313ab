//! Ties each stub to a name and to the real function.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hrr_api::layout::word;
use hrr_api::{Function, is_registration};
use hrr_format::Platform;

use crate::entry::{STUBS, index_of, stub};
use crate::frame::{Arguments, Returned, forward};
use crate::quick::Recipe;
use crate::{arguments, host, recorder, session};

/// One loaded copy of a runtime.
#[derive(Clone, Copy)]
pub struct Library {
    pub platform: Platform,
    pub path: &'static CStr,
}

pub struct Hook {
    pub name: String,
    pub platform: Platform,
    /// `None` for a call that the table does not have.
    pub function: Option<Function>,
    /// Its number in the trace.
    pub id: OnceLock<usize>,
    pub real: usize,
    /// The name in the runtime's own table, if it is exported.
    pub symbol: Option<&'static CStr>,
    path: &'static CStr,
    is_recorded: OnceLock<bool>,
    /// It takes a name, and a place for the function.
    hands_out_functions: bool,
    pub recipe: OnceLock<Option<Recipe>>,
}

static HOOKS: [OnceLock<Box<Hook>>; STUBS] = [const { OnceLock::new() }; STUBS];
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// For each platform, the copy of its runtime that is recorded.
static FIRST_CALLED: [OnceLock<&CStr>; 2] = [OnceLock::new(), OnceLock::new()];

thread_local! {
    /// The runtime calls its own exports, and only the outermost call is the program's.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

impl Library {
    /// A new stub that records calls to `real`, unless none is left.
    pub fn hook(self, name: &[u8], symbol: Option<&CStr>, real: usize) -> Option<usize> {
        let (Self { platform, path }, index) = (self, TAKEN.fetch_add(1, Relaxed));
        let name = String::from_utf8_lossy(name).into_owned();
        HOOKS.get(index)?.get_or_init(|| {
            let (function, symbol) = (Function::named(&name), symbol.map(keep));
            let (id, is_recorded, recipe) = Default::default();
            let stems = ["hipGetProcAddress", "hipGetDriverEntryPoint", "cuGetProcAddress"];
            let hands_out_functions = stems.iter().any(|stem| name.starts_with(stem));
            Box::new(Hook {
                name,
                platform,
                function,
                id,
                real,
                symbol,
                path,
                is_recorded,
                hands_out_functions,
                recipe,
            })
        });
        Some(stub(index))
    }
}

/// A copy that outlives the library.
pub fn keep(text: &CStr) -> &'static CStr {
    Box::leak(text.into())
}

pub fn is_inside() -> bool {
    INSIDE.get()
}

pub fn first_called() -> impl Iterator<Item = &'static CStr> {
    FIRST_CALLED.iter().filter_map(|path| path.get().copied())
}

/// The hook whose stub has this address.
pub fn behind(address: usize) -> Option<&'static Hook> {
    HOOKS[index_of(address)?].get().map(|hook| &**hook)
}

/// The stub that stands for `real`. Where several names share the function, the closest to `name`.
pub fn stub_for(real: usize, name: &[u8]) -> Option<usize> {
    let hooks = HOOKS.iter().take(TAKEN.load(Relaxed)).enumerate();
    let hooks = hooks.filter_map(|(index, hook)| Some((index, hook.get()?)));
    let closeness = |known: &[u8]| (known == name, known.starts_with(name));
    let same = hooks.filter(|(_, hook)| hook.real == real);
    same.max_by_key(|(_, hook)| closeness(hook.name.as_bytes())).map(|(index, _)| stub(index))
}

impl Hook {
    /// What to give the program in place of a function that this call handed out. Names are asked
    /// for without their version, which only the address tells.
    fn stand_in(&self, name: &[u8], real: usize) -> usize {
        if real == 0 || behind(real).is_some() {
            return real;
        }
        let library = Library { platform: self.platform, path: self.path };
        let stub = stub_for(real, name);
        let stub = match stub.and_then(behind) {
            Some(known) if known.path == self.path => stub,
            // A driver may be a thin library that hands out the functions of another.
            known => library.hook(known.map_or(name, |it| it.name.as_bytes()), None, real),
        };
        stub.unwrap_or_else(|| {
            session::report_missed("looked up more functions than can be recorded");
            real
        })
    }

    /// Two copies of a runtime share no handles, so a trace can hold only one.
    fn is_recorded(&self) -> bool {
        self.is_recorded.get().copied().unwrap_or_else(|| {
            let first = *FIRST_CALLED[self.platform as usize].get_or_init(|| self.path);
            // One may be a thin layer, which depends on the other for the rest.
            let mark = if self.platform == Platform::Amd { c"hipInit" } else { c"cuInit" };
            let core = |path| host::pin(path).map(|handle| host::symbol(handle, mark));
            let recorded = first == self.path || core(first) == core(self.path);
            if !recorded && !is_registration(&self.name) {
                let path = self.path.to_string_lossy();
                let path = path.escape_debug();
                session::report_missed(&format!(
                    "made GPU calls that were not recorded: they went to a second runtime, {path}"
                ));
            }
            *self.is_recorded.get_or_init(|| recorded)
        })
    }
}

pub extern "C-unwind" fn intercept(index: u32, arguments: &Arguments) -> Returned {
    let hook = HOOKS[index as usize].wait();
    INSIDE.with(|inside| {
        if inside.replace(true) {
            return arguments.forward(hook.real);
        }
        let returned =
            recorder::record_bare(hook, arguments).unwrap_or_else(|| record(hook, arguments));
        inside.set(false);
        returned
    })
}

#[inline(never)]
fn record(hook: &'static Hook, arguments: &Arguments) -> Returned {
    let (frame, call) = (arguments.frame(), |frame: &_| forward(hook.real, frame));
    let returned =
        if hook.is_recorded() { recorder::record(hook, &frame, call) } else { call(&frame) };
    if hook.hands_out_functions && returned.0 as u32 == 0 && word(&frame[1]) != 0 {
        let name = arguments::text(word(&frame[0])).unwrap_or_default();
        host::replace_pointer(word(&frame[1]), |real| hook.stand_in(&name, real));
    }
    returned
}
