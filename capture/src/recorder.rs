//! Records one call: its entry before the runtime sees it, and its outcome afterwards.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use hrr_api::layout::{Frame, word};
use hrr_api::{Effect, Invocation, Kind, Memory, Range, Returns, is_registration};
use hrr_format::{Moment, Outcome, Platform, Value};

use crate::arguments::{self, Reader};
use crate::frame::Returned;
use crate::hooks::Hook;
use crate::knowledge::Knowledge;
use crate::log::with_log;
use crate::session::{self, Session};
use crate::{host, payloads};

/// Runs work of our own. Whatever goes wrong in it ends the recording, and not the program.
pub fn guarded<T>(work: impl FnOnce() -> io::Result<Option<T>>) -> Option<T> {
    let errno = host::errno();
    let result = catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(io::Error::other("a bug in hrr")))
        .inspect_err(|error| session::stop(&error.to_string()));
    host::set_errno(errno);
    result.ok()?
}

/// A call under way.
pub struct Entered {
    session: &'static Session,
    hook: &'static Hook,
    args: Vec<Value>,
    reader: Reader,
    order: u64,
    /// What the call is freeing.
    freed: Option<Range<Memory>>,
}

/// `forward` makes the real call.
pub fn record(
    hook: &'static Hook,
    frame: &Frame,
    forward: impl FnOnce(&Frame) -> Returned,
) -> Returned {
    let enter = |session| Entered::new(session, hook, frame);
    let entered = guarded(|| Session::for_call(hook).map(enter).transpose());
    let returned = forward(frame);
    if let Some(entered) = entered {
        guarded(|| entered.leave(frame, returned.0));
    }
    returned
}

impl Entered {
    fn new(session: &'static Session, hook: &'static Hook, frame: &Frame) -> io::Result<Self> {
        let id = session.number_of(hook)?;
        let mut reader = Reader::new(session);
        let args =
            reader.call(hook.function.map_or(&[], |function| function.spec.params), frame)?;
        let order = with_log(session, |log| log.enter(id, &args))?;
        // Forgotten before the call, as another thread may be given the address before it returns.
        let freed = hook
            .function
            .and_then(|function| Invocation { function, args: &args, outputs: &[] }.freed());
        let freed = freed.and_then(|address| session.known.memory.write().remove(address));
        Ok(Self { session, hook, args, reader, order, freed })
    }

    pub fn leave(self, frame: &Frame, returned: u64) -> io::Result<Option<()>> {
        let (session, function) = (self.session, self.hook.function);
        let unknown =
            || if is_registration(&self.hook.name) { Returns::Nothing } else { Returns::Status };
        let returns = function.map_or_else(unknown, |function| function.spec.returns);
        let status = if returns == Returns::Status { returned as i32 } else { 0 };
        let mut outcome = Outcome { status, ..Outcome::default() };
        let mut moment = Moment::Entry;
        if let (Some(function), 0) = (function, status) {
            let mut outputs =
                arguments::outputs(session.runtime.dialect, function.spec.params, frame);
            outputs.extend((returns == Returns::Module).then_some(Value::Number(returned)));
            if let ([Effect::Allocates { memory: Memory::Variable, .. }], [_, size @ Value::None]) =
                (function.spec.effects, &mut outputs[..])
            {
                // The program did not ask for the size, but a replay must know what to translate.
                let asked = session.runtime.variable_size(
                    &self.hook.name,
                    word(&frame[2]),
                    word(&frame[3]),
                );
                *size = asked.map_or(Value::None, Value::Number);
            }
            let call = Invocation { function, args: &self.args, outputs: &outputs };
            outcome.gap = self.reader.gap.map(String::from);
            self.learn(call);
            payloads::record(session, call, self.order, &mut outcome)?;
            let started = returns == Returns::Status && !function.is_query();
            if started && !session.described.load(Relaxed) && !session.described.swap(true, Relaxed)
            {
                session.writer.describe(session.runtime.describe())?;
            }
            moment = call.moment();
            outcome.outputs = outputs;
        } else if let Some(Range { start, end, value }) = self.freed {
            session.known.memory.write().insert(start, end - start, value);
        }
        with_log(session, |log| log.leave(&outcome, moment)).map(Some)
    }

    /// Keeps what later calls need to be understood.
    fn learn(&self, call: Invocation) {
        let Session { known: Knowledge { memory, variables, kernels }, runtime, .. } = self.session;
        let on_amd = runtime.platform == Platform::Amd;
        if let Some((symbol, _, len)) = call.declared() {
            variables.write().insert(symbol, len);
        }
        let located = || call.located(|symbol| variables.read().get(&symbol).copied());
        if let Some(allocation) = call.allocation().or_else(located) {
            memory.write().insert(allocation.address, allocation.len, allocation.memory);
        }
        let is_image = |kind| matches!(kind, Kind::Image | Kind::WrappedImage | Kind::ImageFile);
        if on_amd && call.function.spec.params.iter().any(|param| is_image(param.kind)) {
            kernels.add_module(Value::nth(call.outputs, 0).number(), &self.reader.image);
        }
        for effect in call.function.spec.effects {
            match *effect {
                Effect::Names { kernel, module, name } if on_amd => {
                    kernels.add_from_metadata(
                        call.number(kernel),
                        call.number(module),
                        call.value(name).bytes(),
                    );
                }
                Effect::Names { kernel, .. } => {
                    kernels.add_for_driver(
                        call.number(kernel),
                        self.hook.name == "cuLibraryGetKernel",
                    );
                }
                Effect::SameKernel(new, known) if on_amd => {
                    kernels.add_alias(call.number(new), call.number(known))
                }
                Effect::SameKernel(new, _) => kernels.add_for_driver(call.number(new), false),
                Effect::Resets => *memory.write() = Default::default(),
                _ => {}
            }
        }
    }
}
