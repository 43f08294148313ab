//! A decoded instruction, in a form that does not depend on its encoding.

use super::Number;
use super::operand::{VCC, VECTOR};

/// Enough for the longest instruction of any encoding.
pub type Words = [u32; 4];

/// Words that only a decoder can read, so that execution cannot come to depend on where an encoding
/// puts a field.
#[derive(Clone, Copy)]
pub struct Opaque(Words);

pub struct Decoded {
    pub inst: Inst,
    /// The other half of a dual instruction. Both halves read before either writes.
    pub second: Option<Inst>,
}

impl From<Inst> for Decoded {
    fn from(inst: Inst) -> Self {
        Self { inst, second: None }
    }
}

/// Operands are the codes in [`operand`](super::operand). A modifier has one bit for each source.
#[derive(Clone, Copy)]
pub struct Inst {
    /// LLVM's mnemonic, or that of the older instruction which does the same. Empty if the
    /// architecture has no such instruction.
    pub name: &'static str,
    pub kind: Kind,
    pub words: Opaque,
    /// In bytes, with any literal.
    pub len: u8,
    pub dst: u16,
    /// The scalar destination of a comparison or a carry.
    pub mask_dst: u16,
    /// For a vector memory instruction: the address, the data, and an atomic's second operand.
    pub src: [u16; 3],
    /// The value of a [`LITERAL`](super::operand::LITERAL) operand.
    pub literal: u32,
    /// A scalar instruction's 16-bit constant, sign-extended, a memory instruction's offset, or the
    /// truth table of `v_bitop3`.
    pub immediate: i32,
    pub neg: u8,
    /// In a packed instruction, these bits negate the high halves instead.
    pub abs: u8,
    /// Picks the high half of a source or, with bit 3, of the destination.
    pub op_sel: u8,
    /// Only in VOP3P: picks the half of each source that feeds the high result.
    pub op_sel_hi: Option<u8>,
    pub clamp: bool,
    /// The output modifier: 1 doubles the result, 2 quadruples it, and 3 halves it.
    pub omod: u8,
    pub extension: Extension,
    /// A 16-bit result leaves the other half of its register as it was, instead of clearing it.
    pub keeps_other_half: bool,
}

/// The class of an instruction, with the fields that only this class has.
#[derive(Clone, Copy)]
pub enum Kind {
    Unknown,
    Scalar,
    /// A scalar comparison of floats, with its [`outcomes`](Compare::outcomes).
    ScalarCompare(u8),
    ScalarMemory(ScalarMemory),
    /// With a scalar destination, all but `v_read*` compute one value, whatever lanes are enabled.
    Vector,
    Compare(Compare),
    Matrix(Matrix),
    Lds(Lds),
    Flat(Flat),
    Buffer(Buffer),
    Image(Image),
}

#[derive(Clone, Copy)]
pub enum Extension {
    None,
    Sdwa(Sdwa),
    Dpp(Dpp),
}

/// Sub-dword addressing: each operand is one byte or one half of its register.
#[derive(Clone, Copy)]
pub struct Sdwa {
    pub src: [BitField; 2],
    pub sign_extend: [bool; 2],
    pub dst: BitField,
    pub dst_unused: UnusedBits,
}

#[derive(Clone, Copy)]
pub struct BitField {
    pub first: u8,
    pub width: u8,
}

/// What SDWA puts into the rest of the destination.
#[derive(Clone, Copy)]
pub enum UnusedBits {
    Zero,
    SignExtend,
    Preserve,
}

/// Data-parallel primitives: the first operand comes from another lane.
#[derive(Clone, Copy)]
pub struct Dpp {
    pub pattern: LanePattern,
    /// A source lane counts even if it is disabled.
    pub reads_disabled: bool,
    /// A lane whose source lane is missing or disabled reads zero. Otherwise it is not written.
    pub zero_if_absent: bool,
    /// Enables each row of 16 lanes.
    pub row_mask: u8,
    /// Enables each bank of 4 lanes, in every row.
    pub bank_mask: u8,
}

