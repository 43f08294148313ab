//! Holds an entry against a declaration. The table nests and names fields in its own way, so both
//! are flattened: to one list of scalars for each choice among their unions.

use std::ops::Range;

use hrr_api::layout::{BOUND_TEXTURE, TEXTURE_REFERENCE};
use hrr_api::{Abi, Effect, Kind, Object, Returns, Signature, Spec, Style};

use super::dwarf::Type;

#[derive(Clone)]
struct Scalar<T> {
    path: String,
    at: Range<usize>,
    of: T,
}

type Layouts<T> = Vec<Vec<Scalar<T>>>;

fn one<T>(path: &str, start: usize, size: usize, of: T) -> Layouts<T> {
    vec![vec![Scalar { path: path.into(), at: start..start + size, of }]]
}

/// Each way to take one layout of every part.
fn joined<T: Clone>(parts: impl Iterator<Item = Layouts<T>>) -> Layouts<T> {
    parts.fold(vec![Vec::new()], |heads, tails| {
        let pairs = heads.iter().flat_map(|head| tails.iter().map(move |tail| (head, tail)));
        pairs.map(|(head, tail)| [&head[..], tail].concat()).collect()
    })
}

/// Reserved members are left out, like padding: a later release may give them a meaning.
fn declared_layouts<'a>(of: &'a Type, path: &str, start: usize) -> Layouts<&'a Type> {
    match of {
        Type::Struct(size, members) | Type::Union(size, members) => {
            let is_union = matches!(of, Type::Union(..));
            let used = members.iter().filter(|member| {
                !["reserved", "pad"].iter().any(|word| member.name.to_lowercase().contains(word))
            });
            let each = used.map(|member| {
                let (path, len) = (format!("{path}.{}", member.name), member.of.size());
                let own = declared_layouts(&member.of, &path, start + member.offset);
                if !is_union || len == *size {
                    return own;
                }
                // Or else any variant would fit a member that is only its first field.
                let rest =
                    one(&format!("nothing after {path}"), start + len, size - len, &Type::Void);
                joined([own, rest].into_iter())
            });
            if is_union { each.flatten().collect() } else { joined(each) }
        }
        Type::Array(item, len) => {
            joined((0..*len).map(|index| declared_layouts(item, path, start + index * item.size())))
        }
        _ => one(path, start, of.size(), of),
    }
}

fn table_layouts(abi: Abi, kind: Kind, path: &str, start: usize) -> Layouts<Kind> {
    let size = abi.measure(kind).0;
    match kind {
        Kind::Struct(fields) => {
            let placed = fields.iter().zip(abi.in_struct(fields));
            joined(placed.map(|(field, at)| {
                table_layouts(abi, field.kind, &format!("{path}.{}", field.name), start + at.start)
            }))
        }
        Kind::Repeated(item, len) => joined(
            (0..len).map(|index| table_layouts(abi, *item, path, start + index * size / len)),
        ),
        Kind::Union(_, variants) => {
            let each = variants.iter().flat_map(|variant| match variant.field.kind {
                // It reads nothing, so the union stands whole and anything may lie under it.
                Kind::Reserved(0) => one(path, start, size, kind),
                other => {
                    table_layouts(abi, other, &format!("{path}[{}]", variant.field.name), start)
                }
            });
            each.collect()
        }
        Kind::Reserved(_) | Kind::IpcHandle(_) => vec![Vec::new()],
        _ => one(path, start, size, kind),
    }
}

fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

/// A file descriptor may be passed as a pointer, in the same register.
fn is_cast(kind: Kind, of: &Type) -> bool {
    matches!((kind, of), (Kind::Handle(Object::Descriptor), Type::Pointer(_)))
}

fn layout(abi: Abi, path: &str, ours: &[Scalar<Kind>], theirs: &[Scalar<&Type>]) -> Vec<String> {
    let each = theirs.iter().flat_map(|declared| {
        let Scalar { path: name, at, of } = declared;
        match ours.iter().find(|field| overlap(&field.at, at)) {
            None if matches!(of, Type::Void) => Vec::new(),
            None => vec![format!("{path}: it lacks {name}, at {at:?}")],
            Some(Scalar { of: Kind::Union(..) | Kind::Opaque(_), .. }) => Vec::new(),
            Some(field) if field.at.start == at.start && is_cast(field.of, of) => Vec::new(),
            Some(field) if field.at == *at && of.size() > 0 => {
                scalar(abi, &field.path, field.of, of)
            }
            Some(field) => {
                vec![format!("{}: it lies at {:?}, but {name} at {at:?}", field.path, field.at)]
            }
        }
    });
    each.collect()
}

