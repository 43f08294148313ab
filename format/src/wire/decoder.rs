//! Decodes the commonest records by hand, which is several times as fast as serde. All other
//! records, including damaged ones, fall back to serde.

use super::record::{ENTER, LEAVE, Record, STRING_OF_ONE, decode};
use crate::model::{Outcome, Value};

/// How deep lists may nest here, which is enough for a launch's attributes.
const DEPTH: usize = 8;

/// The unread bytes. Each method returns `None` for input that must be left to serde.
struct Decoder<'a>(&'a [u8]);

impl Decoder<'_> {
    fn take<const LEN: usize>(&mut self) -> Option<[u8; LEN]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    #[inline]
    fn number_after(&mut self, marker: u8) -> Option<u64> {
        Some(match marker {
            0x00..=0x7F | 0xE0..=0xFF => marker as i8 as u64,
            0xCC => u8::from_be_bytes(self.take()?).into(),
            0xCD => u16::from_be_bytes(self.take()?).into(),
            0xCE => u32::from_be_bytes(self.take()?).into(),
            0xCF | 0xD3 => u64::from_be_bytes(self.take()?),
            0xD0 => i8::from_be_bytes(self.take()?) as u64,
            0xD1 => i16::from_be_bytes(self.take()?) as u64,
            0xD2 => i32::from_be_bytes(self.take()?) as u64,
            _ => return None,
        })
    }

    fn unsigned(&mut self) -> Option<u64> {
        let [marker] = self.take()?;
        self.number_after(marker).filter(|number| number.cast_signed() >= 0)
    }

    fn list_after(&mut self, marker: u8, depth: usize) -> Option<Vec<Value>> {
        let len = match marker {
            0x90..=0x9F if depth < DEPTH => usize::from(marker & 0xF),
            0xDC if depth < DEPTH => u16::from_be_bytes(self.take()?).into(),
            _ => return None,
        };
        let mut values = Vec::with_capacity(len.min(self.0.len()));
        for _ in 0..len {
            values.push(match self.take()? {
                [0xC0] => Value::None,
                [marker @ (0xC4 | 0xC5)] => {
                    // Adding 8 gives the marker of an integer that is as wide as the length.
                    let len = self.number_after(marker + 8)?;
                    Value::Bytes(self.0.split_off(..len as usize)?.to_vec())
                }
                [marker @ (0x90..=0x9F | 0xDC)] => Value::List(self.list_after(marker, depth + 1)?),
                [marker] => Value::Number(self.number_after(marker)?),
            });
        }
        Some(values)
    }

    fn record(&mut self) -> Option<Record> {
        let [marker] = self.take()?;
        let has_stack = marker == 0x96;
        if marker == STRING_OF_ONE {
            let output = self.take::<1>().filter(|output| output.is_ascii())?;
            return Some(Record::with_small_outputs(&output));
        } else if marker != 0x95 && !has_stack {
            return self.number_after(marker).map(|bare| Record::bare(bare.cast_signed()));
        }
        let ([kind], time, order, third) =
            (self.take()?, self.unsigned()?, self.unsigned()?, self.unsigned()?);
        let [marker] = self.take()?;
        let values = self.list_after(marker, 0)?;
        match kind {
            ENTER => Some(Record::Enter {
                time,
                order,
                function: third as usize,
                args: values,
                stack: if has_stack { self.unsigned()?.try_into().ok()? } else { 0 },
            }),
            LEAVE if !has_stack => {
                let outcome = Outcome {
                    status: third.try_into().ok()?,
                    outputs: values,
                    ..Outcome::default()
                };
                Some(Record::Leave { time, order, outcome })
            }
            _ => None,
        }
    }
}

/// Takes one record from the front of `bytes`.
#[inline]
pub(crate) fn decode_record(bytes: &mut &[u8]) -> Result<Record, rmp_serde::decode::Error> {
    let mut decoder = Decoder(bytes);
    let Some(record) = decoder.record() else { return decode(bytes) };
    *bytes = decoder.0;
    Ok(record)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::record::encode;

    #[test]
    fn it_agrees_with_serde_on_every_damaged_byte() {
        let numbers = [0, 200, 60_000, 1 << 31, 1 << 40, -5, -100, -30_000, -70_000, i64::MIN];
        let mut args = numbers.map(|number| Value::Number(number.cast_unsigned())).to_vec();
        let bytes = [3, 300].map(|len| Value::Bytes(vec![9; len])).into();
        args.extend([Value::None, Value::List(bytes), Value::List(vec![Value::None; 20])]);
        let mut whole = Vec::new();
        encode(&mut whole, &(ENTER, 70_000, 1, 130, &args));
        assert!(Decoder(&whole).record().is_some());
        for (at, byte) in (0..whole.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            let (mut ours, mut theirs) = (Decoder(&damaged), &damaged[..]);
            if let Some(record) = ours.record() {
                assert_eq!(Some(record), decode(&mut theirs).ok(), "{byte:#x} at {at}");
                assert_eq!(ours.0, theirs);
            }
        }
    }
}
