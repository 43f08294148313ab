//! Why a kernel stopped, in words.

use std::ffi::{CStr, c_char, c_void};
use std::fmt;

use libloading::os::unix::{Library, RTLD_LAZY};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Memory(u64),
    Misaligned(u64),
    Scratch(u64),
    /// The interpreter lacks the instruction.
    Unimplemented,
    Trap,
    /// The descriptor of an image or a sampler.
    Image,
    NotCooperative,
    Deadlock,
    /// Something about the packet or the kernel's descriptor.
    Launch(&'static str),
}

/// A fault, and as much of its place as is known.
pub struct Report {
    pub fault: Fault,
    pub kernel: Option<String>,
    /// The offset in the code object, and the words from there.
    pub instruction: Option<(u64, [u32; 2])>,
}

impl From<Fault> for Report {
    fn from(fault: Fault) -> Self {
        Self { fault, kernel: None, instruction: None }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.fault {
            Fault::Memory(at) => write!(f, "memory access fault at {at:#x}")?,
            Fault::Misaligned(at) => write!(f, "misaligned atomic at {at:#x}")?,
            Fault::Scratch(at) => write!(f, "stack access out of range at offset {at:#x}")?,
            Fault::Unimplemented => write!(f, "instruction not implemented")?,
            Fault::Trap => write!(f, "trap")?,
            Fault::Image => write!(f, "not a valid texture or surface object")?,
            Fault::NotCooperative => write!(f, "grid barrier outside a cooperative launch")?,
            Fault::Deadlock => write!(f, "a work-group never reaches the grid barrier")?,
            Fault::Launch(why) => write!(f, "cannot launch: {why}")?,
        }
        if let Some((offset, words)) = self.instruction {
            let text =
                disassemble(words).unwrap_or_else(|| format!("{:08x} {:08x}", words[0], words[1]));
            write!(f, ": `{}` at code offset {offset:#x}", text.trim())?;
        }
        if let Some(kernel) = &self.kernel {
            write!(f, " in kernel {}", kernel.escape_debug())?;
        }
        if self.fault == Fault::Unimplemented {
            write!(f, "\n  this kernel needs a real GPU (--gpu real)")?;
        }
        Ok(())
    }
}

/// Asks comgr, which the HIP runtime has loaded, so that instructions we lack have names too.
#[allow(unsafe_code)]
fn disassemble(words: [u32; 2]) -> Option<String> {
    struct Work {
        bytes: [u8; 8],
        text: Option<String>,
    }
    extern "C" fn read(from: u64, to: *mut u8, len: u64, work: &mut Work) -> u64 {
        let rest = work.bytes.get(from as usize..).unwrap_or_default();
        let len = rest.len().min(len as usize);
        // SAFETY: comgr's buffer holds the `len` bytes that it asked for.
        unsafe { to.copy_from_nonoverlapping(rest.as_ptr(), len) };
        len as u64
    }
    extern "C" fn print(text: *const c_char, work: &mut Work) {
        // SAFETY: comgr passes a terminated string.
        work.text = Some(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned());
    }
    extern "C" fn annotate(_address: u64, _work: &mut Work) {}
    type Callback = *const c_void;
    type Create = extern "C" fn(*const c_char, Callback, Callback, Callback, &mut u64) -> u32;
    type Run = extern "C" fn(u64, u64, *mut c_void, &mut u64) -> u32;

    let bytes = (u64::from(words[1]) << 32 | u64::from(words[0])).to_le_bytes();
    let mut work = Work { bytes, text: None };
    // SAFETY: RTLD_NOLOAD runs no initialiser, and the types are those of amd_comgr.h.
    unsafe {
        let comgr = ["libamd_comgr.so.3", "libamd_comgr.so.2"]
            .into_iter()
            .find_map(|name| Library::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD).ok())?;
        let create = comgr.get::<Create>(c"amd_comgr_create_disassembly_info").ok()?;
        let run = comgr.get::<Run>(c"amd_comgr_disassemble_instruction").ok()?;
        let mut info = 0;
        let isa = c"amdgcn-amd-amdhsa--gfx90a".as_ptr();
        if create(isa, read as Callback, print as Callback, annotate as Callback, &mut info) == 0 {
            run(info, 0, (&raw mut work).cast(), &mut 0);
        }
    }
    work.text
}
