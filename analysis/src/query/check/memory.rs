//! Work that goes outside its memory, or reads what nothing wrote.

use hrr_format::Exit;
use std::ops::Range;

use hrr_api::Memory;
use hrr_api::code_object::has_xnack;

use super::finding::{Checked, Finding, Likeness, Problem};
use crate::describe::Named;
use crate::model::{
    Buffer, Carrier, Lies, Model, Parameter, Piece, Pointer, Shadow, Sort, Touch, Whereabouts, Work,
};

/// A shorter run of unwritten bytes beside written ones is taken for padding.
const PADDING: u64 = 16;
/// Further into an upload, a word that looks like a host pointer is more likely chance.
const STRUCT: u64 = 4096;
const SMALL_STRUCT: usize = 64;

#[derive(Default)]
pub struct Contents {
    written: Shadow<bool>,
    /// The last launch that may have followed pointers unseen, and the last call that may have done anything.
    last_guess: u64,
    pub last_unknown: u64,
}

fn after_free(buffer: &Buffer, certain: bool, at: Named, what: &str) -> Finding {
    let freed = buffer.freed_by.unwrap_or(0);
    Finding {
        other: Some(Named::call(freed)),
        ..Finding::new(
            Problem::UseAfterFree,
            certain,
            at,
            format!("{what}, but call {freed} freed it"),
        )
    }
}

/// For the addresses that a copy, a fill or a free was given. Says whether it found anything.
pub fn check_sides(
    model: &Model,
    call: u64,
    work: &Work,
    has_succeeded: bool,
    checked: &mut Checked,
) -> bool {
    let (at, mut is_found) = (|| Named::work(call, work.call), false);
    for (range, said_device) in work.sides.iter().filter(|_| work.sort != Sort::Checkpoint) {
        // A graph goes on using the blocks that were freed while it was captured.
        let block = model.scene.block_at(range.start).filter(|_| work.call == call);
        for buffer in block.into_iter().chain(model.scene.buffer_at(range.start)) {
            let is_bounded = !matches!(
                buffer.memory,
                Memory::Virtual | Memory::Imported | Memory::Registered | Memory::OfGraph
            );
            let kind = match buffer.freed_by {
                // The host may since have been given the same addresses.
                Some(_) if buffer.memory == Memory::Registered || has_succeeded && !said_device => {
                    continue;
                }
                Some(_) => Problem::UseAfterFree,
                None if is_bounded && range.end > buffer.range().end => Problem::OutOfBounds,
                None => continue,
            };
            is_found = true;
            checked.add(Likeness::of(kind, true, work, Some(buffer)), [call, work.call], || {
                match kind {
                    Problem::UseAfterFree => {
                        after_free(buffer, true, at(), "this call is given that memory")
                    }
                    _ => Finding::new(
                        kind,
                        true,
                        at(),
                        format!("they go {} B past the end", range.end - buffer.range().end),
                    ),
                }
                .within(Some(buffer), range.clone())
            });
            break;
        }
    }
    is_found
}

fn stray_pointer(
    model: &Model,
    piece: &Piece,
    found: Whereabouts,
    is_seen: bool,
    checked: &mut Checked,
) {
    let Whereabouts { address, lies, pointer } = found;
    let device = model.trace.header.device.as_ref();
    let (kind, buffer) = match &lies {
        // With XNACK, a kernel may use any memory of the host.
        Lies::Host if device.is_some_and(|it| has_xnack(&it.architecture)) => return,
        Lies::Host => (Problem::HostPointer, None),
        Lies::Allocation { buffer, offset }
            if (0..buffer.size.cast_signed()).contains(offset) && buffer.freed_by.is_some() =>
        {
            (Problem::UseAfterFree, Some(buffer))
        }
        Lies::Allocation { buffer, .. } => (Problem::OutOfBounds, Some(buffer)),
        Lies::Nowhere => (Problem::OutOfBounds, None),
    };
    checked.add(Likeness::of(kind, is_seen, piece.work, buffer), [piece.call, piece.work.call], || {
        let verb = if is_seen { "touches" } else { "is given" };
        let mut finding = match (kind, buffer) {
            (Problem::UseAfterFree, Some(buffer)) => after_free(buffer, is_seen, Named::work(piece.call, piece.work.call), &format!("the kernel {verb} that memory")),
            (Problem::HostPointer, _) => Finding {
                fix: Some("copy that memory to the device too, or make it pinned or managed".into()),
                ..Finding::of(kind, is_seen, piece, format!("the kernel {verb} {address:#x}, host memory that was never given to the device"))
            },
            _ => Finding::of(kind, is_seen, piece, format!("the kernel touches {address:#x}, which is in no allocation")),
        };
        finding.why = pointer.map(|Pointer { carrier, .. }| match carrier {
            Carrier::Argument { index, offset } => format!("the pointer is at offset {offset} of argument {index}"),
            Carrier::Upload { call, offset, into } => {
                finding.other.get_or_insert(Named::call(call));
                let into = into.map_or(String::new(), |it| format!(", to offset {} of {}", it.offset, it.allocation));
                format!("call {call} carried the pointer at offset {offset} of its bytes{into}")
            }
        });
        finding.within(buffer, address..address.saturating_add(1))
    });
}

