//! Tells a trace from the other files that turn up under a trace's name.

use crate::model::Error;
use crate::wire::segment::MAGIC;

/// How many bytes [`check_start`] needs, if the file has that many.
pub const START: usize = 512;

const GZIP: &str = "is compressed with gzip; pipe it through `zcat`, and give `-` as the trace";
const ZSTD: &str = "is compressed with zstd; pipe it through `zstdcat`, and give `-` as the trace";
const XZ: &str = "is compressed with xz; pipe it through `xzcat`, and give `-` as the trace";
const BZIP2: &str = "is compressed with bzip2; pipe it through `bzcat`, and give `-` as the trace";
const ZIP: &str = "is a zip archive; extract the trace with `unzip`";
const TAR: &str = "is a tar archive; extract the trace with `tar -xf`";
const LFS: &str = "is a Git LFS pointer; fetch the trace with `git lfs pull`";
const TEXT: &str = "is a trace whose line endings were converted; copy it again as binary, \
    and for Git put `*.hrr binary` in .gitattributes";

/// The offset and the bytes by which each kind of file is known, and what to say of it.
const SIGNATURES: [(usize, &[u8], &str); 10] = [
    (0, b"\x1f\x8b", GZIP),
    (0, b"\x28\xb5\x2f\xfd", ZSTD),
    (0, b"\xfd7zXZ\0", XZ),
    (0, b"BZh", BZIP2),
    (0, b"PK\x03\x04", ZIP),
    (257, b"ustar", TAR),
    (0, b"version https://git-lfs", LFS),
    (0, b"\x89HRR\n\x1a\n", TEXT),
    (0, b"\x89HRR\r\n\x1a\r\n", TEXT),
    (0, b"\x89HRR\r\r\n", TEXT),
];

/// Fails unless a trace could start with these bytes.
pub fn check_start(bytes: &[u8]) -> Result<(), Error> {
    if MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
        return Ok(());
    }
    let has = |at: usize, signature| bytes.get(at..).is_some_and(|it| it.starts_with(signature));
    let known = SIGNATURES.iter().find(|(at, signature, _)| has(*at, signature));
    Err(known.map_or(Error::Foreign, |(.., message)| Error::Wrapped(message)))
}
