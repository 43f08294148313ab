//! Where the bytes of a code object can be had, from the call that loads it until its first use.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hrr_api::code_object::{self, CUDA_WRAPPER, HIP_WRAPPER, Source, kpack};

use crate::host::Unknown;
use crate::{archives, objects};

/// The bytes of all copies that are being kept.
static COPIED: AtomicU64 = AtomicU64::new(0);
const MOST_COPIED: u64 = 128 << 20;

/// A loaded library or the program: its base address and its path.
type Binary = (usize, CString);

enum Place {
    /// In a read-only segment, so the bytes stay as they are for as long as the binary is loaded.
    InBinary(u64, Binary),
    /// In `.kpack` archives, which the wrapper at this address refers to.
    Archived(u64),
    /// The program may free the original, or change the file, once the call has returned.
    Copied(Vec<u8>),
}

pub struct Image {
    pub len: u64,
    place: Place,
}

fn binary_with_constant(address: u64, len: u64) -> Option<Binary> {
    let mut found = None;
    objects::each(|object| {
        if object.has_constant(address as usize, len as usize) {
            found = Some((object.base, object.path.into()));
        }
    });
    found
}

impl Image {
    /// `address` is that of a code object, or of the wrapper that a compiler puts around one.
    /// `None` if it cannot be read.
    pub fn in_memory(mut address: u64) -> Option<Self> {
        match Unknown(address).number(0, 4).map(|magic| magic as u32) {
            Some(HIP_WRAPPER | CUDA_WRAPPER) => address = Unknown(address).number(8, 8)?,
            Some(kpack::WRAPPER) => {
                let len = archives::find(address, |found| found.size())?;
                return Some(Self { len, place: Place::Archived(address) });
            }
            _ => {}
        }
        let len = code_object::size(&Unknown(address))?;
        if let Some(binary) = binary_with_constant(address, len) {
            return Some(Self { len, place: Place::InBinary(address, binary) });
        }
        // A damaged header may claim any length, so memory is taken only if the end is there.
        Unknown(address).number(len.checked_sub(1)?, 1)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len as usize).ok()?;
        bytes.resize(len as usize, 0);
        Unknown(address).read(0, &mut bytes).then(|| Self::copied(bytes))
    }

    /// Reading a pipe would take its bytes from the runtime, so only a regular file is read.
    pub fn in_file(path: &[u8]) -> Option<Self> {
        let path = Path::new(OsStr::from_bytes(path));
        path.is_file().then(|| std::fs::read(path).ok())?.map(Self::copied)
    }

    fn copied(bytes: Vec<u8>) -> Self {
        let len = bytes.len() as u64;
        COPIED.fetch_add(len, Relaxed);
        Self { len, place: Place::Copied(bytes) }
    }

    /// Whether to keep it until its first use would take too much memory.
    pub fn is_one_copy_too_many(&self) -> bool {
        matches!(self.place, Place::Copied(_)) && COPIED.load(Relaxed) > MOST_COPIED
    }

    /// The AMD targets that it has code for.
    pub fn architectures(&self) -> Vec<String> {
        match &self.place {
            Place::InBinary(address, _) => code_object::architectures(&Unknown(*address)),
            Place::Archived(wrapper) => {
                archives::find(*wrapper, |found| found.architectures()).unwrap_or_default()
            }
            Place::Copied(bytes) => code_object::architectures(bytes),
        }
    }

    /// Gives `read` the bytes, and returns what that does. False if they are gone.
    pub fn open(
        &self,
        read: impl FnOnce(&(dyn Source + Sync)) -> io::Result<bool>,
    ) -> io::Result<bool> {
        match &self.place {
            Place::InBinary(address, binary) => match binary_with_constant(*address, self.len) {
                Some(now) if now == *binary => read(&Unknown(*address)),
                _ => Ok(false),
            },
            Place::Archived(wrapper) => match archives::find(*wrapper, |found| found.bundle()) {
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
