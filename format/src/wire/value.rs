//! The MessagePack form of arguments. A payload is a map of one entry, from its length to either
//! its bytes or the number of its first cell.

use std::fmt;

use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use serde_bytes::Bytes;

use crate::model::{INLINE, Payload, Place, Value};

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
