//! Counts the NaNs and infinities in a buffer, and finds the range of its other numbers.

use hrr_api::Element;

use super::Census;

/// How many elements are first looked at together, by their bits alone.
const RUN: usize = 1024;

/// Takes a buffer's bytes a piece at a time.
pub struct CensusTaker {
    element: Element,
    pub census: Census,
    /// A bit for each element, which is set if that is not finite. It ends with the last such word.
    marks: Vec<u64>,
    counted: usize,
}

/// The least and the greatest of some floats, as keys that are ordered as the floats are, and the sum
/// of their bits. Each is given as its upper 32 bits, and its lower ones if it has more.
#[inline(always)]
fn bounds(floats: impl Iterator<Item = (u32, u32)>) -> (i32, i32, u32) {
    floats.fold((i32::MAX, i32::MIN, 0), |(least, greatest, sum), (high, low)| {
        let key = ordered(high.cast_signed());
        let mixed = high.rotate_left(13) ^ high ^ low;
        (least.min(key), greatest.max(key), sum.wrapping_add(mixed))
    })
}

/// Turns a float's bits into its key, and back.
fn ordered(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

impl Census {
    pub fn of(element: Element, bytes: &[u8]) -> Self {
        let mut taker = CensusTaker::new(element);
        taker.add(bytes);
        taker.census
    }
}

impl CensusTaker {
    pub fn new(element: Element) -> Self {
        Self { element, census: Census::default(), marks: Vec::new(), counted: 0 }
    }

    /// `bytes` are whole elements.
    pub fn add(&mut self, bytes: &[u8]) {
        let (element, width) = (self.element, self.element.width());
        for run in bytes.chunks(RUN * width) {
            let (least, greatest, sum) = match width {
                1 => bounds(run.iter().map(|it| (u32::from(*it) << 24, 0))),
                2 => bounds(
                    run.as_chunks()
                        .0
                        .iter()
                        .map(|it| (u32::from(u16::from_le_bytes(*it)) << 16, 0)),
                ),
                4 => bounds(run.as_chunks().0.iter().map(|it| (u32::from_le_bytes(*it), 0))),
                _ => {
                    let words = run.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it));
                    bounds(words.map(|it| ((it >> 32) as u32, it as u32)))
                }
            };
            self.census.checksum = self.census.checksum.wrapping_mul(31).wrapping_add(sum);
            let ends = [least, greatest].map(|key| {
                let bits = u64::from(ordered(key).cast_unsigned()) << 32;
                element.number(&bits.to_le_bytes()[8 - width..])
            });
            // Only in the types of one byte can a NaN lie between two numbers.
            if width > 1 && ends.iter().all(|it| it.is_finite()) {
                ends.into_iter().for_each(|end| self.widen(end));
                self.counted += run.len() / width;
            } else {
                element.numbers(run).for_each(|number| self.count(number));
            }
        }
    }

    fn widen(&mut self, number: f64) {
        let [least, greatest] = self.census.finite.unwrap_or([number; 2]);
        self.census.finite = Some([least.min(number), greatest.max(number)]);
    }

    fn count(&mut self, number: f64) {
        let (index, census) = (self.counted, &mut self.census);
        self.counted += 1;
        match number {
            f64::INFINITY => census.plus_infinities += 1,
            f64::NEG_INFINITY => census.minus_infinities += 1,
            _ if number.is_nan() => census.nans += 1,
            _ => return self.widen(number),
        }
        self.marks.resize(index / 64 + 1, 0);
        self.marks[index / 64] |= 1 << (index % 64);
    }

    /// How many elements are not finite in both.
    pub fn shared_with(&self, other: &Self) -> u64 {
        self.marks.iter().zip(&other.marks).map(|(a, b)| u64::from((a & b).count_ones())).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_count_agrees_with_reading_each_number() {
        let mut random = fastrand::Rng::with_seed(1);
        for element in Element::ALL.into_iter().filter(|it| it.is_float()) {
            for len in [1, 7, RUN, 3 * RUN + 5] {
                let mut bytes = vec![0; len * element.width()];
                random.fill(&mut bytes);
                // The range of an `f64` is that of its upper half.
                if element == Element::F64 {
                    bytes.chunks_mut(8).for_each(|it| it[..4].fill(0));
                }
                let (mut quick, mut plain) = (CensusTaker::new(element), CensusTaker::new(element));
                quick.add(&bytes);
                element.numbers(&bytes).for_each(|number| plain.count(number));
                assert_eq!(Census { checksum: 0, ..quick.census }, plain.census, "{element} {len}");
                assert_eq!(quick.shared_with(&plain), plain.census.non_finite());
            }
        }
    }
}
