//! A decoded instruction, in a form that does not depend on its encoding.

use super::operand::VCC;

/// Enough for the longest instruction of any encoding.
pub type Words = [u32; 3];

/// Operands are the codes in [`operand`](super::operand). A modifier has one bit for each source.
#[derive(Clone, Copy)]
pub struct Inst {
    /// LLVM's mnemonic. Empty if the architecture has no such instruction.
    pub name: &'static str,
    pub kind: Kind,
    /// Private, so that execution cannot come to depend on where an encoding puts a field.
    words: Words,
    /// In bytes, with any literal.
    pub len: u8,
    pub dst: u16,
    /// The scalar destination of a comparison or a carry.
    pub mask_dst: u16,
    /// For a vector memory instruction: the address, the data, and an atomic's second operand.
    pub src: [u16; 3],
    /// The value of a [`LITERAL`](super::operand::LITERAL) operand.
    pub literal: u32,
    /// A scalar instruction's 16-bit constant, sign-extended, or a memory instruction's offset.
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
    /// `neg`, `abs`, `op_sel`, `clamp`, `omod` and `extension` are all unset.
    pub is_plain: bool,
    /// A 16-bit result leaves the other half of its register as it was, instead of clearing it.
    pub keeps_other_half: bool,
}

/// The class of an instruction, with the fields that only this class has.
#[derive(Clone, Copy)]
pub enum Kind {
    Unknown,
    Scalar,
    ScalarMemory(ScalarMemory),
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
    /// `DPP_CTRL`, the pattern by which lanes read each other.
    pub control: u16,
    /// A lane whose source lane is missing or disabled reads zero. Otherwise it is not written.
    pub zero_if_absent: bool,
    /// Enables each row of 16 lanes.
    pub row_mask: u8,
    /// Enables each bank of 4 lanes, in every row.
    pub bank_mask: u8,
}

/// `v_cmp_*` and `v_cmpx_*`.
#[derive(Clone, Copy)]
pub struct Compare {
    /// The outcomes that make it true, from bit 0: less, equal, greater and unordered. It has no
    /// meaning for `v_cmp_class`.
    pub outcomes: u8,
    pub writes_exec: bool,
}

/// `v_mfma_*`.
#[derive(Clone, Copy)]
pub struct Matrix {
    /// `CBSZ`: one block of A is broadcast to a group of blocks, whose size is 2 to this power.
    pub broadcast_size: u8,
    /// `ABID`: which block of the group is broadcast.
    pub broadcast_block: u8,
    /// `BLGP`: the pattern by which B comes from other lanes. For doubles, it negates the sources.
    pub b_lane_pattern: u8,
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
            words,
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
            is_plain: false,
            keeps_other_half: false,
        }
    }

    /// A field of `len` bits from bit `first`. It must lie within one word.
    pub(super) fn bits(&self, first: u32, len: u32) -> u32 {
        self.words[first as usize / 32] >> (first % 32) & ((1 << len) - 1)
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

    pub(super) fn has_modifiers(&self) -> bool {
        self.neg | self.abs | self.op_sel | self.omod != 0
            || self.clamp
            || !matches!(self.extension, Extension::None)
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

    /// A copy that has another `op_sel`.
    pub fn with_op_sel(&self, op_sel: u8) -> Self {
        Self { op_sel, ..*self }
    }

    /// For a packed operation: which half of each source feeds the low result, and the high one.
    pub fn selectors(&self) -> [u8; 2] {
        self.op_sel_hi.map_or([0, 7], |high| [self.op_sel, high])
    }

    /// A packed operation as two unpacked ones, for the low result and the high one.
    pub fn halves(&self) -> [Self; 2] {
        let [low, high] = self.selectors().map(|op_sel| self.with_op_sel(op_sel));
        match self.op_sel_hi {
            Some(_) => [Self { abs: 0, ..low }, Self { abs: 0, neg: self.abs, ..high }],
            None => [low, high],
        }
    }
}
