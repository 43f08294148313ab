//! Reads a call's arguments out of the program, as their kinds say.

use std::io;
use std::ops::Range;

use hrr_api::code_object::{self, Source};
use hrr_api::layout::{Frame, TEXTURE_REFERENCE, word};
use hrr_api::{Abi, Field, Kind, Object, Signature, Style, count_of};
use hrr_format::Value;

use crate::code::{self, Loading};
use crate::host::{Unknown, read_trusted};
use crate::images::Image;
use crate::session::Session;

/// Far above what any runtime accepts for an array or for a kernel's arguments.
const MOST_BYTES: u64 = 1 << 20;
/// Longer data is a payload, which is stored once.
const MOST_INLINE: usize = 256;

pub fn bytes_at(address: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    read_trusted(address, &mut bytes);
    bytes
}

fn word_at(address: u64) -> u64 {
    crate::host::word_at(address, 8)
}

pub fn text(address: u64) -> Option<Vec<u8>> {
    let len = code_object::text_size(&Unknown(address))?;
    Some(bytes_at(address, len as usize - 1))
}

/// Bytes as [`Kind::Data`] stores them.
pub fn data(session: &Session, bytes: Vec<u8>) -> io::Result<Value> {
    match bytes.len() {
        ..=MOST_INLINE => Ok(Value::Bytes(bytes)),
        _ => session.writer.store(&bytes).map(Value::Payload),
    }
}

/// What a field needs to know from the others in its struct or call.
#[derive(Clone, Copy, Default)]
struct Neighbours {
    count: u64,
    kernel: u64,
    tag: u64,
}

pub struct Reader {
    session: &'static Session,
    /// Why something could not be read.
    pub gap: Option<&'static str>,
    /// The code object that the call loads.
    pub loading: Option<Loading>,
    /// The function of the program that the call would have a stream run.
    pub callback: Option<(u64, Signature)>,
}

impl Reader {
    pub fn new(session: &'static Session) -> Self {
        Self { session, gap: None, loading: None, callback: None }
    }

    pub fn call(&mut self, params: &[Field], frame: &Frame) -> io::Result<Vec<Value>> {
        self.fields(
            params,
            self.session.runtime.abi.in_frame(params).collect(),
            frame.as_flattened(),
        )
    }

    /// Stores the code of a module, kernel or variable that the call uses, unless that is done.
    pub fn uses(&mut self, object: Object, handle: u64) -> io::Result<()> {
        let is_stored = self.session.known.code.store_for(self.session, object, handle)?;
        self.gap = self.gap.or((!is_stored).then_some(code::GONE));
        Ok(())
    }

    fn loads(&mut self, image: Option<Image>) -> io::Result<Option<Value>> {
        let begun = image.map(|image| Loading::begin(self.session, image)).transpose()?;
        let argument;
        (self.loading, argument) = begun.unzip();
        Ok(argument)
    }

    fn fields(
        &mut self,
        fields: &[Field],
        places: Vec<Range<usize>>,
        bytes: &[u8],
    ) -> io::Result<Vec<Value>> {
        let part = |index: usize| (fields[index].kind, &bytes[places[index].clone()]);
        let mut beside = Neighbours::default();
        for (kind, bytes) in (0..fields.len()).map(part) {
            // First, since the sizes of a kernel's arguments come from its code.
            if let Kind::Handle(object @ (Object::Kernel | Object::Symbol)) = kind {
                self.uses(object, word(bytes))?;
            }
            match kind {
                Kind::Number(_, Style::Tag) => beside.tag = word(bytes),
                Kind::Handle(Object::Kernel) if beside.kernel == 0 => beside.kernel = word(bytes),
                _ => {}
            }
        }
        let count = |index| match count_of(fields, index).map(part) {
            Some((Kind::Number(..), bytes)) => word(bytes),
            Some((Kind::InOut(&Kind::Number(width, _)), pointer)) if word(pointer) != 0 => {
                word(&bytes_at(word(pointer), width))
            }
            _ => 0,
        };
        let values = (0..fields.len()).map(|index| {
            let (kind, bytes) = part(index);
            let is_counted =
                matches!(kind, Kind::Array(_) | Kind::Filled(_) | Kind::Bytes | Kind::Data);
            let count = if is_counted { count(index) } else { 0 };
            self.value(kind, bytes, Neighbours { count, ..beside })
        });
        values.collect()
    }

    /// What a pointer of this kind leads to.
    pub fn behind(&mut self, kind: Kind, address: u64) -> io::Result<Value> {
        self.value(kind, &address.to_le_bytes(), Neighbours::default())
    }

