//! Disassembles an instruction for a fault report.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LAZY};
use parking_lot::Mutex;

use crate::base::architecture::TARGET;
use crate::decode::Words;

/// Asks comgr, which the HIP runtime has loaded, and which also knows the instructions that the
/// interpreter lacks.
pub fn disassemble(words: Words) -> Option<String> {
    struct Work {
        bytes: [u8; size_of::<Words>()],
        text: Option<String>,
    }
    unsafe extern "C" fn read(from: u64, to: *mut u8, len: u64, work: &mut Work) -> u64 {
        let rest = work.bytes.get(from as usize..).unwrap_or_default();
        let len = rest.len().min(len as usize);
        // SAFETY: comgr's buffer holds the `len` bytes that it asked for.
        unsafe { to.copy_from_nonoverlapping(rest.as_ptr(), len) };
        len as u64
    }
    unsafe extern "C" fn print(text: *const c_char, work: &mut Work) {
        // SAFETY: comgr passes a terminated string.
        work.text = Some(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned());
    }
    extern "C" fn annotate(_address: u64, _work: &mut Work) {}
    type Callback = *const c_void;
    type Create = extern "C" fn(*const c_char, Callback, Callback, Callback, &mut u64) -> u32;
    type Run = extern "C" fn(u64, u64, *mut c_void, &mut u64) -> u32;

    static INFO: OnceLock<Option<u64>> = OnceLock::new();
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

    let _turn = ONE_AT_A_TIME.lock();
    let mut work = Work { bytes: bytemuck::cast(words), text: None };
    // SAFETY: RTLD_NOLOAD runs no initialiser, and the types are those of amd_comgr.h.
    unsafe {
        let comgr = ["libamd_comgr.so.3", "libamd_comgr.so.2"]
            .into_iter()
            .find_map(|name| Library::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD).ok())?;
        let create = comgr.get::<Create>(c"amd_comgr_create_disassembly_info").ok()?;
        let run = comgr.get::<Run>(c"amd_comgr_disassemble_instruction").ok()?;
        let info = INFO.get_or_init(|| {
            let (isa, mut info) = (format!("amdgcn-amd-amdhsa--{}\0", TARGET.architecture.name), 0);
            let [read, print, annotate] =
                [read as Callback, print as Callback, annotate as Callback];
            (create(isa.as_ptr().cast(), read, print, annotate, &mut info) == 0).then_some(info)
        });
        run((*info)?, 0, (&raw mut work).cast(), &mut 0);
    }
    work.text
}
