//! Encodes arguments directly, for a caller that cannot afford to build
//! [`Value`](crate::model::Value)s.

/// Appends MessagePack to a buffer. The bytes equal those that serde writes for a `Value`.
pub struct Encoder<'a>(pub &'a mut Vec<u8>);

impl Encoder<'_> {
    /// Appends a MessagePack marker, and the low `WIDTH` bytes of a number.
    #[inline]
    fn put<const WIDTH: usize>(&mut self, marker: u8, number: u64) {
        let mut bytes = [marker; 9];
        bytes[1..=WIDTH].copy_from_slice(&number.to_be_bytes()[8 - WIDTH..]);
        self.0.extend_from_slice(&bytes[..=WIDTH]);
    }

    #[inline]
    pub fn none(&mut self) {
        self.0.push(0xC0);
    }

    #[inline]
    pub fn number(&mut self, number: u64) {
        match number.cast_signed() {
            -0x20..0x80 => self.0.push(number as u8),
            0x80..0x100 => self.put::<1>(0xCC, number),
            0x100..0x1_0000 => self.put::<2>(0xCD, number),
            0x1_0000..0x1_0000_0000 => self.put::<4>(0xCE, number),
            0x1_0000_0000.. => self.put::<8>(0xCF, number),
            -0x80..-0x20 => self.put::<1>(0xD0, number),
            -0x8000..-0x80 => self.put::<2>(0xD1, number),
            -0x8000_0000..-0x8000 => self.put::<4>(0xD2, number),
            ..-0x8000_0000 => self.put::<8>(0xD3, number),
        }
    }

    /// Begins a list. The caller must then encode `len` items.
    #[inline]
    pub fn list(&mut self, len: usize) {
        match len {
            ..0x10 => self.0.push(0x90 | len as u8),
            0x10..0x1_0000 => self.put::<2>(0xDC, len as u64),
            _ => self.put::<4>(0xDD, len as u64),
        }
    }

    /// Appends a byte string of zeros, and returns it for the caller to fill.
    #[inline]
    pub fn bytes(&mut self, len: usize) -> &mut [u8] {
        match len {
            ..0x100 => self.put::<1>(0xC4, len as u64),
            0x100..0x1_0000 => self.put::<2>(0xC5, len as u64),
            _ => self.put::<4>(0xC6, len as u64),
        }
        let start = self.0.len();
        self.0.resize(start + len, 0);
        &mut self.0[start..]
    }
}
