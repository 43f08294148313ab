//! Replays up to a call, and writes a buffer in NumPy's format.

use std::io::Write;
use std::path::Path;

use hrr_analysis::{MemoryState, Typed};
use hrr_api::Element;
use hrr_playback::{Area, Moment, Settings, Snapshots};

use super::snapshots::{notify_of_departure, require_call};
use crate::error::{Error, Result};
use crate::files::{Output, TraceSet};
use crate::frontend::Frontend;
use crate::process::run_alone;
use crate::replay::Target;

/// Which buffer to save, and as what.
pub struct Request<'a> {
    /// A buffer's number, a name such as "block 7", or a variable's name.
    pub buffer: &'a str,
    /// The buffer is saved once this call's work has ended.
    pub call: u64,
    /// `None` for the type that the trace tells.
    pub element: Option<Element>,
    /// Empty for the whole buffer: flat, or with no `element` in its tensor's shape.
    pub shape: &'a [u64],
}

pub struct SavedBuffer {
    /// The buffer's full name.
    pub buffer: String,
    pub bytes: u64,
    /// The type that the trace tells, whichever was asked for.
    pub typed: Option<Typed>,
}

/// Whether NumPy lacks this type, so that it is widened to `f32`.
fn is_widened(element: Element) -> bool {
    element.is_float() && element != Element::F16 && element.width() < 4
}

fn header(element: Element, shape: &[u64]) -> Vec<u8> {
    let (letter, width) = match element {
        _ if is_widened(element) => ("f", 4),
        _ => (&element.name()[..1], element.width()),
    };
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
    let tensor = buffer.tensor.filter(|it| it.bytes() <= buffer.size);
    let bytes = buffer.start..buffer.start + tensor.map_or(buffer.size, |it| it.bytes());
    let typed = hrr_analysis::type_after(&member.trace, call, &bytes)?;
    let tensor = tensor.filter(|_| element.is_none());
    let element =
        element.or(typed.map(|it| it.element)).ok_or_else(|| Error::UnknownType(name()))?;
    let width = element.width() as u64;
    let shape = match (shape, &tensor) {
        ([], Some(tensor)) if tensor.element == element => tensor.shape(),
        ([], _) => &[buffer.size / width],
        _ => shape,
    };
    let len = shape
        .iter()
        .try_fold(width, |len, it| len.checked_mul(*it))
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
            .saved(Moment::AfterCall(call))
            .next()
            .ok_or_else(|| Error::BufferNotReached { buffer: name(), call })?;
        notify_of_departure(frontend, &pass);
        let mut out = std::io::BufWriter::new(file);
        out.write_all(&header(element, shape))?;
        if is_widened(element) {
            let mut numbers = element.numbers(saved.bytes);
            numbers.try_for_each(|number| out.write_all(&(number as f32).to_le_bytes()))?;
        } else {
            out.write_all(saved.bytes)?;
        }
        Ok(out.flush()?)
    })?;
    Ok(SavedBuffer { buffer: name(), bytes: len, typed })
}
