//! Replays up to a call, and writes a buffer in NumPy's format.

use std::io::Write;
use std::path::Path;

use hrr_analysis::MemoryState;
use hrr_playback::{Area, Settings, Snapshots};

use super::snapshots::{notify_of_departure, require_call};
use crate::error::{Error, Result};
use crate::files::{Output, TraceSet};
use crate::frontend::Frontend;
use crate::process::run_alone;
use crate::replay::Target;

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Element {
    pub name: &'static str,
    /// NumPy's letter for its kind.
    letter: char,
    /// Its size in the buffer, in bytes.
    width: u64,
}

impl Element {
    /// NumPy lacks this type, so it is widened to `f32`.
    const BF16: Self = Self::new("bf16", 'f', 2);

    pub const ALL: [Self; 12] = [
        Self::new("u8", 'u', 1),
        Self::new("i8", 'i', 1),
        Self::new("u16", 'u', 2),
        Self::new("i16", 'i', 2),
        Self::new("u32", 'u', 4),
        Self::new("i32", 'i', 4),
        Self::new("u64", 'u', 8),
        Self::new("i64", 'i', 8),
        Self::new("f16", 'f', 2),
        Self::BF16,
        Self::new("f32", 'f', 4),
        Self::new("f64", 'f', 8),
    ];

    const fn new(name: &'static str, letter: char, width: u64) -> Self {
        Self { name, letter, width }
    }
}

/// Which buffer to save, and as what.
pub struct Request<'a> {
    /// A buffer's number, a name such as "block 7", or a variable's name.
    pub buffer: &'a str,
    /// The buffer is saved once this call's work has ended.
    pub call: u64,
    pub element: Element,
    /// Empty for the whole buffer, flat.
    pub shape: &'a [u64],
}

pub struct SavedBuffer {
    /// The buffer's full name.
    pub buffer: String,
    pub bytes: u64,
}

fn header(element: Element, shape: &[u64]) -> Vec<u8> {
    let (letter, width) =
        (element.letter, if element == Element::BF16 { 4 } else { element.width });
    let shape: String = shape.iter().map(|len| format!("{len},")).collect();
    let text =
        format!("{{'descr': '<{letter}{width}', 'fortran_order': False, 'shape': ({shape}), }}");
    let len = (text.len() + 11).next_multiple_of(64) - 10;
    [
        b"\x93NUMPY\x01\x00",
        &(len as u16).to_le_bytes()[..],
        format!("{text:<0$}\n", len - 1).as_bytes(),
    ]
    .concat()
}

pub fn save(
    frontend: &dyn Frontend,
    trace: &Path,
    &Request { buffer: name, call, element, shape }: &Request,
    target: &Target,
    output: Output,
) -> Result<SavedBuffer> {
    let set = TraceSet::open_one(trace)?;
    let member = set.first();
    require_call(&member.trace, call)?;
    let memory = MemoryState::after(&member.trace, call)?;
    let (buffer, symbol) =
        memory.named(name.trim()).ok_or_else(|| Error::NoSuchBuffer { name: name.into(), call })?;
    let name = || buffer.allocation.to_string();
    if let Some(call) = buffer.freed_by {
        return Err(Error::BufferFreed { buffer: name(), call });
    }
    let shape = if shape.is_empty() { &[buffer.size / element.width][..] } else { shape };
    let len = shape
        .iter()
        .try_fold(element.width, |len, it| len.checked_mul(*it))
        .filter(|len| *len <= buffer.size && shape.len() <= 32)
        .ok_or_else(|| Error::ShapeTooLarge { buffer: name(), size: buffer.size })?;
    output.write(|file| {
        let areas =
            vec![Area { start: symbol.unwrap_or(buffer.start), len, is_symbol: symbol.is_some() }];
        let snapshots = Some(Snapshots { after: vec![call], areas, follow_pointers: false });
        let plain = target.settings(frontend, &member.trace)?;
        let pass =
            run_alone(frontend, member, Settings { snapshots, stop_after: Some(call), ..plain })?;
        let saved = pass
            .saved(call)
            .next()
            .ok_or_else(|| Error::BufferNotReached { buffer: name(), call })?;
        notify_of_departure(frontend, &pass);
        let mut out = std::io::BufWriter::new(file);
        out.write_all(&header(element, shape))?;
        match element {
            Element::BF16 => saved
                .bytes
                .chunks(2)
                .try_for_each(|high| out.write_all(&[0, 0, high[0], high[1]]))?,
            _ => out.write_all(saved.bytes)?,
        }
        Ok(out.flush()?)
    })?;
    Ok(SavedBuffer { buffer: name(), bytes: len })
}
