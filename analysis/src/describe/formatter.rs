//! Calls in words. These are the lines and the fields of `hrr dump`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use hrr_api::layout::{MEMORY_TYPES, word};
use hrr_api::{
    Agent, AgentPool, Api, Field, Function, HostRecord, Invocation, Kind, Object, Part, Returns,
    Side, Style,
};
use hrr_format::{Call, Error, Flow, Trace, Value};
use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::{Launched, Markers, function_name, shortened, site};
use crate::model::{Kernels, Names, Place, demangle};

/// One call in the user's terms: buffers and streams by number, and kernels by name.
#[derive(Serialize)]
pub struct FormattedCall {
    pub call: u64,
    pub thread: u32,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub function: String,
    /// The arguments by name, or `None` if they were not recorded.
    pub args: Option<Map<String, Json>>,
    /// `None` if the call never returned.
    pub status: Option<i32>,
    /// The status by name, or the handle that the call returned.
    pub result: Option<String>,
    pub notes: Vec<String>,
    /// The line of the user's code that made the call, if the trace has backtraces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    /// The ROCTX or NVTX ranges that the call lies in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launched: Option<Launched>,
    #[serde(skip)]
    pub stack: u32,
    /// Whether the function launches a kernel, a graph or a host function.
    #[serde(skip)]
    pub is_launch: bool,
}

/// Puts calls into words. It must be given all calls in order, since names depend on earlier calls.
pub struct CallFormatter<'a> {
    trace: &'a Trace,
    functions: Vec<Option<Function>>,
    names: Names,
    kernels: Kernels,
    markers: Markers,
}

