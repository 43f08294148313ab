//! Selects calls by number, function, stream or kernel.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use hrr_api::{Effect, Function, Invocation, Object, Order};
use hrr_format::{Call, Error, Trace};

use crate::describe::{CallFormatter, FormattedCall};
use crate::model::{HandleName, Kernel};

/// A call must match every field that is set.
#[derive(Default)]
pub struct Filter {
    pub calls: Option<RangeInclusive<u64>>,
    /// A part of the function's name, in upper or lower case.
    pub function: Option<String>,
    /// The stream's number, `null` or `per-thread`.
    pub stream: Option<String>,
    /// A part of the kernel's name, in upper or lower case.
    pub kernel: Option<String>,
}

pub(super) fn contains(text: &str, part: &str) -> bool {
    text.to_lowercase().contains(&part.to_lowercase())
}

/// Whether the user means this stream by `wanted`, which may start with the word "stream".
fn is_stream(stream: &HandleName, wanted: &str) -> bool {
    let wanted = wanted.trim_start_matches("stream").trim();
    match *stream {
        HandleName::NullStream => wanted == "null",
        HandleName::PerThreadStream => wanted == "per-thread",
        HandleName::Numbered { number, is_non_blocking, .. } => {
            wanted == number.to_string() || is_non_blocking && wanted == "(non-blocking)"
        }
        HandleName::OfHsa(noun, number) => {
            wanted.trim_start_matches(noun).trim() == number.to_string()
        }
        HandleName::Unknown(_, handle) => wanted == format!("{handle:#x}"),
        HandleName::Null | HandleName::Symbol(_) => false,
    }
}

impl Filter {
    /// Gives `visit` the calls that match.
    pub fn for_each_match<E: From<Error>>(
        &self,
        trace: &Trace,
        mut visit: impl FnMut(FormattedCall) -> Result<(), E>,
    ) -> Result<(), E> {
        let (functions, mut formatter) = (Function::all_of(trace), CallFormatter::new(trace));
        let (mut order, mut fitting) = (Order::new(trace.header.process.platform), HashMap::new());
        let mut fits = |formatter: &CallFormatter, call: &Call| {
            let invocation =
                functions[call.function].map(|function| Invocation::of(function, call));
            let is_on = |wanted: &String| {
                let Some(invocation) = invocation else { return false };
                let mut streams = order.streams_of(call.thread, invocation);
                streams.extend(invocation.handles(Object::Stream));
                let name = |stream| formatter.names().handle(Object::Stream, stream);
                streams.into_iter().any(|stream| is_stream(&name(stream), wanted))
            };
            let is_of = |wanted: &String| {
                let kernels = invocation.into_iter().flat_map(|it| it.handles(Object::Kernel));
                kernels
                    .into_iter()
                    .any(|kernel| contains(&formatter.handle(Object::Kernel, kernel), wanted))
            };
            let name = &trace.functions()[call.function];
            self.stream.as_ref().is_none_or(is_on)
                && self.calls.as_ref().is_none_or(|calls| calls.contains(&call.number))
                && self.function.as_ref().is_none_or(|it| {
                    *fitting.entry(call.function).or_insert_with(|| contains(name, it))
                })
                && self.kernel.as_ref().is_none_or(is_of)
        };
        for call in trace
            .calls()
            .take(self.calls.as_ref().map_or(usize::MAX, |calls| *calls.end() as usize))
        {
            let call = call?;
            match fits(&formatter, &call) {
                true => visit(formatter.format(&call))?,
                false => formatter.skip(&call),
            }
        }
        Ok(())
    }
}

/// The symbols of the trace's kernels that a user may mean by this name.
pub fn kernel_names(trace: &Trace, name: &str) -> Result<BTreeSet<String>, Error> {
    let (functions, mut found) = (Function::all_of(trace), BTreeSet::new());
    for call in trace.calls() {
        let call = call?;
        if let Some(function) = functions[call.function].filter(|_| call.succeeded())
            && let [.., Effect::Names { name: at, .. }] = function.spec.effects
        {
            let symbol = Invocation::of(function, &call).value(*at).bytes();
            found.extend(
                Kernel::named(symbol)
                    .answers_to(name)
                    .then(|| String::from_utf8_lossy(symbol).into()),
            );
        }
    }
    Ok(found)
}
