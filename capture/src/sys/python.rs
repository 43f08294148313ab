//! The Python frames of the calling thread, for CPython 3.8 to 3.14.
//!
//! Frameworks call the GPU without the interpreter's lock, and to take it here could deadlock. A
//! thread's own frames cannot change while it is in a call, so they are read in place. Every read
//! is checked until one stack has been decoded, which confirms the layout.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::hash::{BuildHasher, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hrr_api::code_object::Source;
use hrr_api::layout::word;
use hrr_format::Line;

use super::memory::{self, CheckedMemory};
use super::objects;

/// Offsets in CPython's structs.
struct Layout {
    /// The chain of offsets that leads from the thread's state to its newest frame.
    newest: &'static [u64],
    previous: u64,
    code: u64,
    /// The offset of a frame's instruction pointer. `None` where a frame object knows its own line.
    instruction: Option<u64>,
    /// The offset of the file's name in a code object. The function's name follows it.
    file: u64,
    /// Where the characters of a string start, if it is ASCII and if it is not.
    characters: [u64; 2],
}

fn layout(minor: u32) -> Option<Layout> {
    let later = Layout {
        newest: &[72],
        previous: 8,
        code: 0,
        instruction: Some(56),
        file: 112,
        characters: [40, 56],
    };
    Some(match minor {
        8..=10 => Layout {
            newest: &[24],
            previous: 24,
            code: 32,
            instruction: None,
            file: 104,
            characters: [48, 72],
        },
        11 => Layout { newest: &[56, 8], previous: 48, code: 32, characters: [48, 72], ..later },
        12 => Layout { newest: &[56, 0], ..later },
        13 | 14 => later,
        _ => return None,
    })
}

pub struct Python {
    layout: Layout,
    thread_state: extern "C" fn() -> u64,
    is_initialised: extern "C" fn() -> c_int,
    /// Gives a line number. It takes a frame, or a code object and an offset in it.
    line: extern "C" fn(u64, c_int) -> c_int,
    is_layout_confirmed: AtomicBool,
}

fn may_be_interpreter(object: &objects::Object) -> bool {
    object.path.is_empty() || object.file_name().starts_with(b"libpython3")
}

impl Python {
    /// Whether the process has a Python of any version in it.
    pub fn is_loaded() -> bool {
        let mut is_loaded = false;
        objects::each(|it| {
            is_loaded |= may_be_interpreter(it) && it.function(c"Py_IsInitialized").is_some()
        });
        is_loaded
    }