impl<'a> CallFormatter<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let functions = Function::all_of(trace);
        let (names, kernels, markers) = Default::default();
        Self { trace, functions, names, kernels, markers }
    }

    fn invocation<'c>(&self, call: &'c Call) -> Option<Invocation<'c>> {
        self.functions[call.function].map(|function| Invocation::of(function, call))
    }

    /// Runs `work` at the point where both the call's arguments and its outputs have names.
    fn around<T>(&mut self, call: &Call, work: impl FnOnce(&Self) -> T) -> T {
        let succeeded = self.invocation(call).filter(|_| call.succeeded());
        succeeded.inspect(|invocation| self.names.note_created(call.number, *invocation));
        succeeded.inspect(|invocation| self.kernels.follow(*invocation));
        let result = work(self);
        succeeded.map(|record| self.markers.follow(call, record));
        succeeded.inspect(|invocation| self.names.note_destroyed(*invocation));
        result
    }

    /// Takes in a call without formatting it.
    pub fn skip(&mut self, call: &Call) {
        self.around(call, |_| ());
    }

    /// Takes in a call and formats it.
    pub fn format(&mut self, call: &Call) -> FormattedCall {
        self.around(call, |formatter| formatter.describe(call))
    }

    /// Formats the calls with these numbers, reading the trace up to the last of them.
    pub fn format_only(
        trace: &Trace,
        numbers: impl IntoIterator<Item = u64>,
    ) -> Result<BTreeMap<u64, FormattedCall>, Error> {
        let (wanted, mut formatter, mut formatted) =
            (BTreeSet::from_iter(numbers), CallFormatter::new(trace), BTreeMap::new());
        for call in trace.calls().take(wanted.last().map_or(0, |last| *last as usize)) {
            let call = call?;
            match wanted.contains(&call.number) {
                true => _ = formatted.insert(call.number, formatter.format(&call)),
                false => formatter.skip(&call),
            }
        }
        Ok(formatted)
    }

    pub fn handle(&self, object: Object, handle: u64) -> String {
        self.names.handle(object, handle).to_string()
    }

    pub(crate) fn names(&self) -> &Names {
        &self.names
    }

    /// An address as a buffer and an offset.
    fn in_buffer(&self, address: u64) -> Option<String> {
        Some(match self.names.place(address)? {
            Place { allocation, offset: 0, .. } => allocation.to_string(),
            Place { allocation, offset, .. } => format!("{allocation} + {offset}"),
        })
    }

    /// An address that is in no allocation is given in hexadecimal.
    fn address(&self, address: u64) -> Json {
        json!(self.in_buffer(address).unwrap_or_else(|| format!("{address:#x}")))
    }

    /// The place that byte `index` of a copy came from or, if that is in no allocation, went to.
    pub fn source(&self, call: &Call, index: u64) -> Option<Place> {
        let invocation = self.invocation(call)?;
        if let Some(HostRecord::ReadsBack { at, .. }) = invocation.host_record() {
            return self.names.place(at.checked_add(index)?);
        }
        let transfer = invocation.transfer()?;
        let place =
            |side: Side| self.names.place(side.base.checked_add(transfer.offset(&side, index))?);
        place(transfer.from).or_else(|| place(transfer.to))
    }

    fn describe(&self, call: &Call) -> FormattedCall {
        let invocation = self.invocation(call);
        let status = call.outcome.as_ref().map(|outcome| outcome.status);
        let result =
            match invocation.map(|invocation| (invocation.function.spec.returns, invocation)) {
                Some((Returns::Nothing, _)) => None,
                Some((_, call)) if call.function.host_record_kind().is_some() => None,
                Some((Returns::Module, call)) => {
                    call.handles_made().pop().map(|(kind, made)| self.handle(kind, made))
                }
                Some((Returns::SignalValue, _)) => {
                    status.map(|it| if it == 0 { "done" } else { "not done" }.into())
                }
                _ => {
                    let api = invocation.and_then(|it| it.function.api);
                    let api = api.unwrap_or(Api::of(self.trace.header.process.platform));
                    status.map(|status| api.status_name(status))
                }
            };
        let mut notes: Vec<_> = (call.data().iter())
            .map(|data| {
                let verb = if data.flow == Flow::Upload { "uploaded" } else { "read back" };
                data.payload
                    .as_ref()
                    .map_or(format!("not yet {verb}"), |bytes| format!("{verb} {} B", bytes.size()))
            })
            .collect();
        let unended = if self.trace.header.stopped.is_some() {
            "under way when recording stopped"
        } else {
            "never returned"
        };
        notes.extend(status.is_none().then(|| unended.into()));
        notes.extend(
            hrr_api::why_not_replayable(self.trace, invocation, call)
                .map(|why| format!("not replayable: {why}")),
        );
        let mut formatted = FormattedCall {
            call: call.number,
            thread: call.thread,
            start_ns: call.start_ns,
            duration_ns: call.duration_ns,
            function: function_name(&self.trace.functions()[call.function]),
            args: invocation
                .map(|call| self.fields(call.function.spec.params, |index| call.value(index))),
            status,
            result,
            notes,
            site: site::site(self.trace, call.stack),
            range: self.markers.around(call.thread),
            stack: call.stack,
            is_launch: invocation.is_some_and(|it| it.function.is_launch()),
            launched: invocation.and_then(|it| self.launched(it, call.stack)),
        };
        let is_long = formatted.launched.as_ref().is_some_and(|it| it.long_arguments().is_some());
        let headline = formatted.launched.is_some().then(|| formatted.readable(!is_long));
        formatted.launched.iter_mut().zip(headline).for_each(|(it, text)| it.headline = text);
        formatted
    }

    fn launched(&self, call: Invocation, stack: u32) -> Option<Launched> {
        let mut has_arguments = false;
        call.inputs(|it| has_arguments |= matches!(it.kind, Kind::KernelArgs | Kind::PackedArgs));
        let [kernel] = call.handles(Object::Kernel)[..] else { return None };
        let kernel =
            Some(self.kernels.get(kernel)).filter(|it| has_arguments && !it.name.is_empty())?;
        let function = self.trace.stacks().library_function(stack);
        Some(Launched {
            library_function: function.map(|it| shortened(&demangle(it.as_bytes()), 200)),
            ..Launched::new(self.trace, &kernel, call, |word| self.in_buffer(word))
        })
    }

    fn fields<'v>(
        &self,
        fields: &[Field],
        value: impl Fn(usize) -> &'v Value,
    ) -> Map<String, Json> {
        let shown = fields.iter().enumerate().filter(|(_, field)| {
            !matches!(
                field.kind,
                Kind::Reserved(_) | Kind::Number(8, Style::Dropped) | Kind::Number(_, Style::Tag)
            )
        });
        shown
            .map(|(index, field)| (field.name.into(), self.value(field.kind, value(index))))
            .collect()
    }

    fn value(&self, kind: Kind, value: &Value) -> Json {
        let number = value.number();
        match kind {
            _ if *value == Value::None => Json::Null,
            Kind::Number(_, Style::Signed) => json!(number.cast_signed()),
            Kind::Number(_, Style::Hex) | Kind::Callback(_) | Kind::UserData => {
                json!(format!("{number:#x}"))
            }
            Kind::Number(_, Style::Float) => json!(f32::from_bits(number as u32)),
            Kind::Number(_, Style::Enum(names)) => enumerator(names, number),
            Kind::Number(_, Style::Flags(names)) => json!(flags(names, number)),
            Kind::Number(_, Style::Agent) => {
                json!(Agent::of_stored(number).map(|it| it.to_string()))
            }
            Kind::Number(_, Style::AgentPool) => {
                json!(AgentPool::of_stored(number).map(|it| it.to_string()))
            }
            Kind::Number(..) | Kind::WidenedSize => json!(number),
            Kind::MemoryType => enumerator(&MEMORY_TYPES, number),
            Kind::Address if number == 0 => Json::Null,
            Kind::Reserved(_) => Json::Null,
            Kind::Address => self.address(number),
            Kind::Handle(object) | Kind::Token(object) => json!(self.handle(object, number)),
            Kind::MeasuredArray | Kind::IndirectDescriptor => {
                json!(
                    Part::of(kind, value)
                        .handle()
                        .map(|(object, handle)| self.handle(object, handle))
                )
            }
            Kind::TextureReference => {
                json!(self.handle(Object::Reference, Value::nth(value.list(), 0).number()))
            }
            Kind::Union(..) => match Part::of(kind, value).variant() {
                Some(variant) => json!({ variant.name: self.value(variant.kind, variant.value) }),
                None => Json::Null,
            },
            Kind::Data => match value {
                Value::Payload(payload) => json!(format!("{} B", payload.size())),
                _ => self.raw(value.bytes()),
            },
            Kind::Text => json!(String::from_utf8_lossy(value.bytes())),
            Kind::In(&kind) | Kind::Out(&kind) | Kind::InOut(&kind) => self.value(kind, value),
            Kind::Struct(fields) => {
                self.fields(fields, |index| Value::nth(value.list(), index)).into()
            }
            Kind::Array(&kind)
            | Kind::Filled(&kind)
            | Kind::Lent(&kind)
            | Kind::Produced(&kind)
            | Kind::Repeated(&kind, _) => {
                value.list().iter().map(|item| self.value(kind, item)).collect()
            }
            Kind::KernelArgs => value.list().iter().map(|arg| self.raw(arg.bytes())).collect(),
            Kind::Bytes | Kind::PackedArgs | Kind::IpcHandle(_) | Kind::Opaque(_) => {
                self.raw(value.bytes())
            }
            Kind::Image | Kind::WrappedImage | Kind::ImageFile => match value {
                Value::Payload(payload) => json!(format!("code object of {} B", payload.size())),
                _ => json!("a file that could not be read"),
            },
        }
    }

    /// Bytes of no known type, as little-endian words.
    fn raw(&self, bytes: &[u8]) -> Json {
        const MAX_WORDS: usize = 8;
        let show = |bytes| self.address(word(bytes));
        if bytes.len() <= 8 {
            return show(bytes);
        }
        let rest =
            (bytes.len() > MAX_WORDS * 8).then(|| json!(format!("… {} B in all", bytes.len())));
        bytes.chunks(8).take(MAX_WORDS).map(show).chain(rest).collect()
    }
}

