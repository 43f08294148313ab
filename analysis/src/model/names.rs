//! The identities of a run's buffers, handles and streams.
//!
//! Addresses and handles differ from run to run and are reused within one, so each object is
//! identified by its number in order of creation. An identity prints as `hrr dump` shows it.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use hrr_api::{Effect, Invocation, Memory, Object, Ranges, Variables};
use serde::{Serialize, Serializer};

/// Identifies an allocation, a variable or a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BufferName {
    /// Allocations of all kinds share one sequence of numbers.
    Allocation(Memory, u64),
    /// A registered variable whose address the program has not asked for.
    Variable(HandleName),
    /// A block's number, and the allocation that it was cut from.
    Block(u64, Box<Self>),
    /// An allocation that is referred to after it was freed.
    Freed(Box<Self>),
}

/// Identifies the object behind a handle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HandleName {
    Null,
    NullStream,
    PerThreadStream,
    /// Each family of handles has its own sequence of numbers.
    Numbered {
        object: Object,
        number: u64,
        is_non_blocking: bool,
    },
    /// Something of HSA's, which has its own noun.
    OfHsa(&'static str, u64),
    /// The demangled name of a kernel or a variable.
    Symbol(Arc<str>),
    /// A handle that no recorded call made, or that was destroyed.
    Unknown(Object, u64),
}

/// Identifies a stream. Unlike a [`HandleName`], it tells apart the default streams of different
/// devices and threads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StreamName {
    Null {
        device: u64,
    },
    PerThread {
        thread: u32,
    },
    Created(HandleName),
    /// HSA's copies are on no queue.
    CopyEngines,
    CallingThread {
        thread: u32,
    },
    Unknown,
}

/// A byte of an allocation.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub allocation: BufferName,
    pub size: u64,
    /// The call that made the allocation.
    pub made_by: u64,
    pub offset: u64,
}

struct NumberedBuffer {
    name: BufferName,
    made_by: u64,
    is_live: bool,
}

/// Numbers a run's objects. It must be given every successful call, in order.
#[derive(Default)]
pub struct Names {
    /// A freed buffer stays until its addresses are reused.
    buffers: Ranges<NumberedBuffer>,
    buffer_count: u64,
    handles: HashMap<(Object, u64), HandleName>,
    handle_counts: HashMap<Object, u64>,
    pub variables: Variables,
}

/// A C++ symbol as it is written in source, and OpenMP's kernel by its place there. Any other name is
/// returned as it is.
pub fn demangle(name: &[u8]) -> String {
    let symbol = Some(name).filter(|name| name.starts_with(b"_Z")).map(cpp_demangle::Symbol::new);
    let readable = target_region(name).or_else(|| symbol?.ok()?.demangle().ok());
    readable.unwrap_or_else(|| String::from_utf8_lossy(name).into_owned())
}

/// LLVM names a region `__omp_offloading_DEVICE_FILE_FUNCTION_lLINE`, with a count after that if the
/// line has several. GCC names it `FUNCTION._omp_fn.NUMBER`.
fn target_region(name: &[u8]) -> Option<String> {
    let name = str::from_utf8(name).ok()?;
    let function = |symbol: &str| {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let parsed = Some(symbol).filter(|it| it.starts_with("_Z")).map(cpp_demangle::Symbol::new);
        parsed
            .and_then(|it| it.ok()?.demangle_with_options(&options).ok())
            .unwrap_or_else(|| symbol.into())
    };
    let number = |text: &str| text.parse::<u32>().ok();
    if let Some((symbol, nth)) = name.rsplit_once("._omp_fn.") {
        return Some(format!("target region {} of {}", number(nth)?, function(symbol)));
    }
    let place = name.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?;
    let (symbol, line) = place.trim_end_matches("_debug__").rsplit_once("_l")?;
    let (line, nth) = match line.split_once('_') {
        Some((line, nth)) => (number(line)?, format!(" {}", number(nth)?.checked_add(1)?)),
        None => (number(line)?, String::new()),
    };
    Some(format!("target region{nth} of {} at line {line}", function(symbol)))
}

impl Display for BufferName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Allocation(memory, number) => {
                let noun = match memory {
                    Memory::Device => "buffer",
                    Memory::Pooled => "pooled buffer",
                    Memory::OfGraph => "graph buffer",
                    Memory::Virtual => "reservation",
                    Memory::Imported => "imported buffer",
                    Memory::Variable => "variable",
                    Memory::Pinned => "pinned buffer",
                    Memory::Registered => "registered buffer",
                    Memory::Managed => "managed buffer",
                };
                write!(f, "{noun} {number}")
            }
            Self::Variable(symbol) => symbol.fmt(f),
            Self::Block(number, whole) => write!(f, "block {number} in {whole}"),
            Self::Freed(buffer) => write!(f, "freed {buffer}"),
        }
    }
}

