//! The program and its libraries as the loader has mapped them: the functions that each exports,
//! and the imports that each has bound.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{GnuHashTable, HashTable};

const PAGE: usize = super::memory::PAGE as usize;

// Tags of the dynamic section.
const PLT_RELOCATIONS_SIZE: usize = 2;
const HASH: usize = 4;
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
const RELOCATIONS: usize = 7;
const RELOCATIONS_SIZE: usize = 8;
const PLT_RELOCATIONS: usize = 23;
const GNU_HASH: usize = 0x6fff_fef5;

const FUNCTION: u8 = 2;
/// `R_X86_64_64`, `GLOB_DAT` and `JUMP_SLOT`: the relocations that store a symbol's address.
const STORES_ADDRESS: [u32; 3] = [1, 6, 7];

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

pub struct Object<'a> {
    /// The library's path. It is empty for the program itself.
    pub path: &'a CStr,
    pub base: usize,
    segments: &'a [Elf64_Phdr],
}

/// A word in an object that holds a function's address, minus `bias`.
pub struct AddressSlot<'a> {
    object: &'a Object<'a>,
    at: usize,
    bias: usize,
}

/// Visits each loaded object until `visit` returns true. The loader neither adds nor removes an
/// object meanwhile.
fn iterate(mut visit: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    unsafe extern "C" fn one(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and our own closure.
        unsafe { (*visit.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*info).into() }
    }
    // SAFETY: the callback matches its data.
    unsafe { libc::dl_iterate_phdr(Some(one), (&raw mut visit).cast()) };
}

/// Runs `work` under the lock of the loader's list, with the number of objects ever loaded.
pub fn locked<T: Default>(mut work: impl FnMut(u64) -> T) -> T {
    let mut result = T::default();
    iterate(&mut |info| {
        result = work(info.dlpi_adds);
        true
    });
    result
}

pub fn each(mut visit: impl FnMut(&Object)) {
    iterate(&mut |info| {
        // SAFETY: the name and the headers live as long as the object.
        let (path, segments) = unsafe {
            let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (CStr::from_ptr(info.dlpi_name), segments)
        };
        visit(&Object { path, base: info.dlpi_addr as usize, segments });
        false
    });
}