fn value(abi: Abi, path: &str, kind: Kind, of: &Type) -> Vec<String> {
    let size = abi.measure(kind).0;
    // Of a union that stands alone, only the variant is read. It may have room to spare.
    if size < of.size() || size > of.size() && !matches!(kind, Kind::Union(..)) {
        return vec![format!("{path}: it has {size} bytes, but is declared with {}", of.size())];
    }
    let theirs = declared_layouts(of, "", 0);
    let closest = table_layouts(abi, kind, path, 0).into_iter().flat_map(|ours| {
        let tried = theirs.iter().map(|theirs| layout(abi, path, &ours, theirs));
        let problems = tried.min_by_key(Vec::len).unwrap_or_default();
        let variant = ours.iter().rfind(|field| field.path.contains('[')).map(|field| &field.path);
        let variant = variant.and_then(|path| path.rsplit('[').next()?.split(']').next());
        let closest = variant.map_or(String::new(), |name| format!("no member fits `{name}`: "));
        problems.into_iter().map(move |problem| format!("{closest}{problem}"))
    });
    closest.collect()
}

/// The name of an enum's variant.
fn word(of: impl std::fmt::Debug) -> String {
    format!("{of:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

/// The two are of one width.
fn scalar(abi: Abi, path: &str, kind: Kind, of: &Type) -> Vec<String> {
    let target = if let Type::Pointer(target) = of { Some(&**target) } else { None };
    let fits = match (kind, target) {
        (Kind::Number(_, Style::Float), _) => matches!(of, Type::Float(_)),
        (Kind::Number(_, Style::Hex | Style::Dropped) | Kind::Address | Kind::Handle(_), _) => {
            !matches!(of, Type::Float(_))
        }
        (Kind::Number(..) | Kind::WidenedSize | Kind::MemoryType, _) => {
            matches!(of, Type::Integer(_))
        }
        (_, None) => false,

        (Kind::In(_) | Kind::Out(_) | Kind::InOut(_) | Kind::Array(_), Some(Type::Void)) => true,
        (Kind::In(Kind::Repeated(to, _)), Some(target)) => {
            return value(abi, path, **to, target);
        }
        (
            Kind::In(to) | Kind::Out(to) | Kind::InOut(to) | Kind::Array(to) | Kind::Filled(to),
            Some(target),
        ) => return value(abi, path, *to, target),
        (Kind::Lent(to), Some(target)) => return value(abi, path, Kind::Array(to), target),

        (Kind::Text | Kind::ImageFile, Some(target)) => matches!(target, Type::Integer(1)),
        (Kind::KernelArgs | Kind::PackedArgs, Some(target)) => matches!(target, Type::Pointer(_)),
        (Kind::Callback(signature), Some(target)) => {
            let count = if signature == Signature::StreamAndStatus { 3 } else { 1 };
            matches!(target, Type::Function { params, .. } if params.len() == count)
        }
        (Kind::TextureReference, Some(target)) => {
            let is_bound =
                |field: &Scalar<_>| field.path == ".textureObject" && field.at == BOUND_TEXTURE;
            target.size() == TEXTURE_REFERENCE
                && declared_layouts(target, "", 0)[0].iter().any(is_bound)
        }
        (_, Some(_)) => true,
    };
    if fits {
        Vec::new()
    } else {
        vec![format!("{path}: {} is declared as {}", word(kind), word(of))]
    }
}

pub fn is_replayed(spec: &Spec) -> bool {
    !spec.effects.iter().any(|effect| matches!(effect, Effect::Query | Effect::NotReplayable(_)))
}

/// How an entry differs from the function as declared.
pub fn differences(abi: Abi, spec: &Spec, function: &Type) -> Vec<String> {
    let Type::Function { params, returns } = function else { panic!("{function:?}") };
    let (name, ours, theirs) = (spec.name, spec.params.len(), params.len());
    if spec.returns == Returns::Status && !matches!(**returns, Type::Integer(4)) {
        return vec![format!("{name}: it returns no status")];
    }
    // What is never issued need not have all its arguments recorded.
    if ours > theirs || ours < theirs && is_replayed(spec) {
        return vec![format!("{name}: it has {ours} parameters, but is declared with {theirs}")];
    }
    let pairs = spec.params.iter().zip(params).filter(|(param, of)| !is_cast(param.kind, of));
    let each = pairs
        .flat_map(|(param, of)| value(abi, &format!("{name}({})", param.name), param.kind, of));
    let mut problems: Vec<_> = each.collect();
    problems.dedup();
    problems
}
