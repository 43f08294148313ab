//! A call's arguments as C++ expressions, and its parameters as C++ types.

use std::fmt::Write;

use hrr_api::code_object::HIP_WRAPPER;
use hrr_api::layout::word;
use hrr_api::{Field, Kind, Object, OwnCall, Part, Style};
use hrr_format::Value;

use super::{Export, ExportError};

fn is_dim3(kind: Kind) -> bool {
    matches!(kind, Kind::Struct([Field { name: "x", kind: Kind::Number(4, _), .. }, _, _]))
}

/// A C++ string literal. Every byte but a letter, a digit and a few marks is escaped.
pub fn literal(bytes: &[u8], between_lines: &str) -> String {
    let mut text = String::from('"');
    for (at, &byte) in bytes.iter().enumerate() {
        if at > 0 && at % 32 == 0 {
            text += between_lines;
        }
        let next_is_digit = bytes.get(at + 1).is_some_and(u8::is_ascii_digit);
        let _ = match byte {
            b'_' | b' ' | b'.' | b'-' => write!(text, "{}", byte as char),
            _ if byte.is_ascii_alphanumeric() => write!(text, "{}", byte as char),
            _ if next_is_digit => write!(text, "\\{byte:03o}"),
            _ => write!(text, "\\{byte:o}"),
        };
    }
    text + "\""
}

