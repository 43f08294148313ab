//! A compressed bundle: `CCOB`, a version and a method of 16 bits each, sizes, a hash of 64 bits,
//! and one zlib stream or zstd frame.

use std::io::{self, Read};

use flate2::read::ZlibDecoder;
use ruzstd::decoding::StreamingDecoder;

use super::{MOST_UNPACKED, Source, Stream, most_unpacked, read_exactly};

pub(super) const MAGIC: &[u8] = b"CCOB";

const ZLIB: u64 = 0;
const ZSTD: u64 = 1;

struct Header {
    method: u64,
    /// With the header. Version 1 does not say.
    size: Option<u64>,
    unpacked: u64,
    len: u64,
}

/// `None` if this is not a compressed bundle.
pub fn version(source: &(impl Source + ?Sized)) -> Option<u64> {
    source.starts_with(MAGIC).then(|| source.number(4, 2))?
}

fn header(source: &(impl Source + ?Sized)) -> Option<Header> {
    let (size, unpacked, len) = match version(source)? {
        1 => (None, source.number(8, 4)?, 20),
        2 => (source.number(8, 4), source.number(12, 4)?, 24),
        3 => (source.number(8, 8), source.number(16, 8)?, 32),
        _ => return None,
    };
    Some(Header { method: source.number(6, 2)?, size, unpacked, len })
}

pub(super) fn zstd(frame: impl Read) -> Option<impl Read> {
    StreamingDecoder::new_with_max_window_size(frame, MOST_UNPACKED).ok()
}

pub(super) fn size(source: &(impl Source + ?Sized)) -> Option<u64> {
    let Header { method, size, unpacked, len } = header(source)?;
    let ends = |stream: &mut dyn Read| {
        let read = || io::copy(&mut stream.take(unpacked + 1), &mut io::sink());
        (unpacked <= MOST_UNPACKED).then(read).is_some_and(|read| read.ok() == Some(unpacked))
    };
    let mut stream = Stream(source, len);
    size.or_else(|| match method {
        ZLIB => {
            let mut zlib = ZlibDecoder::new(stream);
            ends(&mut zlib).then(|| len + zlib.total_in())
        }
        ZSTD => {
            let ended = ends(&mut zstd(&mut stream)?);
            ended.then_some(stream.1)
        }
        _ => None,
    })
}

/// The bundle inside. `None` if there is none, or it is damaged or too large.
pub fn unpack(image: &[u8]) -> Option<Vec<u8>> {
    let Header { method, unpacked, len, .. } = header(image)?;
    let stream =
        image.get(len as usize..).filter(|it| unpacked <= most_unpacked(it.len() as u64))?;
    match method {
        ZLIB => read_exactly(ZlibDecoder::new(stream), unpacked),
        ZSTD => read_exactly(zstd(stream)?, unpacked),
        _ => None,
    }
}
