//! Where values lie in C structs and in the x86-64 System V calling convention.

use std::ops::Range;

use hrr_format::Value;

use crate::spec::{Field, Kind, Object, Style, count_of, release_of};

/// The runtimes whose structs or enumerators differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// ROCm 5.2 and older.
    EarlyRocm5,
    /// ROCm 5.7. The releases between 5.2 and 5.7 have not been tried.
    Rocm5,
    Rocm6,
    /// ROCm 7 and newer.
    Rocm7,
    Cuda,
}

/// The compressed bundles of code that a runtime can load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BundleSupport {
    None,
    Version2,
    Any,
}

impl BundleSupport {
    /// For the runtime whose version a trace gives.
    pub fn of_version(version: &str) -> Self {
        match release_of(version) {
            Some((7.., _)) => Self::Any,
            Some((6, 2..)) => Self::Version2,
            _ => Self::None,
        }
    }

    /// For a loaded runtime, going by calls that came with the same releases.
    pub fn of_exports(exports: impl Fn(&str) -> bool) -> Self {
        match (exports("hipLaunchKernelExC"), exports("hipGetProcAddress")) {
            (true, _) => Self::Any,
            (false, true) => Self::Version2,
            (false, false) => Self::None,
        }
    }
}

/// Memory types as a trace stores them.
pub const MEMORY_TYPES: [(u64, &str); 5] =
    [(HOST, "Host"), (DEVICE, "Device"), (ARRAY, "Array"), (4, "Unified"), (5, "Managed")];
pub const HOST: u64 = 1;
pub(crate) const DEVICE: u64 = 2;
pub const ARRAY: u64 = 3;
/// A memory type with no meaning is stored as this plus its number.
const UNKNOWN_TYPE: u64 = 1 << 32;

impl Abi {
    /// Whether a failed call leaves an error that later successful calls do not overwrite.
    pub fn last_error_is_sticky(self) -> bool {
        self == Self::Rocm7
    }

    /// Whether a [`Kind::IndirectDescriptor`] is passed by pointer.
    pub fn passes_descriptor_by_pointer(self) -> bool {
        self == Self::Rocm6
    }

    /// The number of the first type of graph node, which is a kernel.
    pub fn first_node_type(self) -> u32 {
        u32::from(self == Self::EarlyRocm5)
    }

    pub fn is_before_rocm_6(self) -> bool {
        matches!(self, Self::EarlyRocm5 | Self::Rocm5)
    }

