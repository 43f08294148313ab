//! Reads a call's arguments and outputs out of the program's memory, as their kinds in the table
//! say.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;

use hrr_api::layout::{TEXTURE_REFERENCE, word};
use hrr_api::{Effect, Field, Function, Kind, Memory, Object, Signature, Style, count_of};
use hrr_format::Value;

use crate::output::ProcessTrace;
use crate::state::code::PendingLoad;
use crate::state::images::Image;
use crate::state::{Recording, Runtime};
use crate::sys::call::CallFrame;
use crate::sys::memory::{CheckedMemory, read_number, read_vec};

/// Far above what any runtime accepts for an array or for a kernel's arguments.
const MOST_BYTES: u64 = 1 << 20;
/// Longer data is a payload, which is stored once.
const MOST_INLINE: usize = 256;

const CODE_IS_GONE: &str =
    "its code object was gone when it was first used; capture with --all-code";

/// Bytes as [`Kind::Data`] stores them.
pub fn data_value(trace: &ProcessTrace, bytes: Vec<u8>) -> io::Result<Value> {
    match bytes.len() {
        ..=MOST_INLINE => Ok(Value::Bytes(bytes)),
        _ => trace.writer.store(&bytes).map(Value::Payload),
    }
}

/// What a field needs to know from the others in its struct or call.
#[derive(Clone, Copy, Default)]
struct Siblings {
    count: u64,
    kernel: u64,
    tag: u64,
}

/// Reads one call's arguments, and keeps what it found among them.
pub struct ArgumentReader {
    recording: &'static Recording,
    /// Why the record of the call is not enough to replay it.
    pub gap: Option<&'static str>,
    /// The code object that the call loads.
    pub load: Option<PendingLoad>,
    /// The host callback that the call gives a stream to run.
    pub callback: Option<(u64, Signature)>,
}

impl ArgumentReader {
    pub fn new(recording: &'static Recording) -> Self {
        Self { recording, gap: None, load: None, callback: None }
    }

    pub fn read(&mut self, frame: &CallFrame) -> io::Result<Vec<Value>> {
        let places = self.recording.runtime.abi.in_frame(frame.params()).collect();
        // SAFETY: these are the arguments of the current call.
        unsafe { self.fields(frame.params(), places, frame.words().as_flattened()) }
    }

    /// Stores the code of a module, kernel or variable that the call uses, unless that is done.
    pub fn store_code(&mut self, object: Object, handle: u64) -> io::Result<()> {
        let is_stored = self.recording.store_code(object, handle)?;
        self.gap = self.gap.or((!is_stored).then_some(CODE_IS_GONE));
        Ok(())
    }

    fn begin_load(&mut self, image: Option<Image>) -> io::Result<Option<Value>> {
        let begun =
            image.map(|image| PendingLoad::begin(self.recording.trace, image)).transpose()?;
        let argument;
        (self.load, argument) = begun.unzip();
        Ok(argument)
    }

    /// Reads the fields of a struct, or the parameters of a call.
    ///
    /// # Safety
    /// As for [`Self::value`], for each field.
    unsafe fn fields(
        &mut self,
        fields: &[Field],
        places: Vec<Range<usize>>,
        bytes: &[u8],
    ) -> io::Result<Vec<Value>> {
        let part = |index: usize| (fields[index].kind, &bytes[places[index].clone()]);
        let mut siblings = Siblings::default();
        for (kind, bytes) in (0..fields.len()).map(part) {
            // The code comes first, since the sizes of a kernel's arguments are read from it.
            if let Kind::Handle(object @ (Object::Kernel | Object::Symbol)) = kind {
                self.store_code(object, word(bytes))?;
            }
            match kind {
                Kind::Number(_, Style::Tag) => siblings.tag = word(bytes),
                Kind::Handle(Object::Kernel) if siblings.kernel == 0 => {
                    siblings.kernel = word(bytes)
                }
                _ => {}
            }
        }
        let count = |index| match count_of(fields, index).map(part) {
            Some((Kind::Number(..), bytes)) => word(bytes),
            Some((Kind::InOut(&Kind::Number(width, _)), pointer)) if word(pointer) != 0 => {
                // SAFETY: the runtime reads this count too.
                unsafe { read_number(word(pointer), width) }
            }
            _ => 0,
        };
        let values = (0..fields.len()).map(|index| {
            let (kind, bytes) = part(index);
            let is_counted =
                matches!(kind, Kind::Array(_) | Kind::Filled(_) | Kind::Bytes | Kind::Data);
            let count = if is_counted { count(index) } else { 0 };
            // SAFETY: the caller vouches for each field.
            unsafe { self.value(kind, bytes, Siblings { count, ..siblings }) }
        });
        values.collect()
    }

