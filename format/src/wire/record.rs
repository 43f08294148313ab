//! The records of calls.
//!
//! Each call is two records, its entry and its return, so that a call that never returns is still
//! in the trace. Records are MessagePack arrays, which are smaller than maps. A writer may omit
//! trailing defaults, and a reader skips elements that it does not know.
//!
//! The commonest records are *bare*: a single integer in place of the array. A negative integer is
//! an entry that has no arguments and takes the next order number. Any other integer is a return
//! with status 0 and nothing else. A string is a return with status 0 and no time, whose outputs are
//! its bytes.

use std::fmt;

use serde::de::{self, DeserializeOwned, Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use super::encoder::Encoder;
use crate::model::{Data, Outcome, Value, limits};

pub(crate) const ENTER: u8 = 0;
pub(crate) const LEAVE: u8 = 1;

/// A decoded record. `time` and `order` are differences from the thread's previous record.
#[derive(Debug, PartialEq)]
pub(crate) enum Record {
    Enter {
        time: u64,
        order: u64,
        function: usize,
        args: Vec<Value>,
        stack: u32,
    },
    Leave {
        time: u64,
        order: u64,
        outcome: Outcome,
    },
    /// A kind of record from a later version of the format.
    Unknown,
}

/// Markers of MessagePack.
const ARRAY_OF_ONE: u8 = 0x91;
pub(super) const STRING_OF_ONE: u8 = 0xA1;

/// In a bare entry, this many low bits are the function's number, and the bits above are the time.
const FUNCTION_BITS: u32 = 10;
/// The unit of the time in a bare return, in nanoseconds.
const TICK: u64 = 64;

impl Record {
    /// Decodes a return that is stored as a string.
    pub(crate) fn with_small_outputs(outputs: &[u8]) -> Self {
        let outputs = outputs.iter().map(|byte| Value::Number((*byte).into())).collect();
        Self::Leave { time: 0, order: 0, outcome: Outcome { outputs, ..Outcome::default() } }
    }

    /// Decodes a bare record.
    pub(crate) fn bare(number: i64) -> Self {
        let Ok(packed) = u64::try_from(!number) else {
            return Self::Leave {
                time: (number as u64).wrapping_mul(TICK),
                order: 0,
                outcome: Outcome::default(),
            };
        };
        let function = (packed % (1 << FUNCTION_BITS)) as usize;
        Self::Enter {
            time: packed >> FUNCTION_BITS,
            order: 1,
            function,
            args: Vec::new(),
            stack: 0,
        }
    }
}

/// A bare return that took no time.
pub(crate) const BARE_RETURN: [u8; 1] = [0];

/// Returns the bytes and the length of what [`encode_enter`] writes for an entry with no time, no
/// arguments and the next order number. The length is 0 if the function's number is too large for a
/// bare entry.
#[inline]
pub(crate) fn bare_entry(function: usize) -> ([u8; 3], usize) {
    let [high, low] = (!(function as u16)).to_be_bytes();
    match function {
        ..0x20 => ([low, 0, 0], 1),
        0x20..0x80 => ([0xD0, low, 0], 2),
        _ => ([0xD1, high, low], if function < 1 << FUNCTION_BITS { 3 } else { 0 }),
    }
}

/// Encodes an entry. `args` is an encoded array.
#[inline]
pub(crate) fn encode_enter(
    to: &mut Vec<u8>,
    (time, order): (u64, u64),
    function: usize,
    args: &[u8],
    stack: u32,
) {
    const EMPTY_ARRAY: [u8; 1] = [0x90];
    let mut to = Encoder(to);
    if args == EMPTY_ARRAY
        && (order, stack) == (1, 0)
        && function < 1 << FUNCTION_BITS
        && time < 1 << (31 - FUNCTION_BITS)
    {
        return to.number(!(time << FUNCTION_BITS | function as u64));
    }
    to.list(5 + usize::from(stack != 0));
    [ENTER.into(), time, order, function as u64].into_iter().for_each(|number| to.number(number));
    to.0.extend_from_slice(args);
    if stack != 0 {
        to.number(stack.into());
    }
}

/// Encodes the return of a call that moved no host data. `outputs` is an encoded array, or empty.
/// Returns the time as stored, which a bare return rounds down.
#[inline]
pub(crate) fn encode_return(
    to: &mut Vec<u8>,
    time: u64,
    order: u64,
    status: i32,
    outputs: &[u8],
) -> u64 {
    let mut to = Encoder(to);
    if order == 0 && status == 0 && outputs.is_empty() {
        to.number(time / TICK);
        return time / TICK * TICK;
    }
    if let ((0, 0, 0), &[ARRAY_OF_ONE, output @ ..0x80]) = ((time, order, status), outputs) {
        to.0.extend_from_slice(&[STRING_OF_ONE, output]);
        return 0;
    }
    to.list(if outputs.is_empty() { 4 } else { 5 });
    [LEAVE.into(), time, order, status as u64].into_iter().for_each(|number| to.number(number));
    to.0.extend_from_slice(outputs);
    time
}

/// Encodes any return. Returns the time as stored, which a bare return rounds down.
pub(crate) fn encode_leave(to: &mut Vec<u8>, time: u64, order: u64, outcome: &Outcome) -> u64 {
    let Outcome { status, outputs, data, gap } = outcome;
    if gap.is_none() && data.is_empty() && outputs.is_empty() {
        return encode_return(to, time, order, *status, &[]);
    }
    encode(to, &(LEAVE, time, order, status, outputs, data, gap));
    time
}

pub(crate) fn encode(to: &mut Vec<u8>, record: &impl Serialize) {
    rmp_serde::encode::write_named(to, record).expect("our records encode into memory");
}

/// Takes one record from the front of `bytes`.
pub(crate) fn decode<T: DeserializeOwned>(
    bytes: &mut &[u8],
) -> Result<T, rmp_serde::decode::Error> {
    let mut decoder = rmp_serde::Deserializer::new(bytes);
    decoder.set_max_depth(limits::DEPTH);
    T::deserialize(&mut decoder)
}

fn required<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(items: &mut A) -> Result<T, A::Error> {
    items.next_element()?.ok_or_else(|| de::Error::custom("a record is too short"))
}

/// A type that is decoded from the leading elements of an array. Further elements are skipped.
trait FromItems: Sized {
    fn from_items<'de, A: SeqAccess<'de>>(items: &mut A) -> Result<Self, A::Error>;
}

struct ArrayVisitor<T>(std::marker::PhantomData<T>);

impl<'de, T: FromItems> Visitor<'de> for ArrayVisitor<T> {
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
                stack: items.next_element()?.unwrap_or_default(),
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
        Ok(Self {
            flow: required(items)?,
            payload: required(items)?,
            sample: items.next_element()?.flatten(),
        })
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(RecordVisitor)
    }
}

