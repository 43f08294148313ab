//! Rewrites a recorded trace with changes, as a trace that is still valid.

use hrr_format::{Call, Flow, Header, Moment, Payload, Trace, Value, Writer, seal};

use super::{Lab, TRACE};

fn find_payloads<'a>(
    values: &'a mut [Value],
    flow: Option<Flow>,
    found: &mut Vec<(Option<Flow>, &'a mut Payload)>,
) {
    for value in values {
        match value {
            Value::Payload(payload) => found.push((flow, payload)),
            // The only payloads inside lists are the host's stores, which count as uploads.
            Value::List(items) => find_payloads(items, Some(Flow::Upload), found),
            _ => {}
        }
    }
}

/// Each payload of a call, with its flow. A code object has no flow.
fn payloads(call: &mut Call) -> impl Iterator<Item = (Option<Flow>, &mut Payload)> {
    let mut found = Vec::new();
    find_payloads(&mut call.args, None, &mut found);
    let data = call.outcome.iter_mut().flat_map(|outcome| &mut outcome.data);
    found.into_iter().chain(data.filter_map(|data| Some((Some(data.flow), data.payload.as_mut()?))))
}

impl Lab {
    /// The first code object in the trace.
    pub fn code_object(&self) -> Vec<u8> {
        let trace = Trace::open(&self.path(TRACE)).unwrap();
        let code = |mut call: Call| {
            let mut stored = payloads(&mut call).filter(|(_, it)| !trace.is_promised(it));
            stored.find(|(flow, _)| flow.is_none()).map(|(_, code)| code.clone())
        };
        trace.read(&trace.calls().map(Result::unwrap).find_map(code).unwrap()).unwrap()
    }

    /// Edits the trace's payloads. `bytes` gets each one with its call's number, and with its flow
    /// unless it is a code object.
    pub fn edit_payloads(&self, bytes: impl FnMut(u64, Option<Flow>, &mut Vec<u8>)) {
        self.rewrite(|_| (), |_, _| (), bytes);
    }

    /// Edits the trace's calls. `call` gets each one with its function's name.
    pub fn edit_calls(&self, call: impl FnMut(&mut String, &mut Call)) {
        self.rewrite(|_| (), call, |_, _, _| ());
    }

    pub fn edit_header(&self, header: impl FnOnce(&mut Header)) {
        self.rewrite(header, |_, _| (), |_, _, _| ());
    }

    /// Writes the edited trace over the original. All its calls end up on one thread.
    fn rewrite(
        &self,
        edit_header: impl FnOnce(&mut Header),
        mut edit_call: impl FnMut(&mut String, &mut Call),
        mut edit_bytes: impl FnMut(u64, Option<Flow>, &mut Vec<u8>),
    ) {
        let (mut trace, path) = (Trace::open(&self.path(TRACE)).unwrap(), self.path("edited.hrr"));
        edit_header(&mut trace.header);
        std::fs::write(&path, []).unwrap();
        let writer = Writer::begin(&path, trace.header.process.clone()).unwrap();
        writer.note_device(trace.header.device.clone().unwrap()).unwrap();
        let mut log = writer.thread();
        for mut call in trace.calls().map(Result::unwrap) {
            let (number, mut name) = (call.number, trace.functions()[call.function].clone());
            for (flow, payload) in payloads(&mut call) {
                if trace.is_promised(payload) {
                    *payload = writer.promise(payload.size()).unwrap().payload();
                    continue;
                }
                let mut bytes = trace.read(payload).unwrap();
                edit_bytes(number, flow, &mut bytes);
                *payload = writer.store(&bytes).unwrap();
            }
            edit_call(&mut name, &mut call);
            log.enter(writer.function(&name).unwrap(), &call.args).unwrap();
            call.outcome.inspect(|outcome| log.leave(outcome, Moment::Entry).unwrap());
        }
        drop(log);
        drop(writer);
        // A child that another test has just forked may hold the file's lock until its `exec`.
        while let Err(error) = seal(&path, trace.header.end.clone().unwrap()) {
            assert_eq!(error.kind(), std::io::ErrorKind::WouldBlock);
        }
        std::fs::rename(path, self.path(TRACE)).unwrap();
    }
}