    /// Reads the parameters of a kernel node back from the runtime, as an argument of this kind.
    pub fn read_kernel_node(&mut self, node: u64, kind: Kind) -> io::Result<Value> {
        let Some(raw) = self.recording.runtime.kernel_node(node) else { return Ok(Value::None) };
        // SAFETY: the runtime has filled in the struct, and its pointers lead into the live node.
        unsafe { self.value(kind, &(raw.as_ptr() as u64).to_le_bytes(), Siblings::default()) }
    }

    /// Reads a struct of capture's own as an argument of this kind, which is a pointer to a struct of
    /// only numbers and handles.
    pub fn read_plain_struct(&mut self, kind: Kind, raw: &[u8]) -> io::Result<Value> {
        // SAFETY: the pointer is to the whole struct, and no field of that is followed.
        unsafe { self.value(kind, &(raw.as_ptr() as u64).to_le_bytes(), Siblings::default()) }
    }

    /// Reads one value, and all that it points to.
    ///
    /// # Safety
    /// `bytes` must hold a value of this kind whose pointers the runtime is about to follow.
    unsafe fn value(&mut self, kind: Kind, bytes: &[u8], siblings: Siblings) -> io::Result<Value> {
        let (abi, hsa) = (self.recording.runtime.abi, self.recording.runtime.hsa.as_ref());
        match kind {
            Kind::Struct(fields) => {
                // SAFETY: the caller vouches for the struct.
                unsafe { self.fields(fields, abi.in_struct(fields).collect(), bytes) }
                    .map(Value::List)
            }
            Kind::Union(..) => {
                let Some(Field { kind, .. }) = kind.variant(siblings.tag) else {
                    self.gap = Some(
                        "it was given a kind of node, attribute or operation that hrr cannot replay",
                    );
                    return Ok(Value::None);
                };
                // SAFETY: the tag says that the union holds this variant.
                let value = unsafe { self.value(kind, &bytes[..abi.measure(kind).0], siblings) }?;
                Ok(Value::List(vec![Value::Number(siblings.tag), value]))
            }
            Kind::MeasuredArray => {
                let element = self.recording.state.element_size(word(bytes)).unwrap_or(0);
                Ok(Value::List([word(bytes), element].map(Value::Number).into()))
            }
            Kind::Callback(signature) => {
                let is_queued = word(bytes) != 0 && signature != Signature::Destructor;
                self.callback = is_queued.then_some((word(bytes), signature));
                Ok(abi.decode(kind, bytes))
            }
            Kind::IndirectDescriptor if !abi.passes_descriptor_by_pointer() => {
                Ok(Value::Number(word(&bytes[..4])))
            }
            Kind::Number(_, style @ (Style::Agent | Style::AgentPool)) => {
                Ok(Value::Number(hsa.map_or(0, |it| it.stored(style, word(bytes)))))
            }
            Kind::Address if hsa.is_some() => {
                Ok(Value::Number(hsa.map_or(0, |it| it.locks.read().to_host(word(bytes)))))
            }
            Kind::Number(..)
            | Kind::WidenedSize
            | Kind::MemoryType
            | Kind::Address
            | Kind::Handle(_)
            | Kind::Token(_)
            | Kind::IpcHandle(_)
            | Kind::Opaque(_)
            | Kind::UserData
            | Kind::Repeated(..)
            | Kind::Reserved(_) => Ok(abi.decode(kind, bytes)),
            Kind::Produced(_) => Ok(Value::None),
            _ if word(bytes) == 0 => Ok(Value::None),
            // SAFETY: every other kind is a pointer, for which the caller vouches.
            _ => Ok(unsafe { self.pointee(kind, word(bytes), siblings) }?.unwrap_or_else(|| {
                self.gap = Some(match kind {
                    Kind::KernelArgs if self.gap == Some(CODE_IS_GONE) => CODE_IS_GONE,
                    Kind::KernelArgs => "the sizes of the kernel's arguments are not known",
                    Kind::Image | Kind::WrappedImage | Kind::ImageFile => {
                        "its code object could not be read"
                    }
                    _ => "an argument could not be read",
                });
                Value::None
            })),
        }
    }

