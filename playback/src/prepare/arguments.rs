//! Rebuilds a call's arguments in this process, as their kinds say. This is the slow path.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use hrr_api::layout::{BOUND_TEXTURE, Frame, TEXTURE_REFERENCE};
use hrr_api::{Abi, Field, Kind, Object, Part, Returns, Style};
use hrr_format::Value;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::runtime::{EntryPoint, wrapper_of};
use crate::state::{Callbacks, Skip, State, Step, data_bytes, left_out};
use crate::sys::{HostSlice, Pages};

/// The longest list that replay lets a runtime fill. Real lists are far shorter.
const MOST_ITEMS: u64 = 1 << 20;

/// What a call's pointers lead to.
#[derive(Default)]
pub struct Storage {
    blocks: Vec<Vec<u8>>,
    files: Vec<File>,
    /// The runtime keeps pointers into a code object and its names.
    pub must_outlive_call: bool,
}

impl Storage {
    /// Returns the bytes' address, which `malloc` aligns for any type.
    fn keep(&mut self, mut bytes: Vec<u8>) -> u64 {
        bytes.resize(bytes.len() + 16, 0); // ends a string, and makes an empty block a real one
        let address = bytes.as_mut_ptr() as u64;
        self.blocks.push(bytes);
        address
    }

    fn keep_words(&mut self, words: &[u64]) -> u64 {
        self.keep(words.iter().flat_map(|word| word.to_le_bytes()).collect())
    }
}

/// What stands in for things of the program in one call, beyond what the [`State`] knows.
pub struct StandIns<'a> {
    /// The replay's handle for the one from another process that the call imports.
    pub ticket: Option<Vec<u8>>,
    /// Pairs of a recorded address of pageable memory, and the replay's memory for it.
    pub memory: &'a [(u64, HostSlice)],
    /// Zeros, for an address or handle that stands for nothing. The player lets only calls that
    /// failed, and fields that are not used, get this far with one.
    pub nowhere: &'a Pages,
}

/// The arguments of one call, laid out for its entry point, with all that they point to.
pub struct Arguments<'a> {
    entry_point: EntryPoint,
    recorded: &'a [Value],
    abi: Abi,
    frame: Frame,
    pub storage: Storage,
}

impl<'a> Arguments<'a> {
    pub fn build(state: &mut State, step: &Step<'a>, stand_ins: StandIns) -> Result<Self, Skip> {
        let (entry_point, recorded) = (step.entry_point, step.invocation.args);
        let (params, abi) = (entry_point.function().spec.params, state.runtime.abi);
        let mut builder =
            Builder { state, abi, stand_ins, storage: Storage::default(), image_size: 0 };
        let mut frame = Frame::default();
        builder.fields(params, abi.in_frame(params), recorded, frame.as_flattened_mut())?;
        Ok(Self { entry_point, recorded, abi, frame, storage: builder.storage })
    }

    /// Makes the call.
    pub fn call(&self) -> Returned<'_> {
        // SAFETY: the frame was laid out from the entry point's own parameters. Each host pointer in
        // it leads to `storage`, to a live allocation of the replay, or to a stand-in.
        Returned { value: unsafe { self.entry_point.call(&self.frame) }, arguments: self }
    }
}

/// A call that has been made.
pub struct Returned<'a> {
    value: u64,
    arguments: &'a Arguments<'a>,
}

impl Returned<'_> {
    /// A function that returns no status has succeeded.
    pub fn status(&self) -> i32 {
        let returns = self.arguments.entry_point.function().spec.returns;
        if returns == Returns::Status { self.value as i32 } else { 0 }
    }

    /// What the call stored and returned, in the form that a trace has. It is empty if the call failed.
    pub fn outputs(&self) -> Vec<Value> {
        if self.status() != 0 {
            return Vec::new();
        }
        let Arguments { entry_point, recorded, abi, frame, .. } = self.arguments;
        let spec = entry_point.function().spec;
        // SAFETY: the outputs lie in `storage`, or in a list that the successful call pointed to.
        let read =
            |address, len: usize| unsafe { HostSlice::from_raw(address, len as u64) }.to_vec();
        let mut outputs = abi.outputs(spec.params, recorded, frame, read);
        outputs.extend((spec.returns == Returns::Module).then_some(Value::Number(self.value)));
        outputs
    }
}

struct Builder<'a> {
    state: &'a mut State,
    abi: Abi,
    stand_ins: StandIns<'a>,
    storage: Storage,
    /// The length of the code object that was last laid out.
    image_size: u64,
}

