//! `--backtraces`: the host stack of a call. Native frames are kept as a module and an offset, and
//! `hrr capture` looks their lines up when the program has ended.
//!
//! Without that flag only a launch by a vendor's library has its stack walked, and all that is kept
//! is the library's function that the program called. A call to NCCL or RCCL always has its place.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use hrr_format::{Line, Location, Writer};
use parking_lot::Mutex;

use super::vendor_libraries;
use crate::sys::autograd::{Autograd, Operation};
use crate::sys::objects;
use crate::sys::python::Python;
use crate::sys::unwind::NativeStack;

const MOST_FRAMES: usize = 64;
/// How many native stacks are remembered for one [`Key`].
const MOST_ALIKE: usize = 32;
/// How many forward operations are remembered, which is far more than one step of training has.
const MOST_OPERATIONS: u64 = 1 << 17;

thread_local! {
    /// A number that no other thread has had, or 0 until it is needed.
    static THREAD: Cell<u64> = const { Cell::new(0) };
    /// The forward operation whose gradient this thread computed last.
    static DIFFERENTIATED: Cell<Option<Operation>> = const { Cell::new(None) };
}

fn this_thread() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(1);
    if THREAD.get() == 0 {
        THREAD.set(THREADS.fetch_add(1, Relaxed));
    }
    THREAD.get()
}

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

/// The fingerprint of some Python frames.
type Fingerprint = u64;

/// All that is known of a stack before its native frames are looked at.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    thread: u64,
    depth: usize,
    python: Option<Fingerprint>,
    forward: Option<Fingerprint>,
}

/// What stays valid until the loader loads another object.
#[derive(Default)]
struct Loaded {
    /// How many objects the loader had loaded.
    count: u64,
    python: Option<&'static Python>,
    autograd: Option<&'static Autograd>,
    /// The trace's number for the location of each return address.
    locations: HashMap<usize, Option<u32>>,
    /// The stacks that have been stored, with their numbers in the trace.
    stacks: HashMap<Key, Vec<(NativeStack, u32)>>,
}

/// The loader's lock is never taken while one of these is held.
#[derive(Default)]
pub struct Backtraces {
    /// `--backtraces` was given.
    keeps_frames: bool,
    loaded: Mutex<Loaded>,
    /// The trace's numbers for the locations of Python frames.
    python_frames: Mutex<HashMap<Fingerprint, Vec<u32>>>,
    /// The latest forward operations, and where each was called.
    operations: Mutex<HashMap<(u64, u64), (Operation, Fingerprint)>>,
    /// Where the latest backward pass was started.
    backward_pass: Mutex<Option<Fingerprint>>,
}

fn line_location(writer: &Writer, line: Line) -> io::Result<u32> {
    writer.location(&Location { lines: vec![line], ..Location::default() })
}

fn slot_of(operation: Operation) -> (u64, u64) {
    (operation.thread, operation.number % MOST_OPERATIONS)
}

impl Backtraces {
    pub fn new(keeps_frames: bool) -> Self {
        Self { keeps_frames, ..Self::default() }
    }

    /// Whether to [`Self::record`] the stack of a call that is not a query.
    #[inline]
    pub fn wants(&self, is_launch: bool, return_address: usize) -> bool {
        self.keeps_frames || is_launch && vendor_libraries::contain(return_address)
    }

    fn interpreters(&self) -> (Option<&'static Python>, Option<&'static Autograd>) {
        let count = objects::locked(|count| count);
        let mut loaded = self.loaded.lock();
        if loaded.count != count {
            drop(loaded);
            let (python, autograd) = (Python::find(), Autograd::find());
            loaded = self.loaded.lock();
            *loaded = Loaded { count, python, autograd, ..Loaded::default() };
        }
        (loaded.python, loaded.autograd)
    }

    /// Stores the calling thread's Python frames, unless that is done.
    fn store_python(&self, writer: &Writer, python: &Python) -> io::Result<Fingerprint> {
        let fingerprint = python.fingerprint(MOST_FRAMES);
        // The lock is not held while the frames are read.
        let is_known = self.python_frames.lock().contains_key(&fingerprint);
        if !is_known {
            let lines = python.frames(MOST_FRAMES).into_iter();
            let numbers = lines.map(|it| line_location(writer, it)).collect::<Result<_, _>>()?;
            self.python_frames.lock().insert(fingerprint, numbers);
        }
        Ok(fingerprint)
    }

