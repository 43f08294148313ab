//! `--backtraces`: the host stack of a call. Native frames are kept as a module and an offset, and
//! `hrr capture` looks their lines up when the program has ended.

use std::collections::HashMap;
use std::io;

use hrr_format::{Location, Writer};
use parking_lot::Mutex;

use crate::sys::objects;
use crate::sys::python::Python;
use crate::sys::unwind::return_addresses;

const MOST_FRAMES: usize = 64;

/// The module and offset of an address. `None` for capture's own code, and for code in no file.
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

/// What stays valid until the loader loads another object.
#[derive(Default)]
struct Cache {
    /// How many objects the loader had loaded.
    count: u64,
    /// The trace's number for the location of each return address.
    locations: HashMap<usize, Option<u32>>,
    python: Option<&'static Python>,
}

#[derive(Default)]
pub struct Backtraces(Mutex<Cache>);

impl Backtraces {
    /// Stores the calling thread's stack, and returns the trace's number for it. The loader's lock
    /// is never taken while the cache's is held.
    pub fn record(&self, writer: &Writer) -> io::Result<u32> {
        let count = objects::locked(|count| count);
        if self.0.lock().count != count {
            let python = Python::find();
            *self.0.lock() = Cache { count, locations: HashMap::new(), python };
        }
        let python = self.0.lock().python;
        let lines = python.map_or(Vec::new(), |python| python.frames(MOST_FRAMES)).into_iter();
        let lines = lines
            .map(|line| writer.location(&Location { lines: vec![line], ..Location::default() }));
        let mut stack: Vec<_> = lines.collect::<Result<_, _>>()?;
        // A return address may be the first byte of the next line, so the byte before it is used.
        for address in return_addresses::<MOST_FRAMES>().into_iter().map(|it| it.wrapping_sub(1)) {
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
