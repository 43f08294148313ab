//! Reads the bytes of a readback as numbers.

use hrr_analysis::{TypeSource, Typed};
use hrr_api::Element;
use serde::Serialize;

/// How many elements of each side are shown.
const SHOWN: usize = 4;
/// A guess fits well if, under it, the largest error is at most this share of the largest number.
const CLOSE: f64 = 0.1;

/// A difference between two readbacks, as numbers.
#[derive(Clone, Debug, Serialize)]
pub struct Numbers {
    #[serde(flatten)]
    pub typed: Typed,
    pub elements: u64,
    pub differing: u64,
    pub first_index: u64,
    /// A few elements from that index on. They are text, since JSON has no NaN.
    pub recorded: Vec<String>,
    pub replayed: Vec<String>,
    /// Among the elements that are finite on both sides.
    pub largest_error: Option<f64>,
    /// How many elements are finite in the recording and not in the replay.
    pub became_non_finite: u64,
}

/// The type to read a readback as. `known` is what the trace tells, and `given` what the user does.
pub fn type_of(known: Option<Typed>, given: Option<Element>, sides: [&[u8]; 2]) -> Option<Typed> {
    let given = given.filter(|it| sides[0].len().is_multiple_of(it.width()));
    let given = given.map(|element| Typed { element, source: TypeSource::Tolerance });
    // Bytes are how programs hold data of any type.
    match known.filter(|it| !matches!(it.element, Element::U8 | Element::I8)) {
        Some(Typed { source: TypeSource::Signature, .. }) => given.or(known),
        Some(stated) => Some(stated),
        None => given.or(known).or_else(|| guess(sides)),
    }
}

/// The likeliest type that both sides may be of, and under which they are close.
fn guess([recorded, replayed]: [&[u8]; 2]) -> Option<Typed> {
    let of_replayed: Vec<_> = Typed::guesses(replayed).collect();
    Typed::guesses(recorded).filter(|it| of_replayed.contains(it)).find(
        |Typed { element, .. }| {
            let error = largest_error(*element, recorded, replayed);
            error.is_none_or(|error| error <= CLOSE * largest(*element, recorded))
        },
    )
}

/// The size of the largest finite number.
pub fn largest(element: Element, bytes: &[u8]) -> f64 {
    element.numbers(bytes).filter(|it| it.is_finite()).map(f64::abs).fold(0.0, f64::max)
}

fn largest_error(element: Element, recorded: &[u8], replayed: &[u8]) -> Option<f64> {
    let errors =
        element.numbers(recorded).zip(element.numbers(replayed)).map(|(a, b)| (a - b).abs());
    errors.filter(|it| it.is_finite() && *it > 0.0).reduce(f64::max)
}

impl Numbers {
    /// `wrong` has the indices of the elements that count as different, in order.
    pub(super) fn of(
        typed: Typed,
        [recorded, replayed]: [&[u8]; 2],
        wrong: impl Iterator<Item = usize>,
    ) -> Option<Self> {
        let (element, width) = (typed.element, typed.element.width());
        let mut wrong = wrong.peekable();
        let first = *wrong.peek()?;
        let shown = |bytes: &[u8]| {
            bytes.chunks(width).skip(first).take(SHOWN).map(|it| element.text(it)).collect()
        };
        let mut numbers = Self {
            typed,
            elements: (recorded.len() / width) as u64,
            differing: 0,
            first_index: first as u64,
            recorded: shown(recorded),
            replayed: shown(replayed),
            largest_error: None,
            became_non_finite: 0,
        };
        for index in wrong {
            let [a, b] =
                [recorded, replayed].map(|it| element.number(&it[index * width..][..width]));
            let error = Some((a - b).abs()).filter(|it| it.is_finite());
            numbers.largest_error = error.into_iter().chain(numbers.largest_error).reduce(f64::max);
            numbers.differing += 1;
            numbers.became_non_finite += u64::from(a.is_finite() && !b.is_finite());
        }
        Some(numbers)
    }
}
