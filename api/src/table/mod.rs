//! The table: one entry for each call, in a folder for each API and a file for each family of
//! calls.
//!
//! Adding an ordinary call is one entry in a `calls!` block. A name with no entry still passes
//! through capture, and is recorded as not replayable.

mod common;
mod cuda;
mod descriptor;
mod function;
mod hip;
pub mod host;
mod hsa;
mod nccl;
mod own_call;

use std::collections::BTreeSet;

use crate::spec::{Effect, Field};
pub use descriptor::{Api, ArchitectureQuery, Behaviour, NOT_CALLS, Words};
pub use function::{Function, ModuleKind};
pub use hsa::records::QueueRecord;
pub use own_call::OwnCall;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Status,
    /// Nothing, or nothing that matters to a replay.
    Nothing,
    Module,
    /// A signal's value. A trace has success if the signal's work was done, and else "not ready".
    SignalValue,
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

/// Calls that differ only in their names: `LIST: name name …(param: Type, …) -> Returns => [effect, …]`
macro_rules! alike {
    ($list:ident: $($name:ident)* ($($params:tt)*) $($rest:tt)*) => {
        pub const $list: &[$crate::table::Spec] = {
            calls! { any($($params)*) $($rest)*; }
            &[$($crate::table::Spec { name: stringify!($name), ..CALLS[0] }),*]
        };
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

/// Everything that a file of entries imports.
mod words {
    pub(super) use crate::spec::effect::{Direction::*, Effect::*, Memory::*, *};
    pub(super) use crate::spec::kind::*;
    pub(super) use crate::spec::names::*;
    pub(super) use crate::table::common::*;
    pub(super) use crate::table::{alike, calls, queries, refused};
}
use {alike, calls, queries, refused};

fn specs() -> impl Iterator<Item = &'static Spec> {
    Api::ALL.into_iter().flat_map(Api::specs)
}

/// The name of every entry of a runtime, and of every per-thread form of one.
pub fn exports() -> BTreeSet<&'static str> {
    let lines = Api::ALL
        .into_iter()
        .flat_map(|api| api.other_exports.lines())
        .filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace).chain(specs().map(|spec| spec.name)).collect()
}

/// Whether a call registers or unregisters compiled-in code. The compiler makes these calls for
/// every program with a kernel, whether or not the program uses the GPU.
pub fn is_registration(name: &str) -> bool {
    name.starts_with("__hipRegister") || is_unregistration(name)
}

/// Whether a call unregisters compiled-in code. It comes from a destructor, so a forked child makes
/// it too.
pub fn is_unregistration(name: &str) -> bool {
    name.starts_with("__hipUnregister")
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
            assert!(Api::of_symbol(name.as_bytes()).is_some(), "{name}");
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
        let others = Api::COLLECTIVES.into_iter().flat_map(Api::specs);
        for spec in specs().chain(others).chain(hsa::records::CALLS) {
            let mut places = Abi::Rocm6.in_frame(spec.params);
            assert!(places.all(|place| place.end <= size_of::<Frame>()), "{}", spec.name);
            check_neighbours(spec.name, spec.params);
        }
    }
}
