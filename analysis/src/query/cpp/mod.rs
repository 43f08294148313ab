//! `hrr export --format cpp`: writes a program that makes a trace's calls, and needs neither hrr
//! nor a GPU header.

mod arguments;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use hrr_api::{
    Abi, Api, Epoch, Function, HostRecord, Invocation, Kind, Location, Memory, Object, Observed,
    OwnCall, Piece, Ranges, Returns, Side, Transfer,
};
use hrr_format::{Call, Error, Flow, Trace, Value};

use crate::describe::CallFormatter;
use crate::model::{Model, host_stores};

/// A compiler takes minutes, and gigabytes of memory, for more data than this.
const MAX_BYTES: u64 = 256 << 20;
const CALLS_IN_FUNCTION: u64 = 100;

/// Why a trace could not be written as C++.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("{0}")]
    Unsupported(&'static str),
    /// The number of the call that cannot be written, and the reason.
    #[error("call {0} cannot be written as C++: {1}")]
    UnsupportedCall(u64, &'static str),
    #[error(transparent)]
    Trace(#[from] Error),
    #[error(transparent)]
    Output(#[from] io::Error),
}

/// A comparison that must wait until the host has waited for its copy.
struct PendingComparison {
    epoch: Epoch,
    range: std::ops::Range<u64>,
    statement: String,
}

/// The program that is being written.
struct Export<'a> {
    trace: &'a Trace,
    api: &'static Api,
    abi: Abi,
    /// Constants are written here as they come, and the rest of the program at the end.
    out: &'a mut dyn Write,
    constants: HashMap<blake3::Hash, String>,
    bytes: u64,
    prototypes: BTreeMap<String, String>,
    variables: Vec<String>,
    /// How many variables there are with each prefix.
    counts: HashMap<String, u64>,
    body: String,
    handles: HashMap<(Object, u64), String>,
    /// The variable that points to each range of recorded addresses.
    allocations: Ranges<String>,
    /// The variables that stand for the current call's pageable host memory, by recorded address.
    host_buffers: Vec<(u64, String)>,
    pending: Vec<PendingComparison>,
}

/// Makes a text safe for a `//` comment: nothing in it can end the comment, or join the next line
/// to it.
fn comment(text: &str) -> String {
    text.chars()
        .map(|it| if it == ' ' || it.is_ascii_graphic() && !"\\?".contains(it) { it } else { '_' })
        .collect()
}

/// The initialiser of a `Box` (see `prelude.h`) for one side of a copy.
fn box_of(copy: &Transfer, side: &Side) -> String {
    let [width, rows, slices] = copy.extent();
    let [first, row, slice] =
        [0, width, width.saturating_mul(rows)].map(|index| copy.offset(side, index));
    format!(
        "{{{first}, {width}, {rows}, {slices}, {}, {}}}",
        row.saturating_sub(first),
        slice.saturating_sub(first)
    )
}

pub fn write_cpp(trace: &Trace, out: &mut dyn Write) -> Result<(), ExportError> {
    let version = trace.header.device.as_ref().map_or("", |device| &device.runtime_version);
    if Api::all_of(trace).iter().any(|api| api.behaviour.orders_by_signals) {
        return Err(ExportError::Unsupported(
            "it has HSA's calls, and only those of HIP and CUDA are written",
        ));
    }
    let api = Api::of_trace(trace);
    let (abi, library, runtime) = (api.abi_of_version(version), api.words.link_flag, api.words.api);
    writeln!(
        out,
        "// The GPU calls of `{}`, as hrr recorded them.",
        comment(&trace.header.process.command.join(" "))
    )?;
    writeln!(
        out,
        "// Build it with `c++ FILE {library}`. Its structs are laid out for {runtime} {}.",
        comment(version)
    )?;
    writeln!(
        out,
        "// It prints each call that fails or reads back other bytes than were recorded, and then exits with 1."
    )?;
    writeln!(out, "{}", include_str!("prelude.h"))?;
    let mut export = Export::new(trace, abi, out);
    let (mut model, mut formatter, mut written) =
        (Model::new(trace, Observed::new())?, CallFormatter::new(trace), 0);
    let mut unstored = hrr_api::UnstoredCode::default();
    for call in trace.calls() {
        let (call, mut epoch) = (call?, Epoch::default());
        let formatted = formatter.format(&call);
        let invocation = model.invocation(&call);
        model.follow(&call, &mut |_, execution| epoch = execution.epoch)?;
        if model.is_incidental(&call)
            || invocation
                .is_some_and(|it| it.function.is_annotation() || unstored.covers(trace, it))
        {
            continue;
        }
        if written % CALLS_IN_FUNCTION == 0 {
            export.body += &format!(
                "{}\nstatic void part{}() {{",
                if written > 0 { "}\n" } else { "" },
                written / CALLS_IN_FUNCTION
            );
        }
        written += 1;
        export.body += &format!("\n  // call {}: {}\n", call.number, comment(&formatted.brief()));
        let invocation =
            invocation.filter(|it| hrr_api::why_not_replayable(trace, Some(*it), &call).is_none());
        let done = invocation
            .ok_or(ExportError::Unsupported("it cannot be replayed"))
            .and_then(|it| export.call(&model, &call, it, epoch));
        done.map_err(|it| {
            if let ExportError::Unsupported(why) = it {
                ExportError::UnsupportedCall(call.number, why)
            } else {
                it
            }
        })?;
        let due: Vec<_> =
            export.pending.extract_if(.., |it| model.order.is_finished(it.epoch)).collect();
        due.into_iter().for_each(|it| export.statement(it.statement));
    }
    Ok(export.finish(written)?)
}

impl<'a> Export<'a> {
    fn new(trace: &'a Trace, abi: Abi, out: &'a mut dyn Write) -> Self {
        Self {
            trace,
            api: Api::of_trace(trace),
            abi,
            out,
            constants: HashMap::new(),
            bytes: 0,
            prototypes: BTreeMap::new(),
            variables: Vec::new(),
            counts: HashMap::new(),
            body: String::new(),
            handles: HashMap::new(),
            allocations: Ranges::new(),
            host_buffers: Vec::new(),
            pending: Vec::new(),
        }
    }

    fn statement(&mut self, text: String) {
        self.body += &format!("  {text}\n");
    }

    fn variable(&mut self, noun: &str) -> String {
        let name = format!(
            "{noun}{}",
            self.counts.entry(noun.into()).and_modify(|it| *it += 1).or_insert(1)
        );
        self.variables.push(name.clone());
        name
    }

    fn bind(&mut self, object: Object, handle: u64) -> String {
        let name = self.variable(&format!("{object:?}").to_lowercase());
        self.handles.insert((object, handle), name.clone());
        name
    }

    fn read(&self, value: &Value) -> Result<Vec<u8>, ExportError> {
        match value {
            Value::Payload(payload) if payload.size() > MAX_BYTES => {
                Err(ExportError::Unsupported("it has over 256 MiB of data"))
            }
            Value::Payload(payload) if self.trace.is_promised(payload) => Err(
                ExportError::Unsupported("the trace lacks its code object, which --all-code keeps"),
            ),
            Value::Payload(payload) => Ok(self.trace.read(payload)?),
            other => Ok(other.bytes().into()),
        }
    }

    fn constant(&mut self, bytes: &[u8]) -> Result<String, ExportError> {
        let hash = blake3::hash(bytes);
        if !self.constants.contains_key(&hash) {
            self.bytes += bytes.len() as u64;
            if self.bytes > MAX_BYTES {
                return Err(ExportError::Unsupported(
                    "the data of the calls so far exceeds 256 MiB",
                ));
            }
            let name = format!("data{}", self.constants.len() + 1);
            writeln!(
                self.out,
                "alignas(16) static const char {name}[] =\n    {};",
                arguments::literal(bytes, "\"\n    \"")
            )?;
            self.constants.insert(hash, name);
        }
        Ok(self.constants[&hash].clone())
    }

    /// Adds a function's prototype, and returns its name.
    fn declare(&mut self, function: Function) -> String {
        let name = format!("{}{}", function.spec.name, function.suffix);
        let params = function
            .spec
            .params
            .iter()
            .map(|it| format!("{} /* {} */", self.type_of(it.kind), it.name));
        let mut params: Vec<_> = params.collect();
        // The table leaves out the parameters that no runtime reads.
        params.extend((function.unlisted_params() > 0).then(|| "...".into()));
        let returns = if function.spec.returns == Returns::Module { "char *" } else { "int " };
        self.prototypes.insert(name.clone(), format!("{returns}{name}({});", params.join(", ")));
        name
    }

    fn declare_helper(&mut self, call: OwnCall) -> String {
        self.declare(self.api.own_function(call).expect("every API has the export's helper calls"))
    }

    /// Writes a call that the recorded program did not make.
    fn helper_call(&mut self, call: OwnCall, args: &str) {
        let name = self.declare_helper(call);
        self.statement(format!("check(0, 0, {name}({args}));"));
    }

    fn call(
        &mut self,
        model: &Model,
        call: &Call,
        invocation: Invocation,
        epoch: Epoch,
    ) -> Result<(), ExportError> {
        let function = invocation.function;
        if function.is_exchange() && (model.was_captured || invocation.transfer().is_none()) {
            return Err(ExportError::Unsupported("it is part of a collective inside a graph"));
        } else if let Some(record) = invocation.host_record() {
            return self.host_record(call, record);
        }
        // The exported program holds its code objects itself, and loads none from a file.
        let from_memory = function.loading_from_memory().and_then(|it| self.api.own_name(it));
        let stem = from_memory.unwrap_or(function.replayed_as(self.api));
        let name = self
            .declare(Function::named(&format!("{stem}{}", function.suffix)).unwrap_or(function));
        self.host_buffers.clear();
        let is_direct = !model.was_captured;
        for copy in invocation.transfers() {
            self.host_sides(
                model,
                call,
                (copy, is_direct && invocation.transfer().is_some()),
                epoch,
            )?;
        }
        let new = invocation.allocation().filter(|_| call.succeeded());
        let located =
            model.memory.buffers.get(&call.number).filter(|_| invocation.declared().is_none());
        let (mut args, mut after) = (Vec::new(), Vec::new());
        for (at, param) in function.spec.params.iter().enumerate() {
            let made = invocation.value(at).number();
            args.push(match param.kind {
                Kind::Out(&Kind::Handle(object)) if made != 0 && !object.is_constant(made) => {
                    format!("&{}", self.bind(object, made))
                }
                Kind::Out(Kind::Address) if made != 0 => {
                    let (name, rest) = (
                        self.variable("buffer"),
                        model.memory.buffer_at(model.memory.resolve(made)),
                    );
                    let len = located
                        .or(rest)
                        .map_or(1, |it| it.range().end.saturating_sub(model.memory.resolve(made)));
                    self.allocations.insert(made, len.max(1), name.clone());
                    format!("&{name}")
                }
                kind @ (Kind::Out(Kind::Struct(_)) | Kind::Address) if new.is_some() && at == 0 => {
                    let (new, name) = (new.expect("it was asked"), self.variable("buffer"));
                    self.allocations.insert(new.address, new.len, name.clone());
                    // Either the call stores a struct that starts with the address, or it pins
                    // memory that the exported program provides.
                    self.statement(format!(
                        "{name} = Block({}).bytes;",
                        if kind.is_output() { 32 } else { new.len }
                    ));
                    after.extend(
                        kind.is_output().then(|| format!("std::memcpy(&{name}, {name}, 8);")),
                    );
                    name
                }
                _ => self.argument(invocation.input(at))?,
            });
        }
        let (args, status) =
            (args.join(", "), call.outcome.as_ref().map_or(0, |outcome| outcome.status));
        let statement = match function.spec.returns {
            Returns::Status => format!("check({}, {status}, {name}({args}));", call.number),
            Returns::Nothing | Returns::SignalValue => {
                format!("{name}({args}{});", ", nullptr".repeat(function.unlisted_params()))
            }
            Returns::Module => format!(
                "{} = {name}({args});",
                self.bind(Object::Module, Value::nth(call.outputs(), 0).number())
            ),
        };
        [statement].into_iter().chain(after).for_each(|it| self.statement(it));
        // As in a replay, new memory is zero.
        if let Some(new) = new.filter(|it| {
            matches!(it.memory, Memory::Device | Memory::Managed)
                && !model.is_capturing()
                && invocation.named("name").is_none()
        }) {
            self.helper_call(
                OwnCall::Fill,
                &format!("{}, 0, {}", self.pointer(new.address).unwrap_or_default(), new.len),
            );
            self.helper_call(OwnCall::SynchronizeStream, "nullptr");
        }
        Ok(())
    }

    /// Writes the statements that fill an upload's source, and queues the comparison of a readback.
    fn host_sides(
        &mut self,
        model: &Model,
        call: &Call,
        (copy, is_direct): (Transfer, bool),
        epoch: Epoch,
    ) -> Result<(), ExportError> {
        for (flow, side) in [(Flow::Upload, copy.from), (Flow::Readback, copy.to)] {
            let location = side.locate(model.memory.memory_at(side.base));
            if location == Location::Pageable && !is_direct {
                return Err(ExportError::Unsupported(
                    "a graph or a batched copy uses pageable memory",
                ));
            } else if location == Location::Pageable
                && self.host_buffers.iter().all(|(at, _)| *at != side.base)
            {
                let name = self.variable("host");
                self.statement(format!(
                    "{name} = Block({}).bytes;",
                    copy.reach(&copy.from).max(copy.reach(&copy.to)).min(1 << 38)
                ));
                self.host_buffers.push((side.base, name));
            }
            let payload = call
                .data()
                .iter()
                .find(|data| data.flow == flow)
                .and_then(|data| data.payload.clone());
            let Some(payload) =
                payload.filter(|it| self.trace.has_bytes(it) && it.size() == copy.size())
            else {
                continue;
            };
            let base =
                self.argument(hrr_api::Part::of(Kind::Address, &Value::Number(side.base)))?;
            let (bytes, area) =
                (self.bytes(&self.read(&Value::Payload(payload))?, true)?, box_of(&copy, &side));
            let range = side.base..side.base.saturating_add(copy.reach(&side));
            if flow == Flow::Upload {
                self.statement(format!("scatter({base}, {area}, {bytes});"));
            } else {
                // What a later copy overwrites cannot be compared.
                self.pending
                    .retain(|it| it.range.end <= range.start || range.end <= it.range.start);
                self.pending.push(PendingComparison {
                    epoch,
                    range,
                    statement: format!("expect({}, {base}, {area}, {bytes});", call.number),
                });
            }
        }
        Ok(())
    }

    /// Writes the stores that the host made, and compares the memory that it read.
    fn host_record(&mut self, call: &Call, record: HostRecord) -> Result<(), ExportError> {
        let unknown =
            || ExportError::Unsupported("it uses tracked host memory that is in no allocation");
        let stores = host_stores(record);
        if matches!(record, HostRecord::RanCallback { .. }) && !stores.is_empty() {
            return Err(ExportError::Unsupported("a callback of the program stores to memory"));
        }
        for Piece { at, size, bytes } in stores {
            let to = self.pointer(at).ok_or_else(unknown)?;
            let statement = match self.read(bytes)? {
                bytes if bytes.is_empty() => format!("std::memset({to}, 0, {size});"),
                bytes => {
                    format!("std::memcpy({to}, {}, {});", self.bytes(&bytes, true)?, bytes.len())
                }
            };
            self.statement(statement);
        }
        if let HostRecord::ReadsBack { at, .. } = record
            && let Some(payload) = call
                .data()
                .iter()
                .find_map(|it| it.payload.clone())
                .filter(|it| self.trace.has_bytes(it) && it.size() > 0)
        {
            let (from, size) = (self.pointer(at).ok_or_else(unknown)?, payload.size());
            let bytes = self.bytes(&self.read(&Value::Payload(payload))?, true)?;
            self.helper_call(OwnCall::SynchronizeDevice, "");
            self.statement(format!(
                "expect({}, {from}, {{0, {size}, 1, 1, 0, 0}}, {bytes});",
                call.number
            ));
        }
        Ok(())
    }

    fn finish(mut self, calls: u64) -> io::Result<()> {
        self.body += if calls > 0 { "}\n" } else { "" };
        self.body += "\nint main() {\n  std::setvbuf(stdout, nullptr, _IOLBF, 0);\n";
        (0..calls.div_ceil(CALLS_IN_FUNCTION))
            .for_each(|part| self.statement(format!("part{part}();")));
        // The program may have ended its context, so only a fault counts here.
        let wait = self.declare_helper(OwnCall::SynchronizeDevice);
        self.statement(format!("const int last = {wait}();"));
        self.statement("check(0, 0, last >= 700 && last != 709 ? last : 0);".into());
        std::mem::take(&mut self.pending).into_iter().for_each(|it| self.statement(it.statement));
        self.statement("std::puts(failures ? \"FAILED\" : \"all calls succeeded, and read back what was recorded\");".into());
        self.statement("std::_Exit(failures != 0);".into());
        writeln!(self.out, "\nextern \"C\" {{")?;
        self.prototypes.values().try_for_each(|prototype| writeln!(self.out, "{prototype}"))?;
        writeln!(self.out, "}}\n")?;
        self.variables
            .chunks(6)
            .try_for_each(|names| writeln!(self.out, "static char *{};", names.join(", *")))?;
        writeln!(self.out, "{}}}", self.body)
    }
}
