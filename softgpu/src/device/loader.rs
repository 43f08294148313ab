//! Loads code objects into device memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use object::elf;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol, ObjectSymbolTable};
use object::{RelocationFlags, RelocationTarget};
use parking_lot::Mutex;

use super::source;
use crate::execute::Code;
use crate::memory::{self, MemoryPort, Owner};

const ABS32_LO: u32 = 1;
const ABS32_HI: u32 = 2;
const ABS64: u32 = 3;
const RELATIVE64: u32 = 13;

pub struct Symbol {
    pub name: String,
    pub address: u64,
    pub size: u64,
}

impl Symbol {
    pub fn is_kernel(&self) -> bool {
        self.name.ends_with(".kd")
    }
}

/// One loaded code object.
pub struct CodeObject {
    pub code: Code,
    pub symbols: Vec<Symbol>,
    /// The address at which each function starts.
    pub functions: Vec<u64>,
    /// The whole file, if it has debug information.
    debug: Vec<u8>,
    /// The lines that have been looked up, by address.
    lines: Mutex<HashMap<u64, Option<String>>>,
}

impl CodeObject {
    /// The `file:line` of the instruction at an address.
    pub fn line(&self, pc: u64) -> Option<String> {
        let find = || source::line(&self.debug, pc.wrapping_sub(self.code.base()));
        self.lines.lock().entry(pc).or_insert_with(find).clone()
    }
}

static LOADED: Mutex<BTreeMap<u64, Arc<CodeObject>>> = Mutex::new(BTreeMap::new());

pub fn code_object_at(address: u64) -> Option<Arc<CodeObject>> {
    let code_objects = LOADED.lock();
    let (_, code_object) = code_objects.range(..=address).next_back()?;
    code_object.code.contains(address).then(|| code_object.clone())
}

/// Code objects, and the variables that the runtime defines for them.
#[derive(Default)]
pub struct Executable {
    pub external: HashMap<String, u64>,
    pub code_objects: Vec<Arc<CodeObject>>,
    /// A frozen executable takes no more code objects.
    pub is_frozen: bool,
}

impl Executable {
    /// `None` if the bytes are not a code object that can be loaded.
    pub fn load(&mut self, bytes: &[u8]) -> Option<()> {
        let file = ElfFile64::<LE>::parse(bytes).ok()?;
        if file.elf_header().e_machine(LE) != elf::EM_AMDGPU {
            return None;
        }
        let mut contents = lay_out(&file, bytes)?;
        let base = memory::allocate(contents.len() as u64, Owner::Device)?;
        let placed = self
            .relocate(&file, base, &mut contents)
            .and_then(|()| MemoryPort::default().write(base, &contents).ok());
        if placed.is_none() {
            memory::free(base);
            return None;
        }
        let symbols = file.dynamic_symbols().chain(file.symbols());
        let mut symbols: Vec<_> = symbols
            .filter(|symbol| symbol.is_definition() && symbol.kind() == object::SymbolKind::Data)
            .filter_map(|symbol| {
                let address = base.checked_add(symbol.address())?;
                Some(Symbol { name: symbol.name().ok()?.into(), address, size: symbol.size() })
            })
            .collect();
        symbols.sort_by(|a, b| a.name.cmp(&b.name));
        symbols.dedup_by(|a, b| a.name == b.name);
        let functions = file
            .dynamic_symbols()
            .chain(file.symbols())
            .filter(|it| it.kind() == object::SymbolKind::Text);
        let functions = functions.filter_map(|it| base.checked_add(it.address())).collect();
        let debug = file.section_by_name(".debug_line").map_or(Vec::new(), |_| bytes.into());
        let code_object = Arc::new(CodeObject {
            code: Code::new(base, contents),
            symbols,
            functions,
            debug,
            lines: Mutex::default(),
        });
        LOADED.lock().insert(base, code_object.clone());
        self.code_objects.push(code_object);
        Some(())
    }

    fn relocate(&self, file: &ElfFile64<LE>, base: u64, contents: &mut [u8]) -> Option<()> {
        for (offset, relocation) in file.dynamic_relocations().into_iter().flatten() {
            let target = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                    if symbol.is_undefined() {
                        *self.external.get(symbol.name().ok()?)?
                    } else {
                        base.wrapping_add(symbol.address())
                    }
                }
                _ => base,
            };
            let value = target.wrapping_add_signed(relocation.addend()).to_le_bytes();
            let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
            let value = match r_type.0 {
                ABS32_LO => &value[..4],
                ABS32_HI => &value[4..],
                ABS64 | RELATIVE64 => &value[..],
                _ => return None,
            };
            contents.get_mut(offset as usize..)?.get_mut(..value.len())?.copy_from_slice(value);
        }
        Some(())
    }

    pub fn symbols(&self) -> impl Iterator<Item = &Symbol> {
        self.code_objects.iter().flat_map(|code_object| &code_object.symbols)
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        for code_object in &self.code_objects {
            LOADED.lock().remove(&code_object.code.base());
            memory::free(code_object.code.base());
        }
    }
}

/// Lays out the loadable segments at their virtual addresses, from 0.
fn lay_out(file: &ElfFile64<LE>, bytes: &[u8]) -> Option<Vec<u8>> {
    let segments = || file.elf_program_headers().iter().filter(|s| s.p_type(LE) == elf::PT_LOAD);
    let len = segments().map(|s| s.p_vaddr(LE).saturating_add(s.p_memsz(LE))).max()?;
    let mut contents = vec![0; (len <= 4 << 30).then_some(len as usize)?];
    for segment in segments() {
        let data = segment.data(LE, bytes).ok()?;
        let target = contents.get_mut(segment.p_vaddr(LE) as usize..)?;
        target.get_mut(..data.len())?.copy_from_slice(data);
    }
    Some(contents)
}