impl Object<'_> {
    /// The flags and the addresses of each segment of this kind.
    fn segments(&self, kind: u32) -> impl Iterator<Item = (u32, std::ops::Range<usize>)> {
        self.segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
            let start = self.base.wrapping_add(segment.p_vaddr as usize);
            (segment.p_flags, start..start + segment.p_memsz as usize)
        })
    }

    fn loaded_at(&self, address: usize) -> Option<(u32, std::ops::Range<usize>)> {
        self.segments(libc::PT_LOAD).find(|(_, range)| range.contains(&address))
    }

    /// The addresses of the segment that an address lies in.
    pub fn segment_at(&self, address: usize) -> Option<std::ops::Range<usize>> {
        self.loaded_at(address).map(|(_, range)| range)
    }

    /// From the start of the first segment to the end of the last.
    pub fn addresses(&self) -> std::ops::Range<usize> {
        let ranges = self.segments(libc::PT_LOAD).map(|(_, range)| range);
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    pub fn contains(&self, address: usize) -> bool {
        self.loaded_at(address).is_some()
    }

    /// Whether these bytes lie in a segment that is not writable.
    pub fn is_read_only(&self, address: usize, len: usize) -> bool {
        let segment = self.loaded_at(address);
        segment.is_some_and(|(flags, range)| flags & libc::PF_W == 0 && len <= range.end - address)
    }

    /// The memory from `address` to the end of its segment, as plain data.
    fn items<T>(&self, address: usize) -> &[T] {
        match self.loaded_at(address).filter(|_| address.is_multiple_of(align_of::<T>())) {
            // SAFETY: the range is mapped and aligned, and each `T` used here is valid with any
            // bytes.
            Some((_, range)) => unsafe {
                std::slice::from_raw_parts(address as _, (range.end - address) / size_of::<T>())
            },
            None => &[],
        }
    }

    fn entry(&self, tag: usize) -> Option<usize> {
        let (_, dynamic) = self.segments(libc::PT_DYNAMIC).next()?;
        let entries = self.items::<[usize; 2]>(dynamic.start).iter();
        entries.take_while(|[it, _]| *it != 0).find(|[it, _]| *it == tag).map(|[_, value]| *value)
    }

    /// The address that an entry of the dynamic section holds. The loader adds the base to these
    /// entries only where the section is writable.
    fn address(&self, tag: usize) -> usize {
        let relocated = |at| self.loaded_at(at).map_or(self.base.wrapping_add(at), |_| at);
        self.entry(tag).map_or(0, relocated)
    }

    /// Looks a symbol up by its index, and gives its name, its entry and the address of that entry.
    fn symbols<'a>(&'a self) -> impl Fn(usize) -> Option<(&'a CStr, Elf64_Sym, usize)> {
        let (table, strings) = (self.address(SYMBOLS), self.address(STRINGS));
        move |index| {
            let at = table + index * size_of::<Elf64_Sym>();
            let symbol = *self.items::<Elf64_Sym>(at).first()?;
            let name = CStr::from_bytes_until_nul(self.items(strings + symbol.st_name as usize));
            Some((name.ok()?, symbol, at))
        }
    }

    pub fn file_name(&self) -> &[u8] {
        self.path.to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }

    pub fn function(&self, name: &CStr) -> Option<usize> {
        self.functions().find(|(own, _)| *own == name).map(|(_, word)| word.get())
    }

    /// The functions that the object exports, in every version.
    pub fn functions(&self) -> impl Iterator<Item = (&CStr, AddressSlot<'_>)> {
        let table = |tag| self.items(self.address(tag));
        let gnu = GnuHashTable::<FileHeader64<LE>>::parse(LE, table(GNU_HASH)).ok();
        let classic = || HashTable::<FileHeader64<LE>>::parse(LE, table(HASH)).ok();
        let count = gnu.and_then(|table| table.symbol_table_length(LE));
        let count = count.or_else(|| Some(classic()?.symbol_table_length())).unwrap_or(0);
        let symbols = (0..count as usize).filter_map(self.symbols());
        let defined = symbols.filter(|(_, it, _)| it.st_shndx != 0 && it.st_info & 15 == FUNCTION);
        defined.map(|(name, _, at)| {
            let at = at + std::mem::offset_of!(Elf64_Sym, st_value);
            (name, AddressSlot { object: self, at, bias: self.base })
        })
    }

    /// The places where the loader has put, or will put, the address of a symbol.
    pub fn bindings(&self) -> impl Iterator<Item = (&CStr, AddressSlot<'_>)> {
        let tables = [(RELOCATIONS, RELOCATIONS_SIZE), (PLT_RELOCATIONS, PLT_RELOCATIONS_SIZE)];
        let all = tables.into_iter().flat_map(|(start, size)| {
            let count = self.entry(size).unwrap_or(0) / size_of::<Relocation>();
            self.items::<Relocation>(self.address(start)).iter().take(count)
        });
        let symbol = self.symbols();
        all.filter(|it| STORES_ADDRESS.contains(&it.kind) && it.addend == 0).filter_map(move |it| {
            let word = AddressSlot { object: self, at: self.base.wrapping_add(it.offset), bias: 0 };
            Some((symbol(it.symbol as usize)?.0, word))
        })
    }

    /// The protection that the loader left a page with, once it had relocated the object.
    fn protection(&self, address: usize) -> Option<c_int> {
        let (flags, _) = self.loaded_at(address)?;
        let mut sealed = self.segments(libc::PT_GNU_RELRO);
        if sealed.any(|(_, it)| (it.start / PAGE..it.end / PAGE).contains(&(address / PAGE))) {
            return Some(libc::PROT_READ);
        }
        let given = |flag, protection| if flags & flag != 0 { protection } else { 0 };
        Some(
            libc::PROT_READ
                | given(libc::PF_W, libc::PROT_WRITE)
                | given(libc::PF_X, libc::PROT_EXEC),
        )
    }
}

impl AddressSlot<'_> {
    pub fn get(&self) -> usize {
        // SAFETY: the loader itself has read or written this word.
        unsafe { (self.at as *const usize).read_unaligned() }.wrapping_add(self.bias)
    }

    /// Points the slot at another function. Returns false if the system does not allow it.
    ///
    /// # Safety
    /// The function at `address` must behave as the one that it replaces.
    pub unsafe fn set(&self, address: usize) -> bool {
        let Some(before) = self.object.protection(self.at) else { return false };
        let (page, len) = (self.at / PAGE * PAGE, self.at % PAGE + size_of::<usize>());
        // SAFETY: the page is the object's, and loses no right that the loader gave it.
        let protect = |how| unsafe { libc::mprotect(page as *mut c_void, len, how) } == 0;
        let sealed = before & libc::PROT_WRITE == 0;
        if sealed && !protect(before | libc::PROT_WRITE) {
            return false;
        }
        // SAFETY: the word is writable now, and the caller vouches for the new address.
        unsafe { (self.at as *mut usize).write_unaligned(address.wrapping_sub(self.bias)) };
        !sealed || protect(before)
    }
}
