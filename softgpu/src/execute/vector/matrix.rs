//! The matrix cores: D = A × B + C, for one or several square blocks that are spread over the
//! lanes.
//!
//! A and B are first unpacked into doubles, which hold every product but a double's exactly. The
//! execution mask does not apply.

use super::scaled::scale_factor;
use crate::base::fault::Fault;
use crate::decode::operand::{FIRST_FLOAT, INLINE_FLOATS, LAST_FLOAT, TEMPORARY};
use crate::decode::{Inst, Kind, Layout, Matrix, Number};
use crate::execute::float16::{bfloat_bits, bfloat_value, half_bits, half_value, narrowed};
use crate::execute::simd::{CHUNK, array, wide};
use crate::execute::small_float::SmallFloat;
use crate::execute::{Handler, LANES, NEXT, Step, Vgpr, Wave, WorkGroup};

/// Room that is kept from one instruction to the next.
#[derive(Default)]
pub struct Workspace {
    /// For A and for B, and each `k`: the element of each row or column, block after block.
    inputs: [Vec<[f64; LANES]>; 2],
    results: Vec<Vgpr>,
}

pub fn handler(matrix: Matrix) -> Handler {
    if matrix.side == 4 { wide!(multiply::<4>) } else { wide!(multiply::<CHUNK>) }
}

/// How many registers A, B and each of C and D have.
pub fn widths(matrix: Matrix, wave_size: usize) -> [usize; 3] {
    let (side, rows) = (usize::from(matrix.side), usize::from(matrix.side * matrix.blocks));
    // RDNA 3 repeats A and B in each 16 lanes, and gives every sum a register.
    let (lanes, sum_bits) =
        if matrix.layout == Layout::Rdna3 { (16, 32) } else { (wave_size, matrix.sum.bits()) };
    let [a, b] =
        matrix.inputs.map(|it| (rows * usize::from(matrix.depth) * it.bits()).div_ceil(32 * lanes));
    [a, b, rows * side * sum_bits / 32 / wave_size]
}

/// Where the elements lie. All sizes are powers of two, and are kept as their logarithms.
#[derive(Clone, Copy)]
struct Places {
    matrix: Matrix,
    side: u32,
    /// The rows of A, or the columns of B, in all blocks.
    outer: u32,
    /// The groups of 16 lanes in the wave.
    groups: u32,
}

impl Places {
    /// Where A or B has the elements for one `k`: the lane with the first row or column, and their
    /// index among their lanes' elements.
    #[inline(always)]
    fn input(self, bits: usize, k: usize) -> (usize, usize) {
        let depth = usize::from(self.matrix.depth);
        let spread = match self.matrix.layout {
            Layout::Cdna => 6 - self.outer,
            Layout::Rdna3 => 0,
            Layout::Rdna4 => self.groups.min((depth * bits / 32).ilog2()),
        };
        // A lane's 32 bytes come from the two halves of the depth.
        let run = if bits == 8 && depth >> spread == 32 { 4 } else { depth.ilog2() - spread };
        let (within, runs) = (k & ((1 << run) - 1), k >> run);
        ((runs & ((1 << spread) - 1)) << self.outer, runs >> spread << run | within)
    }

    /// Where C and D have a row: the lane with its first column, and its index among that lane's
    /// elements. Rows are counted through all blocks.
    #[inline(always)]
    fn output(self, row: usize, is_high: bool) -> (usize, usize) {
        let Matrix { layout, sum, .. } = self.matrix;
        match layout {
            Layout::Cdna if sum == Number::F64 => {
                (row >> self.side << self.side | (row & 3) << 4, (row & ((1 << self.side) - 1)) / 4)
            }
            Layout::Cdna => {
                let place = (row / 4) << self.side;
                (place % LANES, place / LANES * 4 + row % 4)
            }
            // A 16-bit element has a register to itself.
            Layout::Rdna3 => {
                let (lane, item) = ((row & ((1 << self.groups) - 1)) * 16, row >> self.groups);
                (lane, if sum.bits() == 16 { item * 2 + usize::from(is_high) } else { item })
            }
            Layout::Rdna4 if self.groups == 1 => (row / 8 * 16, row % 8),
            Layout::Rdna4 => ([0, 32, 16, 48][row / 4 % 4], row % 4),
        }
    }
}

