//! Runs a [`Plan`]: arguments go from the program's memory straight into their stored form.
//!
//! Once a thread's cache is warm, nothing here takes a lock, allocates or makes a system call.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeMap;

use hrr_format::Encoder;

use super::arguments::packed_arguments;
use super::plan::{Plan, Slot, Step};
use crate::output::fork_gate::without_fork;
use crate::state::{ArgumentSizes, FARTHEST_BEFORE, StateTracker};
use crate::sys::call::CallFrame;
use crate::sys::memory;

/// The cache of kernels has two to the power of this many entries.
const KERNEL_BITS: u32 = 11;
/// The longest array that is encoded here. It is more than the attributes that a launch has.
const MOST_ITEMS: u64 = 32;
/// To copy the bounds of this many allocations takes about as long as a call on the slow path.
const COPIED_PER_SLOW_CALL: usize = 256;

thread_local! {
    static CACHE: Cell<Option<Box<ThreadCache>>> = const { Cell::new(None) };
}

/// One thread's copy of what it needs from the [`StateTracker`], and its buffer to encode in.
#[derive(Default)]
pub struct ThreadCache {
    /// The [`StateTracker::generation`] that this is a copy of.
    generation: u64,
    /// Each kernel's handle and the sizes of its arguments, placed by a hash of the handle.
    kernels: Vec<Option<(u64, ArgumentSizes)>>,
    /// For all memory that the host reaches, lowest first: the first and last address that may stand
    /// for it.
    host_memory: Vec<(u64, u64)>,
    /// How many calls have taken the slow path since this copy went out of date.
    calls_while_stale: usize,
    /// For a kernel's handle, the last other handle that was given out for the same kernel.
    aliases: BTreeMap<u64, u64>,
    buffer: Vec<u8>,
}

impl ThreadCache {
    /// Runs `work` on the calling thread's cache. A thread that is ending gets an empty one.
    #[inline(always)]
    pub fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        let mut cache = CACHE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let result = work(&mut cache);
        let _ = CACHE.try_with(|slot| slot.set(Some(cache)));
        result
    }

    /// Brings the copy up to date, or returns `None` if the slow path is cheaper so far. A program
    /// that allocates between its calls would otherwise pay for all its allocations in each call.
    fn refresh(&mut self, state: &StateTracker) -> Option<()> {
        let generation = state.generation();
        if generation != self.generation || self.kernels.is_empty() {
            self.calls_while_stale += 1;
            if self.calls_while_stale * COPIED_PER_SLOW_CALL < self.host_memory.len() {
                return None;
            }
            (self.generation, self.calls_while_stale) = (generation, 0);
            self.kernels.clear();
            self.aliases.clear();
            self.kernels.resize(1 << KERNEL_BITS, None);
            let reachable = without_fork(|| state.memory.reachable()).into_iter();
            self.host_memory =
                reachable.map(|it| (it.start.saturating_sub(FARTHEST_BEFORE), it.end)).collect();
        }
        Some(())
    }

    /// A call's arguments in their stored form. `None` if the call needs the slow path after all.
    #[inline]
    pub fn arguments(
        &mut self,
        state: &StateTracker,
        plan: &Plan,
        frame: &CallFrame,
    ) -> Option<&[u8]> {
        if !plan.is_query {
            self.refresh(state)?;
        }
        let Self { kernels, host_memory, aliases, buffer, .. } = self;
        buffer.clear();
        let to = Encoder(buffer);
        let mut writer = StepWriter { state, kernels, host_memory, aliases, kernel: None, to };
        // SAFETY: the plan was made for this frame's parameters.
        unsafe { writer.write(&plan.args, base_of(plan, frame)) }?;
        Some(buffer)
    }

    /// What a successful call stored through its output parameters, in its stored form.
    #[inline]
    pub fn outputs(&mut self, plan: &Plan, frame: &CallFrame) -> &[u8] {
        self.buffer.clear();
        let (mut to, base) = (Encoder(&mut self.buffer), base_of(plan, frame));
        to.list(plan.outputs.len());
        for (pointer, slot) in &plan.outputs {
            // SAFETY: the pointer lies in the frame.
            match unsafe { pointer.read(base) } {
                0 => to.none(),
                // SAFETY: the runtime has just stored the output there.
                address => to.number(unsafe { slot.read(address) }),
            }
        }
        &self.buffer
    }

    /// After a successful call that gives a kernel another handle: returns the original handle and
    /// the alias, unless the alias is the one that this thread saw last. Each context has its own.
    #[inline]
    pub fn new_alias(&mut self, plan: &Plan, frame: &CallFrame) -> Option<(u64, u64)> {
        let (original, (pointer, output)) = (plan.aliased?, plan.outputs[0]);
        let base = base_of(plan, frame);
        // SAFETY: both slots lie in the frame, and the runtime has just stored the alias.
        let (original, alias) = unsafe { (original.read(base), output.read(pointer.read(base))) };
        (self.aliases.insert(original, alias) != Some(alias)).then_some((original, alias))
    }
}

/// The address from which a plan's outermost slots count.
#[inline]
fn base_of(plan: &Plan, frame: &CallFrame) -> u64 {
    assert!(std::ptr::eq(plan.params, frame.params()));
    frame.words().as_ptr() as u64
}

impl Slot {
    /// # Safety
    /// `base` must be the address of the struct or frame that the slot is in.
    #[inline]
    unsafe fn read(self, base: u64) -> u64 {
        // SAFETY: the caller vouches for the address.
        let number = unsafe { memory::read_number(base + self.at, self.width) };
        if self.signed { number as i32 as u64 } else { number }
    }
}

