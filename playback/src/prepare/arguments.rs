//! Rebuilds a call's arguments in this process, as their kinds say.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use hrr_api::code_object::HIP_WRAPPER;
use hrr_api::layout::{BOUND_TEXTURE, Frame, TEXTURE_REFERENCE};
use hrr_api::{Abi, Field, Kind, Object, Part, Style};
use hrr_format::{Trace, Value};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::player::pass::{Skip, left_out};
use crate::state::addresses::Addresses;
use crate::state::callbacks::{self, Callbacks};
use crate::state::handles::Handles;
use crate::sys::HostSlice;

/// Far above any list that a runtime is asked to fill.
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

/// The bytes of a [`Kind::Data`].
pub fn data(trace: &Trace, value: &Value) -> Result<Vec<u8>, hrr_format::Error> {
    match value {
        Value::Payload(payload) => trace.read(payload),
        other => Ok(other.bytes().to_vec()),
    }
}

pub struct Builder<'a> {
    pub trace: &'a Trace,
    pub abi: Abi,
    pub addresses: &'a mut Addresses,
    pub handles: &'a mut Handles,
    pub callbacks: &'a Callbacks,
    /// What stands for the ticket that the call was given.
    pub ticket: Option<Vec<u8>>,
    /// Host memory of the program, and what stands in for it in this call.
    pub stand_ins: &'a [(u64, u64)],
    /// Zeros, for an address or handle that stands for nothing. The player lets only calls that
    /// failed, and fields that are not used, get this far with one.
    pub nowhere: u64,
    pub storage: Storage,
}

impl Builder<'_> {
    pub fn frame(&mut self, params: &[Field], args: &[Value]) -> Result<Frame, Skip> {
        let mut frame = Frame::default();
        self.fields(params, self.abi.in_frame(params), args, frame.as_flattened_mut())?;
        Ok(frame)
    }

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
                    stand_in = Value::Number(self.callbacks.user_data(callback, value.number()));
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
                let actual = self.handles.opaque(value.bytes()).unwrap_or_default();
                into.iter_mut().zip(actual).for_each(|(to, from)| *to = *from)
            }
            Kind::Ticket(_) => {
                let ticket = self.ticket.as_deref().unwrap_or(value.bytes());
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
        self.addresses.translate(&mut bytes);
        self.storage.keep(bytes)
    }

    fn handle(&self, object: Object, recorded: u64) -> u64 {
        // The low half of an address could name one of this process's files.
        let nothing = if object == Object::Descriptor { u32::MAX.into() } else { self.nowhere };
        self.handles.get(object, recorded).unwrap_or(nothing)
    }

    fn token(&mut self, object: Object, recorded: u64) -> u64 {
        self.storage.must_outlive_call = true;
        // Several modules may register one address, and the runtime must see that it is the same.
        let known =
            self.handles.get(object, recorded).filter(|it| self.handles.tokens.contains(it));
        let token = known.unwrap_or_else(|| self.storage.keep(vec![0; TEXTURE_REFERENCE]));
        self.handles.tokens.insert(token);
        self.handles.insert(object, recorded, token);
        token
    }

    /// The replay's own struct, with the fields that the program had set in its.
    fn texture_reference(&mut self, value: &Value) -> Result<u64, Skip> {
        let (recorded, fields) = match value.list() {
            [Value::Number(address @ 1..), Value::Bytes(fields)]
                if fields.len() == TEXTURE_REFERENCE =>
            {
                (*address, fields)
            }
            _ => return Err(Skip::Corrupt("a texture reference is malformed")),
        };
        let known = self.handles.get(Object::Reference, recorded);
        let actual = known.unwrap_or_else(|| self.token(Object::Reference, recorded));
        // SAFETY: the handle is a token of ours or the runtime's own texture reference.
        let window = unsafe { HostSlice::from_raw(actual, TEXTURE_REFERENCE as u64) };
        window.write(0, &fields[..BOUND_TEXTURE.start]);
        window.write(BOUND_TEXTURE.end as u64, &fields[BOUND_TEXTURE.end..]);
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
            | Kind::Ticket(_) => 0,
            Kind::Number(_, Style::InvertedInRocm5) => self.abi.inverted(number),
            Kind::Number(..) | Kind::WidenedSize => number,
            Kind::MemoryType => self.abi.memory_type(number),
            Kind::Address if number == 0 => 0,
            Kind::Address => {
                let stand_in = self.stand_ins.iter().find(|(recorded, _)| *recorded == number);
                stand_in
                    .map(|(_, actual)| *actual)
                    .or(self.addresses.actual(number))
                    .or(self.addresses.lent(number).map(HostSlice::start))
                    .unwrap_or(self.nowhere)
            }
            Kind::Handle(object) => self.handle(object, number),
            Kind::MeasuredArray => self.handle(Object::Array, Value::nth(value.list(), 0).number()),
            Kind::IndirectDescriptor => match (self.handle(Object::Descriptor, number), self.abi) {
                (file, Abi::Rocm6) => self.storage.keep_words(&[file]),
                (file, _) => file,
            },
            Kind::Token(object) => self.token(object, number),
            Kind::TextureReference => self.texture_reference(value)?,
            Kind::Callback(_) if number == 0 => 0,
            Kind::Callback(signature) => callbacks::stand_in(signature),
            Kind::UserData => number,
            Kind::Data => self.storage.keep(data(self.trace, value)?),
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
        // Without the option that says otherwise, CUDA's driver makes its own copy.
        self.storage.must_outlive_call = self.abi != Abi::Cuda || matches!(kind, Kind::ImageFile);
        let Value::Payload(payload) = value else {
            return Ok(self.storage.keep(b"/proc/self/no-such-code-object".to_vec()));
        };
        if self.trace.is_promised(payload) {
            return Err(left_out("the trace lacks its code object; capture with --all-code"));
        }
        let bytes = crate::runtime::unpacking::loadable(self.trace.read(payload)?);
        if let Kind::ImageFile = kind {
            let file = memfd_create("hrr-module", MemfdFlags::CLOEXEC).map(File::from);
            let file = file.ok().filter(|file| file.write_all_at(&bytes, 0).is_ok());
            let file = file.ok_or_else(|| left_out("there was no room for its code object"))?;
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            self.storage.files.push(file);
            return Ok(self.storage.keep(path.into_bytes()));
        }
        let image = self.storage.keep(bytes);
        Ok(match kind {
            Kind::WrappedImage => {
                self.storage.keep_words(&[1 << 32 | u64::from(HIP_WRAPPER), image, 0])
            }
            _ => image,
        })
    }
}
