//! Calls. Each is two records, so that a call which never returns is in the trace all the same.
//! They are arrays, for size. Trailing defaults are left out, and unknown elements are skipped.

use std::fmt;

use serde::de::{self, DeserializeOwned, Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Payload, Value};

pub(crate) const ENTER: u8 = 0;
pub(crate) const LEAVE: u8 = 1;

/// The most that arguments nest: far more than any struct of the API.
const DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flow {
    /// Host bytes that the call read.
    Upload,
    /// Host bytes that the call wrote.
    Readback,
}

/// Host memory that a call read or wrote, with the rows of a 2D or 3D copy end to end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    pub flow: Flow,
    /// `None` if the stream had not reached the call when the trace ended.
    pub payload: Option<Payload>,
}

/// What is known when a call returns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub status: i32,
    /// What the call stored through its output parameters, in their order.
    pub outputs: Vec<Value>,
    pub data: Vec<Data>,
    /// Why this call could not be recorded whole.
    pub gap: Option<String>,
}

/// The thread of records that stand for no call of the program, such as its stores to pinned memory.
pub const NO_THREAD: u32 = 0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Its place in the trace, from 1.
    pub number: u64,
    /// Threads are numbered from 1, as they make their first call.
    pub thread: u32,
    /// An index into [`crate::Trace::functions`].
    pub function: usize,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub args: Vec<Value>,
    /// `None` if the call never returned.
    pub outcome: Option<Outcome>,
}

impl Call {
    pub fn succeeded(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| outcome.status == 0)
    }

    pub fn outputs(&self) -> &[Value] {
        self.outcome.as_ref().map_or(&[], |outcome| &outcome.outputs)
    }

    pub fn data(&self) -> &[Data] {
        self.outcome.as_ref().map_or(&[], |outcome| &outcome.data)
    }

    pub(crate) fn payloads(&self) -> Vec<&Payload> {
        let mut all: Vec<_> = self.data().iter().filter_map(|data| data.payload.as_ref()).collect();
        for value in self.args.iter().chain(self.outputs()) {
            value.visit_payloads(&mut |payload| all.push(payload));
        }
        all
    }
}

/// Orders and times count from the thread's previous record.
pub(crate) enum Record {
    Enter { time: u64, order: u64, function: usize, args: Vec<Value> },
    Leave { time: u64, order: u64, outcome: Outcome },
    Unknown,
}

pub(crate) fn encode_leave(to: &mut Vec<u8>, time: u64, order: u64, outcome: &Outcome) {
    let Outcome { status, outputs, data, gap } = outcome;
    if gap.is_some() || !data.is_empty() || !outputs.is_empty() {
        encode(to, &(LEAVE, time, order, status, outputs, data, gap));
    } else if *status != 0 || order != 0 {
        encode(to, &(LEAVE, time, order, status));
    } else {
        encode(to, &(LEAVE, time));
    }
}

pub(crate) fn encode(to: &mut Vec<u8>, record: &impl Serialize) {
    rmp_serde::encode::write_named(to, record).expect("our records encode into memory");
}

/// Takes one record from the front of `bytes`.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, String> {
    let mut decoder = rmp_serde::Deserializer::new(bytes);
    decoder.set_max_depth(DEPTH);
    T::deserialize(&mut decoder).map_err(|error| error.to_string())
}

fn required<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(items: &mut A) -> Result<T, A::Error> {
    items.next_element()?.ok_or_else(|| de::Error::custom("a record is too short"))
}

/// A type that is read from the front of an array.
trait FromItems: Sized {
    fn from_items<'de, A: SeqAccess<'de>>(items: &mut A) -> Result<Self, A::Error>;
}

struct Front<T>(std::marker::PhantomData<T>);

impl<'de, T: FromItems> Visitor<'de> for Front<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<T, A::Error> {
        let value = T::from_items(&mut items)?;
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(value)
    }
}

impl FromItems for Record {
    fn from_items<'de, A: SeqAccess<'de>>(items: &mut A) -> Result<Self, A::Error> {
        Ok(match required(items)? {
            ENTER => Self::Enter {
                time: required(items)?,
                order: required(items)?,
                function: required(items)?,
                args: items.next_element()?.unwrap_or_default(),
            },
            LEAVE => Self::Leave {
                time: required(items)?,
                order: items.next_element()?.unwrap_or_default(),
                outcome: Outcome {
                    status: items.next_element()?.unwrap_or_default(),
                    outputs: items.next_element()?.unwrap_or_default(),
                    data: items.next_element()?.unwrap_or_default(),
                    gap: items.next_element()?.unwrap_or_default(),
                },
            },
            _ => Self::Unknown,
        })
    }
}

impl FromItems for Data {
    fn from_items<'de, A: SeqAccess<'de>>(items: &mut A) -> Result<Self, A::Error> {
        Ok(Self { flow: required(items)?, payload: required(items)? })
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Front(std::marker::PhantomData))
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Front(std::marker::PhantomData))
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (self.flow, &self.payload).serialize(to)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::notes::Note;

    #[test]
    fn fields_and_records_from_a_later_writer_are_skipped() {
        let novelty = BTreeMap::from([("novel", (1.5, true, "text"))]);
        let data = [(Flow::Upload, (), &novelty)];
        let mut bytes = Vec::new();
        encode(&mut bytes, &(ENTER, 5, 1, 7, [42], &novelty));
        encode(&mut bytes, &(9, &novelty));
        encode(&mut bytes, &(LEAVE, 6, 0, 600, [3], data, (), &novelty));
        encode(&mut bytes, &novelty);

        let rest = &mut &bytes[..];
        let Ok(Record::Enter { function: 7, args, .. }) = decode(rest) else { panic!("no entry") };
        assert_eq!(args, [Value::Number(42)]);
        assert!(matches!(decode(rest), Ok(Record::Unknown)));
        let Ok(Record::Leave { outcome, .. }) = decode(rest) else { panic!("no return") };
        assert_eq!((outcome.status, outcome.data[0].flow), (600, Flow::Upload));
        assert!(decode::<Note>(rest).unwrap().process.is_none());
        assert!(rest.is_empty());
    }

    #[test]
    fn endless_nesting_is_refused() {
        let mut bytes = vec![0x95, ENTER, 0, 0, 0];
        bytes.resize(1 << 20, 0x91);
        assert!(decode::<Record>(&mut &bytes[..]).is_err());
    }
}