fn enumerator(names: &[(u64, &str)], number: u64) -> Json {
    names.iter().find(|(value, _)| *value == number).map_or(json!(number), |(_, name)| json!(name))
}

fn flags(names: &[(u64, &str)], number: u64) -> String {
    let mut set: Vec<_> = names
        .iter()
        .filter(|(bit, _)| number & bit != 0)
        .map(|(_, name)| name.to_string())
        .collect();
    let unnamed = names.iter().fold(number, |rest, (bit, _)| rest & !bit);
    set.extend((unnamed != 0).then(|| format!("{unnamed:#x}")));
    if set.is_empty() { "Default".into() } else { set.join("|") }
}

fn listed(fields: &Map<String, Json>) -> String {
    let fields: Vec<_> =
        fields.iter().map(|(name, value)| format!("{name}: {}", plain(value))).collect();
    fields.join(", ")
}

pub(super) fn plain(value: &Json) -> String {
    match value {
        Json::String(text) => text.clone(),
        Json::Array(items) => {
            format!("[{}]", items.iter().map(plain).collect::<Vec<_>>().join(", "))
        }
        Json::Object(fields) if fields.keys().eq(["x", "y", "z"]) => {
            format!("({}, {}, {})", fields["x"], fields["y"], fields["z"])
        }
        Json::Object(fields) => format!("{{{}}}", listed(fields)),
        other => other.to_string(),
    }
}

