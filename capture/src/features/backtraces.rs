//! `--backtraces`: the host stack of a call. Native frames are kept as a module and an offset, and
//! `hrr capture` looks their lines up when the program has ended.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::io;

use hrr_format::{Location, Writer};
use parking_lot::Mutex;

use crate::objects;
use crate::python::Python;

const MOST_FRAMES: usize = 64;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(usize, *mut c_void) -> c_int,
        found: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: usize) -> usize;
}

fn return_addresses() -> Vec<usize> {
    extern "C" fn visit(context: usize, found: *mut c_void) -> c_int {
        const STOP: c_int = 5;
        // SAFETY: the unwinder has just passed the context, and our own list.
        let (address, found) =
            unsafe { (_Unwind_GetIP(context), &mut *found.cast::<Vec<usize>>()) };
        found.push(address);
        if found.len() < MOST_FRAMES { 0 } else { STOP }
    }
    let mut found = Vec::with_capacity(MOST_FRAMES);
    // SAFETY: the callback matches its data.
    unsafe { _Unwind_Backtrace(visit, (&raw mut found).cast()) };
    found
}

/// `None` for our own code, and for code in no file.
fn locate(address: usize) -> Option<Location> {
    let mut found = None;
    objects::each(|object| {
        if object.contains(address) && !object.contains(locate as *const () as usize) {
            found = Some((
                object.path.to_string_lossy().into_owned(),
                address.wrapping_sub(object.base),
            ));
        }
    });
    let (path, offset) = found?;
    let whole =
        std::fs::canonicalize(if path.is_empty() { "/proc/self/exe" } else { &path }).ok()?;
    Some(Location {
        module: whole.to_string_lossy().into(),
        offset: offset as u64,
        lines: Vec::new(),
    })
}

/// What holds until the loader loads something more.
#[derive(Default)]
struct Loaded {
    count: u64,
    locations: HashMap<usize, Option<u32>>,
    python: Option<&'static Python>,
}

#[derive(Default)]
pub struct Stacks(Mutex<Loaded>);

impl Stacks {
    /// The loader's lock is never taken under ours.
    pub fn of_this_thread(&self, writer: &Writer) -> io::Result<u32> {
        let count = objects::locked(|count| count);
        if self.0.lock().count != count {
            let python = Python::find();
            *self.0.lock() = Loaded { count, locations: HashMap::new(), python };
        }
        let python = self.0.lock().python;
        let lines = python.map_or(Vec::new(), |python| python.frames(MOST_FRAMES)).into_iter();
        let lines = lines
            .map(|line| writer.location(&Location { lines: vec![line], ..Location::default() }));
        let mut stack: Vec<_> = lines.collect::<Result<_, _>>()?;
        // A return address may be the first of the next line.
        for address in return_addresses().into_iter().map(|it| it.wrapping_sub(1)) {
            let known = self.0.lock().locations.get(&address).copied();
            let number = known
                .map_or_else(|| locate(address).map(|it| writer.location(&it)).transpose(), Ok)?;
            if known.is_none() {
                self.0.lock().locations.insert(address, number);
            }
            stack.extend(number);
        }
        writer.stack(&stack)
    }
}
