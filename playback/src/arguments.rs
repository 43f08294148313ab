//! Rebuilds a call's arguments in this process, as their kinds say.

use std::collections::HashMap;
use std::fs::File;

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use hrr_api::code_object::HIP_WRAPPER;
use hrr_api::layout::Frame;
use hrr_api::{Dialect, Field, Kind, Object, Style};
use hrr_format::{Trace, Value};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::addresses::Addresses;
use crate::player::{Skip, left_out};

/// From recorded handles to the replay's.
pub type Handles = HashMap<(Object, u64), u64>;

/// What a call's pointers lead to.
#[derive(Default)]
pub struct Storage {
    blocks: Vec<Vec<u8>>,
    files: Vec<File>,
    /// The block of each output parameter that is not null.
    outputs: Vec<Option<(Kind, usize)>>,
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

    /// What the call stored through its output parameters.
    pub fn outputs(&self, dialect: Dialect) -> Vec<Value> {
        let read = |(kind, block): (Kind, usize)| {
            dialect.decode(kind, &self.blocks[block][..dialect.measure(kind).0])
        };
        self.outputs.iter().map(|output| output.map_or(Value::None, read)).collect()
    }
}

pub struct Builder<'a> {
    pub trace: &'a Trace,
    pub dialect: Dialect,
    pub addresses: &'a mut Addresses,
    pub handles: &'a mut Handles,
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
        self.fields(params, self.dialect.in_frame(params), args, frame.as_flattened_mut())?;
        Ok(frame)
    }

    fn fields(
        &mut self,
        fields: &[Field],
        places: impl Iterator<Item = Range<usize>>,
        values: &[Value],
        into: &mut [u8],
    ) -> Result<(), Skip> {
        let counted =
            fields.iter().zip(values).find_map(|(field, value)| match (field.kind, value) {
                (Kind::Array(_), Value::List(items)) => Some(items.len() as u64),
                (Kind::Bytes, Value::Bytes(bytes)) => Some(bytes.len() as u64),
                _ => None,
            });
        for (index, (field, place)) in fields.iter().zip(places).enumerate() {
            let value = values.get(index).ok_or(Skip::Corrupt("it lacks an argument"))?;
            if matches!(field.kind, Kind::Number(_, Style::Count))
                && counted.is_some_and(|len| len != value.number())
            {
                return Err(Skip::Corrupt("a count disagrees with what it counts"));
            }
            self.value(field.kind, value, &mut into[place])?;
        }
        Ok(())
    }

    fn value(&mut self, kind: Kind, value: &Value, into: &mut [u8]) -> Result<(), Skip> {
        match kind {
            Kind::Struct(fields) => {
                self.fields(fields, self.dialect.in_struct(fields), value.list(), into)?
            }
            Kind::Opaque(_) => {
                into.iter_mut().zip(value.bytes()).for_each(|(to, from)| *to = *from)
            }
            _ => into.copy_from_slice(&self.word(kind, value)?.to_le_bytes()[..into.len()]),
        }
        Ok(())
    }

    fn items(&mut self, kind: Kind, values: &[Value]) -> Result<u64, Skip> {
        let size = self.dialect.measure(kind).0;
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

    fn word(&mut self, kind: Kind, value: &Value) -> Result<u64, Skip> {
        let number = value.number();
        Ok(match kind {
            Kind::Out(&kind) => {
                let wanted = *value != Value::None;
                self.storage.outputs.push(wanted.then_some((kind, self.storage.blocks.len())));
                if wanted { self.storage.keep(vec![0; self.dialect.measure(kind).0]) } else { 0 }
            }
            _ if *value == Value::None => 0,
            Kind::Number(_, Style::Dropped) | Kind::Struct(_) | Kind::Opaque(_) => 0,
            Kind::Number(..) | Kind::WidenedSize => number,
            Kind::MemoryType => self.dialect.memory_type(number),
            Kind::Address if number == 0 => 0,
            Kind::Address => {
                let stand_in = self.stand_ins.iter().find(|(recorded, _)| *recorded == number);
                stand_in
                    .map(|(_, actual)| *actual)
                    .or(self.addresses.actual(number))
                    .unwrap_or(self.nowhere)
            }
            Kind::Handle(object) if object.is_constant(number) => number,
            Kind::Handle(object) => {
                self.handles.get(&(object, number)).copied().unwrap_or(self.nowhere)
            }
            Kind::Token(object) => {
                self.storage.must_outlive_call = true;
                let token = self.storage.keep(Vec::new());
                self.handles.insert((object, number), token);
                token
            }
            Kind::Text => self.storage.keep(value.bytes().to_vec()),
            Kind::In(&kind) => self.items(kind, std::slice::from_ref(value))?,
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
                self.storage.keep_words(&[1, buffer, 2, size, self.dialect.end_of_extra()])
            }
            Kind::Image | Kind::WrappedImage | Kind::ImageFile => self.image(kind, value)?,
        })
    }

    fn image(&mut self, kind: Kind, value: &Value) -> Result<u64, Skip> {
        self.storage.must_outlive_call = true;
        let Value::Payload(payload) = value else {
            return Ok(self.storage.keep(b"/proc/self/no-such-code-object".to_vec()));
        };
        let bytes = self.trace.read(payload)?;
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