    /// Remembers where the calling thread's forward operation of this number was called.
    pub fn note_operation(&self, writer: &Writer, number: u64) -> io::Result<()> {
        if let (Some(python), Some(autograd)) = self.interpreters() {
            let (operation, place) =
                (autograd.operation(number), self.store_python(writer, python)?);
            self.operations.lock().insert(slot_of(operation), (operation, place));
        }
        Ok(())
    }

    /// In a backward pass: where the operation was called whose gradient is being computed.
    fn forward_place(&self, autograd: &Autograd) -> Option<Fingerprint> {
        let current = autograd.current()?;
        // A weight's gradient is accumulated right after the node that computed it.
        let operation = if current.accumulates() { DIFFERENTIATED.get()? } else { current };
        DIFFERENTIATED.set(Some(operation));
        let &(known, place) = self.operations.lock().get(&slot_of(operation))?;
        (known == operation).then_some(place)
    }

    pub fn note_backward_pass(&self, writer: &Writer) -> io::Result<()> {
        let place = self.interpreters().0.map(|it| self.store_python(writer, it)).transpose()?;
        *self.backward_pass.lock() = place;
        Ok(())
    }

    /// Like [`Self::record`], whether or not backtraces were asked for. Without them, a Python program
    /// has only its Python frames. Those of the autograd engine's threads are the backward pass's.
    pub fn record_place(&self, writer: &Writer) -> io::Result<u32> {
        let python = self.interpreters().0;
        let own = python.map(|it| self.store_python(writer, it)).transpose()?;
        let frames =
            |place| self.python_frames.lock().get(&place).cloned().filter(|it| !it.is_empty());
        let backward_pass = *self.backward_pass.lock();
        match (own.and_then(frames), backward_pass.and_then(frames)) {
            (Some(_), _) if self.keeps_frames => self.record(writer),
            (Some(frames), _) | (None, Some(frames)) => writer.stack(&frames),
            (None, None) => self.walk(writer, true),
        }
    }

    /// Stores the calling thread's stack, and returns the trace's number for it.
    #[inline]
    pub fn record(&self, writer: &Writer) -> io::Result<u32> {
        self.walk(writer, self.keeps_frames)
    }

    #[inline(never)]
    fn walk(&self, writer: &Writer, keeps_frames: bool) -> io::Result<u32> {
        let (python, autograd) = if self.keeps_frames { self.interpreters() } else { (None, None) };
        let key = Key {
            thread: this_thread(),
            depth: std::hint::black_box(&raw const python) as usize,
            python: python.map(|it| self.store_python(writer, it)).transpose()?,
            forward: autograd.and_then(|it| self.forward_place(it)),
        };
        let mut loaded = self.loaded.lock();
        let alike = loaded.stacks.entry(key).or_default();
        // SAFETY: the key has the thread and the depth at which these stacks were walked.
        if let Some((_, number)) = alike.iter().rfind(|(it, _)| unsafe { it.is_current() }) {
            return Ok(*number);
        }
        alike.drain(..alike.len().saturating_sub(MOST_ALIKE));
        drop(loaded);

        let mut native = NativeStack::walk::<MOST_FRAMES>(key.depth);
        let mut stack = if keeps_frames { self.store(writer, key, &native)? } else { Vec::new() };
        if let Some((within, function)) = vendor_libraries::entry(&native) {
            let line =
                function.map(|function| Line { function, file: Line::LIBRARY.into(), line: 0 });
            stack.extend(line.map(|it| line_location(writer, it)).transpose()?);
            // Its caller's frame shows that the library was entered there.
            native.truncate(if keeps_frames { MOST_FRAMES } else { within + 2 });
        }
        let number = writer.stack(&stack)?;
        self.loaded.lock().stacks.entry(key).or_default().push((native, number));
        Ok(number)
    }

    /// Gives the numbers of the frames' locations.
    fn store(&self, writer: &Writer, key: Key, native: &NativeStack) -> io::Result<Vec<u32>> {
        let frames = |place| self.python_frames.lock().get(&place).cloned().unwrap_or_default();
        let mut stack = key.python.map(frames).unwrap_or_default();
        if let Some(forward) = key.forward {
            let marker = Line { file: Line::BACKWARD.into(), ..Line::default() };
            stack.push(line_location(writer, marker)?);
            stack.extend(frames(forward));
        }
        // A return address may be the first byte of the next line, so the byte before it is used.
        for address in native.return_addresses().map(|it| it - 1) {
            let known = self.loaded.lock().locations.get(&address).copied();
            let new = || locate(address).map(|it| writer.location(&it)).transpose();
            let number = known.map_or_else(new, Ok)?;
            self.loaded.lock().locations.insert(address, number);
            stack.extend(number);
        }
        Ok(stack)
    }
}
