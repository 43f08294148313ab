//! The table: one entry for each call, in files by platform and family.
//!
//! Adding an ordinary call is one entry in a `calls!` block. A name with no entry still passes
//! through capture, and is recorded as not replayable.

mod common;
mod cuda;
mod hip;
pub mod host;

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use hrr_format::{Platform, Trace};

use crate::spec::{Effect, Field, HostAct};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Status,
    /// Nothing, or nothing that matters to a replay.
    Nothing,
    Module,
}

#[derive(Debug)]
pub struct Spec {
    pub name: &'static str,
    pub params: &'static [Field],
    pub returns: Returns,
    pub effects: &'static [Effect],
}

/// `name(param: Type, …) [-> Returns] [=> [effect, …]];`
macro_rules! calls {
    ($($name:ident($($param:ident: $type:ty),*) $(-> $returns:ident)? $(=> [$($effect:expr),*])?;)*) => {
        pub const CALLS: &[$crate::table::Spec] = &[$($crate::table::Spec {
            name: stringify!($name),
            params: $crate::spec::kind::fields!($($param: $type),*),
            returns: [$($crate::table::Returns::$returns,)? $crate::table::Returns::Status][0],
            effects: &{
                let mut _count = 0;
                $(#[allow(unused_variables)] let $param = Arg::<$type>::next(&mut _count);)*
                [$($($effect),*)?]
            },
        }),*];
    };
}

/// Queries whose arguments are not worth recording.
macro_rules! queries {
    ($list:ident -> $returns:ident: $($name:ident)*) => {
        pub const $list: &[$crate::table::Spec] = &[$($crate::table::Spec {
            name: stringify!($name),
            params: &[],
            returns: $crate::table::Returns::$returns,
            effects: &[$crate::spec::Effect::Query],
        }),*];
    };
}

/// Calls that no replay can issue, by reason.
macro_rules! refused {
    ($($reason:path: $($name:ident)*;)*) => {
        pub const REFUSED: &[$crate::table::Spec] = &[$($($crate::table::Spec {
            name: stringify!($name),
            params: &[],
            returns: $crate::table::Returns::Status,
            effects: &[$crate::spec::Effect::NotReplayable($reason)],
        },)*)*];
    };
}

/// The words that entries are written in.
mod words {
    pub(super) use super::common::*;
    pub(super) use super::{calls, queries, refused};
    pub(super) use crate::spec::effect::{Direction::*, Effect::*, Memory::*, *};
    pub(super) use crate::spec::kind::*;
    pub(super) use crate::spec::names::*;
}
use {calls, queries, refused};

fn specs() -> impl Iterator<Item = &'static Spec> {
    hip::FAMILIES.iter().chain(cuda::FAMILIES).copied().flatten()
}

/// An entry point with one of these endings takes the null stream to mean the thread's own.
const PER_THREAD: [&str; 3] = ["_spt", "_ptds", "_ptsz"];

/// An entry point that the table knows.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub spec: &'static Spec,
    /// What the exported name has after the entry's.
    pub suffix: &'static str,
}

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        static BY_NAME: LazyLock<HashMap<&str, &Spec>> =
            LazyLock::new(|| specs().chain(host::CALLS).map(|spec| (spec.name, spec)).collect());
        let suffix = PER_THREAD.into_iter().find(|suffix| name.ends_with(suffix)).unwrap_or("");
        Some(Self { spec: BY_NAME.get(name.strip_suffix(suffix)?)?, suffix })
    }

    /// The entry of each of a trace's functions, by the trace's numbers for them.
    pub fn all_of(trace: &Trace) -> Vec<Option<Self>> {
        trace.functions().iter().map(|name| Self::named(name)).collect()
    }

    pub fn is_per_thread(&self) -> bool {
        !self.suffix.is_empty()
    }

    /// What the host did, if this stands for no call.
    pub fn host_act(&self) -> Option<HostAct> {
        if let [Effect::Host(act), ..] = self.spec.effects { Some(*act) } else { None }
    }

    pub fn is_checkpoint(&self) -> bool {
        matches!(self.spec.effects, [Effect::Host(_), Effect::Checkpoint, ..])
    }

    /// Whether it only declares a block, or is a checkpoint. A run is the same without these.
    pub fn is_annotation(&self) -> bool {
        self.is_checkpoint()
            || matches!(
                self.host_act(),
                Some(
                    HostAct::AllocatesBlock
                        | HostAct::FreesBlock
                        | HostAct::EntersRange
                        | HostAct::LeavesRange
                        | HostAct::Marks
                        | HostAct::Window
                )
            )
    }

    pub fn is_query(&self) -> bool {
        matches!(self.spec.effects, [Effect::Query])
    }
}

