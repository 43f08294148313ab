//! A compressed bundle: `CCOB`, a version and a method of 16 bits each, sizes, a hash of 64 bits,
//! and one zlib stream or zstd frame.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read};

use flate2::read::ZlibDecoder;

use super::{MOST_UNPACKED, Source, Stream, most_unpacked};

pub(super) const MAGIC: &[u8] = b"CCOB";

const ZLIB: u64 = 0;
const ZSTD: u64 = 1;

struct Header {
    method: u64,
    /// The compressed size, header included. Version 1 does not store it.
    size: Option<u64>,
    unpacked: u64,
    len: u64,
}

/// The version of the compressed format, or `None` if this is not a compressed bundle.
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

pub(super) fn zstd<'a>(frame: impl BufRead + 'a) -> Option<impl Read + 'a> {
    let mut decoder = zstd::Decoder::with_buffer(frame).ok()?.single_frame();
    decoder.window_log_max(MOST_UNPACKED.ilog2()).ok().map(|()| decoder)
}

pub(super) fn size(source: &(impl Source + ?Sized)) -> Option<u64> {
    let Header { method, size, unpacked, len } = header(source)?;
    let ends = |stream: &mut dyn Read| {
        let read = || io::copy(&mut stream.take(unpacked + 1), &mut io::sink());
        (unpacked <= MOST_UNPACKED).then(read).is_some_and(|read| read.ok() == Some(unpacked))
    };
    let stream = Stream(source, len);
    size.or_else(|| match method {
        ZLIB => {
            let mut zlib = ZlibDecoder::new(stream);
            ends(&mut zlib).then(|| len + zlib.total_in())
        }
        ZSTD => {
            let mut frame = BufReader::new(stream);
            let ended = ends(&mut zstd(&mut frame)?);
            ended.then(|| frame.get_ref().1 - frame.buffer().len() as u64)
        }
        _ => None,
    })
}

/// The bundle inside a compressed one, which is decompressed as far as it is read.
pub(super) struct Unpacking<'a> {
    len: u64,
    /// The bytes so far, and the stream of the rest.
    state: RefCell<(Vec<u8>, Box<dyn Read + 'a>)>,
}

impl<'a> Unpacking<'a> {
    /// `None` if this is no compressed bundle, or it claims to hold too much.
    pub fn new(image: &'a dyn Source) -> Option<Self> {
        let Header { method, unpacked, len, .. } = header(image)?;
        let packed = size(image)?.checked_sub(len).filter(|it| unpacked <= most_unpacked(*it))?;
        let stream = Stream(image, len).take(packed);
        let rest: Box<dyn Read> = match method {
            ZLIB => Box::new(ZlibDecoder::new(stream)),
            ZSTD => Box::new(zstd(BufReader::with_capacity(32 << 10, stream))?),
            _ => return None,
        };
        Some(Self { len: unpacked, state: RefCell::new((Vec::new(), rest)) })
    }

    /// Decompresses up to `end`. False if the bundle ends or is damaged before that.
    fn reaches(&self, end: u64) -> bool {
        let (bytes, rest) = &mut *self.state.borrow_mut();
        let wanted = end.saturating_sub(bytes.len() as u64);
        end <= self.len
            && rest.take(wanted).read_to_end(bytes).is_ok_and(|got| got as u64 == wanted)
    }
}

impl Source for Unpacking<'_> {
    fn read(&self, offset: u64, into: &mut [u8]) -> bool {
        self.reaches(offset.saturating_add(into.len() as u64))
            && Source::read(&self.state.borrow().0, offset, into)
    }
}

/// The whole bundle inside. `None` if there is none, or it is damaged or too large.
pub fn unpack(image: &dyn Source) -> Option<Vec<u8>> {
    let unpacking = Unpacking::new(image)?;
    unpacking.reaches(unpacking.len).then(|| unpacking.state.into_inner().0)
}
