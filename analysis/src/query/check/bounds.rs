//! Work that goes outside its memory: past the end, into freed memory, or to pageable host memory.

use std::ops::Range;

use hrr_api::Memory;
use hrr_api::code_object::has_xnack;
use hrr_format::Exit;

use super::finding::{CheckReport, Finding, FindingKey, FindingKind};
use crate::describe::CallRef;
use crate::model::{
    AddressKind, BadAddress, Buffer, Execution, Model, Parameter, Pointer, PointerSource, Work,
    WorkKind,
};

/// Further than this into an upload, a word that looks like a host pointer is more likely chance.
const MAX_POINTER_OFFSET: u64 = 4096;
/// In a larger kernel argument, a word that looks like a bad pointer may well be stale padding.
const SMALL_STRUCT: usize = 64;

fn after_free(buffer: &Buffer, certain: bool, at: CallRef, what: &str) -> Finding {
    let freed = buffer.freed_by.unwrap_or(0);
    Finding {
        other: Some(CallRef::call(freed)),
        ..Finding::new(
            FindingKind::UseAfterFree,
            certain,
            at,
            format!("{what}, but call {freed} freed it"),
        )
    }
}

/// Checks the addresses that a copy, a fill or a free was given. Returns whether it found anything.
pub fn check_operands(
    model: &Model,
    call: u64,
    work: &Work,
    has_succeeded: bool,
    checked: &mut CheckReport,
) -> bool {
    let (at, mut is_found) = (|| CallRef::work(call, work.call), false);
    for (range, is_declared_device) in
        work.operands.iter().filter(|_| work.kind != WorkKind::Checkpoint)
    {
        // A graph goes on using the blocks that were freed while it was captured.
        let block = model.memory.block_at(range.start).filter(|_| work.call == call);
        for buffer in block.into_iter().chain(model.memory.buffer_at(range.start)) {
            let is_bounded = !matches!(
                buffer.memory,
                Memory::Virtual | Memory::Imported | Memory::Registered | Memory::OfGraph
            );
            let kind = match buffer.freed_by {
                // The host may since have been given the same addresses.
                Some(_)
                    if buffer.memory == Memory::Registered
                        || has_succeeded && !is_declared_device =>
                {
                    continue;
                }
                Some(_) => FindingKind::UseAfterFree,
                None if is_bounded && range.end > buffer.range().end => FindingKind::OutOfBounds,
                None => continue,
            };
            is_found = true;
            checked.add(
                FindingKey::of(kind, true, work.key, Some(buffer)),
                [call, work.call],
                || {
                    match kind {
                        FindingKind::UseAfterFree => {
                            after_free(buffer, true, at(), "this call uses that memory")
                        }
                        _ => Finding::new(
                            kind,
                            true,
                            at(),
                            format!(
                                "the access ends {} B past the end of the buffer",
                                range.end - buffer.range().end
                            ),
                        ),
                    }
                    .within(Some(buffer), range.clone())
                },
            );
            break;
        }
    }
    is_found
}

fn report_bad_pointer(
    model: &Model,
    execution: &Execution,
    found: BadAddress,
    is_seen: bool,
    checked: &mut CheckReport,
) {
    let BadAddress { address, lies, pointer } = found;
    let device = model.trace.header.device.as_ref();
    let (kind, buffer) = match &lies {
        // With XNACK, a kernel may use any memory of the host.
        AddressKind::Host if device.is_some_and(|it| has_xnack(&it.architecture)) => return,
        AddressKind::Host => (FindingKind::HostPointer, None),
        AddressKind::Allocation { buffer, offset }
            if (0..buffer.size.cast_signed()).contains(offset) && buffer.freed_by.is_some() =>
        {
            (FindingKind::UseAfterFree, Some(buffer))
        }
        AddressKind::Allocation { buffer, .. } => (FindingKind::OutOfBounds, Some(buffer)),
        AddressKind::Nowhere => (FindingKind::OutOfBounds, None),
    };
    let key = FindingKey::of(kind, is_seen, execution.work.key, buffer);
    checked.add(key, [execution.call, execution.work.call], || {
        let verb = if is_seen { "touches" } else { "is given" };
        let mut finding = match (kind, buffer) {
            (FindingKind::UseAfterFree, Some(buffer)) => {
                let at = CallRef::work(execution.call, execution.work.call);
                after_free(buffer, is_seen, at, &format!("the kernel {verb} that memory"))
            }
            (FindingKind::HostPointer, _) => {
                let what = format!(
                    "the kernel {verb} {address:#x}, host memory that was never given to the device"
                );
                let fix = "copy that memory to the device too, or make it pinned or managed";
                Finding { fix: Some(fix.into()), ..Finding::of(kind, is_seen, execution, what) }
            }
            _ => {
                let what = format!("the kernel touches {address:#x}, which is in no allocation");
                Finding::of(kind, is_seen, execution, what)
            }
        };
        finding.why = pointer.map(|Pointer { carrier, .. }| match carrier {
            PointerSource::Argument { index, offset } => {
                format!("the pointer is at offset {offset} of argument {index}")
            }
            PointerSource::Upload { call, offset, into } => {
                finding.other.get_or_insert(CallRef::call(call));
                let into = into.map_or(String::new(), |it| {
                    format!(" to offset {} of {}", it.offset, it.allocation)
                });
                format!("call {call} uploaded the pointer, from offset {offset} of its data{into}")
            }
        });
        finding.is_guess = !is_seen;
        finding.within(buffer, address..address.saturating_add(1))
    });
}

