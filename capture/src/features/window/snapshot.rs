//! Saves the device's memory at the start of a window, as uploads that a replay makes.

use std::collections::BTreeSet;
use std::io;

use hrr_api::{Invocation, Memory, Ranges};
use hrr_format::{Data, Flow, Keep, Moment, Outcome, Platform, Value};
use parking_lot::Mutex;

use crate::log::{self, with_log};
use crate::session::{self, Session};

const PIECE: u64 = 32 << 20;
/// Any address of ordinary memory will do for the host's side of a copy.
const HOST: u64 = 4096;

/// What a snapshot must know, beyond the allocations.
#[derive(Default)]
pub struct Contents {
    /// The devices or contexts that have memory.
    scopes: Mutex<BTreeSet<u64>>,
    /// The parts of reservations that a device can read.
    mapped: Mutex<Ranges<()>>,
}

impl Contents {
    /// After a call that succeeded.
    pub fn follow(&self, session: &Session, call: Invocation) {
        let name = call.function.spec.name;
        if call.allocation().is_some() {
            self.scopes.lock().insert(session.runtime.scope());
        } else if call.may_end_context() {
            self.scopes.lock().retain(|scope| session.runtime.has_scope(*scope));
        } else if name.ends_with("MemSetAccess") {
            let mut mapped = self.mapped.lock();
            if mapped.at(call.number(0)).is_none_or(|it| it.end - call.number(0) < call.number(1)) {
                mapped.insert(call.number(0), call.number(1), ());
            }
        } else if name.ends_with("MemUnmap") {
            let (mut mapped, start, end) =
                (self.mapped.lock(), call.number(0), call.number(0) + call.number(1));
            for old in mapped.remove_all(start, end) {
                (old.start < start).then(|| mapped.insert(old.start, start - old.start, ()));
                (old.end > end).then(|| mapped.insert(end, old.end - end, ()));
            }
        }
    }

    /// False if a device has faulted.
    pub fn await_work(&self, session: &Session) -> bool {
        self.scopes
            .lock()
            .iter()
            .all(|scope| session.runtime.within(*scope, || session.runtime.synchronize()))
    }

    pub fn save(&self, session: &'static Session) -> io::Result<()> {
        let (known, runtime) = (session.known, session.runtime);
        let pick = |amd, nvidia| if runtime.platform == Platform::Amd { amd } else { nvidia };
        let wait = || {
            log::note(session, pick("hipDeviceSynchronize", "cuCtxSynchronize"), &[], Vec::new())
        };
        let has_context = runtime.platform == Platform::Amd || runtime.scope() != 0;
        has_context.then(wait).transpose()?;
        known.watch.settle(session)?;
        log::note(session, "hostBeginsSnapshot", &[], Vec::new())?;
        known.watch.announce(session)?;

        let is_plain =
            |memory| matches!(memory, Memory::Device | Memory::Pooled | Memory::Variable);
        let mut areas: Vec<_> = known
            .memory
            .read()
            .iter()
            .filter(|it| is_plain(it.value))
            .map(|it| (it.start, it.end, None))
            .collect();
        areas.extend(self.mapped.lock().iter().map(|it| (it.start, it.end, None)));
        let variables = known
            .variables()
            .into_iter()
            .filter_map(|(symbol, len)| Some((runtime.address_of(symbol)?, len, symbol)));
        areas.extend(
            variables
                .filter(|(start, ..)| known.memory_at(*start).is_none())
                .map(|(start, len, symbol)| (start, start + len, Some(symbol))),
        );
        let mut buffer = Vec::new();
        for (start, end, symbol) in areas {
            for at in (start..end).step_by(PIECE as usize) {
                let len = PIECE.min(end - at);
                buffer.resize(len as usize, 0);
                if !runtime.download(&mut buffer, at) {
                    session::report_missed(
                        "had memory that could not be saved when the window opened",
                    );
                    break;
                }
                let payload = session.writer.take(len, Keep::Staged, &|offset, into| {
                    into.copy_from_slice(&buffer[offset as usize..][..into.len()]);
                    true
                })?;
                let (name, args) = match symbol {
                    Some(symbol) => ("hipMemcpyToSymbol", &[symbol, HOST, len, at - start, 1][..]),
                    None => (pick("hipMemcpyHtoD", "cuMemcpyHtoD_v2"), &[at, HOST, len][..]),
                };
                let function = session.writer.function(name)?;
                with_log(session, |log| {
                    log.enter(
                        function,
                        &args.iter().copied().map(Value::Number).collect::<Vec<_>>(),
                    )?;
                    log.leave(
                        &Outcome {
                            data: vec![Data::new(Flow::Upload, payload)],
                            ..Outcome::default()
                        },
                        Moment::Entry,
                    )
                })?;
            }
        }
        if known.has_arrays() {
            session::report_missed(
                "had made arrays before the window opened, and what they held is not saved",
            );
        }
        has_context.then(wait).transpose()?;
        log::note(session, "hostEndsSnapshot", &[], Vec::new())
    }
}
