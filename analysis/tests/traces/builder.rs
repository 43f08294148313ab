//! Writes a trace from a list of calls.
//!
//! ```text
//! calls! {
//!     hipMalloc(A, 256);
//!     'fill: hipMemset(A, 0, 256);
//!     hipFree(A).returns(1);
//! }
//! ```
//!
//! Arguments are in the order of the API table. The argument for an output parameter is the value
//! that the call stores there. A label names a call in expected results.

use std::collections::HashMap;

use hrr_api::{Function, Kind};
use hrr_format::{
    Data, End, Exit, Flow, Moment, NO_THREAD, Outcome, Platform, Process, Trace, Value, Writer,
};
use tempfile::NamedTempFile;

pub const A: u64 = 0x2000_0000_0000;
pub const B: u64 = 0x2000_1000_0000;
pub const C: u64 = 0x2000_2000_0000;
pub const PINNED: u64 = 0x2000_3000_0000;
/// Pageable memory on the program's heap.
pub const HOST: u64 = 0x5555_5555_0000;

pub const NULL_STREAM: u64 = 0;
pub const PER_THREAD: u64 = 2;
pub const S1: u64 = 0x110;
pub const S2: u64 = 0x120;
pub const NON_BLOCKING: u64 = 0x130;
pub const EVENT: u64 = 0x210;
pub const MODULE: u64 = 0x310;
/// The kernel `copy(float *to, const float *from)`.
pub const COPY: u64 = 0x410;
pub const COPY_SYMBOL: &str = "_Z4copyPfPKf";
pub const SYMBOL: u64 = 0x450;
pub const GRAPH: u64 = 0x510;
pub const EXECUTABLE: u64 = 0x520;

/// A grid or a block of one.
pub const ONE: [u64; 3] = [1; 3];
pub const EMPTY: [u64; 0] = [];

macro_rules! calls {
    ($($($label:lifetime:)? $name:ident($($arg:expr),*) $(.$option:ident($($value:expr),*))*;)*) => {
        vec![$(
            $crate::builder::Step::new(
                stringify!($($label)?),
                stringify!($name),
                vec![$($crate::builder::Argument::value($arg)),*],
            )$(.$option($($value),*))*
        ),*]
    };
}

pub trait Argument {
    fn value(self) -> Value;
}

impl Argument for Value {
    fn value(self) -> Value {
        self
    }
}

impl Argument for u64 {
    fn value(self) -> Value {
        Value::Number(self)
    }
}

impl Argument for &str {
    fn value(self) -> Value {
        Value::Bytes(self.into())
    }
}

/// An array, or the fields of a struct.
impl<T: Argument, const LEN: usize> Argument for [T; LEN] {
    fn value(self) -> Value {
        Value::List(self.map(T::value).into())
    }
}

/// A kernel's arguments, of 8 bytes each.
pub fn args<const LEN: usize>(words: [u64; LEN]) -> Value {
    words.map(|word| Value::Bytes(word.to_le_bytes().into())).value()
}

#[derive(Clone)]
pub struct Step {
    label: &'static str,
    function: &'static str,
    args: Vec<Value>,
    thread: u32,
    /// `None` if the call never returns.
    status: Option<i32>,
    data: Option<(Flow, Vec<u8>)>,
    /// What an asynchronous upload's source held when the call returned.
    at_return: Option<Vec<u8>>,
}

impl Step {
    pub fn new(label: &'static str, function: &'static str, args: Vec<Value>) -> Self {
        let label = label.trim_start_matches('\'');
        Self { label, function, args, thread: 1, status: Some(0), data: None, at_return: None }
    }

    /// Threads must make their first calls in the order of their numbers.
    pub fn on_thread(self, thread: u32) -> Self {
        Self { thread, ..self }
    }

    pub fn returns(self, status: i32) -> Self {
        Self { status: Some(status), ..self }
    }

    pub fn never_returns(self) -> Self {
        Self { status: None, ..self }
    }

    pub fn uploads(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { data: Some((Flow::Upload, bytes.into())), ..self }
    }

    pub fn source_held(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { at_return: Some(bytes.into()), ..self }
    }

    pub fn reads_back(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { data: Some((Flow::Readback, bytes.into())), ..self }
    }