impl Export<'_> {
    pub(super) fn type_of(&self, kind: Kind) -> String {
        let size = self.abi.measure(kind).0;
        match kind {
            Kind::Number(_, Style::Float) => "float".into(),
            Kind::Number(_, Style::Signed) => format!("int{}_t", 8 * size),
            Kind::Number(..) | Kind::WidenedSize | Kind::MemoryType => {
                format!("uint{}_t", 8 * size)
            }
            Kind::Struct(_) if is_dim3(kind) => "Dim3".into(),
            Kind::Struct(_) => format!("Struct<{size}>"),
            _ => "const void *".into(),
        }
    }

    pub(super) fn pointer(&self, address: u64) -> Option<String> {
        let range = self.allocations.at_or_ending_at(address)?;
        Some(match address - range.start {
            0 => range.value.clone(),
            offset => format!("{} + {offset}", range.value),
        })
    }

    /// An expression for a `char *` to these bytes. With `has_pointers`, each word that points into
    /// an allocation is replaced by the exported program's own pointer.
    pub(super) fn bytes(
        &mut self,
        bytes: &[u8],
        has_pointers: bool,
    ) -> Result<String, ExportError> {
        let words = bytes
            .as_chunks()
            .0
            .iter()
            .map(|it| u64::from_le_bytes(*it))
            .enumerate()
            .filter(|_| has_pointers);
        let pointers: Vec<_> =
            words.filter_map(|(nth, word)| Some((nth * 8, self.pointer(word)?))).collect();
        let mut block = match (bytes.len(), &pointers[..]) {
            (8, [(_, pointer)]) => return Ok(format!("copy_of({pointer})")),
            (1 | 2 | 4 | 8, _) => {
                return Ok(format!("copy_of<uint{}_t>({:#x})", 8 * bytes.len(), word(bytes)));
            }
            (..=32, _) => format!("Block({}, {})", bytes.len(), literal(bytes, "")),
            _ => format!("Block({}, {})", bytes.len(), self.constant(bytes)?),
        };
        // A long chain of `.put` calls would nest too deeply for the compiler.
        if pointers.len() > 8 {
            let name = self.variable("pointers");
            self.statement(format!("{name} = {block}.bytes;"));
            pointers.iter().for_each(|(offset, pointer)| {
                self.statement(format!("std::memcpy({name} + {offset}, copy_of({pointer}), 8);"))
            });
            return Ok(name);
        }
        block.extend(pointers.iter().map(|(offset, pointer)| format!(".put({offset}, {pointer})")));
        Ok(block + ".bytes")
    }

    /// A `Block` that holds these values in a row.
    fn block(&mut self, kind: Kind, values: &[Value]) -> Result<String, ExportError> {
        let size = self.abi.measure(kind).0;
        let mut block = format!("Block({})", size * values.len());
        for (nth, value) in values.iter().enumerate() {
            self.put(Part::of(kind, value), nth * size, &mut block)?;
        }
        Ok(block)
    }

    fn put(&mut self, part: Part, at: usize, block: &mut String) -> Result<(), ExportError> {
        match part.kind {
            Kind::Struct(fields) => {
                let places = self.abi.in_struct(fields).zip(fields).zip(part.value.list());
                for ((place, &Field { name, kind, .. }), value) in places {
                    self.put(Part { name, kind, value }, at + place.start, block)?;
                }
            }
            Kind::Union(..) => {
                part.variant().into_iter().try_for_each(|it| self.put(it, at, block))?
            }
            Kind::Repeated(&kind, len) => {
                let size = self.abi.measure(kind).0;
                for (nth, value) in part.value.list().iter().take(len).enumerate() {
                    self.put(Part { kind, value, ..part }, at + nth * size, block)?;
                }
            }
            Kind::Reserved(_) => {}
            // A struct has room for an array even where it names none.
            Kind::Handle(Object::Array)
                if self.handle(Object::Array, part.value.number()).is_err() => {}
            kind => {
                let (kind, value) = (self.type_of(kind), self.argument(part)?);
                if value != "0" && value != "nullptr" {
                    *block += &format!(".put<{kind}>({at}, /* {} */ {value})", part.name);
                }
            }
        }
        Ok(())
    }

    fn handle(&mut self, object: Object, handle: u64) -> Result<String, ExportError> {
        match self.handles.get(&(object, handle)) {
            _ if handle == 0 => Ok("nullptr".into()),
            _ if object.is_constant(handle) => Ok(format!("(void *){handle}")),
            Some(name) => Ok(name.clone()),
            // CUDA's runtime uses the primary context before any call has returned it.
            None if object == Object::Context => {
                let name = self.bind(object, handle);
                self.helper_call(OwnCall::RetainPrimaryContext, &format!("&{name}, 0"));
                Ok(name)
            }
            None => Err(ExportError::Unsupported(
                "it uses a handle that came in a list or from another process",
            )),
        }
    }

    pub(super) fn argument(&mut self, part: Part) -> Result<String, ExportError> {
        let (value, number) = (part.value, part.value.number());
        if let Some((object, handle)) =
            part.handle().filter(|(object, _)| *object != Object::Descriptor)
        {
            return self.handle(object, handle);
        }
        Ok(match part.kind {
            Kind::Number(_, Style::Dropped) => "0".into(),
            Kind::Number(_, Style::Float) => {
                format!("Block(4).put<uint32_t>(0, {:#x}).as<float>()", number as u32)
            }
            Kind::Number(_, Style::Signed) => (number as i32).to_string(),
            Kind::Number(width, style) => {
                let number = if matches!(style, Style::InvertedInRocm5) {
                    self.abi.inverted(number)
                } else {
                    number
                };
                let number = number & u64::MAX >> (64 - 8 * width);
                if matches!(style, Style::Hex) && number > 9 || number > u32::MAX.into() {
                    format!("{number:#x}")
                } else {
                    number.to_string()
                }
            }
            Kind::WidenedSize => format!("{number}u"),
            Kind::MemoryType => self.abi.memory_type(number).to_string(),
            Kind::Struct(_) if is_dim3(part.kind) => {
                let [x, y, z] = ["x", "y", "z"].map(|name| part.number(name) as u32);
                format!("Dim3{{{x}, {y}, {z}}}")
            }
            kind @ Kind::Struct(_) => format!(
                "{}.as<{}>()",
                self.block(kind, std::slice::from_ref(value))?,
                self.type_of(kind)
            ),
            _ if matches!(value, Value::None | Value::Number(0)) => "nullptr".into(),
            Kind::Address => match self.host_buffers.iter().find(|(address, _)| *address == number)
            {
                Some((_, name)) => name.clone(),
                None => self.pointer(number).unwrap_or_else(|| format!("(void *){number:#x}")),
            },
            Kind::Token(object) => {
                let name = self.bind(object, number);
                self.statement(format!("{name} = Block(88).bytes;"));
                name
            }
            Kind::Callback(_) => "(void *)do_nothing".into(),
            Kind::UserData => "nullptr".into(),
            Kind::Text => literal(value.bytes(), ""),
            Kind::In(&kind) | Kind::InOut(&kind) => {
                self.block(kind, std::slice::from_ref(value))? + ".bytes"
            }
            Kind::Array(&kind) => self.block(kind, value.list())? + ".bytes",
            Kind::Out(&kind) => format!("Block({}).bytes", self.abi.measure(kind).0),
            Kind::Lent(_) => "Block(8).bytes".into(),
            Kind::Filled(&kind) => {
                format!("Block({}).bytes", (self.abi.measure(kind).0 as u64).saturating_mul(number))
            }
            Kind::Bytes => self.bytes(value.bytes(), true)?,
            Kind::Data => self.bytes(&self.read(value)?, false)?,
            Kind::KernelArgs => {
                let mut block = format!("Block({})", 8 * value.list().len());
                for (nth, arg) in value.list().iter().enumerate() {
                    block += &format!(
                        "\n          .put({}, {})",
                        8 * nth,
                        self.bytes(arg.bytes(), true)?
                    );
                }
                block + ".bytes"
            }
            Kind::PackedArgs => format!(
                "Block(40).put(0, 1L).put(8, {}).put(16, 2L).put(24, copy_of({}L)).put(32, {}L).bytes",
                self.bytes(value.bytes(), true)?,
                value.bytes().len(),
                self.abi.end_of_extra()
            ),
            Kind::Image | Kind::ImageFile => self.constant(&self.read(value)?)?,
            Kind::WrappedImage => {
                format!(
                    "Block(24).put(0, {HIP_WRAPPER:#x}).put(4, 1).put(8, {}).bytes",
                    self.constant(&self.read(value)?)?
                )
            }
            _ => {
                return Err(ExportError::Unsupported(
                    "it has an argument that only a replay can rebuild",
                ));
            }
        })
    }
}