/// The elements with index `item` of `N` lanes from `lane` on, in the registers from `first` on.
#[inline(always)]
fn elements<const N: usize>(
    wave: &Wave,
    first: u16,
    number: Number,
    (lane, item): (usize, usize),
) -> [f64; N] {
    let (code, shift) = (first + (item * number.bits() / 32) as u16, item * number.bits() % 32);
    let low: [u32; N] = *wave.vgpr(code)[lane..].first_chunk().expect("the lanes exist");
    let high: [u32; N] = *wave.vgpr(code + 1)[lane..].first_chunk().expect("the lanes exist");
    let bits: [u32; N] = array(|at| low[at] >> shift | high[at] << 1 << (31 - shift));
    match number {
        Number::F64 => array(|at| f64::from_bits(u64::from(high[at]) << 32 | u64::from(low[at]))),
        Number::F32 => array(|at| f32::from_bits(low[at]).into()),
        Number::Xf32 => array(|at| f32::from_bits(low[at] & !0x1fff).into()),
        Number::F16 => array(|at| half_value(bits[at]).into()),
        Number::Bf16 => array(|at| bfloat_value(bits[at]).into()),
        Number::I32 | Number::I8 | Number::I4 => {
            let unused = 32 - number.bits();
            array(|at| ((bits[at] << unused) as i32 >> unused).into())
        }
        Number::U8 | Number::U4 => {
            array(|at| ((bits[at] & ((1 << number.bits()) - 1)) as i32).into())
        }
        _ => {
            let small = SmallFloat::of(number).expect("the rest are small floats");
            array(|at| small.value(bits[at]).into())
        }
    }
}

/// Unpacks A or B.
#[inline(always)]
fn unpack(wave: &Wave, inst: &Inst, places: Places, source: usize, into: &mut Vec<[f64; LANES]>) {
    let Matrix { depth, inputs, b_lane_pattern, scales, .. } = places.matrix;
    into.resize(into.len().max(depth.into()), [0.0; LANES]);
    for (k, all) in into[..depth.into()].iter_mut().enumerate() {
        let (start, item) = places.input(inputs[source].bits(), k);
        // As in any packed instruction, `abs` negates the high halves.
        let negations = if inputs[source].bits() == 16 && k % 2 == 1 { inst.abs } else { inst.neg };
        for (chunk, values) in
            all[..1 << places.outer].as_chunks_mut::<CHUNK>().0.iter_mut().enumerate()
        {
            let lane = match (start + chunk * CHUNK, source * usize::from(b_lane_pattern)) {
                (lane, 0) => lane,
                (lane, pattern @ (1 | 2)) => lane % 32 + (pattern - 1) * 32,
                (lane, 3) => (lane + 16) % LANES,
                (_, pattern) => (pattern - 4) * 16,
            };
            *values = elements(wave, inst.src[source], inputs[source], (lane, item));
            if negations >> source & 1 == 1 {
                *values = array(|at| -values[at]);
            }
            if let Some((code, byte)) = scales.map(|both| both[source]) {
                let (row, scalar) = (wave.vgpr(code), wave.scalar(code, 0));
                let row = &row[((k / 32) << places.side) + chunk * CHUNK..][..CHUNK];
                // A float constant gives its exponent.
                let is_float = (FIRST_FLOAT..=LAST_FLOAT).contains(&code);
                let shift = if is_float { 23 } else { byte * 8 };
                *values = array(|at| values[at] * scale_factor((row[at] | scalar) >> shift));
            }
        }
    }
}

/// The value of C if it is a constant.
fn constant(wave: &Wave, inst: &Inst, sum: Number) -> f64 {
    let code = inst.src[2];
    match (sum, wave.scalar(code, inst.literal)) {
        (Number::I32, bits) => bits.cast_signed().into(),
        (Number::F32, bits) => f32::from_bits(bits).into(),
        (Number::F64, _) => f64::from_bits(wave.pair(code, inst.literal)),
        _ if (FIRST_FLOAT..=LAST_FLOAT).contains(&code) => {
            INLINE_FLOATS[usize::from(code - FIRST_FLOAT)]
        }
        (Number::F16, bits) => half_value(bits).into(),
        (_, bits) => bfloat_value(bits).into(),
    }
}