    pub fn find() -> Option<&'static Self> {
        static FOUND: OnceLock<Python> = OnceLock::new();
        objects::each(|object| {
            if FOUND.get().is_none() && may_be_interpreter(object) {
                Self::of(object).map(|python| FOUND.set(python));
            }
        });
        FOUND.get()
    }

    fn of(object: &objects::Object) -> Option<Self> {
        use std::mem::transmute;
        // SAFETY: these are the functions' signatures, and none of them needs the interpreter's
        // lock.
        unsafe {
            let version = transmute::<usize, extern "C" fn() -> *const c_char>(
                object.function(c"Py_GetVersion")?,
            );
            // The objects of a free-threaded build have another header.
            let version = CStr::from_ptr(version())
                .to_str()
                .ok()
                .filter(|it| !it.contains("free-threading"))?;
            let layout = layout(version.strip_prefix("3.")?.split('.').next()?.parse().ok()?)?;
            let line = if layout.instruction.is_some() {
                c"PyCode_Addr2Line"
            } else {
                c"PyFrame_GetLineNumber"
            };
            Some(Self {
                layout,
                thread_state: transmute::<usize, extern "C" fn() -> u64>(
                    object.function(c"PyGILState_GetThisThreadState")?,
                ),
                is_initialised: transmute::<usize, extern "C" fn() -> c_int>(
                    object.function(c"Py_IsInitialized")?,
                ),
                line: transmute::<usize, extern "C" fn(u64, c_int) -> c_int>(
                    object.function(line)?,
                ),
                is_layout_confirmed: AtomicBool::new(false),
            })
        }
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        match self.is_layout_confirmed.load(Relaxed) {
            // SAFETY: the layout is right, so the address leads to a live object of this thread.
            true => unsafe { memory::read(address, into) },
            false => CheckedMemory(address).read(0, into).then_some(())?,
        }
        Some(())
    }

    /// Reads a word of an object. `None` if it is 0 or cannot be read.
    fn field(&self, object: u64, offset: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(object.checked_add(offset)?, &mut bytes)?;
        Some(u64::from_le_bytes(bytes)).filter(|value| *value != 0)
    }

    /// The object's type, if it has this name.
    fn type_named<const LEN: usize>(&self, object: u64, name: &[u8; LEN]) -> Option<u64> {
        let (kind, mut found) = (self.field(object, 8)?, [0; LEN]);
        self.read(self.field(kind, 24)?, &mut found)?;
        (found == *name).then_some(kind)
    }

    fn text(&self, string: u64) -> Option<String> {
        self.type_named(string, b"str\0")?;
        let (len, state) = (self.field(string, 16)?.min(1024), self.field(string, 32)?);
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
        let mut bytes = vec![0; (len * width) as usize];
        let start = string + self.layout.characters[usize::from(!is_ascii)];
        (is_compact && width > 0).then(|| self.read(start, &mut bytes))??;
        Some(
            bytes
                .chunks(width as usize)
                .map(|it| char::from_u32(word(it) as u32).unwrap_or('?'))
                .collect(),
        )
    }

    /// A frame's code object, and the type of that.
    fn code_of(&self, frame: u64) -> Option<(u64, u64)> {
        // From 3.14 on the low bits are a tag.
        let code = Some(self.field(frame, self.layout.code)? & !3).filter(|code| *code != 0)?;
        Some((code, self.type_named(code, b"code\0")?))
    }

    /// The source line that a frame is at. `None` for a frame that only marks a call from C.
    fn line_of(&self, frame: u64) -> Option<Line> {
        let layout = &self.layout;
        let (code, kind) = self.code_of(frame)?;
        let file = self.text(self.field(code, layout.file)?).filter(|file| file != "<shim>")?;
        let function = self.text(self.field(code, layout.file + 8)?)?;
        let line = match layout.instruction {
            // The instructions follow the fixed part of the object, whose size the type has.
            Some(at) => (self.line)(
                code,
                self.field(frame, at)?
                    .checked_sub(code + self.field(kind, 32)?)?
                    .try_into()
                    .ok()?,
            ),
            None => (self.line)(frame, 0),
        };
        Some(Line { function, file, line: line.max(0) as u32 })
    }

    /// The calling thread's frames, innermost first.
    fn walk(&self) -> impl Iterator<Item = u64> {
        let state =
            ((self.is_initialised)() != 0).then(|| (self.thread_state)()).filter(|it| *it != 0);
        let newest = state.and_then(|state| {
            self.layout.newest.iter().try_fold(state, |at, offset| self.field(at, *offset))
        });
        std::iter::successors(newest, |frame| self.field(*frame, self.layout.previous))
    }

    /// At most `most` frames of the calling thread, innermost first.
    pub fn frames(&self, most: usize) -> Vec<Line> {
        let lines: Vec<_> =
            self.walk().take(2 * most).filter_map(|frame| self.line_of(frame)).take(most).collect();
        self.is_layout_confirmed.fetch_or(!lines.is_empty(), Relaxed);
        lines
    }

    /// A hash of what [`Self::frames`] would give, at a small part of the cost.
    pub fn fingerprint(&self, most: usize) -> u64 {
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        for frame in self.walk().take(2 * most) {
            let Some((code, _)) = self.code_of(frame) else { continue };
            let position = match self.layout.instruction {
                Some(at) => self.field(frame, at),
                None => Some((self.line)(frame, 0) as u64),
            };
            // Freed code may leave its address to other code, but hardly with the same names.
            let names = [0, 8].map(|next| self.field(code, self.layout.file + next));
            for word in [Some(code), position, names[0], names[1]] {
                hasher.write_u64(word.unwrap_or(0));
            }
        }
        hasher.finish()
    }
}