    /// The ABI's numbers for [`MEMORY_TYPES`].
    fn memory_types(self) -> &'static [u64] {
        match self {
            Self::EarlyRocm5 | Self::Rocm5 => &[0, 1, 2, 3, 4],
            Self::Rocm6 | Self::Rocm7 => &[1, 2, 10, 11, 3],
            Self::Cuda => &[1, 2, 3, 4],
        }
    }

    /// The call that fills a `hipDeviceProp_t`.
    pub fn properties_call(self) -> &'static std::ffi::CStr {
        if self.is_before_rocm_6() {
            c"hipGetDeviceProperties"
        } else {
            c"hipGetDevicePropertiesR0600"
        }
    }

    /// The marker that ends the `extra` list of a launch.
    pub fn end_of_extra(self) -> u64 {
        if self == Self::Cuda { 0 } else { 3 }
    }

    /// The size and the alignment of a value.
    pub fn measure(self, kind: Kind) -> (usize, usize) {
        match kind {
            Kind::Number(width, _) => (width, width),
            Kind::MemoryType | Kind::Handle(Object::Descriptor) => (4, 4),
            Kind::WidenedSize if self.is_before_rocm_6() => (4, 4),
            Kind::IpcHandle(len) | Kind::Reserved(len) => (len, 1),
            Kind::Union(len, _) | Kind::Opaque(len) => (len, 8),
            Kind::Repeated(kind, len) => (self.measure(*kind).0 * len, self.measure(*kind).1),
            Kind::Struct(fields) => {
                let align = fields.iter().map(|f| self.measure(f.kind).1).max().unwrap_or(1);
                let end = self.in_struct(fields).map(|place| place.end).max().unwrap_or(0);
                (end.next_multiple_of(align), align)
            }
            _ => (8, 8),
        }
    }

    /// The range of bytes that each field takes in its struct.
    pub fn in_struct(self, fields: &[Field]) -> impl Iterator<Item = Range<usize>> {
        fields.iter().scan(0usize, move |end, field| {
            let (size, align) = self.measure(field.kind);
            let moved = field.moved.filter(|(abi, _)| *abi == self);
            let start = moved.map_or(end.next_multiple_of(align), |(_, offset)| offset);
            *end = start + size;
            Some(start..*end)
        })
    }

    /// The range of bytes that each parameter takes in a [`Frame`].
    pub fn in_frame(self, params: &[Field]) -> impl Iterator<Item = Range<usize>> {
        let first = (0, REGISTERS, REGISTERS + STACK_WORDS);
        params.iter().scan(first, move |(register, stack, float), param| {
            let size = self.measure(param.kind).0;
            let words = size.div_ceil(8);
            let next = match param.kind {
                Kind::Number(_, Style::Float) => float,
                _ if words <= 2 && *register + words <= REGISTERS => register,
                _ => stack,
            };
            *next += words;
            let start = (*next - words) * 8;
            Some(start..start + size)
        })
    }

    /// Reads a value, and follows no pointer in it.
    pub fn decode(self, kind: Kind, bytes: &[u8]) -> Value {
        match kind {
            Kind::Struct(fields) => {
                let mut tag = 0;
                let values = fields.iter().zip(self.in_struct(fields)).map(|(field, at)| {
                    let bytes = &bytes[at];
                    if let Kind::Number(_, Style::Tag) = field.kind {
                        tag = word(bytes);
                    }
                    let Some(Field { kind, .. }) = field.kind.variant(tag) else {
                        return self.decode(field.kind, bytes);
                    };
                    let value = self.decode(kind, &bytes[..self.measure(kind).0]);
                    Value::List(vec![Value::Number(tag), value])
                });
                Value::List(values.collect())
            }
            Kind::Repeated(&kind, _) => self.decode_all(kind, bytes),
            Kind::Reserved(_) | Kind::Union(..) => Value::None,
            Kind::IpcHandle(_) | Kind::Opaque(_) => Value::Bytes(bytes.to_vec()),
            Kind::Number(_, Style::InvertedInRocm5) => Value::Number(self.inverted(word(bytes))),
            Kind::Number(4, Style::Signed) => Value::Number(word(bytes) as i32 as u64),
            Kind::MemoryType => {
                let known = self.memory_types().iter().position(|code| *code == word(bytes));
                Value::Number(known.map_or(UNKNOWN_TYPE + word(bytes), |at| MEMORY_TYPES[at].0))
            }
            _ => Value::Number(word(bytes)),
        }
    }

    fn decode_all(self, kind: Kind, bytes: &[u8]) -> Value {
        Value::List(
            bytes.chunks(self.measure(kind).0).map(|item| self.decode(kind, item)).collect(),
        )
    }

    /// What a successful call stored through its output parameters. `args` is what it was given,
    /// and `read` takes an address and a length.
    pub fn outputs(
        self,
        params: &[Field],
        args: &[Value],
        frame: &Frame,
        read: impl Fn(u64, usize) -> Vec<u8>,
    ) -> Vec<Value> {
        if !params.iter().any(|param| param.kind.is_output()) {
            return Vec::new();
        }
        let words: Vec<_> =
            self.in_frame(params).map(|at| word(&frame.as_flattened()[at])).collect();
        let size = |kind| self.measure(kind).0;
        let count = |index| {
            count_of(params, index).map_or(0, |at| match params[at].kind {
                Kind::Out(&kind) | Kind::InOut(&kind) if words[at] != 0 => {
                    word(&read(words[at], size(kind)))
                }
                _ => words[at],
            })
        };
        let items = |kind, address, count: u64| match (address, count) {
            (0, _) | (_, 0) => Value::List(Vec::new()),
            _ => self.decode_all(kind, &read(address, count as usize * size(kind))),
        };
        // Only `hipStreamGetCaptureInfo` and its like lend a list. They do not store the pointer
        // unless a capture is active.
        let is_capturing = || {
            let status = params.iter().position(|param| param.name == "status");
            status.is_some_and(|at| words[at] != 0 && word(&read(words[at], 4)) == 1)
        };
        let outputs = params.iter().zip(&words).enumerate().filter_map(|(index, (param, &at))| {
            Some(match param.kind {
                kind if kind.is_output() && at == 0 => Value::None,
                Kind::Out(&kind) | Kind::InOut(&kind) => {
                    let mut value = self.decode(kind, &read(at, size(kind)));
                    self.follow(kind, &mut value, &read);
                    value
                }
                Kind::Filled(&kind) => {
                    items(kind, at, count(index).min(Value::nth(args, index).number()))
                }
                Kind::Lent(_) if !is_capturing() => Value::List(Vec::new()),
                Kind::Lent(&kind) => items(kind, word(&read(at, 8)), count(index)),
                _ => return None,
            })
        });
        outputs.collect()
    }

    /// Turns a [`Style::InvertedInRocm5`] into its stored form, and back.
    pub fn inverted(self, flags: u64) -> u64 {
        flags ^ u64::from(self.is_before_rocm_6())
    }

    /// Replaces each [`Kind::Produced`] pointer in a decoded value by its list.
    fn follow(self, kind: Kind, value: &mut Value, read: &impl Fn(u64, usize) -> Vec<u8>) {
        let Value::List(items) = value else { return };
        match (kind, &mut items[..]) {
            (Kind::Union(..), [tag, value]) => {
                kind.variant(tag.number())
                    .inspect(|variant| self.follow(variant.kind, value, read));
            }
            (Kind::Struct(fields), items) => {
                for (index, field) in fields.iter().enumerate() {
                    let count = count_of(fields, index).map_or(0, |at| items[at].number() as usize);
                    match (field.kind, items[index].number()) {
                        (Kind::Produced(&kind), address @ 1..) => {
                            items[index] =
                                self.decode_all(kind, &read(address, count * self.measure(kind).0));
                        }
                        (kind, _) => self.follow(kind, &mut items[index], read),
                    }
                }
            }
            _ => {}
        }
    }

    /// The ABI's number for a stored memory type.
    pub fn memory_type(self, stored: u64) -> u64 {
        let known = self.memory_types().get((stored as usize).wrapping_sub(1));
        known.copied().unwrap_or(stored % UNKNOWN_TYPE)
    }
}

/// A little-endian number of up to 8 bytes.
pub fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte))
}

/// The size of a `textureReference`, and where in it the runtime keeps its own texture object.
pub const TEXTURE_REFERENCE: usize = 88;
pub const BOUND_TEXTURE: Range<usize> = 72..80;

pub const REGISTERS: usize = 6;
/// The words of stack arguments that are forwarded, which is enough for every call in the table.
pub const STACK_WORDS: usize = 16;

pub const FLOAT_REGISTERS: usize = 8;

/// The arguments of a call: the six integer registers, the stack, then the float registers.
pub type Frame = [[u8; 8]; REGISTERS + STACK_WORDS + FLOAT_REGISTERS];

/// A frame of arguments that take a word each.
pub fn frame_of(words: &[u64]) -> Frame {
    std::array::from_fn(|index| words.get(index).unwrap_or(&0).to_le_bytes())
}
