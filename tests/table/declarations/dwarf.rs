//! Types as a compiler laid them out, read from its debugging information.

use std::collections::BTreeMap;
use std::path::Path;

use gimli::{AttributeValue, EndianSlice, LittleEndian, constants as dw};
use object::{Object, ObjectSection};

/// A variable of this name, and then a function's, points to that function's type.
pub const PROBE: &str = "probe_";
/// Types may point to themselves. The table follows fewer pointers in a row than this.
const DEPTH: usize = 6;

#[derive(Debug)]
pub enum Type {
    /// Or declared, but not defined.
    Void,
    Integer(usize),
    Float(usize),
    Pointer(Box<Type>),
    Function {
        params: Vec<Type>,
        returns: Box<Type>,
    },
    Array(Box<Type>, usize),
    Struct(usize, Vec<Member>),
    Union(usize, Vec<Member>),
}

#[derive(Debug)]
pub struct Member {
    pub name: String,
    pub offset: usize,
    pub of: Type,
}

impl Type {
    pub fn size(&self) -> usize {
        match self {
            Self::Void | Self::Function { .. } => 0,
            Self::Pointer(_) => 8,
            Self::Array(item, len) => item.size() * len,
            Self::Integer(size) | Self::Float(size) => *size,
            Self::Struct(size, _) | Self::Union(size, _) => *size,
        }
    }
}

type Reader<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Reader<'a>>;

struct Unit<'a, 'file>(gimli::UnitRef<'a, Reader<'file>>);

fn number(entry: &Entry, attribute: dw::DwAt) -> Option<usize> {
    Some(entry.attr_value(attribute)?.udata_value()? as usize)
}

impl<'file> Unit<'_, 'file> {
    fn name(&self, entry: &Entry<'file>) -> String {
        let name = entry.attr_value(dw::DW_AT_name).map(|name| self.0.attr_string(name).unwrap());
        name.map_or(String::new(), |name| name.to_string_lossy().into())
    }

    fn children(&self, entry: &Entry<'file>, tag: dw::DwTag) -> Vec<Entry<'file>> {
        let mut tree = self.0.entries_tree(Some(entry.offset())).unwrap();
        let mut children = tree.root().unwrap().children();
        let all = std::iter::from_fn(|| Some(children.next().unwrap()?.entry().clone()));
        all.filter(|child| child.tag() == tag).collect()
    }

    fn type_of(&self, entry: &Entry<'file>, depth: usize) -> Type {
        match entry.attr_value(dw::DW_AT_type) {
            Some(AttributeValue::UnitRef(at)) if depth < DEPTH => {
                self.read(&self.0.entry(at).unwrap(), depth)
            }
            _ => Type::Void,
        }
    }

    fn read(&self, entry: &Entry<'file>, depth: usize) -> Type {
        let (name, size) = (self.name(entry), number(entry, dw::DW_AT_byte_size).unwrap_or(0));
        let members = || {
            let members =
                self.children(entry, dw::DW_TAG_member).into_iter().map(|member| Member {
                    name: self.name(&member),
                    offset: number(&member, dw::DW_AT_data_member_location).unwrap_or(0),
                    of: self.type_of(&member, depth),
                });
            members.collect()
        };
        let is_float = entry.attr_value(dw::DW_AT_encoding)
            == Some(AttributeValue::Encoding(dw::DW_ATE_float));
        match entry.tag() {
            dw::DW_TAG_typedef | dw::DW_TAG_const_type | dw::DW_TAG_volatile_type => {
                self.type_of(entry, depth)
            }
            dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type => {
                Type::Pointer(self.type_of(entry, depth + 1).into())
            }
            dw::DW_TAG_subroutine_type => {
                let params = self.children(entry, dw::DW_TAG_formal_parameter);
                Type::Function {
                    params: params.iter().map(|param| self.type_of(param, depth)).collect(),
                    returns: self.type_of(entry, depth).into(),
                }
            }
            dw::DW_TAG_array_type => {
                let ranges = self.children(entry, dw::DW_TAG_subrange_type);
                let lens = ranges.iter().map(|range| {
                    let last = number(range, dw::DW_AT_upper_bound);
                    number(range, dw::DW_AT_count).or(last.map(|last| last + 1)).unwrap_or(0)
                });
                Type::Array(self.type_of(entry, depth).into(), lens.product())
            }
            // How bindgen writes `void`, and a pointer to a function.
            _ if name == "c_void" || size == 0 => Type::Void,
            _ if name.starts_with("Option<") => {
                let some = &self.children(entry, dw::DW_TAG_structure_type)[1];
                self.type_of(&self.children(some, dw::DW_TAG_member)[0], depth)
            }
            dw::DW_TAG_base_type if is_float => Type::Float(size),
            dw::DW_TAG_base_type | dw::DW_TAG_enumeration_type => Type::Integer(size),
            dw::DW_TAG_structure_type => Type::Struct(size, members()),
            dw::DW_TAG_union_type => Type::Union(size, members()),
            other => panic!("{name} is a {other}"),
        }
    }
}

/// The type of each function that a linked file has a probe for.
pub fn functions(file: &Path) -> BTreeMap<String, Type> {
    let bytes = std::fs::read(file).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let dwarf = gimli::Dwarf::load(|id| {
        let data = file.section_by_name(id.name()).map_or(Ok(&[][..]), |section| section.data());
        data.map(|data| Reader::new(data, LittleEndian))
    });
    let dwarf = dwarf.unwrap();
    let (mut units, mut functions) = (dwarf.units(), BTreeMap::new());
    while let Some(header) = units.next().unwrap() {
        let unit = dwarf.unit(header).unwrap();
        let mut entries = unit.entries();
        let unit = Unit(unit.unit_ref(&dwarf));
        while let Some(entry) = entries.next_dfs().unwrap() {
            if let Some(name) = unit.name(entry).strip_prefix(PROBE) {
                let Type::Pointer(function) = unit.type_of(entry, 0) else { panic!("{name}") };
                functions.insert(name.into(), *function);
            }
        }
    }
    functions
}
