//! Code objects and their symbols.

use std::ffi::{CStr, c_char, c_void};

use super::{INVALID_ARGUMENT, Out, SUCCESS, Status};
use crate::device::descriptor::KernelDescriptor;
use crate::device::loader::{Executable, Symbol};

const INVALID_CODE_OBJECT: Status = 0x1010;
const FROZEN_EXECUTABLE: Status = 0x1012;
const INVALID_SYMBOL_NAME: Status = 0x1013;

struct Reader(Vec<u8>);

#[repr(transparent)]
struct Name(*const c_char);

impl Name {
    fn text(&self) -> String {
        // SAFETY: the runtime passes a terminated string.
        unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into_owned()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_code_object_reader_create_from_memory(
    bytes: *const u8,
    len: usize,
    out: Out,
) -> Status {
    if bytes.is_null() {
        return INVALID_ARGUMENT;
    }
    // SAFETY: the runtime passes `len` readable bytes.
    out.write(Box::new(Reader(unsafe { std::slice::from_raw_parts(bytes, len) }.to_vec())))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_code_object_reader_destroy(_dropped: Option<Box<Reader>>) -> Status {
    SUCCESS
}

/// A code object of HSA 1.0 serves the same purpose as a reader, and is one here.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_code_object_deserialize(
    bytes: *const u8,
    len: usize,
    _options: usize,
    out: Out,
) -> Status {
    // SAFETY: the runtime passes `len` readable bytes.
    unsafe { hsa_code_object_reader_create_from_memory(bytes, len, out) }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_code_object_destroy(_dropped: Option<Box<Reader>>) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_create_alt(_: u32, _: u32, _options: usize, out: Out) -> Status {
    out.write(Box::<Executable>::default())
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_create(_profile: u32, state: u32, _: usize, out: Out) -> Status {
    const FROZEN: u32 = 1;
    let mut executable = Box::<Executable>::default();
    executable.is_frozen = state == FROZEN;
    out.write(executable)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_destroy(_dropped: Option<Box<Executable>>) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_agent_global_variable_define(
    executable: &mut Executable,
    _agent: u64,
    name: Name,
    address: u64,
) -> Status {
    executable.external.insert(name.text(), address);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_load_agent_code_object(
    executable: &mut Executable,
    _agent: u64,
    reader: &Reader,
) -> Status {
    if executable.is_frozen {
        return FROZEN_EXECUTABLE;
    }
    executable.load(&reader.0).map_or(INVALID_CODE_OBJECT, |()| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_load_code_object(
    executable: &mut Executable,
    agent: u64,
    code_object: &Reader,
) -> Status {
    hsa_executable_load_agent_code_object(executable, agent, code_object)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_freeze(executable: &mut Executable) -> Status {
    if std::mem::replace(&mut executable.is_frozen, true) { FROZEN_EXECUTABLE } else { SUCCESS }
}

/// Loading has refused whatever is not valid, so the result is always 0, for no error.
#[unsafe(no_mangle)]
extern "C" fn hsa_executable_validate(_: &Executable, result: Out) -> Status {
    result.write(0u32)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_get_symbol_by_name(
    executable: &Executable,
    name: Name,
    _agent: usize,
    out: Out,
) -> Status {
    let name = name.text();
    let symbol = executable.symbols().find(|symbol| symbol.name == name);
    symbol.map_or(INVALID_SYMBOL_NAME, |symbol| out.write(symbol))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_get_symbol(
    executable: &Executable,
    _module: usize,
    name: Name,
    _agent: u64,
    _convention: i32,
    out: Out,
) -> Status {
    hsa_executable_get_symbol_by_name(executable, name, 0, out)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_iterate_symbols(
    executable: &Executable,
    visitor: extern "C" fn(&Executable, &Symbol, *mut c_void) -> Status,
    data: *mut c_void,
) -> Status {
    let mut statuses = executable.symbols().map(|symbol| visitor(executable, symbol, data));
    statuses.find(|status| *status != SUCCESS).unwrap_or(SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_symbol_get_info(symbol: &Symbol, attribute: u32, out: Out) -> Status {
    match attribute {
        0 => out.write(u32::from(symbol.is_kernel())),
        1 => out.write(symbol.name.len() as u32),
        2 => out.write_bytes(symbol.name.as_bytes()),
        9 => out.write(symbol.size as u32),
        // Whether the symbol is constant, and whether it needs a dynamic stack. Stacks here grow on
        // demand.
        10 | 15 => out.write(false),
        11 | 13 | 14 => {
            out.write_found(KernelDescriptor::read(symbol.address).ok().map(|it| match attribute {
                11 => it.kernarg_size(),
                13 => it.shared_size(),
                _ => it.private_size(),
            }))
        }
        21 | 22 => out.write(symbol.address),
        _ => INVALID_ARGUMENT,
    }
}