/// Which lane each lane reads.
#[derive(Clone, Copy)]
pub enum LanePattern {
    /// `DPP_CTRL`.
    Control(u16),
    /// Three bits for each lane of a group of eight.
    WithinEight(u32),
}

/// `v_cmp_*` and `v_cmpx_*`.
#[derive(Clone, Copy)]
pub struct Compare {
    /// The outcomes that make it true, from bit 0: less, equal, greater and unordered. It has no
    /// meaning for `v_cmp_class`.
    pub outcomes: u8,
    pub writes_exec: bool,
}

/// How a family of chips spreads a matrix over lanes and registers.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Cdna,
    Rdna3,
    Rdna4,
}

/// `v_mfma_*` and `v_wmma_*`: D = A × B + C, for one or several square blocks.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub layout: Layout,
    /// A block of D is `side` by `side`, and each of its elements is a sum of `depth` products.
    pub side: u8,
    pub depth: u8,
    pub blocks: u8,
    /// The types of A and B.
    pub inputs: [Number; 2],
    /// The type of C and D.
    pub sum: Number,
    /// `CBSZ`: one block of A is broadcast to a group of blocks, whose size is 2 to this power.
    pub broadcast_size: u8,
    /// `ABID`: which block of the group is broadcast.
    pub broadcast_block: u8,
    /// `BLGP`: the pattern by which B comes from other lanes.
    pub b_lane_pattern: u8,
    /// For A and B: the operand, and its byte, with the exponents that scale each 32 elements.
    pub scales: Option<[(u16, u8); 2]>,
}

/// The first source is the pair of registers with the base address.
#[derive(Clone, Copy)]
pub struct ScalarMemory {
    /// A register that is added to the address.
    pub offset: Option<u16>,
    pub is_coherent: bool,
}

/// `ds_*`: the local data share, which HIP calls shared memory.
#[derive(Clone, Copy)]
pub struct Lds {
    pub access: Option<Access>,
    /// The offset in bytes of the second access of `ds_read2*` and `ds_write2*`.
    pub second_offset: Option<u32>,
    /// It addresses the global data share, which the whole device has in common.
    pub is_gds: bool,
    /// A permute stays within a group of this many lanes.
    pub permute_width: u8,
}

/// `flat_*`, `scratch_*` and `global_*`.
#[derive(Clone, Copy)]
pub struct Flat {
    pub access: Option<Access>,
    /// `None` for a reserved value.
    pub segment: Option<Segment>,
    /// The scalar register, or pair of them, that holds the base address.
    pub scalar_base: Option<u16>,
    /// The first source is part of the address. Only a scratch instruction can do without it.
    pub has_vector_address: bool,
    /// A load goes to LDS instead of to registers.
    pub loads_to_lds: bool,
    pub is_coherent: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Segment {
    /// Each lane's address says whether it means global, shared or private memory.
    Generic,
    Scratch,
    Global,
}

/// In the order of their numbers, in every encoding.
pub(super) const SEGMENTS: [Segment; 3] = [Segment::Generic, Segment::Scratch, Segment::Global];

/// `buffer_*`.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub access: Option<Access>,
    /// The access converts from or to the descriptor's format. Each word of it is one channel.
    pub is_formatted: bool,
    /// The first of the four scalar registers with the buffer's descriptor.
    pub descriptor: u16,
    /// A scalar operand that is added to the address.
    pub scalar_offset: u16,
    /// The first source is an index.
    pub has_index: bool,
    /// The first source, or with an index the register after it, is an offset.
    pub has_offset: bool,
    /// A load goes to LDS instead of to registers.
    pub loads_to_lds: bool,
    pub is_coherent: bool,
}

