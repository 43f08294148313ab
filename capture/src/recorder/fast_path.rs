//! The path of an ordinary call: a query, a launch, an event, or a copy or fill on the device.
//!
//! It takes no lock, allocates nothing and makes no system call, apart from starting a new segment of
//! the trace. Arguments go from the program's memory straight into their stored form. What it must
//! know of kernels and of host memory, each thread keeps a copy of. Anything unusual sends the call
//! to the `recorder`, which writes the same record.

#[path = "../encode/plan.rs"]
mod recipe;

use hrr_api::Effect;
use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use hrr_api::Invocation;
use hrr_api::layout::Frame;
use hrr_format::{Encoder, Moment, ThreadLog, Value};

use crate::arguments::packed;
use crate::hooks::Hook;
use crate::host::{read_trusted, word_at};
use crate::kernels::Sizes;
use crate::knowledge::Knowledge;
use crate::log::with_thread;
use crate::session::{Session, fork};
pub use recipe::Recipe;
use recipe::{Slot, Step};

const KERNEL_BITS: u32 = 11;
/// More attributes than a launch has.
const MOST_ITEMS: u64 = 32;

/// One thread's copy of what is known.
#[derive(Default)]
pub struct Notebook {
    /// See [`Knowledge::edition`].
    edition: u64,
    /// By a hash of the handle.
    kernels: Vec<Option<(u64, Sizes)>>,
    /// The start and end of each host-visible allocation, lowest first.
    host_memory: Vec<(u64, u64)>,
    /// See [`crate::kernels::Kernels::alias_of`].
    aliases: BTreeMap<u64, u64>,
    encoded: Vec<u8>,
}

impl Notebook {
    fn refresh(&mut self, known: &Knowledge) {
        let edition = known.edition.load(Acquire);
        if edition != self.edition || self.kernels.is_empty() {
            self.edition = edition;
            self.kernels.clear();
            self.aliases.clear();
            self.kernels.resize(1 << KERNEL_BITS, None);
            self.host_memory = fork::apart(|| known.host_memory());
        }
    }
}

fn read(base: u64, Slot { at, width, signed }: Slot) -> u64 {
    let word = word_at(base + at, width);
    if signed { word as i32 as u64 } else { word }
}

/// Writes one call's arguments. Each method gives `None` if the call is not for this path.
struct Scribe<'a> {
    known: &'a Knowledge,
    kernels: &'a mut [Option<(u64, Sizes)>],
    host_memory: &'a [(u64, u64)],
    aliases: &'a mut BTreeMap<u64, u64>,
    /// The place in `kernels` of the one that the call names.
    kernel: Option<usize>,
    to: Encoder<'a>,
}

fn is_on_host(host_memory: &[(u64, u64)], address: u64) -> bool {
    host_memory.first().is_some_and(|(lowest, _)| *lowest <= address)
        && address <= host_memory[host_memory.partition_point(|(start, _)| *start <= address) - 1].1
}

/// Writes bytes that are meant for a kernel.
fn copy(to: &mut Encoder, host_memory: &[(u64, u64)], address: u64, len: usize) -> Option<()> {
    let bytes = to.bytes(len);
    read_trusted((address != 0).then_some(address)?, bytes);
    let mut words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    (!words.any(|word| is_on_host(host_memory, word))).then_some(())
}

impl Scribe<'_> {
    fn find_kernel(&mut self, kernel: u64) -> Option<()> {
        let at = (kernel.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - KERNEL_BITS)) as usize;
        // Two places, so that two kernels which take turns do not keep pushing each other out.
        let found = [at, at ^ 1]
            .into_iter()
            .find(|at| self.kernels[*at].as_ref().is_none_or(|(it, _)| *it == kernel));
        let at = found.unwrap_or(at);
        if self.kernels[at].as_ref().is_none_or(|(it, _)| *it != kernel) {
            self.kernels[at] = Some((kernel, fork::apart(|| self.known.kernels.launched(kernel))?));
        }
        self.kernel = Some(at);
        Some(())
    }

    fn arguments(&mut self, pointers: u64) -> Option<()> {
        let (_, sizes) = self.kernels[self.kernel?].as_ref()?;
        self.to.list(sizes.len());
        let mut each = sizes.iter().zip(0..);
        each.try_for_each(|(size, index)| {
            copy(&mut self.to, self.host_memory, word_at(pointers + index * 8, 8), *size)
        })
    }

    fn write(&mut self, step: &Step, base: u64) -> Option<()> {
        match *step {
            Step::Number(slot) => self.to.number(read(base, slot)),
            Step::Address(slot) if !is_on_host(self.host_memory, read(base, slot)) => {
                self.to.number(read(base, slot))
            }
            Step::Exactly(slot, value) if read(base, slot) == value => self.to.number(value),
            Step::Kernel(slot) => {
                self.find_kernel(read(base, slot))?;
                self.to.number(read(base, slot));
            }
            Step::Aliased(slot) => {
                let kernel = read(base, slot);
                if !self.aliases.contains_key(&kernel) {
                    self.aliases
                        .insert(kernel, fork::apart(|| self.known.kernels.alias_of(kernel))?);
                }
                self.to.number(kernel);
            }
            Step::List(ref steps) => {
                self.to.list(steps.len());
                for step in steps {
                    match *step {
                        Step::Number(slot) => self.to.number(read(base, slot)),
                        _ => self.write(step, base)?,
                    }
                }
            }
            Step::Nothing => self.to.none(),
            Step::Packed(pointer)
            | Step::Output(pointer)
            | Step::Arguments(pointer)
            | Step::Behind(pointer, _)
            | Step::Items { pointer, .. }
                if read(base, pointer) == 0 =>
            {
                self.to.none();
            }
            Step::Packed(list) => {
                let (buffer, len) = packed(read(base, list))?;
                copy(&mut self.to, self.host_memory, buffer, len as usize)?;
            }
            Step::Output(_) => self.to.number(1),
            Step::Arguments(pointer) => self.arguments(read(base, pointer))?,
            Step::Behind(pointer, ref step) => self.write(step, read(base, pointer))?,
            Step::Items { pointer, count, size, ref item } if read(base, count) <= MOST_ITEMS => {
                self.to.list(read(base, count) as usize);
                (0..read(base, count))
                    .try_for_each(|index| self.write(item, read(base, pointer) + index * size))?;
            }
            Step::Union { tag, ref variants } => {
                let (_, variant) =
                    variants.iter().find(|(tags, _)| tags.contains(&read(base, tag)))?;
                self.to.list(2);
                self.to.number(read(base, tag));
                self.write(variant, base)?;
            }
            _ => return None,
        }
        Some(())
    }
}

