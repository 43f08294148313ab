//! Arguments and payloads.

use std::fmt;

use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use serde_bytes::Bytes;

/// Payloads are stored in pieces of this many bytes.
pub const CHUNK: usize = 1 << 20;

pub(crate) type Hash = [u8; 32];

/// A payload of at most this many bytes is in its record.
pub(crate) const INLINE: usize = 31;

/// Bytes of any length. Only the trace that it came from can read it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    pub(crate) len: u64,
    pub(crate) place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Inline([u8; INLINE]),
    /// The number of the first chunk's cell. The others follow it.
    Cells(u64),
}

impl Payload {
    pub fn size(&self) -> u64 {
        self.len
    }

    pub(crate) fn first_cell(&self) -> Option<u64> {
        if let Place::Cells(first) = self.place { Some(first) } else { None }
    }
}

/// A cheap print of `len` bytes: the CRC of up to 64 pieces of 8 bytes, evenly spread. `read` is
/// given their offsets in rising order, and no piece crosses a chunk.
pub fn sample(len: u64, mut read: impl FnMut(u64, &mut [u8]) -> bool) -> Option<u32> {
    let mut print = crc32fast::Hasher::new();
    for offset in (0..len).step_by(len.div_ceil(64).max(1).next_multiple_of(8) as usize) {
        let piece = &mut [0; 8][..(len - offset).min(8) as usize];
        read(offset, piece).then(|| print.update(piece))?;
    }
    Some(print.finalize())
}

/// An argument. The API table says what it means.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Value {
    /// A null pointer, or something that was not recorded.
    #[default]
    None,
    /// Signed numbers are sign-extended.
    Number(u64),
    Bytes(Vec<u8>),
    List(Vec<Value>),
    Payload(Payload),
}

impl Value {
    /// Zero if it is not a number.
    pub fn number(&self) -> u64 {
        if let Self::Number(number) = self { *number } else { 0 }
    }

    /// Empty if it is not bytes.
    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { &[] }
    }

    /// Empty if it is not a list.
    pub fn list(&self) -> &[Value] {
        if let Self::List(values) = self { values } else { &[] }
    }

    /// `None` past the end.
    pub fn nth(values: &[Value], index: usize) -> &Value {
        values.get(index).unwrap_or(&Self::None)
    }

    pub(crate) fn visit_payloads<'a>(&'a self, visit: &mut impl FnMut(&'a Payload)) {
        match self {
            Self::Payload(payload) => visit(payload),
            other => other.list().iter().for_each(|value| value.visit_payloads(visit)),
        }
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.place {
            Place::Cells(first) => to.collect_map([(self.len, first)]),
            Place::Inline(bytes) => {
                to.collect_map([(self.len, Bytes::new(&bytes[..self.len as usize]))])
            }
        }
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::Payload(payload) => Ok(payload),
            _ => Err(de::Error::custom("expected a payload")),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::None => to.serialize_unit(),
            Self::Number(number) => to.serialize_i64(number.cast_signed()),
            Self::Bytes(bytes) => to.serialize_bytes(bytes),
            Self::List(values) => values.serialize(to),
            Self::Payload(payload) => payload.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an argument")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::None)
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Number(number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Number(number.cast_unsigned()))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Value::Bytes(bytes.to_vec()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let values = std::iter::from_fn(|| items.next_element().transpose());
        values.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let (len, place): (u64, Value) = map.next_entry()?.unwrap_or_default();
        let place = match place {
            Value::Number(first) => Place::Cells(first),
            Value::Bytes(bytes) if bytes.len() <= INLINE && bytes.len() as u64 == len => {
                Place::Inline(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
            }
            _ => return Err(de::Error::custom("a payload's length and bytes disagree")),
        };
        Ok(Value::Payload(Payload { len, place }))
    }
}