impl Builder<'_> {
    fn fields(
        &mut self,
        fields: &[Field],
        places: impl Iterator<Item = Range<usize>>,
        values: &[Value],
        into: &mut [u8],
    ) -> Result<(), Skip> {
        let mut callback = 0;
        for (index, (field, place)) in fields.iter().zip(places).enumerate() {
            let mut value = values.get(index).ok_or(Skip::Corrupt("it lacks an argument"))?;
            let stand_in;
            match field.kind {
                Kind::Callback(_) => callback = value.number(),
                Kind::UserData => {
                    stand_in =
                        Value::Number(self.state.callbacks.user_data(callback, value.number()));
                    value = &stand_in;
                }
                _ => {}
            }
            self.value(field.kind, value, &mut into[place])?;
        }
        Ok(())
    }

    fn value(&mut self, kind: Kind, value: &Value, into: &mut [u8]) -> Result<(), Skip> {
        match kind {
            Kind::Struct(fields) => {
                self.fields(fields, self.abi.in_struct(fields), value.list(), into)?
            }
            Kind::Union(..) => {
                if let Some(Part { kind, value, .. }) = Part::of(kind, value).variant() {
                    self.value(kind, value, &mut into[..self.abi.measure(kind).0])?;
                }
            }
            Kind::Repeated(&kind, _) => {
                for (value, into) in
                    value.list().iter().zip(into.chunks_mut(self.abi.measure(kind).0))
                {
                    self.value(kind, value, into)?;
                }
            }
            Kind::Reserved(_) => {}
            Kind::Opaque(_) => {
                let actual = self.state.handles.opaque(value.bytes()).unwrap_or_default();
                into.iter_mut().zip(actual).for_each(|(to, from)| *to = *from)
            }
            Kind::IpcHandle(_) => {
                let ticket = self.stand_ins.ticket.as_deref().unwrap_or(value.bytes());
                into.iter_mut().zip(ticket).for_each(|(to, from)| *to = *from)
            }
            _ => into.copy_from_slice(&self.word(kind, value)?.to_le_bytes()[..into.len()]),
        }
        Ok(())
    }

    fn items(&mut self, kind: Kind, values: &[Value]) -> Result<u64, Skip> {
        let size = self.abi.measure(kind).0;
        let mut bytes = vec![0; size * values.len()];
        for (value, into) in values.iter().zip(bytes.chunks_mut(size)) {
            self.value(kind, value, into)?;
        }
        Ok(self.storage.keep(bytes))
    }

    fn kernel_bytes(&mut self, value: &Value) -> u64 {
        let mut bytes = value.bytes().to_vec();
        self.state.addresses.translate(&mut bytes);
        self.storage.keep(bytes)
    }

    fn nowhere(&self) -> u64 {
        self.stand_ins.nowhere.slice().start()
    }

    fn handle(&self, object: Object, recorded: u64) -> u64 {
        // The low half of an address could name one of this process's files.
        let nothing = if object == Object::Descriptor { u32::MAX.into() } else { self.nowhere() };
        self.state.handles.get(object, recorded).unwrap_or(nothing)
    }

    /// An address of the replay's own, for one by which the program names a kernel or variable.
    fn token(&mut self, object: Object, recorded: u64) -> u64 {
        self.storage.must_outlive_call = true;
        // Several modules may register one address, and the runtime must see that it is the same.
        let known = self
            .state
            .handles
            .get(object, recorded)
            .filter(|it| self.state.handles.tokens.contains(it));
        let token = known.unwrap_or_else(|| self.storage.keep(vec![0; TEXTURE_REFERENCE]));
        self.state.handles.tokens.insert(token);
        self.state.handles.insert(object, recorded, token);
        token
    }

    /// The replay's own texture reference, with the fields that the program had set in the recorded one.
    fn texture_reference(&mut self, value: &Value) -> Result<u64, Skip> {
        let (recorded, fields) = match value.list() {
            [Value::Number(address @ 1..), Value::Bytes(fields)]
                if fields.len() == TEXTURE_REFERENCE =>
            {
                (*address, fields)
            }
            _ => return Err(Skip::Corrupt("a texture reference is malformed")),
        };
        let known = self.state.handles.get(Object::Reference, recorded);
        let actual = known.unwrap_or_else(|| self.token(Object::Reference, recorded));
        // SAFETY: the handle is a token of ours or the runtime's own texture reference.
        let reference = unsafe { HostSlice::from_raw(actual, TEXTURE_REFERENCE as u64) };
        reference.write(0, &fields[..BOUND_TEXTURE.start]);
        reference.write(BOUND_TEXTURE.end as u64, &fields[BOUND_TEXTURE.end..]);
        Ok(actual)
    }

    fn word(&mut self, kind: Kind, value: &Value) -> Result<u64, Skip> {
        let number = value.number();
        Ok(match kind {
            _ if *value == Value::None => 0,
            Kind::Out(&kind) => self.storage.keep(vec![0; self.abi.measure(kind).0]),
            Kind::Lent(_) => self.storage.keep_words(&[0]),
            Kind::Filled(_) if number > MOST_ITEMS => {
                return Err(Skip::Corrupt("a list is too long"));
            }
            Kind::Filled(&kind) => {
                self.storage.keep(vec![0; self.abi.measure(kind).0 * number as usize])
            }
            Kind::Number(_, Style::Dropped)
            | Kind::Struct(_)
            | Kind::Union(..)
            | Kind::Repeated(..)
            | Kind::Reserved(_)
            | Kind::Produced(_)
            | Kind::Opaque(_)
            | Kind::IpcHandle(_) => 0,
            Kind::Number(_, Style::InvertedInRocm5) => self.abi.inverted(number),
            Kind::Number(_, style @ (Style::Agent | Style::AgentPool)) => {
                self.state.runtime.hsa.map_or(0, |it| it.topology.handle(style, number))
            }
            Kind::Number(_, Style::ImageSize) => self.image_size,
            Kind::Number(..) | Kind::WidenedSize => number,
            Kind::MemoryType => self.abi.memory_type(number),
            Kind::Address if number == 0 => 0,
            Kind::Address => {
                let stand_in =
                    self.stand_ins.memory.iter().find(|(recorded, _)| *recorded == number);
                stand_in
                    .map(|(_, slice)| slice.start())
                    .or(self.state.addresses.actual(number))
                    .or(self.state.addresses.graph_slice(number).map(HostSlice::start))
                    .unwrap_or(self.nowhere())
            }
            Kind::Handle(object) => self.handle(object, number),
            Kind::MeasuredArray => self.handle(Object::Array, Value::nth(value.list(), 0).number()),
            Kind::IndirectDescriptor if self.abi.passes_descriptor_by_pointer() => {
                self.storage.keep_words(&[self.handle(Object::Descriptor, number)])
            }
            Kind::IndirectDescriptor => self.handle(Object::Descriptor, number),
            Kind::Token(object) => self.token(object, number),
            Kind::TextureReference => self.texture_reference(value)?,
            Kind::Callback(_) if number == 0 => 0,
            Kind::Callback(signature) => Callbacks::stand_in(signature),
            Kind::UserData => number,
            Kind::Data => self.storage.keep(data_bytes(self.state.trace, value)?),
            Kind::Text => self.storage.keep(value.bytes().to_vec()),
            Kind::In(&kind) | Kind::InOut(&kind) => {
                self.items(kind, std::slice::from_ref(value))?
            }
            Kind::Array(&kind) => self.items(kind, value.list())?,
            Kind::Bytes => self.kernel_bytes(value),
            Kind::KernelArgs => {
                let pointers: Vec<_> =
                    value.list().iter().map(|arg| self.kernel_bytes(arg)).collect();
                self.storage.keep_words(&pointers)
            }
            Kind::PackedArgs => {
                let buffer = self.kernel_bytes(value);
                let size = self.storage.keep_words(&[value.bytes().len() as u64]);
                self.storage.keep_words(&[1, buffer, 2, size, self.abi.end_of_extra()])
            }
            Kind::Image | Kind::WrappedImage | Kind::ImageFile => self.image(kind, value)?,
        })
    }

    fn image(&mut self, kind: Kind, value: &Value) -> Result<u64, Skip> {
        // CUDA's driver copies the image unless an option tells it not to.
        self.storage.must_outlive_call = self.state.runtime.api.behaviour.keeps_pointer_to_image
            || matches!(kind, Kind::ImageFile);
        let Value::Payload(payload) = value else {
            return Ok(self.storage.keep(b"/proc/self/no-such-code-object".to_vec()));
        };
        if self.state.trace.is_promised(payload) {
            return Err(left_out("the trace lacks its code object; capture with --all-code"));
        }
        let bytes = self.state.runtime.unpacker.loadable(self.state.trace.read(payload)?);
        if let Kind::ImageFile = kind {
            let file = memfd_create("hrr-module", MemfdFlags::CLOEXEC).map(File::from);
            let file = file.ok().filter(|file| file.write_all_at(&bytes, 0).is_ok());
            let file = file.ok_or_else(|| left_out("there was no room for its code object"))?;
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            self.storage.files.push(file);
            return Ok(self.storage.keep(path.into_bytes()));
        }
        self.image_size = bytes.len() as u64;
        let image = self.storage.keep(bytes);
        Ok(match kind {
            Kind::WrappedImage => self.storage.keep_words(&wrapper_of(image)),
            _ => image,
        })
    }
}