    /// Reads what a pointer leads to. `None` if that cannot be read.
    ///
    /// # Safety
    /// `address` must be a pointer of this kind that the runtime is about to follow.
    unsafe fn pointee(
        &mut self,
        kind: Kind,
        address: u64,
        siblings: Siblings,
    ) -> io::Result<Option<Value>> {
        let Recording { trace, runtime, state } = *self.recording;
        let size = |kind| runtime.abi.measure(kind).0;
        // The runtime checks a count or a descriptor before it reads, so either may be wrong.
        let checked = |len| CheckedMemory(address).bytes(len);
        // SAFETY: the runtime reads all that is read unchecked here, and follows the pointers in
        // it.
        Ok(unsafe {
            match kind {
                // The program need only have room for the variant that the tag selects.
                Kind::In(&kind @ Kind::Union(..)) => {
                    let len = kind.variant(siblings.tag).map_or(0, |variant| size(variant.kind));
                    Some(self.value(kind, &read_vec(address, len), siblings)?)
                }
                Kind::In(&kind) | Kind::InOut(&kind) => {
                    Some(self.value(kind, &read_vec(address, size(kind)), siblings)?)
                }
                Kind::Array(&kind) if siblings.count <= MOST_BYTES / size(kind) as u64 => {
                    let Some(bytes) = checked(siblings.count as usize * size(kind)) else {
                        return Ok(None);
                    };
                    let items =
                        bytes.chunks(size(kind)).map(|item| self.value(kind, item, siblings));
                    Some(Value::List(items.collect::<Result<_, _>>()?))
                }
                Kind::Filled(_) if siblings.count <= MOST_BYTES => {
                    Some(Value::Number(siblings.count))
                }
                Kind::Out(_) | Kind::Lent(_) => Some(Value::Number(1)),
                Kind::IndirectDescriptor => checked(4).map(|file| Value::Number(word(&file))),
                Kind::TextureReference => checked(TEXTURE_REFERENCE)
                    .map(|fields| Value::List(vec![Value::Number(address), Value::Bytes(fields)])),
                Kind::Text => CheckedMemory(address).text().map(Value::Bytes),
                Kind::Bytes => read_limited(address, siblings.count),
                Kind::Data => Some(data_value(trace, read_vec(address, siblings.count as usize))?),
                Kind::KernelArgs => {
                    state.kernels.sizes(runtime, siblings.kernel).and_then(|sizes| {
                        let args = sizes.iter().zip(0..).map(|(size, n)| {
                            read_limited(read_number(address + n * 8, 8), *size as u64)
                        });
                        args.collect::<Option<_>>().map(Value::List)
                    })
                }
                Kind::PackedArgs => packed_arguments(address).and_then(|(buffer, len)| match len {
                    0 => Some(Value::Bytes(Vec::new())),
                    len => read_limited(buffer, len),
                }),
                Kind::Image | Kind::WrappedImage => self.begin_load(Image::in_memory(address))?,
                // A file that cannot be read is replayed as one that is missing.
                Kind::ImageFile => {
                    let image =
                        CheckedMemory(address).text().and_then(|path| Image::in_file(&path));
                    self.begin_load(image)?.or(Some(Value::Number(0)))
                }
                _ => None,
            }
        })
    }
}

/// `None` for a null pointer, or a length that no runtime accepts.
///
/// # Safety
/// The runtime must be about to read `len` bytes from any other address.
unsafe fn read_limited(address: u64, len: u64) -> Option<Value> {
    let is_plausible = address != 0 && len <= MOST_BYTES;
    // SAFETY: the caller vouches for the address.
    is_plausible.then(|| Value::Bytes(unsafe { read_vec(address, len as usize) }))
}

/// The address and length of the buffer in a launch's `extra` list. The list holds pairs of a key
/// and a pointer: key 1 for the buffer, and key 2 for its size.
///
/// # Safety
/// `list` must be the `extra` list of the current call.
pub(super) unsafe fn packed_arguments(list: u64) -> Option<(u64, u64)> {
    // SAFETY: the runtime reads the same keys and pointers, and the size.
    let word_at = |address| unsafe { read_number(address, 8) };
    let (mut buffer, mut len) = (0, None);
    for pair in [list, list + 16] {
        match word_at(pair) {
            1 => buffer = word_at(pair + 8),
            2 => len = Some(word_at(pair + 8)).filter(|at| *at != 0).map(word_at),
            _ => break,
        }
    }
    Some((buffer, len.filter(|len| *len <= MOST_BYTES)?))
}

/// What a successful call stored through its output parameters. Where the call gave memory whose
/// size the program did not ask for, the runtime is asked for it.
pub fn read_outputs(
    runtime: &Runtime,
    function: Function,
    name: &str,
    args: &[Value],
    frame: &CallFrame,
) -> Vec<Value> {
    // SAFETY: the runtime has just written each output that the table describes.
    let read = |address, len| unsafe { read_vec(address, len) };
    let mut outputs = runtime.abi.outputs(frame.params(), args, frame.words(), read);
    match (function.spec.effects, &mut outputs[..]) {
        (
            [Effect::Allocates { memory: Memory::Variable | Memory::Managed, .. }, ..],
            [_, size @ Value::None],
        ) => {
            let [module, variable] = [2, 3].map(|at| word(&frame.words()[at]));
            // SAFETY: the program has just made this call with success, with this module and name.
            let asked = unsafe { runtime.variable_size(name, module, variable) };
            *size = asked.map_or(Value::None, Value::Number);
        }
        ([Effect::Imports(_)], [address]) => {
            let size = runtime.size_from(address.number());
            outputs.push(Value::Number(size));
        }
        _ => {}
    }
    outputs
}