/// The name of every entry, and of every per-thread form of one.
pub fn exports() -> BTreeSet<&'static str> {
    let others = [include_str!("hip/exports.txt"), include_str!("cuda/exports.txt")];
    let lines = others.into_iter().flat_map(str::lines).filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace).chain(specs().map(|spec| spec.name)).collect()
}

/// The compiler makes these calls for every program with a kernel, whether or not it uses the GPU.
pub fn is_registration(name: &str) -> bool {
    name.starts_with("__hipRegister") || name.starts_with("__hipUnregister")
}

/// The platform whose runtime a symbol of this name could belong to.
pub fn platform_of(name: &[u8]) -> Option<Platform> {
    let follows = |prefix: &[u8]| {
        name.strip_prefix(prefix).and_then(<[u8]>::first).is_some_and(u8::is_ascii_uppercase)
    };
    if follows(b"cu") {
        Some(Platform::Nvidia)
    } else {
        let mangled = || hip::MANGLED.iter().any(|mangled| mangled.as_bytes() == name);
        (follows(b"hip") || follows(b"__hip") || mangled()).then_some(Platform::Amd)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::layout::Frame;
    use crate::spec::{Abi, Kind, Object, Style, count_of};

    #[test]
    fn each_name_has_one_entry_and_a_platform() {
        let mut seen = BTreeSet::new();
        for spec in specs() {
            assert!(seen.insert(spec.name), "{} is there twice", spec.name);
        }
        for name in exports() {
            assert!(platform_of(name.as_bytes()).is_some(), "{name}");
        }
    }

    /// A kind that depends on a neighbour must have one.
    fn check_neighbours(name: &str, fields: &[Field]) {
        let has = |test: fn(Kind) -> bool| fields.iter().any(|field| test(field.kind));
        for (index, field) in fields.iter().enumerate() {
            let fits = match field.kind {
                Kind::Array(_) | Kind::Filled(_) | Kind::Lent(_) | Kind::Bytes | Kind::Data => {
                    count_of(fields, index).is_some()
                }
                Kind::KernelArgs => has(|kind| matches!(kind, Kind::Handle(Object::Kernel))),
                Kind::Callback(_) => has(|kind| matches!(kind, Kind::UserData)),
                Kind::Union(..) | Kind::In(Kind::Union(..)) => {
                    has(|kind| matches!(kind, Kind::Number(_, Style::Tag)))
                }
                _ => true,
            };
            assert!(fits, "{name}: {}", field.name);
            check_inside(name, field.kind);
        }
    }

    fn check_inside(name: &str, kind: Kind) {
        match kind {
            Kind::In(kind) | Kind::InOut(kind) | Kind::Array(kind) => check_inside(name, *kind),
            Kind::Struct(fields) => check_neighbours(name, fields),
            Kind::Union(size, variants) => {
                for variant in variants {
                    assert!(Abi::Rocm7.measure(variant.field.kind).0 <= size, "{name}");
                    check_inside(name, variant.field.kind);
                }
            }
            _ => {}
        }
    }

    #[test]
    fn every_entry_fits_a_frame_and_has_the_neighbours_that_it_needs() {
        for spec in specs() {
            let mut places = Abi::Rocm6.in_frame(spec.params);
            assert!(places.all(|place| place.end <= size_of::<Frame>()), "{}", spec.name);
            check_neighbours(spec.name, spec.params);
        }
    }
}