impl FormattedCall {
    /// [`Self::text`], cut to a length that suits a report.
    pub fn brief(&self) -> String {
        shortened(&self.text(), 240)
    }

    /// Like [`Self::text`], with a launch's kernel and arguments as a person wants them.
    fn readable(&self, with_arguments: bool) -> String {
        fn restate(fields: &mut Map<String, Json>, kernel: &Launched, arguments: &str) {
            // Packed arguments are shown as the others are.
            fields.shift_remove("extra").map(|_| fields.entry("args").or_insert(Json::Null));
            fields.retain(|name, _| !name.starts_with("hidden"));
            for (name, value) in fields {
                match (&name[..], &mut *value) {
                    ("kernel", _) => *value = json!(kernel.short_name),
                    ("args", _) => *value = json!(arguments),
                    (_, Json::Object(inner)) => restate(inner, kernel, arguments),
                    _ => {}
                }
            }
        }
        let (Some(launched), Some(mut fields)) = (&self.launched, self.args.clone()) else {
            return self.text();
        };
        let arguments =
            if with_arguments { format!("[{}]", launched.arguments_text()) } else { "…".into() };
        restate(&mut fields, launched, &arguments);
        let from = launched
            .library_function
            .iter()
            .map(|it| format!(" from {}", super::function_name(it)));
        format!("{}({}){}", self.function, listed(&fields), String::from_iter(from))
    }

    /// The call as a line of a report.
    pub fn headline(&self) -> String {
        self.launched.as_ref().map_or_else(|| self.text(), |it| it.headline.clone())
    }

    /// The function and its arguments.
    pub fn text(&self) -> String {
        format!("{}({})", self.function, self.args.as_ref().map_or("…".into(), listed))
    }
}

impl Display for FormattedCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let seconds = self.start_ns as f64 / 1e9;
        write!(f, "{:>6} {seconds:>10.6}s t{} {}", self.call, self.thread, self.readable(true))?;
        self.result.iter().try_for_each(|result| write!(f, " = {result}"))?;
        self.notes.iter().try_for_each(|note| write!(f, " [{note}]"))?;
        self.range.iter().try_for_each(|range| write!(f, " [in {range}]"))?;
        self.site.iter().try_for_each(|site| write!(f, " [at {site}]"))
    }
}
