//! What a parameter is, and the types that the table writes it with.

use std::marker::PhantomData;

/// The families of handles. Each is a name space of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Object {
    Context,
    Stream,
    Event,
    /// A module, a library or a registered fat binary.
    Module,
    /// A function handle, or the host address that stands for a kernel.
    Kernel,
    /// The host address that stands for a device variable.
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub enum Style {
    Unsigned,
    Signed,
    Hex,
    Enum(&'static [(u64, &'static str)]),
    Flags(&'static [(u64, &'static str)]),
    /// The length of the [`Kind::Array`] or [`Kind::Bytes`] beside it.
    Count,
    /// Recorded, but replayed as zero: it points into the program, or counts what does.
    Dropped,
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Its width in bytes, and how to read it.
    Number(usize, Style),
    /// A size that ROCm 6 widened from 4 bytes to 8.
    WidenedSize,
    /// Numbered differently by each dialect, and stored by its meaning.
    MemoryType,
    /// Of device or host memory.
    Address,
    Handle(Object),
    /// A host address that this call makes into a handle.
    Token(Object),
    /// A pointer to a terminated string.
    Text,
    /// A pointer to a value that the call reads.
    In(&'static Kind),
    /// A pointer to a value that the call stores. It may hold no pointer that must be followed.
    Out(&'static Kind),
    Struct(&'static [Field]),
    /// A pointer to as many values as the count beside it says.
    Array(&'static Kind),
    /// A pointer to as many bytes of kernel arguments as the count beside it says.
    Bytes,
    /// This many bytes in place, aligned to 8.
    Opaque(usize),
    /// A pointer to one pointer for each argument of the kernel beside it.
    KernelArgs,
    /// The `extra` list of a launch, which holds all the arguments in one buffer.
    PackedArgs,
    /// A pointer to a code object. Its length is in its own header.
    Image,
    /// A pointer to the compiler's wrapper around a code object.
    WrappedImage,
    /// The path of a code object. The file's bytes are recorded in its place.
    ImageFile,
}

/// A type that may stand in the table.
pub trait Param {
    const KIND: Kind;
}

pub struct In<T>(PhantomData<T>);
pub struct Out<T>(PhantomData<T>);
pub struct Array<T>(PhantomData<T>);
pub struct Token<T>(PhantomData<T>);

impl<T: Param> Param for In<T> {
    const KIND: Kind = Kind::In(&T::KIND);
}

impl<T: Param> Param for Out<T> {
    const KIND: Kind = Kind::Out(&T::KIND);
}

impl<T: Param> Param for Array<T> {
    const KIND: Kind = Kind::Array(&T::KIND);
}

impl<T: Param> Param for Token<T> {
    const KIND: Kind = match T::KIND {
        Kind::Handle(object) => Kind::Token(object),
        _ => panic!("a token stands for a handle"),
    };
}

macro_rules! params {
    ($($name:ident = $kind:expr;)*) => {$(
        pub struct $name;
        impl $crate::kind::Param for $name {
            const KIND: $crate::Kind = $kind;
        }
    )*};
}
pub(crate) use params;

macro_rules! fields {
    ($($field:ident: $type:ty),*) => {
        &[$($crate::Field { name: stringify!($field), kind: <$type as $crate::kind::Param>::KIND }),*]
    };
}
pub(crate) use fields;

/// C structs, with their fields in order.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $crate::kind::params! {
            $($name = $crate::Kind::Struct($crate::kind::fields!($($field: $type),*));)*
        }
    };
}
pub(crate) use structs;

params! {
    Int = Kind::Number(4, Style::Signed);
    Uint = Kind::Number(4, Style::Unsigned);
    Size = Kind::Number(8, Style::Unsigned);
    Hex8 = Kind::Number(1, Style::Hex);
    Hex16 = Kind::Number(2, Style::Hex);
    Hex32 = Kind::Number(4, Style::Hex);
    Hex64 = Kind::Number(8, Style::Hex);
    Count = Kind::Number(4, Style::Count);
    ByteCount = Kind::Number(8, Style::Count);
    DroppedCount = Kind::Number(4, Style::Dropped);
    Dropped = Kind::Number(8, Style::Dropped);
    WidenedSize = Kind::WidenedSize;
    MemoryType = Kind::MemoryType;
    Addr = Kind::Address;
    Context = Kind::Handle(Object::Context);
    Stream = Kind::Handle(Object::Stream);
    Event = Kind::Handle(Object::Event);
    Module = Kind::Handle(Object::Module);
    Kernel = Kind::Handle(Object::Kernel);
    Symbol = Kind::Handle(Object::Symbol);
    Text = Kind::Text;
    Bytes = Kind::Bytes;
    KernelArgs = Kind::KernelArgs;
    PackedArgs = Kind::PackedArgs;
    Image = Kind::Image;
    WrappedImage = Kind::WrappedImage;
    ImageFile = Kind::ImageFile;
}
