//! A checksum that a GPU computes at the speed of its memory. Its terms are independent, so any
//! number of threads can add them in any order.

use super::value::Hash;

/// The multipliers. The kernel in `capture/src/features/checkpoints/sum.ptx` has the same.
const STEP: u64 = 0x9E37_79B9_7F4A_7C15;
const MIX: u64 = 0xD6E8_FEB8_6659_FD93;

/// A sum is stored in place of a hash, after this many zeros.
const ZEROS: usize = 24;

/// The sum of one chunk, which is padded with zeros to a multiple of 16 bytes. Only its low 63 bits
/// count.
pub fn word_sum(chunk: &[u8]) -> u64 {
    let (whole, rest) = chunk.as_chunks::<16>();
    let mut padded = [0; 16];
    padded[..rest.len()].copy_from_slice(rest);
    let padded = &padded[..rest.len().next_multiple_of(16)];
    let words = whole.as_flattened().as_chunks().0.iter().chain(padded.as_chunks().0);
    let terms = words.zip(1u64..).map(|(word, place)| {
        let mixed = (u64::from_le_bytes(*word) ^ place.wrapping_mul(STEP)).wrapping_mul(MIX);
        (mixed ^ mixed >> 32).wrapping_mul(MIX)
    });
    terms.fold(0, u64::wrapping_add)
}

/// What is stored for a chunk with this sum.
pub(crate) fn digest_of_sum(sum: u64) -> Hash {
    let mut digest = Hash::default();
    digest[ZEROS..].copy_from_slice(&(sum & u64::MAX >> 1).to_le_bytes());
    digest
}

/// Whether a chunk has this digest, which is a sum or a BLAKE3 hash.
pub(crate) fn has_digest(chunk: &[u8], digest: Hash) -> bool {
    match digest.starts_with(&[0; ZEROS]) {
        true => digest_of_sum(word_sum(chunk)) == digest,
        false => blake3::hash(chunk) == digest,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_sees_any_changed_bit_and_any_two_words_exchanged() {
        let chunk: Vec<u8> = (0..75).collect();
        let digest = digest_of_sum(word_sum(&chunk));
        assert!(has_digest(&chunk, digest));
        for bit in 0..8 * chunk.len() {
            let mut changed = chunk.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(!has_digest(&changed, digest), "bit {bit}");
        }
        for other in 1..9 {
            let mut changed = chunk.clone();
            changed.as_chunks_mut::<8>().0.swap(0, other);
            assert!(!has_digest(&changed, digest), "word {other}");
        }
    }
}
