//! Where the bytes of a code object can be read, from the call that loads it until its first use.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hrr_api::code_object::{self, CUDA_WRAPPER, HIP_WRAPPER, Source};

use super::kpack;
use crate::sys::memory::CheckedMemory;
use crate::sys::objects;

/// The total size of the code objects that capture holds copies of.
static COPIED: AtomicU64 = AtomicU64::new(0);
const MOST_COPIED: u64 = 128 << 20;

/// A loaded library or the program: its base address and its path.
type Binary = (usize, CString);

enum Place {
    /// At this address in a read-only segment, so the bytes stay as they are for as long as the
    /// binary is loaded.
    InBinary(u64, Binary),
    /// In `.kpack` archives, which the wrapper at this address refers to.
    Archived(u64),
    /// In a copy, since the program may free the original, or change the file, once the call has
    /// returned.
    Copied(Vec<u8>),
}

pub struct Image {
    pub len: u64,
    place: Place,
}

/// The binary that has these bytes in a read-only segment.
fn binary_holding(address: u64, len: u64) -> Option<Binary> {
    let mut found = None;
    objects::each(|object| {
        if object.is_read_only(address as usize, len as usize) {
            found = Some((object.base, object.path.into()));
        }
    });
    found
}

impl Image {
    /// The code object at `address`, or in the wrapper that a compiler has put there. `None` if it
    /// cannot be read.
    pub fn in_memory(mut address: u64) -> Option<Self> {
        match CheckedMemory(address).number(0, 4).map(|magic| magic as u32) {
            Some(HIP_WRAPPER | CUDA_WRAPPER) => address = CheckedMemory(address).number(8, 8)?,
            Some(code_object::kpack::WRAPPER) => {
                let len = kpack::find(address, |found| found.size())?;
                return Some(Self { len, place: Place::Archived(address) });
            }
            _ => {}
        }
        let len = code_object::size(&CheckedMemory(address))?;
        if let Some(binary) = binary_holding(address, len) {
            return Some(Self { len, place: Place::InBinary(address, binary) });
        }
        // A damaged header may claim any length, so the copy is allocated only if the last byte
        // exists.
        CheckedMemory(address).number(len.checked_sub(1)?, 1)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len as usize).ok()?;
        bytes.resize(len as usize, 0);
        CheckedMemory(address).read(0, &mut bytes).then(|| Self::copied(bytes))
    }

    /// The code object in a regular file. A pipe is not read, since that would take its bytes from
    /// the runtime.
    pub fn in_file(path: &[u8]) -> Option<Self> {
        let path = Path::new(OsStr::from_bytes(path));
        path.is_file().then(|| std::fs::read(path).ok())?.map(Self::copied)
    }

    fn copied(bytes: Vec<u8>) -> Self {
        let len = bytes.len() as u64;
        COPIED.fetch_add(len, Relaxed);
        Self { len, place: Place::Copied(bytes) }
    }

    /// Whether keeping this image until its first use would take too much memory.
    pub fn exceeds_memory_budget(&self) -> bool {
        matches!(self.place, Place::Copied(_)) && COPIED.load(Relaxed) > MOST_COPIED
    }

    /// The AMD targets that the image has code for.
    pub fn architectures(&self) -> Vec<String> {
        match &self.place {
            Place::InBinary(address, _) => code_object::architectures(&CheckedMemory(*address)),
            Place::Archived(wrapper) => {
                kpack::find(*wrapper, |found| found.architectures()).unwrap_or_default()
            }
            Place::Copied(bytes) => code_object::architectures(bytes),
        }
    }

    /// Calls `read` with the bytes, and returns its result. Returns false if the bytes are gone.
    pub fn open(
        &self,
        read: impl FnOnce(&(dyn Source + Sync)) -> io::Result<bool>,
    ) -> io::Result<bool> {
        match &self.place {
            Place::InBinary(address, binary) => match binary_holding(*address, self.len) {
                Some(now) if now == *binary => read(&CheckedMemory(*address)),
                _ => Ok(false),
            },
            Place::Archived(wrapper) => match kpack::find(*wrapper, |found| found.bundle()) {
                Some(Some(bundle)) if bundle.len() as u64 == self.len => read(&bundle),
                _ => Ok(false),
            },
            Place::Copied(bytes) => read(bytes),
        }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        if let Place::Copied(_) = self.place {
            COPIED.fetch_sub(self.len, Relaxed);
        }
    }
}
