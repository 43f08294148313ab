//! Words that hold each opcode of each format.

use crate::base::architecture::{Architecture, Encoding};
use crate::decode::Words;

/// An instruction format: the opcode's first bit, the opcodes to try, and words to try each in. A
/// valid opcode is valid in at least one of them.
type Format = (u32, std::ops::Range<u32>, &'static [[u32; 2]]);

const GFX9_FORMATS: [Format; 13] = [
    (23, 0..0x60, &[[0x8000_0000, 0], [0x8000_00ff, 0x1234_5678]]),
    (23, 0..0x1d, &[[0xb000_0000, 0]]),
    (8, 0..0x100, &[[0xbe80_0000, 0]]),
    (16, 0..0x80, &[[0xbf00_0000, 0]]),
    (16, 0..0x80, &[[0xbf80_0000, 0]]),
    (18, 0..0x100, &[[0xc000_0000, 0], [0xc002_0000, 0]]),
    (25, 0..0x3e, &[[0x100, 0]]),
    (17, 0..0x100, &[[0x7c00_0100, 0]]),
    (9, 0..0x100, &[[0x7e00_0100, 0], [0x7e00_0000, 0]]),
    (
        16,
        0x1c0..0x400,
        &[
            [0xd000_0000, 0],
            [0xd000_0000, 0x100],
            [0xd000_0000, 0x0402_0100],
            [0xd000_8000, 0x0002_0100],
            [0xd000_4000, 0x1800_0100],
            [0xd000_8000, 0x0402_0100],
        ],
    ),
    (17, 0..0x100, &[[0xd800_0000, 0], [0xd801_0000, 0]]),
    (18, 0..0x80, &[[0xdc00_8000, 0x7f_0000]]),
    (18, 0..0x80, &[[0xe000_0000, 0]]),
];

const RDNA_FORMATS: [Format; 12] = [
    (23, 0..0x60, &[[0x8000_0000, 0], [0x8000_00ff, 0x1234_5678]]),
    (23, 0..0x1d, &[[0xb000_0000, 0]]),
    (8, 0..0x100, &[[0xbe80_0000, 0], [0xbe80_0080, 0]]),
    (16, 0..0x80, &[[0xbf00_0000, 0]]),
    (16, 0..0x80, &[[0xbf80_0000, 0]]),
    (25, 0..0x3e, &[[0x100, 0]]),
    (17, 0..0x100, &[[0x7c00_0100, 0]]),
    (9, 0..0x80, &[[0x7e00_0100, 0], [0x7e00_0000, 0]]),
    (
        16,
        0x200..0x400,
        &[
            [0xd400_0000, 0],
            [0xd400_0000, 0x100],
            [0xd400_0000, 0x2_0100],
            [0xd400_0000, 0x0402_0100],
        ],
    ),
    (
        16,
        0..0x80,
        &[[0xcc00_4000, 0x1c02_0100], [0xcc00_4000, 0x1802_0100], [0xcc00_0000, 0x0402_0100]],
    ),
    // The second half of a dual instruction, after a move.
    (17, 0..0x20, &[[0xca00_0101, 0x0102], [0xca00_0101, 0x0002_0102]]),
    (18, 0..0x100, &[[0xd800_0000, 0], [0xd802_0000, 0]]),
];

const RDNA3_MEMORY: [Format; 3] = [
    (18, 0..0x100, &[[0xf400_0000, 0xf800_0000], [0xf400_0000, 0]]),
    (18, 0..0x80, &[[0xdc02_0000, 0x7c_0000], [0xdc02_4000, 0x7c_0000]]),
    (18, 0..0x80, &[[0xe000_0000, 0], [0xe000_4000, 0]]),
];

const RDNA4_MEMORY: [Format; 3] = [
    (13, 0..0x40, &[[0xf400_0000, 0xf800_0000], [0xf400_0000, 0]]),
    (14, 0..0x80, &[[0xee00_007c, 0], [0xee00_007c, 0x10_0000]]),
    (14, 0..0x80, &[[0xc400_007c, 0x80_0000], [0xc400_007c, 0x90_0000]]),
];

/// For each opcode, the instructions to try.
pub fn all(architecture: &Architecture) -> Vec<Vec<Words>> {
    let formats = match architecture.encoding {
        Encoding::Gfx9 => GFX9_FORMATS.to_vec(),
        Encoding::Rdna3 => [&RDNA_FORMATS[..], &RDNA3_MEMORY].concat(),
        Encoding::Rdna4 => [&RDNA_FORMATS[..], &RDNA4_MEMORY].concat(),
    };
    let each = |(shift, ops, forms): Format| {
        ops.map(move |op| {
            forms.iter().map(|[low, high]| [low | op << shift, *high, 0, 0]).collect()
        })
    };
    formats.into_iter().flat_map(each).collect()
}