/// `image_*`. The destination is also the data of a store.
#[derive(Clone, Copy)]
pub struct Image {
    /// The registers of the coordinates, the layer and the mip level, as far as there are any.
    pub coordinates: [u16; 4],
    /// How many coordinates name a place in one layer. `None` if the descriptor says.
    pub dimensions: Option<u8>,
    /// The first of the scalar registers with the image's descriptor.
    pub descriptor: u16,
    /// The first of the scalar registers with the sampler's descriptor.
    pub sampler: u16,
    /// `DMASK`: a bit for each channel that has a data register.
    pub channels: u8,
    /// Coordinates are in texels, whatever the sampler says.
    pub is_unnormalised: bool,
    /// A layer follows the coordinates.
    pub is_array: bool,
    /// The coordinates or the data are 16 bits wide.
    pub is_16_bit: bool,
}

/// What one lane moves. Lengths are in bytes.
#[derive(Clone, Copy)]
pub enum Access {
    Load { len: u8, signed: bool, part: Part },
    Store { len: u8, part: Part },
    Atomic { len: u8, op: Atomic, returns: bool },
}

/// Where a value of less than a word lies in its register.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    Low,
    High,
}

#[derive(Clone, Copy)]
pub enum Atomic {
    Swap,
    /// Stores the first operand if memory equals the second.
    CompareSwap,
    Add,
    Subtract,
    SubtractFrom,
    SaturatingSubtract,
    /// Leaves memory as it is if the result would be negative.
    SubtractIfEnough,
    /// Clears the bits of the first operand, and sets those of the second.
    MaskOr,
    SignedMin,
    Min,
    SignedMax,
    Max,
    And,
    Or,
    Xor,
    Increment,
    Decrement,
    FloatAdd,
    FloatMin,
    FloatMax,
    PackedF16Add,
    PackedBf16Add,
}

impl Access {
    pub fn bytes(self) -> usize {
        let (Self::Load { len, .. } | Self::Store { len, .. } | Self::Atomic { len, .. }) = self;
        len.into()
    }
}

impl Inst {
    /// What a decoder starts from.
    pub(super) fn unknown(words: Words, len: u8) -> Self {
        Self {
            name: "",
            kind: Kind::Unknown,
            words: Opaque(words),
            len,
            dst: 0,
            mask_dst: VCC,
            src: [0; 3],
            literal: 0,
            immediate: 0,
            neg: 0,
            abs: 0,
            op_sel: 0,
            op_sel_hi: None,
            clamp: false,
            omod: 0,
            extension: Extension::None,
            keeps_other_half: false,
        }
    }

    /// A field of `len` bits from bit `first`. It must lie within one word.
    pub(super) fn bits(&self, first: u32, len: u32) -> u32 {
        self.words.0[first as usize / 32] >> (first % 32) & ((1 << len) - 1)
    }

    pub(super) fn signed_bits(&self, first: u32, len: u32) -> i32 {
        (self.bits(first, len) << (32 - len)) as i32 >> (32 - len)
    }

    pub(super) fn bit(&self, at: u32) -> bool {
        self.bits(at, 1) == 1
    }

    /// A field that is an opcode or an operand code.
    pub(super) fn code(&self, first: u32, len: u32) -> u16 {
        self.bits(first, len) as u16
    }

    /// A 9-bit field that names a scalar operand or a vector register.
    pub(super) fn source(&self, first: u32) -> u16 {
        self.code(first, 8) + if self.bit(first + 8) { VECTOR } else { 0 }
    }

    /// Makes the next word a part of the instruction, as its literal.
    pub(super) fn take_literal(&mut self) {
        self.literal = self.words.0[usize::from(self.len / 4).min(3)];
        self.len += 4;
    }

    /// Drops the first two words, which were a prefix.
    pub(super) fn skip_prefix(&mut self) {
        self.words.0.rotate_left(2);
    }

    /// Whether a float result is scaled or clamped.
    #[inline(always)]
    pub fn modifies_output(&self) -> bool {
        self.omod | u8::from(self.clamp) != 0
    }

    /// Whether a load bypasses the caches, or an atomic returns the old value.
    pub fn is_coherent(&self) -> bool {
        match self.kind {
            Kind::ScalarMemory(ScalarMemory { is_coherent, .. })
            | Kind::Flat(Flat { is_coherent, .. })
            | Kind::Buffer(Buffer { is_coherent, .. }) => is_coherent,
            _ => false,
        }
    }
}
