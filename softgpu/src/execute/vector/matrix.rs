//! The matrix cores: D = A × B + C, for one or several square blocks that are spread over the
//! lanes.

use half::{bf16, f16};

use super::conversion::Float8;
use crate::base::fault::Fault;
use crate::decode::operand::VECTOR;
use crate::decode::{Inst, Kind};
use crate::execute::{LANES, NEXT, Step, Wave, WorkGroup};

/// The type of A's and B's elements.
#[derive(Clone, Copy, PartialEq)]
enum Element {
    Double,
    Single,
    /// Single precision, of which only ten bits of the fraction count.
    Truncated,
    Half,
    Bfloat16,
    Byte,
    Float8,
}

/// A block of D is `side` by `side`, and each of its elements is a sum of `depth` products.
struct Shape {
    side: usize,
    depth: usize,
    blocks: usize,
    element: Element,
    /// How many elements of A or B a lane holds.
    per_lane: usize,
}

impl Shape {
    /// Parses a mnemonic such as `v_mfma_f32_32x32x4f16`.
    fn of(name: &str) -> Self {
        let rest = &name["v_mfma_f32_".len()..];
        let mut numbers =
            rest.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
        let (side, depth) = (numbers.next().unwrap_or(4), numbers.nth(1).unwrap_or(1));
        let (element, per_lane) = match () {
            _ if rest.ends_with("f64") => (Element::Double, 1),
            _ if rest.ends_with("xf32") => (Element::Truncated, 2),
            _ if rest.ends_with("f32") => (Element::Single, 1),
            _ if rest.ends_with("_1k") || rest.ends_with("_bf16") => (Element::Bfloat16, 4),
            _ if rest.ends_with("bf16") => (Element::Bfloat16, 2),
            _ if rest.ends_with("f16") => (Element::Half, 4),
            _ if rest.ends_with("i8") => (Element::Byte, (side * depth / LANES).max(4)),
            _ => (Element::Float8, 8),
        };
        Self { side, depth, blocks: LANES * per_lane / (side * depth), element, per_lane }
    }

    /// Where an element of A or B lies: its lane, and its index among that lane's elements. `outer`
    /// is A's row or B's column.
    fn input(&self, block: usize, outer: usize, k: usize) -> (usize, usize) {
        (outer + self.side * (block + self.blocks * (k / self.per_lane)), k % self.per_lane)
    }

    /// Where an element of C or D lies: its lane, and its index among that lane's elements. A lane
    /// holds four rows of a column at a time.
    fn output(&self, block: usize, row: usize, column: usize) -> (usize, usize) {
        if self.element == Element::Double {
            return (column + self.side * block + 16 * (row % 4), row / 4);
        }
        let place = (block * self.side + row) / 4 * self.side + column;
        (place % LANES, place / LANES * 4 + row % 4)
    }
}

/// A lane's element number `item`, of `bytes` bytes, in the registers from `first` on. The element
/// is in the low bits of the result.
fn bits(wave: &Wave, first: u16, (lane, item): (usize, usize), bytes: usize) -> u64 {
    wave.lane_pair(first + (item * bytes / 4) as u16, lane) >> (item * bytes % 4 * 8)
}

pub fn multiply(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let Kind::Matrix(fields) = inst.kind else { return Err(Fault::Unimplemented) };
    let shape @ Shape { side, depth, element, .. } = Shape::of(inst.name);
    let (c, d) = (inst.src[2], inst.dst);
    let (in_group, broadcast) =
        ((1 << fields.broadcast_size) - 1, usize::from(fields.broadcast_block));
    let (pattern, negated) = match element {
        Element::Double => (0, fields.b_lane_pattern),
        _ => (usize::from(fields.b_lane_pattern), 0),
    };
    let sign = |source: usize| if negated >> source & 1 == 1 { -1.0 } else { 1.0 };
    let b_lane = |lane: usize| match pattern {
        0 => lane,
        1 | 2 => lane % 32 + (pattern - 1) * 32,
        3 => (lane + 16) % LANES,
        _ => lane % 16 + (pattern - 4) * 16,
    };
    let float8 =
        [&inst.name[..inst.name.len() - 4], &inst.name[inst.name.len() - 4..]].map(Float8::named);
    let values = |source: usize| {
        let first = inst.src[source];
        let value = |at| match element {
            Element::Double => f64::from_bits(bits(wave, first, at, 8)) * sign(source),
            Element::Single => f32::from_bits(bits(wave, first, at, 4) as u32).into(),
            Element::Truncated => f32::from_bits(bits(wave, first, at, 4) as u32 & !0x1fff).into(),
            Element::Half => f16::from_bits(bits(wave, first, at, 2) as u16).to_f64(),
            Element::Bfloat16 => bf16::from_bits(bits(wave, first, at, 2) as u16).to_f64(),
            Element::Byte => (bits(wave, first, at, 1) as i8).into(),
            Element::Float8 => float8[source].value(bits(wave, first, at, 1) as u8).into(),
        };
        let all = (0..shape.blocks * side * depth)
            .map(|n| (n / depth / side, n / depth % side, n % depth));
        let places = all.map(|(block, outer, k)| match source {
            0 => shape.input(block & !in_group | broadcast & in_group, outer, k),
            _ => shape.input(block, outer, k),
        });
        places
            .map(|(lane, item)| {
                value((if source == 0 { lane } else { b_lane(lane) } % LANES, item))
            })
            .collect::<Vec<f64>>()
    };
    let (a, b, width) = (values(0), values(1), if element == Element::Double { 8 } else { 4 });
    let mut results = vec![[0; LANES]; shape.blocks * side * side / LANES * width / 4];
    for (block, row, column) in
        (0..shape.blocks * side * side).map(|n| (n / side / side, n / side % side, n % side))
    {
        let at @ (lane, item) = shape.output(block, row, column);
        let start = match c {
            VECTOR.. => bits(wave, c, at, width),
            _ if width == 8 => wave.pair(c, 0),
            _ => wave.scalar(c, 0).into(),
        };
        let terms = a[(block * side + row) * depth..][..depth]
            .iter()
            .zip(&b[(block * side + column) * depth..]);
        let single = f32::from_bits(start as u32);
        let sum = match element {
            Element::Double => terms
                .fold(f64::from_bits(start) * sign(2), |sum, (a, b)| a.mul_add(*b, sum))
                .to_bits(),
            Element::Single => terms
                .fold(single, |sum, (a, b)| (*a as f32).mul_add(*b as f32, sum))
                .to_bits()
                .into(),
            Element::Byte => {
                terms.fold(start, |sum, (a, b)| sum.wrapping_add_signed((a * b) as i64))
            }
            _ => {
                (terms.fold(single.into(), |sum: f64, (a, b)| sum + a * b) as f32).to_bits().into()
            }
        };
        (0..width / 4)
            .for_each(|word| results[item * width / 4 + word][lane] = (sum >> (word * 32)) as u32);
    }
    // The execution mask does not apply.
    (d..).zip(results).for_each(|(code, row)| *wave.vgpr_mut(code) = row);
    NEXT
}
