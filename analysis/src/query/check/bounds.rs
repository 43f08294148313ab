//! Work that goes outside its memory: past the end, into freed memory, or to pageable host memory.

use std::ops::Range;

use hrr_api::Memory;
use hrr_api::code_object::has_xnack;

use super::finding::{CheckReport, Finding, FindingKey, FindingKind};
use super::strides;
use crate::describe::CallRef;
use crate::model::{
    Access, AddressKind, BadAddress, Buffer, Launch, Model, Operand, OperandKind, Parameter,
    Pointer, PointerSource, Work, WorkKind,
};

/// Further than this into an upload, a word that looks like a host pointer is more likely chance.
const MAX_POINTER_OFFSET: u64 = 4096;
/// In a larger kernel argument, a word that looks like a bad pointer may well be stale padding.
const SMALL_STRUCT: usize = 64;
/// How many bad accesses of one launch are looked into.
const MAX_BAD_ACCESSES: usize = 64;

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

/// The allocator's block that an access is checked against. A graph's work and its results have
/// none, since a graph goes on using the blocks that were freed while it was captured.
fn checked_block<'a>(
    model: &'a Model,
    (call, work): (u64, &Work),
    address: u64,
) -> Option<&'a Buffer> {
    let block = model.memory.block_at(address);
    block.filter(|_| work.call == call && model.result_of_graph(address).is_none())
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
    for Operand { range, kind: declared } in
        work.operands.iter().filter(|_| work.kind != WorkKind::Checkpoint)
    {
        let block = checked_block(model, (call, work), range.start);
        for buffer in block.into_iter().chain(model.memory.buffer_at(range.start)) {
            let is_bounded = !matches!(
                buffer.memory,
                Memory::Virtual | Memory::Imported | Memory::Registered | Memory::OfGraph
            );
            let (kind, certain) = match (buffer.freed_by, declared) {
                (Some(_), _) if buffer.memory == Memory::Registered => continue,
                (Some(_), _) if !has_succeeded => (FindingKind::UseAfterFree, true),
                (Some(_), OperandKind::Device) => (FindingKind::UseAfterFree, true),
                // The host may since have been given the same addresses, unless a pool still holds
                // them. A pool gives memory back only when the program waits.
                (Some(freed), OperandKind::Inferred) if range.end <= buffer.range().end => (
                    FindingKind::UseAfterFree,
                    buffer.memory == Memory::Pooled && freed > model.last_wait,
                ),
                (None, _) if is_bounded && range.end > buffer.range().end => {
                    (FindingKind::OutOfBounds, true)
                }
                _ => continue,
            };
            is_found = true;
            checked.add(
                FindingKey::of(kind, certain, work.key, Some(buffer)),
                [call, work.call],
                || {
                    match kind {
                        FindingKind::UseAfterFree => {
                            after_free(buffer, certain, at(), "this call uses that memory")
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
    (call, work): (u64, &Work),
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
    let key = FindingKey::of(kind, is_seen, work.key, buffer);
    checked.add(key, [call, work.call], || {
        let at = CallRef::work(call, work.call);
        let verb = if is_seen { "touches" } else { "is given" };
        let mut finding = match (kind, buffer) {
            (FindingKind::UseAfterFree, Some(buffer)) => {
                after_free(buffer, is_seen, at, &format!("the kernel {verb} that memory"))
            }
            (FindingKind::HostPointer, _) => {
                let what = format!(
                    "the kernel {verb} {address:#x}, host memory that was never given to the device"
                );
                let fix = "copy that memory to the device too, or make it pinned or managed";
                Finding { fix: Some(fix.into()), ..Finding::new(kind, is_seen, at, what) }
            }
            _ => {
                let what = format!("the kernel touches {address:#x}, which is in no allocation");
                Finding::new(kind, is_seen, at, what)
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

/// Libraries pass structs with stale pointers in their padding, and pass a template's kernels the
/// host's pointers to scalars that they also pass by value. If the program succeeded, its kernels
/// did not follow those pointers.
fn is_likely_unused(
    model: &Model,
    launch: &Launch,
    (pointer, parameter, size): (&Pointer, Parameter, usize),
) -> bool {
    let is_template = launch.kernel.title().contains('<');
    model.has_succeeded()
        && match parameter {
            Parameter::Unknown | Parameter::Operands => size > SMALL_STRUCT || is_template,
            _ => is_template && model.memory.is_host(pointer.value),
        }
}

/// The allocation that a kernel most likely meant to touch at a bad address: the call that made it,
/// and the offset from its start.
fn owner(model: &Model, work: &Work, address: u64) -> Option<(u64, i64)> {
    let origin =
        strides::first_row(&work.accesses, address).and_then(|at| model.memory.buffer_at(at));
    let origin = origin.filter(|_| model.memory.buffer_at(address).is_none());
    let strided = origin.map(|it| (it.made_by, address.wrapping_sub(it.start).cast_signed()));
    strided.or_else(|| model.memory.nearest(address))
}

/// Checks that a graph's node holds no address of memory that was freed, and has since been handed
/// out again. Such a node touches the new owner's bytes, and nothing faults.
pub fn check_held_memory(model: &Model, call: u64, work: &Work, checked: &mut CheckReport) {
    for &(address, made_by) in &work.held {
        let is_stale = |it: &&Buffer| {
            it.freed_by.is_some()
                && matches!(
                    it.memory,
                    Memory::Device | Memory::Pinned | Memory::Managed | Memory::Pooled
                )
        };
        let Some(old) = model.memory.buffers.get(&made_by).filter(is_stale) else { continue };
        let new = model.memory.buffer_at(address);
        if new.is_some_and(|it| it.made_by == made_by) {
            continue; // the other checks see this
        }
        let touched = work.accesses.iter().map(|it| it.range.start);
        let fault = work.launch.as_ref().and_then(|it| it.fault);
        let is_touched = || touched.chain(fault).any(|at| old.range().contains(&at));
        let certain = match &work.launch {
            Some(launch) if launch.is_observed && !is_touched() => continue,
            Some(launch) if !launch.is_observed => {
                let mut uses = launch.pointers.iter().filter(|it| it.0.value == address);
                if uses.all(|(it, parameter, size)| {
                    is_likely_unused(model, launch, (it, *parameter, *size))
                }) {
                    continue;
                }
                false
            }
            _ => true,
        };
        let key = FindingKey::of(FindingKind::UseAfterFree, certain, work.key, Some(old));
        checked.add(key, [call, work.call], || {
            let at = CallRef::work(call, work.call);
            Finding {
                why: new.map(|it| {
                    format!(
                        "a graph keeps addresses, and call {} gave this one to {}",
                        it.made_by, it.allocation
                    )
                }),
                fix: Some("keep the memory for as long as the graph, or update the node".into()),
                is_guess: !certain,
                ..after_free(old, certain, at, "the graph uses that memory")
            }
            .within(Some(old), address..address.saturating_add(1))
        });
    }
}

/// Checks what a kernel was seen to touch or, failing that, the pointers that it was given.
pub fn check_pointers(model: &Model, call: u64, work: &Work, checked: &mut CheckReport) {
    let (Some(launch), memory) = (&work.launch, &model.memory) else { return };
    // A graph that keeps freed memory may hold its address in the replay, so that the new owner
    // lies elsewhere. That fault is the finding of `check_held_memory`.
    let is_reused = |address: &u64| {
        let mut held = work.held.iter().filter_map(|(_, made_by)| memory.buffers.get(made_by));
        held.any(|it| it.freed_by.is_some() && it.range().contains(address))
            && memory.memory_at(*address).is_some()
    };
    if let Some(address) = launch.fault.filter(|it| !is_reused(it)) {
        let pointers: Vec<_> =
            launch.pointers.iter().map(|(pointer, ..)| pointer.clone()).collect();
        report_bad_pointer(
            model,
            (call, work),
            memory.locate_from(&pointers, address, owner(model, work, address)),
            true,
            checked,
        );
    }
    if launch.is_observed {
        let is_bad = |it: &&Access| check_observed(model, (call, work), &it.range, checked);
        work.accesses.iter().filter(is_bad).take(MAX_BAD_ACCESSES).count();
        return;
    }
    let is_likely = |found: &BadAddress| match found.pointer.as_ref().map(|it| &it.carrier) {
        Some(PointerSource::Upload { call, offset, .. }) => {
            *offset < MAX_POINTER_OFFSET
                && matches!(found.lies, AddressKind::Host)
                && !memory.snapshot_calls.contains(call)
        }
        _ => true,
    };
    let in_freed_block = launch
        .pointers
        .iter()
        .filter(|(_, parameter, _)| *parameter != Parameter::Unknown && call == work.call)
        .filter_map(|(pointer, ..)| {
            let buffer = memory.block_at(pointer.value).filter(|it| it.freed_by.is_some())?.clone();
            let offset = (pointer.value - buffer.start).cast_signed();
            Some(BadAddress {
                address: pointer.value,
                lies: AddressKind::Allocation { buffer, offset },
                pointer: Some(pointer.clone()),
            })
        });
    let (mut pointers, mut is_skipped) = (Vec::new(), false);
    for (pointer, parameter, size) in &launch.pointers {
        let is_live = memory.memory_at(pointer.value).is_some();
        match parameter {
            Parameter::Pointer { to_numbers: true, .. } if is_live => {}
            _ if !is_live && is_likely_unused(model, launch, (pointer, *parameter, *size)) => {
                is_skipped = true
            }
            _ => pointers.push(pointer.clone()),
        }
    }
    checked.launches_with_stray_words += u64::from(is_skipped);
    for found in memory.suspects_from(&pointers).into_iter().filter(is_likely).chain(in_freed_block)
    {
        report_bad_pointer(model, (call, work), found, false, checked);
    }
}

/// Checks an observed access. The device does not fault on freed memory that a pool or an allocator
/// still holds, nor on the rest of an allocation's last page. Returns whether the access is bad.
fn check_observed(
    model: &Model,
    (call, work): (u64, &Work),
    range: &Range<u64>,
    checked: &mut CheckReport,
) -> bool {
    let block = checked_block(model, (call, work), range.start);
    let whole = model.memory.buffer_at(range.start).or_else(|| {
        let (made_by, _) = model.memory.nearest(range.start)?;
        model.memory.buffers.get(&made_by)
    });
    let freed = block
        .into_iter()
        .chain(whole)
        .find(|it| it.freed_by.is_some() && it.range().contains(&range.start));
    // A variable's neighbours are other variables, which a kernel may name in its source.
    let is_bounded = |it: &Buffer| match it.memory {
        Memory::Variable => {
            it.range().contains(&range.start) && work.reach.iter().any(|own| own.0 == it.range())
        }
        memory => memory != Memory::Virtual,
    };
    let outside = whole.filter(|it| range.end > it.range().end && is_bounded(it));
    if let Some((buffer, address)) = freed
        .map(|it| (it, range.start))
        .or(outside.map(|it| (it, range.start.max(it.range().end))))
    {
        let meant = freed.is_none().then(|| owner(model, work, address)).flatten();
        let buffer = meant
            .filter(|_| address == range.start)
            .and_then(|it| model.memory.buffers.get(&it.0))
            .unwrap_or(buffer);
        let lies = AddressKind::Allocation {
            buffer: buffer.clone(),
            offset: address.wrapping_sub(buffer.start).cast_signed(),
        };
        report_bad_pointer(
            model,
            (call, work),
            BadAddress { address, lies, pointer: None },
            true,
            checked,
        );
        return true;
    }
    work.call == call && check_blocks(model, work, range, checked)
}

/// Checks that an observed access stays within the blocks that its kernel was given, such as a
/// framework's tensors. Returns whether it does not.
fn check_blocks(model: &Model, work: &Work, range: &Range<u64>, checked: &mut CheckReport) -> bool {
    let (memory, mut address) = (&model.memory, range.start);
    let given = || work.reach.iter().map(|(range, _)| range);
    while let Some(own) = given().find(|it| it.contains(&address)) {
        address = own.end;
    }
    let before = given().filter(|it| it.end <= address).max_by_key(|it| it.end);
    let Some(block) =
        before.filter(|_| address < range.end).and_then(|it| memory.block_at(it.start))
    else {
        return false;
    };
    let made_by = |address| memory.buffer_at(address).map(|it| it.made_by);
    // A kernel may find the pointer to another block in memory.
    let other = memory.block_at(address).filter(|it| it.freed_by.is_none());
    let is_overrun = range.start < address;
    if made_by(block.start) != made_by(address)
        || other.is_some_and(|it| it.has_escaped || !is_overrun)
    {
        return false;
    }
    let (kind, certain) = (FindingKind::OutOfBounds, other.is_none());
    checked.add(FindingKey::of(kind, certain, work.key, Some(block)), [work.call; 2], || {
        let place = other
            .map_or("no block".into(), |it| format!("{}, which it was not given", it.allocation));
        let past = address - block.range().end;
        let what = format!(
            "the kernel touches {address:#x}, {past} B past the end of the block and in {place}"
        );
        Finding::new(kind, certain, CallRef::call(work.call), what)
            .within(Some(block), address..address + 1)
    });
    true
}
