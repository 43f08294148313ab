//! What a parameter is, and the types that the table writes it with.

use std::marker::PhantomData;

use crate::spec::Abi;

/// The types of handle. Each has its own name space, so two types may use the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Object {
    Context,
    /// A stream, or one of HSA's queues.
    Stream,
    /// An event, or one of HSA's signals.
    Event,
    /// A module, a library or a registered fat binary. In HSA, a code object or an executable.
    Module,
    /// A function handle, or the host address that stands for a kernel.
    Kernel,
    /// The host address that stands for a device variable.
    Symbol,
    Graph,
    Node,
    /// An instantiated graph.
    Executable,
    UserObject,
    Pool,
    /// The physical memory behind a range of virtual addresses.
    Backing,
    /// A file descriptor, which is 4 bytes wide.
    Descriptor,
    Array,
    Mipmap,
    Texture,
    Surface,
    /// A texture or surface of the deprecated kind, which a kernel names in its source.
    Reference,
    /// The handle that a kernel sets to steer a conditional graph node.
    Condition,
    /// A description of part of a device's resources, for a green context.
    Partition,
    /// A group of ranks in NCCL or RCCL.
    Communicator,
}

/// How to read and print a number.
#[derive(Clone, Copy, Debug)]
pub enum Style {
    Unsigned,
    Signed,
    Hex,
    /// Single precision, stored as its bits.
    Float,
    Enum(&'static [(u64, &'static str)]),
    Flags(&'static [(u64, &'static str)]),
    /// The length of each array or run of bytes between the previous count and this one. The last
    /// count also serves those that come after it.
    Count,
    /// A flag whose lowest bit means the opposite up to ROCm 5. It is stored as in later versions.
    InvertedInRocm5,
    /// Selects the variant of the [`Kind::Union`] beside it.
    Tag,
    /// Recorded, but replayed as zero, because it points into the program or counts items that do.
    Dropped,
    /// The handle of an agent, stored as [`crate::Agent::stored`].
    Agent,
    /// The handle of an agent's pool, stored as [`crate::AgentPool::stored`].
    AgentPool,
    /// The length of the code object before it. A replay gives that of its own copy.
    ImageSize,
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    /// The one ABI that orders this struct differently, if any, and the field's offset there.
    pub moved: Option<(Abi, usize)>,
}

/// A member of a union, and the values of the tag that select it.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub tags: &'static [u64],
    pub field: Field,
}

/// The arguments that a host callback gets before its user data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    Plain,
    StreamAndStatus,
    /// No arguments, and the callback does not run on a stream.
    Destructor,
}