pub fn check_pointers(model: &Model, piece: &Piece, checked: &mut Checked) {
    let (Some(launch), scene) = (&piece.work.launch, &model.scene) else { return };
    if let Some(address) = launch.fault {
        let pointers: Vec<_> =
            launch.pointers.iter().map(|(pointer, ..)| pointer.clone()).collect();
        stray_pointer(
            model,
            piece,
            scene.locate_from(&pointers, address, scene.nearest(address)),
            true,
            checked,
        );
    }
    if launch.is_observed {
        for access in &piece.work.accesses {
            check_observed(model, piece, &access.range, checked);
        }
        return;
    }
    let is_likely = |found: &Whereabouts| match found.pointer.as_ref().map(|it| &it.carrier) {
        Some(Carrier::Upload { offset, .. }) => {
            *offset < STRUCT && matches!(found.lies, Lies::Host)
        }
        _ => true,
    };
    let in_freed_block = launch
        .pointers
        .iter()
        .filter(|(_, parameter, _)| {
            *parameter != Parameter::Unknown && piece.call == piece.work.call
        })
        .filter_map(|(pointer, ..)| {
            let buffer = scene.block_at(pointer.value).filter(|it| it.freed_by.is_some())?.clone();
            let offset = (pointer.value - buffer.start).cast_signed();
            Some(Whereabouts {
                address: pointer.value,
                lies: Lies::Allocation { buffer, offset },
                pointer: Some(pointer.clone()),
            })
        });
    // Libraries pass structs with stale pointers in their padding. A run that ended well has not followed those.
    let has_ended_well =
        model.trace.header.end.as_ref().is_some_and(|end| end.exit == Exit::Code(0));
    let (mut pointers, mut is_passed_over) = (Vec::new(), false);
    for (pointer, parameter, size) in &launch.pointers {
        let is_live = scene.memory_at(pointer.value).is_some();
        match parameter {
            Parameter::Pointer { to_numbers: true, .. } if is_live => {}
            Parameter::Unknown
                if !is_live
                    && has_ended_well
                    && (*size > SMALL_STRUCT || launch.kernel.title().contains('<')) =>
            {
                is_passed_over = true
            }
            _ => pointers.push(pointer.clone()),
        }
    }
    checked.launches_with_stray_words += u64::from(is_passed_over);
    for found in scene.suspects_from(&pointers).into_iter().filter(is_likely).chain(in_freed_block)
    {
        stray_pointer(model, piece, found, false, checked);
    }
}

/// The device has no fault for memory that a pool or an allocator holds, or for the rest of a page.
fn check_observed(model: &Model, piece: &Piece, range: &Range<u64>, checked: &mut Checked) {
    let block = model.scene.block_at(range.start).filter(|_| piece.call == piece.work.call);
    let whole = model.scene.buffer_at(range.start).or_else(|| {
        model.scene.nearest(range.start).and_then(|(made_by, _)| model.scene.buffers.get(&made_by))
    });
    let freed = block
        .into_iter()
        .chain(whole)
        .find(|it| it.freed_by.is_some() && it.range().contains(&range.start));
    let outside = whole.filter(|it| range.end > it.range().end && it.memory != Memory::Virtual);
    if let Some((buffer, address)) = freed
        .map(|it| (it, range.start))
        .or(outside.map(|it| (it, range.start.max(it.range().end))))
    {
        let lies = Lies::Allocation {
            buffer: buffer.clone(),
            offset: address.wrapping_sub(buffer.start).cast_signed(),
        };
        stray_pointer(model, piece, Whereabouts { address, lies, pointer: None }, true, checked);
    }
}

impl Contents {
    pub fn forget(&mut self, range: Range<u64>) {
        self.written.set(range, false);
    }

    pub fn follow(&mut self, model: &Model, piece: &Piece, checked: &mut Checked) {
        let work = piece.work;
        let is_guess = work.launch.as_ref().is_some_and(|launch| !launch.is_observed);
        if is_guess {
            self.last_guess = piece.call;
            let writable = work.reach.iter().filter(|(_, may_write)| *may_write);
            writable.for_each(|(range, _)| self.written.set(range.clone(), true));
        }
        for access in
            work.accesses.iter().filter(|_| matches!(work.sort, Sort::Copy | Sort::Kernel))
        {
            if access.touch != Touch::Write {
                self.check_read(model, piece, (&access.range, access.is_certain), checked);
            }
            if access.touch != Touch::Read {
                self.written.set(access.range.clone(), true);
            }
        }
    }

    fn check_read(
        &self,
        model: &Model,
        piece: &Piece,
        (range, is_certain): (&Range<u64>, bool),
        checked: &mut Checked,
    ) {
        let is_known = |it: &&Buffer| {
            matches!(it.memory, Memory::Device | Memory::Pooled)
                && !it.is_lent
                && self.last_unknown < it.made_by
                && (!it.has_escaped || self.last_guess < it.made_by)
        };
        let Some(whole) = model.scene.buffer_at(range.start).filter(is_known) else { return };
        let object = model.scene.object_at(range.start).unwrap_or(whole);
        let is_blank = self.written.within(object.range()).next().is_none();
        let mut gaps =
            self.written.gaps(range.start..range.end.min(object.range().end)).into_iter();
        let Some(gap) = gaps.find(|gap| is_blank || is_certain && gap.end - gap.start >= PADDING)
        else {
            return;
        };
        // A copy may well take along an end that is not used.
        let certain = is_certain
            && (is_blank
                || piece.work.sort == Sort::Kernel
                || gap == *range && piece.work.accesses.len() <= 2);
        checked.add(
            Likeness::of(Problem::NeverWritten, certain, piece.work, Some(object)),
            [piece.call, piece.work.call],
            || {
                let verb = if is_certain { "reads" } else { "may read" };
                let what = format!(
                    "this call {verb} them, and nothing has written them since call {}",
                    object.made_by
                );
                Finding {
                    other: Some(Named::call(object.made_by)),
                    why: Some(
                        "new memory is often zero, but reused memory keeps its old bytes".into(),
                    ),
                    ..Finding::of(Problem::NeverWritten, certain, piece, what)
                        .within(Some(object), gap)
                }
            },
        );
    }
}
