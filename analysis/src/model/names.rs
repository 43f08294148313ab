//! Names for the addresses and handles of a run, as they stand at each call.

use std::collections::HashMap;

use hrr_api::{Effect, Invocation, Memory, Object, Ranges};
use serde::Serialize;

/// A byte of an allocation.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub allocation: String,
    pub size: u64,
    /// The call that made the allocation.
    pub made_by: u64,
    pub offset: u64,
}

struct Buffer {
    name: String,
    made_by: u64,
    live: bool,
}

#[derive(Default)]
pub struct Names {
    buffers: Ranges<Buffer>,
    buffer_count: u64,
    handles: HashMap<(Object, u64), String>,
    handle_counts: HashMap<Object, u64>,
    variables: HashMap<u64, u64>,
}

pub fn demangle(name: &[u8]) -> String {
    let symbol = Some(name).filter(|name| name.starts_with(b"_Z")).map(cpp_demangle::Symbol::new);
    let readable = symbol.and_then(|symbol| symbol.ok()?.demangle().ok());
    readable.unwrap_or_else(|| String::from_utf8_lossy(name).into_owned())
}

fn noun(object: Object) -> String {
    match object {
        Object::UserObject => "user object".into(),
        _ => format!("{object:?}").to_lowercase(),
    }
}

impl Names {
    /// Takes in what a successful call made.
    pub fn learn(&mut self, number: u64, call: Invocation) {
        if let Some((symbol, name, len)) = call.declared() {
            self.handles.insert((Object::Symbol, symbol), demangle(name));
            self.variables.insert(symbol, len);
        }
        for (object, handle) in
            call.handles_made().into_iter().filter(|(object, handle)| !object.is_constant(*handle))
        {
            // These are handed out many times.
            let is_listed = call.function.spec.name.contains("Get");
            let is_repeated =
                is_listed && !matches!(object, Object::Module) || object == Object::Context;
            if !is_repeated || !self.handles.contains_key(&(object, handle)) {
                let count = self.handle_counts.entry(object).or_default();
                *count += 1;
                let flag = if call.created_stream() == Some((handle, true)) {
                    " (non-blocking)"
                } else {
                    ""
                };
                self.handles.insert((object, handle), format!("{} {count}{flag}", noun(object)));
            }
        }
        for effect in call.function.spec.effects {
            let (kernel, name) = match *effect {
                Effect::Names { kernel, name, .. } => (kernel, demangle(call.value(name).bytes())),
                Effect::SameKernel(new, known) => {
                    (new, self.handle(Object::Kernel, call.number(known)))
                }
                _ => continue,
            };
            self.handles.insert((Object::Kernel, call.number(kernel)), name);
        }
        if let Some(new) = call
            .allocation()
            .or_else(|| call.located(|symbol| self.variables.get(&symbol).copied()))
        {
            let kind = match new.memory {
                Memory::Variable
                    if self.buffers.at(new.address).is_some_and(|known| known.value.live) =>
                {
                    return;
                }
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
            self.buffer_count += 1;
            let buffer = Buffer {
                name: format!("{kind} {}", self.buffer_count),
                made_by: number,
                live: true,
            };
            self.buffers.insert(new.address, new.len, buffer);
        }
    }

    /// Takes in what a successful call freed, once it has been told.
    pub fn forget(&mut self, call: Invocation) {
        if let Some(freed) = call.freed().and_then(|address| self.buffers.at_mut(address)) {
            freed.value.live = false;
        }
        call.destroyed().map(|destroyed| self.handles.remove(&destroyed));
    }

    pub fn handle(&self, object: Object, handle: u64) -> String {
        match (object, handle) {
            (Object::Stream, 0 | 1) => "null stream".into(),
            (Object::Stream, 2) => "per-thread stream".into(),
            (_, 0) => "null".into(),
            _ => (self.handles.get(&(object, handle)).cloned())
                .unwrap_or_else(|| format!("{} {handle:#x}", noun(object))),
        }
    }

    pub fn place(&self, address: u64) -> Option<Place> {
        let range = self.buffers.at(address)?;
        let Buffer { name, made_by, live } = &range.value;
        Some(Place {
            allocation: if *live { name.clone() } else { format!("freed {name}") },
            size: range.end - range.start,
            made_by: *made_by,
            offset: address - range.start,
        })
    }

    /// `None` if it is in no allocation.
    pub fn address(&self, address: u64) -> Option<String> {
        self.place(address).map(|place| match place.offset {
            0 => place.allocation,
            offset => format!("{} + {offset}", place.allocation),
        })
    }
}