impl Serialize for BufferName {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl Display for HandleName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let noun = |object| match object {
            Object::UserObject => "user object".into(),
            _ => format!("{object:?}").to_lowercase(),
        };
        match *self {
            Self::Null => f.write_str("null"),
            Self::NullStream => f.write_str("null stream"),
            Self::PerThreadStream => f.write_str("per-thread stream"),
            Self::Numbered { object, number, is_non_blocking } => {
                let flag = if is_non_blocking { " (non-blocking)" } else { "" };
                write!(f, "{} {number}{flag}", noun(object))
            }
            Self::OfHsa(noun, number) => write!(f, "{noun} {number}"),
            Self::Symbol(ref name) => f.write_str(name),
            Self::Unknown(object, handle) => write!(f, "{} {handle:#x}", noun(object)),
        }
    }
}

impl Display for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null { device: 0 } => f.write_str("null stream"),
            Self::Null { device } => write!(f, "null stream of device {device}"),
            Self::PerThread { thread } => write!(f, "stream of thread {thread}"),
            Self::Created(name) => name.fmt(f),
            Self::CopyEngines => f.write_str("copy engines"),
            Self::CallingThread { thread } => write!(f, "thread {thread}"),
            Self::Unknown => f.write_str("a stream"),
        }
    }
}

impl Names {
    /// Takes in all that a successful call made and ended.
    pub fn follow(&mut self, number: u64, call: Invocation) {
        self.note_created(number, call);
        self.note_destroyed(call);
    }

    /// Numbers the objects that a successful call made.
    pub fn note_created(&mut self, number: u64, call: Invocation) {
        let symbol_name = |name| HandleName::Symbol(demangle(name).into());
        if let Some((symbol, name, _)) = call.declared() {
            self.handles.insert((Object::Symbol, symbol), symbol_name(name));
        }
        self.variables.follow(call);
        let is_of_hsa = call.function.orders_by_signals();
        for (object, handle) in
            call.handles_made().into_iter().filter(|(object, handle)| !object.is_constant(*handle))
        {
            // A getter may return the same handle many times, and so may any call that returns a
            // context.
            let is_getter = call.function.finds_handles();
            let may_exist = is_getter && object != Object::Module || object == Object::Context;
            if !may_exist || !self.handles.contains_key(&(object, handle)) {
                let count = self.handle_counts.entry(object).or_default();
                *count += 1;
                let is_non_blocking = call.created_stream() == Some((handle, true));
                let name = match object {
                    Object::Stream if is_of_hsa => HandleName::OfHsa("queue", *count),
                    Object::Event if is_of_hsa => HandleName::OfHsa("signal", *count),
                    _ => HandleName::Numbered { object, number: *count, is_non_blocking },
                };
                self.handles.insert((object, handle), name);
            }
        }
        for effect in call.function.spec.effects {
            let (kernel, name) = match *effect {
                Effect::Names { kernel, name, .. } => {
                    (kernel, symbol_name(call.value(name).bytes()))
                }
                Effect::SameKernel(new, known) => {
                    (new, self.handle(Object::Kernel, call.number(known)))
                }
                _ => continue,
            };
            self.handles.insert((Object::Kernel, call.number(kernel)), name);
        }

        let Some(new) = self.variables.allocation_of(call) else { return };
        // A program may ask for the address of a variable more than once.
        let is_known = |known: &hrr_api::Range<NumberedBuffer>| known.value.is_live;
        if new.memory != Memory::Variable || !self.buffers.at(new.address).is_some_and(is_known) {
            self.buffer_count += 1;
            let name = BufferName::Allocation(new.memory, self.buffer_count);
            let buffer = NumberedBuffer { name, made_by: number, is_live: true };
            self.buffers.insert(new.address, new.len, buffer);
        }
    }

    /// Ends the objects that a successful call freed or destroyed. To name that call's own
    /// arguments, do so before this.
    pub fn note_destroyed(&mut self, call: Invocation) {
        if let Some(freed) = call.freed().and_then(|address| self.buffers.at_mut(address)) {
            freed.value.is_live = false;
        }
        call.destroyed().map(|destroyed| self.handles.remove(&destroyed));
    }

    pub fn handle(&self, object: Object, handle: u64) -> HandleName {
        match (object, handle) {
            (Object::Stream, 0 | 1) => HandleName::NullStream,
            (Object::Stream, 2) => HandleName::PerThreadStream,
            (_, 0) => HandleName::Null,
            _ => (self.handles.get(&(object, handle)).cloned())
                .unwrap_or(HandleName::Unknown(object, handle)),
        }
    }

    /// Returns `None` if the address is in no allocation, live or freed.
    pub fn place(&self, address: u64) -> Option<Place> {
        let range = self.buffers.at(address)?;
        let NumberedBuffer { name, made_by, is_live } = &range.value;
        Some(Place {
            allocation: if *is_live {
                name.clone()
            } else {
                BufferName::Freed(name.clone().into())
            },
            size: range.end - range.start,
            made_by: *made_by,
            offset: address - range.start,
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_target_region_is_named_by_its_place() {
        let environment = "__omp_offloading_fe_1a_main_l12_kernel_environment";
        for (symbol, name) in [
            ("__omp_offloading_fe_1a_solve_lu_l12", "target region of solve_lu at line 12"),
            (
                "__omp_offloading_fe_1a__ZN2ns4stepEPfi_l7_1",
                "target region 2 of ns::step at line 7",
            ),
            ("_Z4stepPf._omp_fn.3", "target region 3 of step"),
            (environment, environment),
        ] {
            assert_eq!(super::demangle(symbol.as_bytes()), name);
        }
    }
}