/// Rounds some of D's elements, and puts them in their place.
#[inline(always)]
fn place<const N: usize>(
    sums: [f64; N],
    (number, saturates): (Number, bool),
    (lane, item): (usize, usize),
    rows: &mut [Vgpr],
) {
    // Which of several NaNs a sum passes on depends on the host.
    let sums: [f64; N] = array(|at| if sums[at].is_nan() { f64::NAN } else { sums[at] });
    let (row, shift) = (item * number.bits() / 32, item * number.bits() % 32);
    let bits: [u32; N] = match number {
        Number::F64 => {
            let high: [u32; N] = array(|at| (sums[at].to_bits() >> 32) as u32);
            rows[row + 1][lane..][..N].copy_from_slice(&high);
            array(|at| sums[at].to_bits() as u32)
        }
        Number::I32 if saturates => array(|at| sums[at] as i32 as u32),
        // The addition leaves a whole number in the low bits.
        Number::I32 => array(|at| (sums[at] + (3u64 << 51) as f64).to_bits() as u32),
        Number::F16 => array(|at| half_bits(narrowed(sums[at]))),
        Number::Bf16 => array(|at| bfloat_bits(narrowed(sums[at]))),
        _ => array(|at| (sums[at] as f32).to_bits()),
    };
    let kept = if number.bits() == 16 { !(0xffff << shift) } else { 0 };
    let old: &mut [u32; N] = rows[row][lane..].first_chunk_mut().expect("the lanes exist");
    *old = array(|at| old[at] & kept | bits[at] << shift);
}

/// Computes `N` columns of four rows at a time, so that four sums are under way at once.
#[inline(always)]
fn multiply<const N: usize>(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let Kind::Matrix(matrix @ Matrix { sum, .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let (side, rows) = (usize::from(matrix.side), usize::from(matrix.side * matrix.blocks));
    let places =
        Places { matrix, side: side.ilog2(), outer: rows.ilog2(), groups: wave.size.ilog2() - 4 };
    let Workspace { inputs, results } = &mut group.matrices;
    for (source, into) in inputs.iter_mut().enumerate() {
        unpack(wave, inst, places, source, into);
    }
    let (a, b) = (&inputs[0][..matrix.depth.into()], &inputs[1][..matrix.depth.into()]);
    let codes = inst.dst..inst.dst + widths(matrix, wave.size)[2] as u16;
    results.clear();
    results.extend(codes.clone().map(|code| *wave.vgpr(code)));
    let in_group = ((1 << matrix.broadcast_size) - 1) << places.side;
    let broadcast = usize::from(matrix.broadcast_block) << places.side & in_group;
    let start = (inst.src[2] < TEMPORARY).then(|| constant(wave, inst, sum));
    for nth in (0..rows / 4 * side).step_by(N) {
        let (first, column) = ((nth >> places.side) * 4, nth & (side - 1));
        let at = |row: usize| {
            let (lane, item) = places.output(first + row, inst.op_sel & 4 != 0);
            (lane + column, item)
        };
        let mut sums = [[start.unwrap_or(0.0); N]; 4];
        for (row, sums) in sums.iter_mut().enumerate() {
            if start.is_none() {
                *sums = elements(wave, inst.src[2], sum, at(row));
            }
            let (clear, flip) = (u64::from(inst.abs & 4) << 61, u64::from(inst.neg & 4) << 61);
            *sums = array(|at| f64::from_bits(sums[at].to_bits() & !clear ^ flip));
        }
        let (in_a, in_b) = (first & !in_group | broadcast, first & !(side - 1) | column);
        let terms = a.iter().zip(b).map(|(a, b)| {
            let (a, b) = (a[in_a..].first_chunk::<4>(), b[in_b..].first_chunk::<N>());
            (*a.expect("the rows exist"), *b.expect("the columns exist"))
        });
        macro_rules! accumulate {
            (|$a:ident, $b:ident, $sum:ident| $next:expr) => {
                for (a, b) in terms {
                    for (sums, $a) in sums.iter_mut().zip(a) {
                        *sums = array(|at| {
                            let ($b, $sum) = (b[at], sums[at]);
                            $next
                        });
                    }
                }
            };
        }
        match matrix.inputs[0] {
            Number::F32 => accumulate!(|a, b, sum| (a as f32).mul_add(b as f32, sum as f32).into()),
            _ => accumulate!(|a, b, sum| a.mul_add(b, sum)),
        }
        for (row, sums) in sums.into_iter().enumerate() {
            place(sums, (sum, inst.clamp), at(row), results);
        }
    }
    codes.zip(results).for_each(|(code, row)| *wave.vgpr_mut(code) = *row);
    NEXT
}