struct RecordVisitor;

impl<'de> Visitor<'de> for RecordVisitor {
    type Value = Record;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_u64<E>(self, number: u64) -> Result<Record, E> {
        Ok(Record::bare(number.cast_signed()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Record, E> {
        Ok(Record::bare(number))
    }

    fn visit_str<E>(self, outputs: &str) -> Result<Record, E> {
        Ok(Record::with_small_outputs(outputs.as_bytes()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Record, A::Error> {
        ArrayVisitor(std::marker::PhantomData).visit_seq(items)
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(ArrayVisitor(std::marker::PhantomData))
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.sample {
            Some(sample) => (self.flow, &self.payload, sample).serialize(to),
            None => (self.flow, &self.payload).serialize(to),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::{Flow, Note};

    #[test]
    fn fields_and_records_from_a_later_writer_are_skipped() {
        let novelty = BTreeMap::from([("novel", (1.5, true, "text"))]);
        let data = [(Flow::Upload, (), (), &novelty)];
        let mut bytes = Vec::new();
        encode(&mut bytes, &(ENTER, 5, 1, 7, [42], 0, &novelty));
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
    fn the_encoder_writes_what_serde_would() {
        let edges =
            (0..64).flat_map(|bit| [-1i64, 0].map(|by| (1u64 << bit).wrapping_add_signed(by)));
        let numbers: Vec<_> =
            edges.flat_map(|number| [number, number.wrapping_neg(), !number]).collect();
        let lengths = [0, 15, 16, 255, 256, 65535, 65536];
        let (mut ours, mut values) = (Vec::new(), vec![Value::None]);
        let mut encoder = Encoder(&mut ours);
        encoder.list(1 + numbers.len() + 2 * lengths.len());
        encoder.none();
        for number in numbers {
            encoder.number(number);
            values.push(Value::Number(number));
        }
        for len in lengths {
            encoder.bytes(len).fill(7);
            encoder.list(len);
            (0..len).for_each(|_| encoder.none());
            values.extend([Value::Bytes(vec![7; len]), Value::List(vec![Value::None; len])]);
        }
        assert_eq!(ours, rmp_serde::to_vec(&values).unwrap());
    }

    #[test]
    fn a_query_takes_six_bytes_and_keeps_its_meaning() {
        for (time, function, size) in
            [(0, 0, 2), (2_000_000, 1023, 6), (1 << 21, 5, 11), (9, 1024, 9)]
        {
            let mut bytes = Vec::new();
            encode_enter(&mut bytes, (time, 1), function, &[0x90], 0);
            assert_eq!(
                (encode_return(&mut bytes, 8000 + 63, 0, 0, &[]), bytes.len()),
                (8000, size)
            );
            let rest = &mut &bytes[..];
            let Ok(Record::Enter { time: at, order: 1, function: called, .. }) = decode(rest)
            else {
                panic!()
            };
            assert_eq!((at, called), (time, function));
            assert!(matches!(decode(rest), Ok(Record::Leave { time: 8000, order: 0, .. })));
        }
    }

    #[test]
    fn bare_records_are_what_the_encoder_writes() {
        for function in 0..1 << FUNCTION_BITS {
            let (mut whole, (record, len)) = (Vec::new(), bare_entry(function));
            encode_enter(&mut whole, (0, 1), function, &[0x90], 0);
            encode_return(&mut whole, 0, 0, 0, &[]);
            assert_eq!(whole, [&record[..len], &BARE_RETURN].concat());
        }
        assert_eq!(bare_entry(1 << FUNCTION_BITS).1, 0);
    }

    #[test]
    fn endless_nesting_is_refused() {
        let mut bytes = vec![0x95, ENTER, 0, 0, 0];
        bytes.resize(1 << 20, 0x91);
        assert!(decode::<Record>(&mut &bytes[..]).is_err());
    }
}
