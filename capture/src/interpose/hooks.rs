//! Ties each stub to an entry point and to its real function, and takes each call from its stub.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hrr_api::layout::word;
use hrr_api::{Api, is_registration};

use super::{collectives, runtimes};
use crate::output::status::report_missed;
use crate::recorder::{self, EntryPoint, caller};
use crate::state::library::is_recorded_copy;
use crate::sys::call::{CallFrame, RawCall, Returned, SavedRegisters};
use crate::sys::loader::leak;
use crate::sys::memory::{CheckedMemory, replace_pointer};
use crate::sys::process::preserving_errno;
use crate::sys::stubs;

/// One loaded copy of a runtime.
#[derive(Clone, Copy)]
pub struct Library {
    pub api: &'static Api,
    pub path: &'static CStr,
}

pub struct Hook {
    entry: EntryPoint,
    library: Library,
    /// The address of the real function.
    pub real: usize,
    /// The function's name in the runtime's symbol table, if it is exported.
    pub symbol: Option<&'static CStr>,
    /// Whether the library is the copy of its runtime that is recorded. Set at the first call.
    is_recorded: OnceLock<bool>,
    /// The function takes a name and a place, and stores a pointer to another function there.
    looks_up_calls: bool,
    /// Another runtime may run on the function's API.
    is_beneath: bool,
    /// Such a runtime has called the function, and its import has been bound to the real one.
    is_bypassed: AtomicBool,
}

/// By the index of its stub.
static HOOKS: [OnceLock<Box<Hook>>; stubs::COUNT] = [const { OnceLock::new() }; stubs::COUNT];

impl Library {
    /// Returns the address of a new stub that records calls to `real`. `None` if no stub is left.
    pub fn hook(self, name: &[u8], symbol: Option<&CStr>, real: usize) -> Option<usize> {
        let (index, name) = (stubs::take(real)?, String::from_utf8_lossy(name).into_owned());
        let _ = HOOKS[index].set(Box::new(Hook {
            looks_up_calls: self.api.looks_up_calls(&name),
            entry: EntryPoint::new(name, self.api),
            is_beneath: self.api.behaviour.orders_by_signals,
            is_bypassed: AtomicBool::new(false),
            library: self,
            real,
            symbol: symbol.map(leak),
            is_recorded: OnceLock::new(),
        }));
        Some(stubs::address(index))
    }

    /// The stub to give the program in place of a function that it looked up in this library. The
    /// program asks for a name without its version, so only the address tells which entry it got.
    fn stub_for_looked_up(self, name: &[u8], real: usize) -> usize {
        if real == 0 || behind(real).is_some() {
            return real;
        }
        let stub = stub_for(real, name);
        let stub = match stub.and_then(behind) {
            Some(known) if known.library.path == self.path => stub,
            // A driver may be a thin library that hands out the functions of another.
            known => self.hook(known.map_or(name, |it| it.entry.name.as_bytes()), None, real),
        };
        stub.unwrap_or_else(|| {
            report_missed("looked up more functions than can be recorded");
            real
        })
    }
}

/// The hook whose stub has this address.
pub fn behind(address: usize) -> Option<&'static Hook> {
    HOOKS[stubs::index_of(address)?].get().map(|hook| &**hook)
}

/// The stub that stands for `real`. Where several names share the function, this picks the one
/// closest to `name`.
pub fn stub_for(real: usize, name: &[u8]) -> Option<usize> {
    let hooks = stubs::standing_for(real).filter_map(|index| Some((index, HOOKS[index].get()?)));
    let closeness = |known: &[u8]| (known == name, known.starts_with(name));
    let (index, _) = hooks.max_by_key(|(_, hook)| closeness(hook.entry.name.as_bytes()))?;
    Some(stubs::address(index))
}

impl Hook {
    fn is_recorded(&self) -> bool {
        self.is_recorded.get().copied().unwrap_or_else(|| {
            let is_recorded = is_recorded_copy(self.library.api, self.library.path);
            if !is_recorded && !is_registration(&self.entry.name) {
                let path = self.library.path.to_string_lossy();
                let path = path.escape_debug();
                report_missed(&format!(
                    "made GPU calls that were not recorded: they went to a second runtime, {path}"
                ));
            }
            *self.is_recorded.get_or_init(|| is_recorded)
        })
    }
}

/// Takes a call from the stub with this index, and returns the real function's result.
///
/// # Safety
/// Only a stub may call this, with the registers that it has just saved.
pub unsafe extern "C-unwind" fn intercept(index: u32, registers: &SavedRegisters) -> Returned {
    let hook: &Hook = HOOKS[index as usize].wait();
    // SAFETY: the program called the stub in place of this function.
    let call = unsafe { RawCall::new(registers, hook.real) };
    if hook.is_beneath && runtimes::contain(call.return_address()) {
        if !hook.is_bypassed.swap(true, Relaxed) {
            preserving_errno(|| runtimes::bypass(stubs::address(index as usize), hook.real));
        }
        return call.forward();
    }
    if collectives::made_call(call.return_address()) {
        return pass_on(hook, call);
    }
    caller::dispatch(
        || recorder::record_bare_query(&hook.entry, call).unwrap_or_else(|| record(hook, call)),
        || pass_on(hook, call),
    )
}

/// Makes a call that is not the program's. A library that looks a function up may share it with the
/// program, as `libcudart` does, so it gets a stub too.
#[inline]
fn pass_on(hook: &'static Hook, call: RawCall) -> Returned {
    let returned = call.forward();
    if hook.looks_up_calls {
        // SAFETY: no parameter is described.
        hook_looked_up(hook, &unsafe { call.frame(&[]) }, returned);
    }
    returned
}

#[inline(never)]
fn record(hook: &'static Hook, call: RawCall) -> Returned {
    // SAFETY: `intercept` passes the hook of the function that was called.
    let frame = unsafe { call.frame(hook.entry.function.map_or(&[], |it| it.spec.params)) };
    let returned =
        if hook.is_recorded() { recorder::record(&hook.entry, &frame) } else { frame.forward() };
    if hook.looks_up_calls {
        hook_looked_up(hook, &frame, returned);
    }
    returned
}

#[cold]
fn hook_looked_up(hook: &Hook, frame: &CallFrame, returned: Returned) {
    if let (0, place @ 1..) = (returned.status(), word(&frame.words()[1])) {
        let name = CheckedMemory(word(&frame.words()[0])).text().unwrap_or_default();
        // SAFETY: the look-up succeeded, so it has stored a function's address there.
        unsafe { replace_pointer(place, |real| hook.library.stub_for_looked_up(&name, real)) };
    }
}