/// Writes one call's arguments. Each method returns `None` if the call needs the slow path.
struct StepWriter<'a> {
    state: &'a StateTracker,
    kernels: &'a mut [Option<(u64, ArgumentSizes)>],
    host_memory: &'a [(u64, u64)],
    aliases: &'a mut BTreeMap<u64, u64>,
    /// The index in `kernels` of the kernel that the call names.
    kernel: Option<usize>,
    to: Encoder<'a>,
}

fn is_on_host(host_memory: &[(u64, u64)], address: u64) -> bool {
    host_memory.first().is_some_and(|(lowest, _)| *lowest <= address)
        && address <= host_memory[host_memory.partition_point(|(start, _)| *start <= address) - 1].1
}

/// Writes bytes that are meant for a kernel. `None` if they may point to host-visible memory.
///
/// # Safety
/// Unless `address` is null, the runtime must be about to read `len` bytes from it.
unsafe fn write_kernel_bytes(
    to: &mut Encoder,
    host_memory: &[(u64, u64)],
    address: u64,
    len: usize,
) -> Option<()> {
    let (bytes, address) = (to.bytes(len), (address != 0).then_some(address)?);
    // SAFETY: the caller vouches for the address.
    unsafe { memory::read(address, bytes) };
    let mut words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    (!words.any(|word| is_on_host(host_memory, word))).then_some(())
}

impl StepWriter<'_> {
    fn find_kernel(&mut self, kernel: u64) -> Option<()> {
        let at = (kernel.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - KERNEL_BITS)) as usize;
        // Two places, so that two kernels which take turns do not keep evicting each other.
        let found = [at, at ^ 1]
            .into_iter()
            .find(|at| self.kernels[*at].as_ref().is_none_or(|(it, _)| *it == kernel));
        let at = found.unwrap_or(at);
        if self.kernels[at].as_ref().is_none_or(|(it, _)| *it != kernel) {
            let sizes = without_fork(|| self.state.kernels.cached_sizes(kernel))?;
            self.kernels[at] = Some((kernel, sizes));
        }
        self.kernel = Some(at);
        Some(())
    }

    /// # Safety
    /// `pointers` must be the launch's list of pointers to its kernel's arguments.
    unsafe fn write_kernel_arguments(&mut self, pointers: u64) -> Option<()> {
        let (_, sizes) = self.kernels[self.kernel?].as_ref()?;
        self.to.list(sizes.len());
        // SAFETY: the runtime reads one pointer for each argument, and the bytes behind it.
        sizes.iter().zip(0..).try_for_each(|(size, index)| unsafe {
            let address = memory::read_number(pointers + index * 8, 8);
            write_kernel_bytes(&mut self.to, self.host_memory, address, *size)
        })
    }

    /// # Safety
    /// `base` must be the address of the current call's frame, or of a struct that it passes, and
    /// `step` must have been made for that frame or struct.
    unsafe fn write(&mut self, step: &Step, base: u64) -> Option<()> {
        // SAFETY: the step's slots lie in what `base` points to. Each pointer that is followed from
        // there is one that the runtime is about to follow, and its step describes what it leads
        // to.
        unsafe {
            match *step {
                Step::Number(slot) => self.to.number(slot.read(base)),
                Step::Address(slot) if !is_on_host(self.host_memory, slot.read(base)) => {
                    self.to.number(slot.read(base))
                }
                Step::Exactly(slot, value) if slot.read(base) == value => self.to.number(value),
                // A node has room for two kinds of handle, and the first that is set counts.
                Step::Kernel(slot) if slot.read(base) == 0 && self.kernel.is_some() => {
                    self.to.number(0)
                }
                Step::Kernel(_) if self.kernel.is_some() => return None,
                Step::Kernel(slot) => {
                    self.find_kernel(slot.read(base))?;
                    self.to.number(slot.read(base));
                }
                Step::Aliased(slot) => {
                    let kernel = slot.read(base);
                    if !self.aliases.contains_key(&kernel) {
                        let alias = without_fork(|| self.state.kernels.alias_of(kernel))?;
                        self.aliases.insert(kernel, alias);
                    }
                    self.to.number(kernel);
                }
                Step::List(ref steps) => {
                    self.to.list(steps.len());
                    for step in steps {
                        match *step {
                            Step::Number(slot) => self.to.number(slot.read(base)),
                            _ => self.write(step, base)?,
                        }
                    }
                }
                Step::Nothing => self.to.none(),
                Step::PackedArguments(pointer)
                | Step::Output(pointer)
                | Step::KernelArguments(pointer)
                | Step::Pointee(pointer, _)
                | Step::Items { pointer, .. }
                    if pointer.read(base) == 0 =>
                {
                    self.to.none();
                }
                Step::PackedArguments(list) => {
                    let (buffer, len) = packed_arguments(list.read(base))?;
                    write_kernel_bytes(&mut self.to, self.host_memory, buffer, len as usize)?;
                }
                Step::Output(_) => self.to.number(1),
                Step::KernelArguments(pointer) => {
                    self.write_kernel_arguments(pointer.read(base))?
                }
                Step::Pointee(pointer, ref step) => self.write(step, pointer.read(base))?,
                Step::Items { pointer, count, size, ref item }
                    if count.read(base) <= MOST_ITEMS =>
                {
                    self.to.list(count.read(base) as usize);
                    (0..count.read(base)).try_for_each(|index| {
                        self.write(item, pointer.read(base) + index * size)
                    })?;
                }
                Step::Union { tag, ref variants } => {
                    let (_, variant) =
                        variants.iter().find(|(tags, _)| tags.contains(&tag.read(base)))?;
                    self.to.list(2);
                    self.to.number(tag.read(base));
                    self.write(variant, base)?;
                }
                _ => return None,
            }
        }
        Some(())
    }
}
