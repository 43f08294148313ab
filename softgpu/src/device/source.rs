//! From an address in a code object to a line of source.

use addr2line::gimli::{self, EndianSlice, LittleEndian};
use object::{Object, ObjectSection};

/// The `file:line` of the code at `offset`. Among the functions inlined there, this picks the
/// innermost that is not in a system header.
pub fn line(elf: &[u8], offset: u64) -> Option<String> {
    let file = object::File::parse(elf).ok()?;
    let section = |id: gimli::SectionId| {
        let bytes = file.section_by_name(id.name()).and_then(|it| it.data().ok());
        Ok::<_, ()>(EndianSlice::new(bytes.unwrap_or_default(), LittleEndian))
    };
    let context = addr2line::Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()?;
    let (mut frames, mut lines) = (context.find_frames(offset).skip_all_loads().ok()?, Vec::new());
    while let Ok(Some(frame)) = frames.next() {
        lines.extend(frame.location.and_then(|it| it.file.zip(it.line)));
    }
    let (file, line) = lines.iter().min_by_key(|(file, _)| file.contains("/include/"))?;
    Some(format!("{}:{line}", file.escape_debug()))
}