    /// The arguments and the outcome, as capture records them.
    fn record(&self, writer: &Writer) -> (Vec<Value>, Option<Outcome>) {
        let params = Function::named(self.function).map_or(&[][..], |it| it.spec.params);
        assert_eq!(params.len(), self.args.len(), "the arguments of {}", self.function);
        let (mut args, mut outputs) = (Vec::new(), Vec::new());
        for (param, value) in params.iter().zip(&self.args) {
            outputs
                .extend((param.kind.is_output() && self.status == Some(0)).then(|| value.clone()));
            args.push(match param.kind {
                Kind::Out(_) => Value::Number(1),
                Kind::Image => Value::Payload(writer.store(value.bytes()).unwrap()),
                _ => value.clone(),
            });
        }
        let sample = self.at_return.as_ref().and_then(|bytes| {
            hrr_format::sample(bytes.len() as u64, |at, into| {
                into.copy_from_slice(&bytes[at as usize..][..into.len()]);
                true
            })
        });
        let data = self.data.iter().map(|(flow, bytes)| Data {
            flow: *flow,
            payload: Some(writer.store(bytes).unwrap()),
            sample,
        });
        let data = data.collect();
        (args, self.status.map(|status| Outcome { status, outputs, data, gap: None }))
    }
}

/// A finished trace. By default its program exited with 0.
pub struct Run {
    pub trace: Trace,
    labels: Vec<&'static str>,
    _file: NamedTempFile,
}

impl Run {
    pub fn new(steps: Vec<Step>) -> Self {
        Self::on(Platform::Amd, steps)
    }

    pub fn on(platform: Platform, steps: Vec<Step>) -> Self {
        Self::ending(platform, steps, Exit::Code(0))
    }

    /// A run that ends in any way.
    pub fn ending(platform: Platform, steps: Vec<Step>, exit: Exit) -> Self {
        let file = NamedTempFile::new().unwrap();
        let process = Process {
            platform,
            command: vec!["./app".into()],
            pid: 1,
            started: 0,
            runtime_path: String::new(),
            settings: Default::default(),
            hrr_version: String::new(),
            origin: None,
        };
        let writer = Writer::begin(file.path(), process).unwrap();
        let mut logs = HashMap::new();
        for step in &steps {
            let open =
                || if step.thread == NO_THREAD { writer.threadless() } else { writer.thread() };
            let (log, (args, outcome)) =
                (logs.entry(step.thread).or_insert_with(open), step.record(&writer));
            log.enter(writer.function(step.function).unwrap(), &args).unwrap();
            if let Some(outcome) = outcome {
                log.leave(&outcome, Moment::Entry).unwrap();
            }
        }
        drop(logs);
        drop(writer);
        let end = End { exit, missed: Vec::new(), timeout: None };
        hrr_format::seal(file.path(), end).unwrap();
        let labels = steps.iter().map(|step| step.label).collect();
        Self { trace: Trace::open(file.path()).unwrap(), labels, _file: file }
    }

    /// Runs `steps` on a device that is ready for work: `A` and `B` are buffers 1 and 2, of 256
    /// zeros each, and `PINNED` is buffer 3. The streams, `EVENT` and `COPY` exist.
    pub fn after_set_up(steps: Vec<Step>) -> Self {
        let set_up = calls! {
            'malloc_a: hipMalloc(A, 256);
            'malloc_b: hipMalloc(B, 256);
            'malloc_pinned: hipHostMalloc(PINNED, 256, 0);
            'create_s1: hipStreamCreate(S1);
            'create_s2: hipStreamCreate(S2);
            'create_non_blocking: hipStreamCreateWithFlags(NON_BLOCKING, 1);
            'create_event: hipEventCreate(EVENT);
            'load: hipModuleLoadData(MODULE, "code");
            'get_copy: hipModuleGetFunction(COPY, MODULE, COPY_SYMBOL);
            'zero_a: hipMemset(A, 0, 256);
            'zero_b: hipMemset(B, 0, 256);
            'ready: hipDeviceSynchronize();
        };
        Self::new([set_up, steps].concat())
    }

    pub fn number(&self, label: &str) -> u64 {
        self.labels.iter().position(|it| *it == label).expect(label) as u64 + 1
    }

    /// A call's label, or its number if it has none.
    pub fn label(&self, number: u64) -> String {
        match self.labels[number as usize - 1] {
            "" => number.to_string(),
            label => label.into(),
        }
    }
}
