//! Records HSA's calls: follows the signals that order the program's work, and records a queue's
//! packets when its doorbell rings.
#![allow(unsafe_code)]

use std::io;

use hrr_api::layout::word;
use hrr_api::{Effect, Function, Invocation, NOT_READY, Object, QueueRecord, Returns};
use hrr_format::{Outcome, Value};

use super::packets::Records;
use super::slow_path::{self, OpenCall};
use super::{EntryPoint, caller, lifecycle};
use crate::encode::ArgumentReader;
use crate::output::fork_gate::without_fork;
use crate::output::status::{is_stopped, report_missed};
use crate::output::{guarded, settings};
use crate::state::hsa::{Copy, Work};
use crate::sys::call::{CallFrame, Returned};

/// Makes a call, and records it if this process is being recorded.
pub fn record(entry: &'static EntryPoint, frame: &CallFrame) -> Returned {
    let creates_queue =
        entry.function.is_some_and(|it| it.has(|it| matches!(it, Effect::CreatesQueue(_))));
    let report = || {
        report_missed(
            "uses the GPU through HSA, as OpenMP and OpenCL do, which a window does not record",
        )
    };
    if settings().window.is_some() {
        creates_queue.then(report);
        return frame.forward();
    }
    let session = guarded(|| Ok(lifecycle::session_for(entry))).flatten();
    if creates_queue && session.and_then(|it| it.window).is_some_and(|it| !it.forgo()) {
        report();
    }
    let Some((session, hsa)) =
        session.and_then(|it| Some((it, it.recording.runtime.hsa.as_ref()?)))
    else {
        return frame.forward();
    };
    let Some(function) = entry.function else { return slow_path::record(entry, frame, None) };
    let records = Records { session, hsa, return_address: frame.return_address() };
    let call = Call { records, entry, function, frame };
    match *function.spec.effects {
        [_, Effect::SetsSignal(signal)] => call.change_signal(call.word(signal)),
        [_, Effect::AttachesHandler { signal, function }] => {
            call.attach(call.word(signal), function)
        }
        [_, Effect::WatchesSignals] => call.watch_many(),
        _ if function.spec.returns == Returns::SignalValue => call.watch(),
        _ if function.has(|it| matches!(it, Effect::Signalled { .. })) => call.copy(),
        _ => call.other(),
    }
}

#[derive(Clone, Copy)]
struct Call<'a> {
    records: Records,
    entry: &'static EntryPoint,
    function: Function,
    frame: &'a CallFrame<'a>,
}

