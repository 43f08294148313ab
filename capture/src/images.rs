//! Stores the code object that a call loads. An AMD one is also left in `kept`, for its metadata.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use hrr_api::code_object::{self, CUDA_WRAPPER, HIP_WRAPPER, Source, kpack};
use hrr_format::{Keep, Platform, Value};

use crate::archives;
use crate::arguments::text;
use crate::host::{self, Unknown};
use crate::session::Session;

/// `None` if it cannot be read.
pub fn from_memory(
    session: &Session,
    address: u64,
    kept: &mut Vec<u8>,
) -> io::Result<Option<Value>> {
    let mut source = Unknown(address);
    match source.number(0, 4).map(|magic| magic as u32) {
        Some(HIP_WRAPPER | CUDA_WRAPPER) => source = Unknown(source.number(8, 8).unwrap_or(0)),
        Some(kpack::WRAPPER) => {
            let Some(bundle) = archives::resolve(address) else { return Ok(None) };
            *kept = bundle;
            return Ok(Some(Value::Payload(session.writer.store(kept)?)));
        }
        _ => {}
    }
    let Some(len) = code_object::size(&source) else { return Ok(None) };
    let payload = match session.runtime.platform {
        Platform::Amd => session.writer.store_from(len, |offset, chunk| {
            let read = source.read(offset, chunk);
            kept.extend_from_slice(chunk);
            read
        })?,
        Platform::Nvidia => {
            session.writer.take(len, Keep::Settled, &|offset, chunk| source.read(offset, chunk))?
        }
    };
    Ok(payload.map(Value::Payload))
}

/// Tells the software GPU, if it is there, which architectures the program has code for.
pub fn offer(image: &[u8]) {
    static OFFER: OnceLock<usize> = OnceLock::new();
    let function = *OFFER.get_or_init(|| host::symbol(libc::RTLD_DEFAULT, c"hrr_softgpu_offer"));
    if function != 0 && !image.is_empty() {
        host::call_with_text(function, &code_object::architectures(image).join(" "));
    }
}

/// `path` is the address of the file's name.
pub fn from_file(session: &Session, path: u64, kept: &mut Vec<u8>) -> io::Result<Value> {
    let Some(Ok(image)) = text(path).map(|path| read_file(OsStr::from_bytes(&path))) else {
        return Ok(Value::Number(0)); // replayed as a file that is missing too
    };
    *kept = image;
    session.writer.store(kept).map(Value::Payload)
}

/// Reading a pipe would take its bytes from the runtime.
fn read_file(path: &OsStr) -> io::Result<Vec<u8>> {
    match std::fs::metadata(path)?.is_file() {
        true => std::fs::read(path),
        false => Err(io::ErrorKind::InvalidInput.into()),
    }
}