/// The type of a parameter or a field, which says how to record, rebuild and print it.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// A number, with its width in bytes.
    Number(usize, Style),
    /// A size that ROCm 6 widened from 4 bytes to 8.
    WidenedSize,
    /// A `hipMemoryType`. Each ABI numbers these differently, so a trace stores the meaning.
    MemoryType,
    /// An address of device or host memory.
    Address,
    Handle(Object),
    /// An array handle, stored as a list of the handle and the size of one element.
    MeasuredArray,
    /// A pointer to a `textureReference`, whose fields the program sets with plain stores. It is
    /// stored as a list of its address and its bytes.
    TextureReference,
    /// A file descriptor that ROCm 6 takes by pointer, and other runtimes by value.
    IndirectDescriptor,
    /// An IPC handle of this many bytes, by which another process finds an object.
    IpcHandle(usize),
    /// An opaque struct of this many bytes. Replay gets it by repeating the call that made it.
    Opaque(usize),
    /// A function of the program, which the runtime calls with the [`Kind::UserData`] beside it.
    Callback(Signature),
    UserData,
    /// A host address that this call makes into a handle.
    Token(Object),
    /// A pointer to a terminated string.
    Text,
    /// A pointer to a value that the call reads.
    In(&'static Kind),
    /// A pointer to a value that the call stores. It may hold no pointer that must be followed.
    Out(&'static Kind),
    /// A pointer to a value that the call reads and then changes.
    InOut(&'static Kind),
    /// A pointer to room for as many values as the count beside it says, which the call fills.
    Filled(&'static Kind),
    /// The call stores a pointer to as many values of its own as the count beside it says.
    Lent(&'static Kind),
    /// A field of an in-out struct, in which the call stores a pointer to values of its own. The
    /// count beside it says how many.
    Produced(&'static Kind),
    Struct(&'static [Field]),
    /// A union, with its size and variants. It is stored as a list of its tag and the variant's
    /// value.
    Union(usize, &'static [Variant]),
    /// A fixed-size array of this many values.
    Repeated(&'static Kind, usize),
    /// This many reserved bytes, which must be zero.
    Reserved(usize),
    /// A pointer to as many values as the count beside it says.
    Array(&'static Kind),
    /// A pointer to as many bytes of kernel arguments as the count beside it says.
    Bytes,
    /// A pointer to as many bytes of data as the count beside it says.
    Data,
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

impl Kind {
    /// Whether a parameter of this kind has a place among a call's outputs.
    pub fn is_output(self) -> bool {
        matches!(self, Self::Out(_) | Self::InOut(_) | Self::Filled(_) | Self::Lent(_))
    }

    fn is_count(self) -> bool {
        match self {
            Self::Out(kind) | Self::InOut(kind) => kind.is_count(),
            _ => matches!(self, Self::Number(_, Style::Count)),
        }
    }

    /// The variant that a tag selects, if this is a union that has one.
    pub fn variant(self, tag: u64) -> Option<Field> {
        let Self::Union(_, variants) = self else { return None };
        variants.iter().find(|variant| variant.tags.contains(&tag)).map(|variant| variant.field)
    }
}

/// The field that holds the length of the one at `index`.
pub fn count_of(fields: &[Field], index: usize) -> Option<usize> {
    (index..fields.len()).chain((0..index).rev()).find(|at| fields[*at].kind.is_count())
}

/// A type that may stand in the table.
pub trait Param {
    const KIND: Kind;
    const MOVED: Option<(Abi, usize)> = None;
}

macro_rules! pointers {
    ($($name:ident)*) => {$(
        pub struct $name<T>(PhantomData<T>);
        impl<T: Param> Param for $name<T> {
            const KIND: Kind = Kind::$name(&T::KIND);
        }
    )*};
}
pointers!(In Out InOut Array Filled Lent Produced);

pub struct Token<T>(PhantomData<T>);
pub struct Reserved<const LEN: usize>;
/// A field that lies at another offset up to ROCm 5.2.
pub struct InEarlyRocm5<T, const OFFSET: usize>(PhantomData<T>);
/// A field that lies at another offset in ROCm 6.
pub struct InRocm6<T, const OFFSET: usize>(PhantomData<T>);

impl<T: Param, const LEN: usize> Param for [T; LEN] {
    const KIND: Kind = Kind::Repeated(&T::KIND, LEN);
}

impl<const LEN: usize> Param for Reserved<LEN> {
    const KIND: Kind = Kind::Reserved(LEN);
}

impl<T: Param, const OFFSET: usize> Param for InEarlyRocm5<T, OFFSET> {
    const KIND: Kind = T::KIND;
    const MOVED: Option<(Abi, usize)> = Some((Abi::EarlyRocm5, OFFSET));
}

impl<T: Param, const OFFSET: usize> Param for InRocm6<T, OFFSET> {
    const KIND: Kind = T::KIND;
    const MOVED: Option<(Abi, usize)> = Some((Abi::Rocm6, OFFSET));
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
        impl $crate::spec::kind::Param for $name {
            const KIND: $crate::spec::Kind = $kind;
        }
    )*};
}
pub(crate) use params;

impl Field {
    pub(crate) const fn of<T: Param>(name: &'static str) -> Self {
        Self { name, kind: T::KIND, moved: T::MOVED }
    }
}

macro_rules! fields {
    ($($field:ident: $type:ty),*) => {
        &const { [$($crate::spec::Field::of::<$type>(stringify!($field))),*] }
    };
}
pub(crate) use fields;

/// C unions: `Name[size] { tag | tag => variant: Type, … }`. A call with a tag that is not listed
/// is recorded as not replayable.
macro_rules! unions {
    ($($name:ident[$size:literal] { $($($tag:literal)|+ => $field:ident: $type:ty),* $(,)? })*) => {
        $crate::spec::kind::params! {$(
            $name = $crate::spec::Kind::Union($size, &const { [$($crate::spec::kind::Variant {
                tags: &[$($tag),+],
                field: $crate::spec::Field::of::<$type>(stringify!($field)),
            }),*] });
        )*}
    };
}
pub(crate) use unions;

/// C structs, with their fields in order.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $crate::spec::kind::params! {
            $($name = $crate::spec::Kind::Struct($crate::spec::kind::fields!($($field: $type),*));)*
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
    Float = Kind::Number(4, Style::Float);
    Tag = Kind::Number(4, Style::Tag);
    Count = Kind::Number(4, Style::Count);
    LongCount = Kind::Number(8, Style::Count);
    DroppedCount = Kind::Number(4, Style::Dropped);
    Dropped = Kind::Number(8, Style::Dropped);
    AgentId = Kind::Number(8, Style::Agent);
    PoolId = Kind::Number(8, Style::AgentPool);
    ImageSize = Kind::Number(8, Style::ImageSize);
    WidenedSize = Kind::WidenedSize;
    MemoryType = Kind::MemoryType;
    Addr = Kind::Address;
    Context = Kind::Handle(Object::Context);
    Stream = Kind::Handle(Object::Stream);
    Event = Kind::Handle(Object::Event);
    Module = Kind::Handle(Object::Module);
    Kernel = Kind::Handle(Object::Kernel);
    Symbol = Kind::Handle(Object::Symbol);
    Graph = Kind::Handle(Object::Graph);
    Node = Kind::Handle(Object::Node);
    Executable = Kind::Handle(Object::Executable);
    UserObject = Kind::Handle(Object::UserObject);
    Pool = Kind::Handle(Object::Pool);
    Backing = Kind::Handle(Object::Backing);
    Descriptor = Kind::Handle(Object::Descriptor);
    GpuArray = Kind::Handle(Object::Array);
    Mipmap = Kind::Handle(Object::Mipmap);
    Texture = Kind::Handle(Object::Texture);
    Surface = Kind::Handle(Object::Surface);
    Reference = Kind::Handle(Object::Reference);
    Condition = Kind::Handle(Object::Condition);
    Partition = Kind::Handle(Object::Partition);
    DeviceResource = Kind::Opaque(144);
    LazyPeerAccess = Kind::Number(4, Style::InvertedInRocm5);
    MeasuredArray = Kind::MeasuredArray;
    TextureReference = Kind::TextureReference;
    IndirectDescriptor = Kind::IndirectDescriptor;
    IpcHandle = Kind::IpcHandle(64);
    HostFunction = Kind::Callback(Signature::Plain);
    StreamCallback = Kind::Callback(Signature::StreamAndStatus);
    Destructor = Kind::Callback(Signature::Destructor);
    UserData = Kind::UserData;
    Empty = Kind::Reserved(0);
    Data = Kind::Data;
    Text = Kind::Text;
    Bytes = Kind::Bytes;
    KernelArgs = Kind::KernelArgs;
    PackedArgs = Kind::PackedArgs;
    Image = Kind::Image;
    WrappedImage = Kind::WrappedImage;
    ImageFile = Kind::ImageFile;
}

// Effects name these two structs, so they are here and not with the others in the table.
structs! {
    Extent { width: Size, height: Size, depth: Size }
    PitchedPtr { base: Addr, pitch: Size, width: Size, rows: Size }
}
