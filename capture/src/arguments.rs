//! Reads a call's arguments out of the program, as their kinds say.

use std::io;
use std::ops::Range;

use hrr_api::code_object::{self, Source};
use hrr_api::layout::{Frame, word};
use hrr_api::{Dialect, Field, Kind, Object, Style};
use hrr_format::Value;

use crate::host::{Unknown, read_trusted};
use crate::images;
use crate::session::Session;

/// Far above what any runtime accepts for an array or for a kernel's arguments.
const MOST_BYTES: u64 = 1 << 20;

fn bytes_at(address: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    read_trusted(address, &mut bytes);
    bytes
}

fn word_at(address: u64) -> u64 {
    let mut bytes = [0; 8];
    read_trusted(address, &mut bytes);
    word(&bytes)
}

pub fn text(address: u64) -> Option<Vec<u8>> {
    let len = code_object::text_size(&Unknown(address))?;
    Some(bytes_at(address, len as usize - 1))
}

/// What the call stored through its output parameters.
pub fn outputs(dialect: Dialect, params: &[Field], frame: &Frame) -> Vec<Value> {
    let places = params.iter().zip(dialect.in_frame(params));
    let stored = places.filter_map(|(param, place)| {
        let Kind::Out(&kind) = param.kind else { return None };
        Some(match word(&frame.as_flattened()[place]) {
            0 => Value::None,
            address => dialect.decode(kind, &bytes_at(address, dialect.measure(kind).0)),
        })
    });
    stored.collect()
}

/// What a field needs to know from the others in its struct or call.
#[derive(Clone, Copy, Default)]
struct Neighbours {
    count: u64,
    kernel: u64,
}

pub struct Reader {
    session: &'static Session,
    /// Why something could not be read.
    pub gap: Option<&'static str>,
    /// The AMD code object that the call loads, kept for its metadata.
    pub image: Vec<u8>,
}

impl Reader {
    pub fn new(session: &'static Session) -> Self {
        Self { session, gap: None, image: Vec::new() }
    }

    pub fn call(&mut self, params: &[Field], frame: &Frame) -> io::Result<Vec<Value>> {
        self.fields(
            params,
            self.session.runtime.dialect.in_frame(params).collect(),
            frame.as_flattened(),
        )
    }

    fn fields(
        &mut self,
        fields: &[Field],
        places: Vec<Range<usize>>,
        bytes: &[u8],
    ) -> io::Result<Vec<Value>> {
        let parts =
            || fields.iter().zip(&places).map(|(field, at)| (field.kind, &bytes[at.clone()]));
        let mut beside = Neighbours::default();
        for (kind, bytes) in parts() {
            match kind {
                Kind::Number(_, Style::Count) => beside.count = word(bytes),
                Kind::Handle(Object::Kernel) => beside.kernel = word(bytes),
                _ => {}
            }
        }
        parts().map(|(kind, bytes)| self.value(kind, bytes, beside)).collect()
    }

    fn value(&mut self, kind: Kind, bytes: &[u8], beside: Neighbours) -> io::Result<Value> {
        let dialect = self.session.runtime.dialect;
        match kind {
            Kind::Struct(fields) => {
                self.fields(fields, dialect.in_struct(fields).collect(), bytes).map(Value::List)
            }
            Kind::Number(..)
            | Kind::WidenedSize
            | Kind::MemoryType
            | Kind::Address
            | Kind::Handle(_)
            | Kind::Token(_)
            | Kind::Opaque(_) => Ok(dialect.decode(kind, bytes)),
            _ if word(bytes) == 0 => Ok(Value::None),
            _ => Ok(self.pointee(kind, word(bytes), beside)?.unwrap_or_else(|| {
                self.gap = Some(match kind {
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
        let size = |kind| runtime.dialect.measure(kind).0;
        Ok(match kind {
            Kind::In(&kind) => Some(self.value(kind, &bytes_at(address, size(kind)), beside)?),
            Kind::Array(&kind) if beside.count <= MOST_BYTES / size(kind) as u64 => {
                // The runtime checks the count before it reads, so it may be wrong.
                let mut bytes = vec![0; beside.count as usize * size(kind)];
                if !Unknown(address).read(0, &mut bytes) {
                    return Ok(None);
                }
                let items = bytes.chunks(size(kind)).map(|item| self.value(kind, item, beside));
                Some(Value::List(items.collect::<Result<_, _>>()?))
            }
            Kind::Out(_) => Some(Value::Number(1)),
            Kind::Text => text(address).map(Value::Bytes),
            Kind::Bytes => limited(address, beside.count),
            Kind::KernelArgs => kernels.sizes(beside.kernel, runtime).and_then(|sizes| {
                let args = sizes
                    .iter()
                    .zip(0..)
                    .map(|(size, n)| limited(word_at(address + n * 8), *size as u64));
                args.collect::<Option<_>>().map(Value::List)
            }),
            Kind::PackedArgs => packed(address),
            Kind::Image | Kind::WrappedImage => {
                images::from_memory(self.session, address, &mut self.image)?
            }
            Kind::ImageFile => Some(images::from_file(self.session, address, &mut self.image)?),
            _ => None,
        })
    }
}

fn limited(address: u64, len: u64) -> Option<Value> {
    (address != 0 && len <= MOST_BYTES).then(|| Value::Bytes(bytes_at(address, len as usize)))
}

/// The list is pairs of a key and a pointer: 1 for the buffer, and 2 for its size.
fn packed(list: u64) -> Option<Value> {
    let (mut buffer, mut len) = (0, None);
    for pair in [list, list + 16] {
        match word_at(pair) {
            1 => buffer = word_at(pair + 8),
            2 => len = Some(word_at(pair + 8)).filter(|at| *at != 0).map(word_at),
            _ => break,
        }
    }
    match len? {
        0 => Some(Value::Bytes(Vec::new())),
        len => limited(buffer, len),
    }
}
