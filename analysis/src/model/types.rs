//! The type of the elements at each address, as far as a trace tells it.

use std::ops::Range;

use hrr_api::layout::word;
use hrr_api::{Element, HostRecord, Invocation};
use serde::Serialize;

use super::{AccessKind, Shadow, Work, WorkKind};

/// How a type is known, from the surest way to the least sure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TypeSource {
    Framework,
    /// The program declared it, with `include/hrr.h` or to a collective.
    Declared,
    /// The user named it, with a tolerance.
    Tolerance,
    /// It is that of a kernel's parameter.
    Signature,
    /// The bytes look like it.
    Guess,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Typed {
    #[serde(rename = "type")]
    pub element: Element,
    #[serde(rename = "type_from")]
    pub source: TypeSource,
}

impl Typed {
    /// The floating-point types that some bytes may be of, the likeliest first. Small integers and
    /// pointers read as tiny numbers, and so are of none.
    pub fn guesses(bytes: &[u8]) -> impl Iterator<Item = Self> {
        let is_plausible = |element: &Element| {
            let is_usual = |bytes: &[u8]| match element.number(bytes) {
                // Small negative integers read as NaNs. A GPU's own have no bit of the fraction set but
                // the first, or else all bits but the sign.
                nan if nan.is_nan() => {
                    let (bits, sign) = (word(bytes), 1 << (8 * bytes.len() - 1));
                    bits.trailing_zeros() as i32 + 1 == element.fraction_bits().unwrap_or(0)
                        || bits == sign - 1
                }
                number => {
                    number == 0.0 || number.is_infinite() || (1e-30..1e30).contains(&number.abs())
                }
            };
            bytes.len().is_multiple_of(element.width())
                && bytes.chunks(element.width()).all(is_usual)
        };
        let all = [Element::F32, Element::F64, Element::Bf16].into_iter().filter(is_plausible);
        all.map(|element| Self { element, source: TypeSource::Guess })
    }
}

/// It must be given every successful call, and all work, in order.
#[derive(Default)]
pub struct Types {
    /// What a framework or the program has said.
    stated: Shadow<Option<Typed>>,
    /// What signatures say, and what copies have carried from elsewhere.
    inferred: Shadow<Option<Typed>>,
}

impl Types {
    pub fn follow_call(&mut self, call: Invocation) {
        let typed = |element, source| Some(Typed { element, source });
        let (at, size, typed) = match (call.allocation(), call.host_record()) {
            (Some(new), _) => (new.address, new.len, None),
            (_, Some(HostRecord::AllocatesBlock { at, size, tensor })) => {
                (at, size, tensor.and_then(|it| typed(it.element, TypeSource::Framework)))
            }
            (_, Some(HostRecord::DeclaresType { at, size, element })) => {
                (at, size, typed(element, TypeSource::Declared))
            }
            _ => return,
        };
        self.stated.set(at..at.saturating_add(size), typed);
        self.inferred.set(at..at.saturating_add(size), None);
    }

    /// Takes in the type that a collective was given for some bytes.
    pub fn follow_operation(&mut self, bytes: Range<u64>, element: Element) {
        self.inferred.set(bytes, Some(Typed { element, source: TypeSource::Declared }));
    }

    pub fn follow_work(&mut self, work: &Work) {
        for given in work.launch.iter().flat_map(|it| &it.buffers) {
            // A graph goes on using tensors whose memory has since been handed out again.
            if let Some(tensor) = given.tensor {
                let typed = Typed { element: tensor.element, source: TypeSource::Framework };
                self.stated.set(given.range.clone(), Some(typed));
            } else if let Some(element) = given.element {
                let typed = Typed { element, source: TypeSource::Signature };
                self.inferred.set(given.range.clone(), Some(typed));
            }
        }
        if let (WorkKind::Copy, [from, to]) = (work.kind, &work.accesses[..])
            && (from.kind, to.kind) == (AccessKind::Read, AccessKind::Write)
        {
            self.inferred.set(to.range.clone(), self.of(&from.range));
        }
    }

    /// The type of these bytes, if they all have the same one.
    pub fn of(&self, bytes: &Range<u64>) -> Option<Typed> {
        let covering = |shadow: &Shadow<Option<Typed>>| {
            let mut types = shadow.within(bytes.clone()).map(|(_, typed)| *typed);
            let first = types.next()?;
            first.filter(|_| types.all(|it| it == first) && shadow.gaps(bytes.clone()).is_empty())
        };
        covering(&self.stated).or_else(|| covering(&self.inferred))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_guessed_and_integers_are_not() {
        let guess = |words: &[u32]| {
            let bytes: Vec<_> = words.iter().flat_map(|it| it.to_le_bytes()).collect();
            Typed::guesses(&bytes).next().map(|it| it.element)
        };
        for nan in [0x7FC0_0000, 0xFFC0_0000, 0x7FFF_FFFF] {
            assert_eq!(guess(&[1.5f32.to_bits(), nan]), Some(Element::F32));
        }
        for integer in [1, 463, -1, -2, -100_000] {
            assert_eq!(guess(&[0, integer as u32, 7]), None, "{integer}");
            assert_eq!(guess(&[integer as u32]), None, "{integer}");
        }
    }
}