/// Checks what a kernel was seen to touch or, failing that, the pointers that it was given.
pub fn check_pointers(model: &Model, execution: &Execution, checked: &mut CheckReport) {
    let (Some(launch), memory) = (&execution.work.launch, &model.memory) else { return };
    if let Some(address) = launch.fault {
        let pointers: Vec<_> =
            launch.pointers.iter().map(|(pointer, ..)| pointer.clone()).collect();
        report_bad_pointer(
            model,
            execution,
            memory.locate_from(&pointers, address, memory.nearest(address)),
            true,
            checked,
        );
    }
    if launch.is_observed {
        for access in &execution.work.accesses {
            check_observed(model, execution, &access.range, checked);
        }
        return;
    }
    let is_likely = |found: &BadAddress| match found.pointer.as_ref().map(|it| &it.carrier) {
        Some(PointerSource::Upload { offset, .. }) => {
            *offset < MAX_POINTER_OFFSET && matches!(found.lies, AddressKind::Host)
        }
        _ => true,
    };
    let in_freed_block = launch
        .pointers
        .iter()
        .filter(|(_, parameter, _)| {
            *parameter != Parameter::Unknown && execution.call == execution.work.call
        })
        .filter_map(|(pointer, ..)| {
            let buffer = memory.block_at(pointer.value).filter(|it| it.freed_by.is_some())?.clone();
            let offset = (pointer.value - buffer.start).cast_signed();
            Some(BadAddress {
                address: pointer.value,
                lies: AddressKind::Allocation { buffer, offset },
                pointer: Some(pointer.clone()),
            })
        });
    // Libraries pass structs with stale pointers in their padding. If the program succeeded, its
    // kernels did not follow those pointers.
    let exited_cleanly =
        model.trace.header.end.as_ref().is_some_and(|end| end.exit == Exit::Code(0));
    let (mut pointers, mut is_skipped) = (Vec::new(), false);
    for (pointer, parameter, size) in &launch.pointers {
        let is_live = memory.memory_at(pointer.value).is_some();
        match parameter {
            Parameter::Pointer { to_numbers: true, .. } if is_live => {}
            Parameter::Unknown
                if !is_live
                    && exited_cleanly
                    && (*size > SMALL_STRUCT || launch.kernel.title().contains('<')) =>
            {
                is_skipped = true
            }
            _ => pointers.push(pointer.clone()),
        }
    }
    checked.launches_with_stray_words += u64::from(is_skipped);
    for found in memory.suspects_from(&pointers).into_iter().filter(is_likely).chain(in_freed_block)
    {
        report_bad_pointer(model, execution, found, false, checked);
    }
}

/// Checks an observed access. The device does not fault on freed memory that a pool or an allocator
/// still holds, nor on the rest of an allocation's last page.
fn check_observed(
    model: &Model,
    execution: &Execution,
    range: &Range<u64>,
    checked: &mut CheckReport,
) {
    let block =
        model.memory.block_at(range.start).filter(|_| execution.call == execution.work.call);
    let whole = model.memory.buffer_at(range.start).or_else(|| {
        model
            .memory
            .nearest(range.start)
            .and_then(|(made_by, _)| model.memory.buffers.get(&made_by))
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
        let lies = AddressKind::Allocation {
            buffer: buffer.clone(),
            offset: address.wrapping_sub(buffer.start).cast_signed(),
        };
        report_bad_pointer(
            model,
            execution,
            BadAddress { address, lies, pointer: None },
            true,
            checked,
        );
    }
}