impl Call<'_> {
    /// One of the first six arguments, which all lie in registers.
    fn word(self, index: usize) -> u64 {
        word(&self.frame.words()[index])
    }

    fn work(self) -> &'static Work {
        &self.records.hsa.work
    }

    fn arguments(self) -> io::Result<(ArgumentReader, Vec<Value>)> {
        let mut reader = ArgumentReader::new(&self.records.session.recording);
        reader.read(self.frame).map(|args| (reader, args))
    }

    fn open(self, arguments: (ArgumentReader, Vec<Value>)) -> io::Result<OpenCall> {
        OpenCall::with_arguments(
            self.records.session,
            self.entry,
            arguments,
            self.records.return_address,
        )
    }

    /// A ring of a doorbell is recorded as the packets that it submits.
    fn change_signal(self, signal: u64) -> Returned {
        let hsa = self.records.hsa;
        let Some(queue) = without_fork(|| hsa.queues.with_doorbell(signal)) else {
            let store = || slow_path::record(self.entry, self.frame, None);
            return without_fork(|| self.work().change(signal, store));
        };
        guarded(|| {
            let mut queue = queue.lock();
            let packets = queue.ring(&hsa.library, self.word(1));
            packets.into_iter().try_for_each(|it| self.records.add_packet(queue.handle, it))
        });
        self.frame.forward()
    }

    /// A load of a signal, or a wait for it. A program may spin on loads, so only those that show the
    /// work to be done are recorded.
    fn watch(self) -> Returned {
        let open = || self.open(self.arguments()?);
        let blocks = self.function.has(|it| matches!(it, Effect::WaitsForEvent));
        let waiting = blocks.then(|| guarded(open)).flatten();
        let returned = self.frame.forward();
        guarded(|| {
            let value = returned.0.cast_signed();
            let is_done = self.work().reveal(self.word(0), value).unwrap_or(blocks && value <= 0);
            let outcome =
                Outcome { status: if is_done { 0 } else { NOT_READY }, ..Outcome::default() };
            let call = waiting.map(Ok).or_else(|| (is_done && !blocks).then(open)).transpose()?;
            call.map_or(Ok(()), |call| call.close(outcome, Vec::new()))
        });
        returned
    }

    fn watch_many(self) -> Returned {
        let returned = slow_path::record(self.entry, self.frame, None);
        guarded(|| {
            let call =
                Invocation { function: self.function, args: &self.arguments()?.1, outputs: &[] };
            let see =
                |signal| see(self.records, signal, self.records.hsa.library.signal_value(signal));
            call.handles(Object::Event).into_iter().try_for_each(see)
        });
        returned
    }

    fn copy(self) -> Returned {
        let call = guarded(|| {
            let (reader, mut args) = self.arguments()?;
            let call = Invocation { function: self.function, args: &args, outputs: &[] };
            let (after, done) = call.signals().unwrap_or_default();
            let copy = call.transfer().map(|it| {
                let [from, to] = [it.from, it.to]
                    .map(|side| side.base..side.base.saturating_add(it.reach(&side)));
                Copy { from, to }
            });
            let list =
                call.find(|it| if let Effect::Signalled { after, .. } = it { after } else { None });
            let recorded = self.work().open(&after, done, None, copy.unwrap_or_default());
            if let Some(at) = list.filter(|_| recorded != after) {
                args[at] = Value::List(recorded.into_iter().map(Value::Number).collect());
            }
            self.open((reader, args))
        });
        let returned = self.frame.forward();
        call.map(|call| guarded(|| call.leave(self.frame, returned)));
        without_fork(|| self.work().close(0, returned.status() == 0));
        returned
    }

    fn other(self) -> Returned {
        let (hsa, effects) = (self.records.hsa, self.function.spec.effects);
        guarded(|| {
            let args = [Value::Number(self.word(0))];
            match (Invocation { function: self.function, args: &args, outputs: &[] }).destroyed() {
                Some((Object::Event, signal)) => hsa.work.forget(signal),
                Some((Object::Stream, queue)) => hsa.queues.remove(queue),
                _ => hsa.work.catch_up(),
            }
            Ok(())
        });
        let returned = slow_path::record(self.entry, self.frame, None);
        if let ([Effect::Freezes(executable)], 0) = (effects, returned.status()) {
            guarded(|| self.records.add_variables(self.word(*executable)));
        }
        returned
    }

    /// Puts [`run_handler`] in place of the handler, whose data is the argument after it.
    fn attach(self, signal: u64, at: usize) -> Returned {
        let (function, data) = (self.word(at), self.word(at + 1));
        let opened =
            (signal != 0 && function != 0).then(|| guarded(|| self.open(self.arguments()?)));
        let Some(call) = opened.flatten() else { return self.frame.forward() };
        let number = without_fork(|| self.work().attach(signal));
        let records = Records { return_address: 0, ..self.records };
        let handler = Box::into_raw(Box::new(Handler { records, signal, number, function, data }));
        let mut words = *self.frame.words();
        words[at] = (run_handler as *const () as u64).to_le_bytes();
        words[at + 1] = (handler as u64).to_le_bytes();
        // SAFETY: the replacement has a handler's signature, and calls the program's with its own data.
        let returned = unsafe { self.frame.forward_changed(&words) };
        if returned.status() != 0 {
            // SAFETY: the runtime refused the handler, so it is still ours.
            drop(unsafe { Box::from_raw(handler) });
        }
        guarded(|| call.leave(self.frame, returned));
        returned
    }
}

/// Before the program learns a signal's value in some other way than by a load or a wait.
fn see(records: Records, signal: u64, value: i64) -> io::Result<()> {
    match records.hsa.work.reveal(signal, value) {
        Some(true) => records.add(QueueRecord::SeesSignal(signal), None),
        _ => Ok(()),
    }
}

/// A function of the program that the runtime calls when a signal has some value.
struct Handler {
    records: Records,
    signal: u64,
    number: u64,
    function: u64,
    data: u64,
}

impl Drop for Handler {
    fn drop(&mut self) {
        without_fork(|| self.records.hsa.work.detach(self.number));
    }
}

/// Returns whether the handler stays attached.
///
/// # Safety
/// `handler` must be from [`Call::attach`], and not have returned false before.
unsafe extern "C-unwind" fn run_handler(value: i64, handler: *mut Handler) -> bool {
    // SAFETY: the caller's promise.
    let Handler { records, signal, number, function, data } = *unsafe { &*handler };
    if !is_stopped() {
        caller::dispatch(|| _ = guarded(|| see(records, signal, value)), || ());
    }
    // SAFETY: this is the program's handler, with its own data.
    let stays = Work::as_handler(number, || unsafe {
        std::mem::transmute::<u64, extern "C-unwind" fn(i64, u64) -> bool>(function)(value, data)
    });
    if !stays {
        // SAFETY: the runtime does not call the handler again.
        drop(unsafe { Box::from_raw(handler) });
    }
    stays
}
