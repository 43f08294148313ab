//! Why a kernel stopped, in words.

use super::loader::CodeObject;
use super::source;
use crate::base::architecture;
use crate::base::fault::Fault;
use crate::memory;
use std::ffi::{CStr, c_char, c_void};
use std::fmt;
use std::sync::Arc;

use libloading::os::unix::{Library, RTLD_LAZY};

/// Where a wave was.
pub struct WavePosition {
    pub pc: u64,
    /// The work-group's id and size, and the work-item's index in it.
    pub group: [u32; 3],
    pub size: [u32; 3],
    pub item: usize,
}

/// A fault, and as much of its place as is known.
pub struct FaultReport {
    pub fault: Fault,
    pub kernel: Option<(String, Arc<CodeObject>)>,
    pub position: Option<Box<WavePosition>>,
}

impl From<Fault> for FaultReport {
    fn from(fault: Fault) -> Self {
        Self { fault, kernel: None, position: None }
    }
}

impl WavePosition {
    fn item(&self, index: usize) -> String {
        let (index, [width, height, _]) = (index as u32, self.size);
        format!("work-item {:?}", (index % width, index / width % height, index / width / height))
    }
}

fn instruction(code_object: &CodeObject, pc: u64) -> String {
    if !code_object.code.contains(pc) {
        return "a jump out of the code".into();
    }
    let (words, offset) = (code_object.code.words(pc), pc - code_object.code.base());
    let text = disassemble(words).unwrap_or_else(|| format!("{:08x} {:08x}", words[0], words[1]));
    let line =
        source::line(&code_object.debug, offset).map_or(String::new(), |line| format!(" ({line})"));
    format!("`{}` at code offset {offset:#x}{line}", text.trim())
}

fn nearest_allocation(address: u64) -> Option<String> {
    let (region, is_live) = memory::nearest(address)?;
    let (start, size) = (region.start, region.requested_len);
    if address.abs_diff(start) > size + (1 << 30) {
        return Some("; no allocation is within 1 GiB of it".into());
    }
    let position = match address.checked_sub(start) {
        None => format!("{} bytes before an", start - address),
        Some(offset) if !is_live => format!("{offset} bytes into a freed"),
        Some(offset) if offset < size => format!("{offset} bytes into a closed or read-only"),
        Some(offset) => format!("{} bytes past the end of an", offset - size),
    };
    Some(format!("; that is {position} allocation of {size} bytes at {start:#x}"))
}

impl fmt::Display for FaultReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.fault {
            Fault::Memory(at) => write!(f, "memory access fault at {at:#x}"),
            Fault::Misaligned(at) => write!(f, "misaligned atomic at {at:#x}"),
            Fault::Scratch(at) => write!(f, "stack access out of range at offset {at:#x}"),
            Fault::Shared { offset, size } => {
                write!(f, "access at offset {offset} of {size} bytes of shared memory")
            }
            Fault::Race { offset, .. } => write!(f, "race at offset {offset} of shared memory"),
            Fault::PartialBarrier(_) => {
                write!(f, "a barrier that only part of the work-group reaches")
            }
            Fault::Unimplemented | Fault::SpeculationFailed => {
                write!(f, "instruction not implemented")
            }
            Fault::Trap => write!(f, "trap"),
            Fault::Image => write!(f, "not a valid texture or surface object"),
            Fault::NotCooperative => write!(f, "grid barrier outside a cooperative launch"),
            Fault::Deadlock => write!(f, "a work-group never reaches the grid barrier"),
            Fault::Launch(why) => write!(f, "cannot launch: {why}"),
        }?;
        let Some((kernel, code_object)) = &self.kernel else { return Ok(()) };
        if let Some(position) = &self.position {
            let (item, group) = (position.item(position.item), <(_, _, _)>::from(position.group));
            write!(
                f,
                ": {}, {item} of work-group {group:?}",
                instruction(code_object, position.pc)
            )?;
            match self.fault {
                Fault::Memory(at) => write!(f, "{}", nearest_allocation(at).unwrap_or_default())?,
                Fault::Race { item, pc, kind, .. } => {
                    let (item, did) =
                        (position.item(item.into()), ["read", "wrote", "updated"][kind as usize]);
                    write!(
                        f,
                        "; with no barrier between, {item} {did} it by {}",
                        instruction(code_object, pc)
                    )?;
                }
                Fault::PartialBarrier(item) => {
                    write!(f, "; {} is not there", position.item(item.into()))?
                }
                _ => {}
            }
        }
        // It comes last, since it can be very long.
        write!(f, "; in kernel {}", kernel.escape_debug())?;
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
        let isa = format!("amdgcn-amd-amdhsa--{}\0", architecture::TARGET.family.name());
        if create(
            isa.as_ptr().cast(),
            read as Callback,
            print as Callback,
            annotate as Callback,
            &mut info,
        ) == 0
        {
            run(info, 0, (&raw mut work).cast(), &mut 0);
        }
    }
    work.text
}