/// Records the entry of a call, if it is an ordinary one.
pub fn enter(
    session: &'static Session,
    hook: &'static Hook,
    frame: &Frame,
) -> io::Result<Option<&'static Recipe>> {
    let is_wanted =
        |recipe: &Recipe| recipe.is_query || session.stacks.is_none() && !session.has_checkpoints;
    encode(session, hook, frame, is_wanted, |log, id, encoded, recipe| {
        log.enter_encoded(id, encoded, recipe.clock())
    })
}

/// Whether a call is an ordinary one that leaves nothing behind but what is in the device's memory.
pub fn is_mere_work(session: &'static Session, hook: &'static Hook, frame: &Frame) -> bool {
    let is_queued = |effect: &Effect| {
        matches!(effect, Effect::Launches | Effect::RunsOn(_) | Effect::AwaitsEvent)
    };
    let is_wanted =
        |_: &Recipe| hook.function.is_some_and(|it| it.spec.effects.iter().any(is_queued));
    encode(session, hook, frame, is_wanted, |_, _, _, _| Ok(())).is_ok_and(|it| it.is_some())
}

/// Gives `then` the function's number and the arguments, if the call can go this way.
#[inline(always)]
fn encode(
    session: &'static Session,
    hook: &'static Hook,
    frame: &Frame,
    is_wanted: impl FnOnce(&Recipe) -> bool,
    then: impl FnOnce(&mut ThreadLog, usize, &[u8], &Recipe) -> io::Result<()>,
) -> io::Result<Option<&'static Recipe>> {
    let known = session.known;
    let (Some(id), Some(function)) = (hook.id.get(), hook.function) else { return Ok(None) };
    let recipe = hook.recipe.get().unwrap_or_else(|| {
        fork::apart(|| hook.recipe.get_or_init(|| Recipe::of(function, session.runtime.abi)))
    });
    let is_calm = || {
        !known.graphs.is_capturing()
            && known.watch.is_asleep()
            && known.deferral.is_idle()
            && session.described.load(Relaxed)
    };
    let Some(recipe) =
        recipe.as_ref().filter(|recipe| is_wanted(recipe) && (recipe.is_query || is_calm()))
    else {
        return Ok(None);
    };
    with_thread(session, |log: &mut ThreadLog, notebook| {
        if !recipe.is_query {
            notebook.refresh(known);
        }
        let Notebook { kernels, host_memory, aliases, encoded, .. } = notebook;
        encoded.clear();
        let mut scribe =
            Scribe { known, kernels, host_memory, aliases, kernel: None, to: Encoder(encoded) };
        let written = scribe.write(&recipe.args, frame.as_ptr() as u64);
        written.map(|()| then(log, *id, encoded, recipe).map(|()| recipe)).transpose()
    })
}

pub fn leave(
    session: &'static Session,
    hook: &Hook,
    recipe: &Recipe,
    frame: &Frame,
    status: i32,
) -> io::Result<()> {
    with_thread(session, |log, Notebook { encoded, aliases, .. }| {
        if status != 0 || recipe.outputs.is_empty() {
            return log.leave_encoded(status, &[], Moment::Entry, recipe.clock());
        }
        if let Some((slot, function)) = recipe.aliased.zip(hook.function) {
            let ((pointer, output), base) = (recipe.outputs[0], frame.as_ptr() as u64);
            let (original, alias) = (read(base, slot), read(read(base, pointer), output));
            // It is another in each context.
            if aliases.insert(original, alias) != Some(alias) {
                let (args, outputs) = (&[1, original].map(Value::Number), &[Value::Number(alias)]);
                let call = Invocation { function, args, outputs };
                fork::apart(|| session.known.learn(call, session.runtime.platform));
            }
        }
        encoded.clear();
        let mut to = Encoder(encoded);
        to.list(recipe.outputs.len());
        for (pointer, slot) in &recipe.outputs {
            match read(frame.as_ptr() as u64, *pointer) {
                0 => to.none(),
                address => to.number(read(address, *slot)),
            }
        }
        log.leave_encoded(
            status,
            encoded,
            if recipe.is_query { Moment::Entry } else { Moment::Return },
            recipe.clock(),
        )
    })
}
