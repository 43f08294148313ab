//! Checks the lengths that a recorded call states against the data that it carries. A runtime would
//! trust those lengths, so a damaged trace could make it read past replay's buffers.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use hrr_format::{Call, Payload, Trace, Value};

use crate::call::{Invocation, Part, why_not_replayable};
use crate::code_object::{self, Stored, chip_of};
use crate::spec::{Effect, Field, HostRecordKind, Kind, Object, count_of};
use crate::table::{Api, Function};

/// The size limit for a code object, or for data among the arguments. A replay holds these in
/// memory whole.
const LARGEST_ARGUMENT: u64 = 2 << 30;

/// An AMD code object, and the sizes of its kernels' arguments.
type Module = (Payload, OnceCell<HashMap<String, Vec<usize>>>);

/// Checks calls one at a time. It must be given all of a trace's calls, in order.
pub struct Audit<'a> {
    trace: &'a Trace,
    functions: Vec<Option<Function>>,
    modules: HashMap<u64, Rc<Module>>,
    kernels: HashMap<u64, (Rc<Module>, String)>,
}

fn require(holds: bool, fault: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(fault)
}

impl<'a> Audit<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let (modules, kernels) = Default::default();
        Self { trace, functions: Function::all_of(trace), modules, kernels }
    }

    /// The error says what is wrong with the call.
    pub fn check(&mut self, call: &Call) -> Result<(), &'static str> {
        let Some(function) = self.functions[call.function].filter(|it| !it.is_query()) else {
            return Ok(());
        };
        let invocation = Invocation::of(function, call);
        if why_not_replayable(self.trace, Some(invocation), call).is_some() {
            return Ok(());
        }
        self.fields(function.spec.params, &call.args)?;
        for payload in call.data().iter().filter_map(|data| data.payload.as_ref()) {
            let size = match function.host_record_kind() {
                Some(HostRecordKind::ReadsBack | HostRecordKind::FeedsNode) => {
                    Some(invocation.number(1))
                }
                _ => invocation.transfer().map(|copy| copy.size()),
            };
            require(size == Some(payload.size()), "its size disagrees with its payload")?;
        }
        if call.succeeded()
            && Api::of(self.trace.header.process.platform).behaviour.code_describes_arguments
        {
            self.learn(invocation);
        }
        Ok(())
    }

    fn fields(&self, fields: &[Field], values: &[Value]) -> Result<(), &'static str> {
        require(fields.len() <= values.len(), "it lacks an argument")?;
        for (index, (field, value)) in fields.iter().zip(values).enumerate() {
            let len = match (field.kind, value) {
                (_, Value::None) | (Kind::Number(..), _) => continue,
                (Kind::Data, Value::Payload(payload)) => Some(payload.size()),
                (Kind::Bytes | Kind::Data, _) => Some(value.bytes().len() as u64),
                (Kind::Array(_), _) => Some(value.list().len() as u64),
                (Kind::Filled(_), _) => Some(value.number()),
                (Kind::KernelArgs, _) => {
                    let is_kernel =
                        |field: &Field| matches!(field.kind, Kind::Handle(Object::Kernel));
                    let kernel = fields.iter().position(is_kernel).map(|at| values[at].number());
                    require(
                        self.fits(kernel.unwrap_or(0), value.list()),
                        "its arguments disagree with its kernel",
                    )?;
                    None
                }
                _ => None,
            };
            let count = || count_of(fields, index).map(|at| values[at].number());
            require(
                len.is_none() || len == count(),
                "a count disagrees with the length of its list",
            )?;
            self.value(field.kind, value)?;
        }
        Ok(())
    }

    fn value(&self, kind: Kind, value: &Value) -> Result<(), &'static str> {
        match (kind, value) {
            (Kind::Struct(fields), _) => self.fields(fields, value.list()),
            (Kind::In(&kind) | Kind::InOut(&kind), _) => self.value(kind, value),
            (Kind::Array(&kind) | Kind::Repeated(&kind, _), _) => {
                value.list().iter().try_for_each(|item| self.value(kind, item))
            }
            (Kind::Union(..), _) => {
                Part::of(kind, value).variant().map_or(Ok(()), |it| self.value(it.kind, it.value))
            }
            (_, Value::Payload(payload)) if payload.size() > LARGEST_ARGUMENT => {
                Err("an argument is over 2 GiB")
            }
            (Kind::Image | Kind::WrappedImage, Value::Payload(payload))
                if !self.trace.is_promised(payload) =>
            {
                let size = code_object::size(&Stored::new(self.trace, payload));
                require(
                    size.is_some_and(|size| size <= payload.size()),
                    "its code object is longer than its payload",
                )
            }
            _ => Ok(()),
        }
    }

    /// Whether the arguments have the sizes that the kernel declares. Also true if those are not
    /// known, as on NVIDIA, where only the driver has them.
    fn fits(&self, kernel: u64, args: &[Value]) -> bool {
        let sizes = self.kernels.get(&kernel).and_then(|(module, name)| {
            let chip = self.trace.header.device.as_ref().map_or("", |it| chip_of(&it.architecture));
            let read = || code_object::argument_sizes(&Stored::new(self.trace, &module.0), chip);
            module.1.get_or_init(read).get(name)
        });
        sizes.is_none_or(|sizes| sizes.iter().copied().eq(args.iter().map(|arg| arg.bytes().len())))
    }

    fn learn(&mut self, call: Invocation) {
        if let Some((module, image)) = call.loaded() {
            self.modules.insert(module, Rc::new((image.clone(), OnceCell::new())));
        }
        call.made(|part| _ = part.handle().map(|(_, new)| self.kernels.remove(&new)));
        for effect in call.function.spec.effects {
            let (kernel, known) = match *effect {
                Effect::Names { kernel, module, name } => {
                    let name = String::from_utf8_lossy(call.value(name).bytes()).into();
                    (
                        kernel,
                        self.modules.get(&call.number(module)).map(|module| (module.clone(), name)),
                    )
                }
                Effect::SameKernel(new, known) => {
                    (new, self.kernels.get(&call.number(known)).cloned())
                }
                _ => continue,
            };
            self.kernels.remove(&call.number(kernel));
            self.kernels.extend(known.map(|known| (call.number(kernel), known)));
        }
    }
}
