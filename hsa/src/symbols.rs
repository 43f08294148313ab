//! The kernels and variables of an executable.
#![allow(unsafe_code)]

use crate::library::Function::*;
use crate::library::{Hsa, SUCCESS};

// Attributes of a symbol.
const KIND: u64 = 0;
const NAME_LENGTH: u64 = 1;
const NAME: u64 = 2;
const VARIABLE_SIZE: u64 = 9;
const ARGUMENTS_SIZE: u64 = 11;
const AGENT: u64 = 20;
const VARIABLE_ADDRESS: u64 = 21;
const KERNEL_OBJECT: u64 = 22;

/// How the symbol of a kernel's descriptor ends.
pub const DESCRIPTOR: &[u8] = b".kd";

pub struct Symbol {
    /// A kernel's is that of its function.
    pub name: Vec<u8>,
    pub is_kernel: bool,
    /// A variable's address, or what a packet names a kernel by.
    pub address: u64,
    /// The size of a variable, or of a kernel's arguments.
    pub size: u64,
    /// The handle of its agent, if it has one.
    pub agent: Option<u64>,
}

impl Hsa {
    fn describe(&self, symbol: u64) -> Option<Symbol> {
        let about = |attribute| self.get(hsa_executable_symbol_get_info, &[symbol, attribute]);
        let (is_kernel, address, size) = match about(KIND)? {
            0 => (false, VARIABLE_ADDRESS, VARIABLE_SIZE),
            1 => (true, KERNEL_OBJECT, ARGUMENTS_SIZE),
            _ => return None,
        };
        let name = self.text(hsa_executable_symbol_get_info, [symbol, NAME], about(NAME_LENGTH)?);
        let name = name.strip_suffix(DESCRIPTOR).filter(|_| is_kernel).unwrap_or(&name).into();
        Some(Symbol {
            name,
            is_kernel,
            address: about(address)?,
            size: about(size)?,
            agent: about(AGENT),
        })
    }

    /// The symbols of a frozen executable, by name.
    pub fn symbols(&self, executable: u64) -> Vec<Symbol> {
        extern "C" fn collect(_executable: u64, symbol: u64, all: &mut Vec<u64>) -> i32 {
            all.push(symbol);
            SUCCESS
        }
        let mut handles = Vec::<u64>::new();
        let words = [executable, collect as *const () as u64, &raw mut handles as u64];
        // SAFETY: the function calls the visitor with each symbol and the list.
        unsafe { self.call(hsa_executable_iterate_symbols, &words) };
        let mut all: Vec<_> = handles.into_iter().filter_map(|it| self.describe(it)).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// Looks among the symbols of an agent, and then among those of the whole program.
    pub(crate) fn symbol(&self, executable: u64, name: &[u8], agent: u64) -> Option<Symbol> {
        let (name, mut symbol) = ([name, b"\0"].concat(), 0u64);
        let is_found = [&raw const agent as u64, 0].into_iter().any(|agent| {
            let words = [executable, name.as_ptr() as u64, agent, &raw mut symbol as u64];
            // SAFETY: the name is terminated, and the other pointers lead to handles.
            unsafe { self.call(hsa_executable_get_symbol_by_name, &words) == SUCCESS }
        });
        is_found.then(|| self.describe(symbol))?
    }

    /// Makes a frozen executable of a code object. `None` if the agent cannot run it.
    pub(crate) fn load(&self, image: &'static [u8], agent: u64) -> Option<u64> {
        const FULL_PROFILE: u64 = 1;
        let image = [image.as_ptr() as u64, image.len() as u64];
        let code = self.get(hsa_code_object_reader_create_from_memory, &image)?;
        let executable = self.get(hsa_executable_create_alt, &[FULL_PROFILE, 0, 0])?;
        // SAFETY: the arguments are handles, and no options.
        let is_loaded = unsafe {
            self.call(hsa_executable_load_agent_code_object, &[executable, agent, code]) == SUCCESS
                && self.call(hsa_executable_freeze, &[executable]) == SUCCESS
        };
        is_loaded.then_some(executable)
    }
}