    fn value(&mut self, kind: Kind, bytes: &[u8], beside: Neighbours) -> io::Result<Value> {
        let abi = self.session.runtime.abi;
        match kind {
            Kind::Struct(fields) => {
                self.fields(fields, abi.in_struct(fields).collect(), bytes).map(Value::List)
            }
            Kind::Union(..) => {
                let Some(Field { kind, .. }) = kind.variant(beside.tag) else {
                    self.gap = Some(
                        "it was given a kind of node, attribute or operation that hrr cannot replay",
                    );
                    return Ok(Value::None);
                };
                let value = self.value(kind, &bytes[..abi.measure(kind).0], beside)?;
                Ok(Value::List(vec![Value::Number(beside.tag), value]))
            }
            Kind::MeasuredArray => {
                let element = self.session.known.element_size(word(bytes)).unwrap_or(0);
                Ok(Value::List([word(bytes), element].map(Value::Number).into()))
            }
            Kind::Callback(signature) => {
                let is_queued = word(bytes) != 0 && signature != Signature::Destructor;
                self.callback = is_queued.then_some((word(bytes), signature));
                Ok(abi.decode(kind, bytes))
            }
            Kind::IndirectDescriptor if abi != Abi::Rocm6 => Ok(Value::Number(word(&bytes[..4]))),
            Kind::Number(..)
            | Kind::WidenedSize
            | Kind::MemoryType
            | Kind::Address
            | Kind::Handle(_)
            | Kind::Token(_)
            | Kind::Ticket(_)
            | Kind::Opaque(_)
            | Kind::UserData
            | Kind::Repeated(..)
            | Kind::Reserved(_) => Ok(abi.decode(kind, bytes)),
            Kind::Produced(_) => Ok(Value::None),
            _ if word(bytes) == 0 => Ok(Value::None),
            _ => Ok(self.pointee(kind, word(bytes), beside)?.unwrap_or_else(|| {
                self.gap = Some(match kind {
                    Kind::KernelArgs if self.gap == Some(code::GONE) => code::GONE,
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

    fn pointee(
        &mut self,
        kind: Kind,
        address: u64,
        beside: Neighbours,
    ) -> io::Result<Option<Value>> {
        let (runtime, kernels) = (self.session.runtime, &self.session.known.kernels);
        let size = |kind| runtime.abi.measure(kind).0;
        // The runtime checks a count or a descriptor before it reads, so they may be wrong.
        let checked = |len| {
            let mut bytes = vec![0; len];
            Unknown(address).read(0, &mut bytes).then_some(bytes)
        };
        Ok(match kind {
            // The program need only have room for the variant.
            Kind::In(&kind @ Kind::Union(..)) => {
                let len = kind.variant(beside.tag).map_or(0, |variant| size(variant.kind));
                Some(self.value(kind, &bytes_at(address, len), beside)?)
            }
            Kind::In(&kind) | Kind::InOut(&kind) => {
                Some(self.value(kind, &bytes_at(address, size(kind)), beside)?)
            }
            Kind::Array(&kind) if beside.count <= MOST_BYTES / size(kind) as u64 => {
                let Some(bytes) = checked(beside.count as usize * size(kind)) else {
                    return Ok(None);
                };
                let items = bytes.chunks(size(kind)).map(|item| self.value(kind, item, beside));
                Some(Value::List(items.collect::<Result<_, _>>()?))
            }
            Kind::Filled(_) if beside.count <= MOST_BYTES => Some(Value::Number(beside.count)),
            Kind::Out(_) | Kind::Lent(_) => Some(Value::Number(1)),
            Kind::IndirectDescriptor => checked(4).map(|file| Value::Number(word(&file))),
            Kind::TextureReference => checked(TEXTURE_REFERENCE)
                .map(|fields| Value::List(vec![Value::Number(address), Value::Bytes(fields)])),
            Kind::Text => text(address).map(Value::Bytes),
            Kind::Bytes => limited(address, beside.count),
            Kind::Data => Some(data(self.session, bytes_at(address, beside.count as usize))?),
            Kind::KernelArgs => kernels.sizes(beside.kernel, runtime).and_then(|sizes| {
                let args = sizes
                    .iter()
                    .zip(0..)
                    .map(|(size, n)| limited(word_at(address + n * 8), *size as u64));
                args.collect::<Option<_>>().map(Value::List)
            }),
            Kind::PackedArgs => packed(address).and_then(|(buffer, len)| match len {
                0 => Some(Value::Bytes(Vec::new())),
                len => limited(buffer, len),
            }),
            Kind::Image | Kind::WrappedImage => self.loads(Image::in_memory(address))?,
            // A file that cannot be read is replayed as one that is missing.
            Kind::ImageFile => {
                let image = text(address).and_then(|path| Image::in_file(&path));
                self.loads(image)?.or(Some(Value::Number(0)))
            }
            _ => None,
        })
    }
}

fn limited(address: u64, len: u64) -> Option<Value> {
    (address != 0 && len <= MOST_BYTES).then(|| Value::Bytes(bytes_at(address, len as usize)))
}

/// The buffer of a launch's `extra` list, and its length.
/// The list is pairs of a key and a pointer: 1 for the buffer, and 2 for its size.
pub fn packed(list: u64) -> Option<(u64, u64)> {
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
