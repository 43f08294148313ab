//! The names and the types of kernels' parameters, from a code object's debug information.

use std::collections::HashMap;

use gimli::{AttributeValue, DwAt, DwAte, DwTag, EndianSlice, LittleEndian, UnitOffset, UnitRef};
use hrr_api::Element;
use object::{Object, ObjectSection};

/// How many entries are looked at for one kernel. Types may refer to each other in circles.
const BUDGET: usize = 4096;
const DEEPEST: usize = 16;

/// How to read the bytes of a value.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Shape {
    #[default]
    Unknown,
    Pointer,
    Number(Element),
    /// Each member with its offset.
    Struct(Vec<(usize, Declared)>),
    /// Elements of this size, for as long as there are bytes.
    Array(usize, Box<Shape>),
}

/// A parameter, or a member of a struct.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declared {
    pub name: Option<String>,
    pub type_name: Option<String>,
    pub size: usize,
    pub shape: Shape,
}

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

struct Reader<'a> {
    unit: UnitRef<'a, Bytes<'a>>,
    budget: usize,
}

fn number(entry: &Entry, name: DwAt) -> Option<usize> {
    entry.attr_value(name)?.udata_value().map(|it| it as usize)
}

fn element(encoding: DwAte, size: usize, name: &str) -> Option<Element> {
    let letter = match encoding {
        gimli::DW_ATE_boolean => return Some(Element::Bool),
        gimli::DW_ATE_float if name.contains("bf") => "bf",
        gimli::DW_ATE_float => "f",
        gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => "i",
        _ => "u",
    };
    Element::named(&format!("{letter}{}", size.checked_mul(8)?))
}

impl<'a> Reader<'a> {
    fn entry(&mut self, offset: UnitOffset) -> Option<Entry<'a>> {
        self.budget = self.budget.checked_sub(1)?;
        self.unit.entry(offset).ok()
    }

    fn follow(&mut self, entry: &Entry, name: DwAt) -> Option<Entry<'a>> {
        let AttributeValue::UnitRef(offset) = entry.attr_value(name)? else { return None };
        self.entry(offset)
    }

    fn text(&self, entry: &Entry<'a>, name: DwAt) -> Option<String> {
        Some(self.unit.attr_string(entry.attr_value(name)?).ok()?.to_string_lossy().into())
    }

    fn children(&mut self, entry: &Entry, tags: &[DwTag]) -> Option<Vec<Entry<'a>>> {
        let mut tree = self.unit.entries_tree(Some(entry.offset())).ok()?;
        let (mut children, mut found) = (tree.root().ok()?.children(), Vec::new());
        while let Some(child) = children.next().ok()? {
            self.budget = self.budget.checked_sub(1)?;
            found.extend(tags.contains(&child.entry().tag()).then(|| child.entry().clone()));
        }
        Some(found)
    }

    /// A parameter or a member, with its type.
    fn declared(&mut self, entry: &Entry<'a>, depth: usize) -> Declared {
        let own = self.follow(entry, gimli::DW_AT_type).filter(|_| depth < DEEPEST);
        let of_type = own.and_then(|it| self.of_type(&it, depth + 1)).unwrap_or_default();
        Declared { name: self.text(entry, gimli::DW_AT_name), ..of_type }
    }

    fn of_type(&mut self, entry: &Entry<'a>, depth: usize) -> Option<Declared> {
        let (type_name, size) =
            (self.text(entry, gimli::DW_AT_name), number(entry, gimli::DW_AT_byte_size));
        let (size, shape) = match entry.tag() {
            gimli::DW_TAG_base_type => {
                let AttributeValue::Encoding(encoding) = entry.attr_value(gimli::DW_AT_encoding)?
                else {
                    return None;
                };
                (size?, Shape::Number(element(encoding, size?, type_name.as_deref()?)?))
            }
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type => {
                let mut target = self.follow(entry, gimli::DW_AT_type);
                while let Some(qualified) = target.take_if(|it| {
                    it.attr_value(gimli::DW_AT_name).is_none()
                        && it.tag() != gimli::DW_TAG_pointer_type
                }) {
                    target = self.follow(&qualified, gimli::DW_AT_type);
                }
                let name =
                    target.map_or(Some("void".into()), |it| self.text(&it, gimli::DW_AT_name));
                let type_name = name.map(|it| it + "*");
                return Some(Declared { name: None, type_name, size: 8, shape: Shape::Pointer });
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                let members =
                    self.children(entry, &[gimli::DW_TAG_member, gimli::DW_TAG_inheritance])?;
                // A static member has no place, and a bit field none in whole bytes.
                let placed = members.iter().filter_map(|member| {
                    Some((
                        number(member, gimli::DW_AT_data_member_location)?,
                        self.declared(member, depth),
                    ))
                });
                (size?, Shape::Struct(placed.collect()))
            }
            gimli::DW_TAG_array_type => {
                let (one, sides) = (
                    self.declared(entry, depth),
                    self.children(entry, &[gimli::DW_TAG_subrange_type])?,
                );
                let size = sides
                    .iter()
                    .try_fold(one.size, |all, it| all.checked_mul(number(it, gimli::DW_AT_count)?));
                (size?, Shape::Array(one.size, one.shape.into()))
            }
            // A name for another type, a qualified one, or an enumeration.
            _ => {
                let inner = self.declared(entry, depth);
                return Some(Declared { type_name: type_name.or(inner.type_name), ..inner });
            }
        };
        Some(Declared { name: None, type_name, size, shape })
    }
}

/// Adds the parameters of each function that `is_wanted`, by its symbol. It stops at any damage.
pub fn read_parameters(
    elf: &[u8],
    is_wanted: impl Fn(&str) -> bool,
    into: &mut HashMap<String, Vec<Declared>>,
) -> Option<()> {
    let file = object::File::parse(elf).ok()?;
    let section = |id: gimli::SectionId| {
        let bytes = file.section_by_name(id.name()).and_then(|it| it.data().ok());
        Ok::<_, ()>(EndianSlice::new(bytes.unwrap_or_default(), LittleEndian))
    };
    let dwarf = gimli::Dwarf::load(section).ok()?;
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()? {
        let unit = dwarf.unit(header).ok()?;
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs().ok()? {
            let mut reader = Reader { unit: unit.unit_ref(&dwarf), budget: BUDGET };
            let symbol = || {
                reader
                    .text(entry, gimli::DW_AT_linkage_name)
                    .or(reader.text(entry, gimli::DW_AT_name))
            };
            let symbol = (entry.tag() == gimli::DW_TAG_subprogram).then(symbol).flatten();
            if let Some(symbol) = symbol.filter(|it| is_wanted(it) && !into.contains_key(it))
                && let Some(all) = reader.children(entry, &[gimli::DW_TAG_formal_parameter])
            {
                let all: Vec<_> = all.iter().map(|it| reader.declared(it, 0)).collect();
                // A declaration has no names, and a definition may follow it.
                into.extend(all.iter().any(|it| it.name.is_some()).then_some((symbol, all)));
            }
        }
    }
    Some(())
}
