//! Operand codes: one number names a register or a constant.
//!
//! The codes below 256 are those of GFX9's source fields, where 0 to 127 are the scalar registers.
//! A decoder for an encoding that numbers them differently translates to these.

pub const VCC: u16 = 106;
/// The first of the trap handler's registers, in which RDNA 4 passes a work-group's id.
pub const TTMP: u16 = 108;
pub const M0: u16 = 124;
pub const EXEC: u16 = 126;

/// The inline integers: 0 up to 64, and then −1 down to −16.
pub const ZERO: u16 = 128;
pub const SIXTY_FOUR: u16 = 192;
pub const MINUS_ONE: u16 = 193;
pub const MINUS_SIXTEEN: u16 = 208;

/// A destination that discards what is written to it. It has room for a pair.
pub const NULL: u16 = 209;

/// The first and last flat addresses of shared and of private memory.
pub const SHARED_BASE: u16 = 235;
pub const SHARED_LIMIT: u16 = 236;
pub const PRIVATE_BASE: u16 = 237;
pub const PRIVATE_LIMIT: u16 = 238;

/// The inline floats, whose values are in [`INLINE_FLOATS`].
pub const FIRST_FLOAT: u16 = 240;
pub const LAST_FLOAT: u16 = 248;

/// Flags that read as 0 or 1.
pub const VCCZ: u16 = 251;
pub const EXECZ: u16 = 252;
pub const SCC: u16 = 253;

/// The constant that follows the instruction: [`Inst::literal`](super::Inst::literal).
pub const LITERAL: u16 = 255;

/// The first of four vector registers that no instruction can name. They hold values between the
/// steps of one instruction. All later codes are vector registers too.
pub const TEMPORARY: u16 = 256;
/// One more such register, for the addresses that an instruction computes.
pub const ADDRESSES: u16 = TEMPORARY + 4;
/// The first vector register, `v0`.
pub const VECTOR: u16 = ADDRESSES + 1;
/// The first accumulator register, `a0`.
pub const ACCUMULATOR: u16 = VECTOR + 256;

/// The last is 1/(2π).
pub const INLINE_FLOATS: [f64; 9] =
    [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, f64::from_bits(0x3fc4_5f30_6dc9_c882)];
