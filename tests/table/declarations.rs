//! The table agrees with the vendors' headers, as a compiler lays them out.

mod compare;
mod dwarf;
mod headers;

use std::sync::LazyLock;

use hrr_api::{Abi, Api, Field, Function, Kind, Spec, Style, exports, is_registration};

use crate::harness::Target;
use compare::{differences, is_replayed};
use headers::Declared;

/// The releases of ROCm that have bindings, by their patch numbers.
const RELEASES: [(&str, &str); 7] = [
    ("6.2", "41134"),
    ("6.3", "42134"),
    ("6.4", "43484"),
    ("7.0", "51831"),
    ("7.1", "52802"),
    ("7.2", "53211"),
    ("7.14", "60850"),
];

/// Variants of a union that are newer than these sources.
const NEWER: [(&str, &[&str]); 2] = [
    ("domains", &["system", "6.2", "6.3", "6.4", "7.0"]),
    ("cluster", &["system", "6.2", "6.3", "6.4", "7.0", "7.1", "7.2"]),
];

static SYSTEM: LazyLock<Declared> = LazyLock::new(headers::system_hip);

fn abi_of(declares: impl Fn(&str) -> bool) -> Abi {
    Api::of_exports(&declares).unwrap().abi_of_exports(declares)
}

#[test]
fn every_declared_call_has_an_entry_that_agrees_with_it() {
    let (cuda, releases) =
        (headers::cuda(), RELEASES.map(|(name, patch)| (name, headers::bindings(patch))));
    let mut sources = vec![("system", &*SYSTEM), ("cuda", &cuda)];
    sources.extend(releases.iter().map(|(name, declared)| (*name, declared)));

    assert_agreement(&sources, Api::is_main);
}

on!([rocm7]: every_call_of_hsa_has_an_entry_that_agrees_with_it);

fn every_call_of_hsa_has_an_entry_that_agrees_with_it(_: Target) {
    assert_agreement(&[("hsa", &headers::hsa())], |api| !api.is_main());
}

on!([rocm7]: every_call_of_rccl_has_an_entry_that_agrees_with_it);

fn every_call_of_rccl_has_an_entry_that_agrees_with_it(_: Target) {
    let declared = headers::rccl();
    assert_collectives_agree(Api::collectives_of_file(b"librccl.so").unwrap(), &declared);
    let entries = Api::collectives_of_file(b"librccl.so").unwrap().entries();
    let undeclared: Vec<_> = entries.filter(|name| !declared.contains_key(*name)).collect();
    assert_eq!(undeclared, ["rcclGetAlgoInfo", "rcclGetAlgoName", "rcclGetProtocolName"]);
}

#[test]
#[ignore = "needs an NVIDIA GPU: ./do nvidia"]
fn every_call_of_nccl_has_an_entry_that_agrees_with_it() {
    assert_collectives_agree(Api::collectives_of_file(b"libnccl.so").unwrap(), &headers::nccl());
}

fn assert_collectives_agree(api: &Api, declared: &Declared) {
    assert!(declared.len() > 30, "only {} calls are declared", declared.len());
    let problems =
        declared.iter().flat_map(|(name, of)| match api.entries().any(|it| it == name) {
            true => differences(Abi::Rocm7, Function::named(name).unwrap().spec, of),
            false => vec![format!("{name} has no entry")],
        });
    assert_eq!(problems.collect::<Vec<_>>(), [""; 0]);
}

/// Holds the entries of some APIs against the sources that declare their calls.
fn assert_agreement(sources: &[(&str, &Declared)], is_wanted: fn(&Api) -> bool) {
    let (mut listed, mut problems) = (exports(), Vec::new());
    listed.retain(|name| Api::of_symbol(name.as_bytes()).is_none_or(is_wanted));
    for (source, declared) in sources {
        assert!(declared.len() > 200, "{source} declares only {} calls", declared.len());
        let abi = abi_of(|name| declared.contains_key(name));
        let mut found: Vec<_> = (declared.iter())
            .flat_map(|(name, of)| match Function::named(name) {
                Some(function) => differences(abi, function.spec, of),
                None => vec![format!("{name} has no entry")],
            })
            .collect();
        let unlisted = declared.keys().filter(|name| !listed.contains(name.as_str()));
        found.extend(unlisted.map(|name| format!("{name} is not among the table's exports")));
        for (variant, _) in NEWER.iter().filter(|(_, sources)| sources.contains(source)) {
            found.retain(|problem| !problem.starts_with(&format!("no member fits `{variant}`")));
        }
        problems.extend(found.iter().map(|problem| format!("{source}: {problem}")));
    }

    let stems = sources.iter().flat_map(|(_, declared)| declared.keys());
    let checked: Vec<_> = stems.filter_map(|name| Some(Function::named(name)?.spec.name)).collect();
    // The compiler's own calls are in no header. Every fixture makes them.
    let specs = listed.into_iter().filter_map(Function::named).map(|function| function.spec);
    let unchecked = specs.filter(|spec| {
        is_replayed(spec) && !is_registration(spec.name) && !checked.contains(&spec.name)
    });
    problems.extend(
        unchecked.map(|spec| format!("{} is replayed, but nothing declares it", spec.name)),
    );
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

/// Changes one parameter of a real entry, and holds it against the distribution's header.
fn spoilt(name: &str, spoil: impl Fn(&mut Vec<Field>)) -> String {
    let spec = Function::named(name).unwrap().spec;
    assert_eq!(differences(abi_of(|name| SYSTEM.contains_key(name)), spec, &SYSTEM[name]), [""; 0]);
    let mut params = spec.params.to_vec();
    spoil(&mut params);
    differences(
        abi_of(|name| SYSTEM.contains_key(name)),
        &Spec { params: params.leak(), ..*spec },
        &SYSTEM[name],
    )
    .join("\n")
}

/// Changes the fields of the struct that a parameter points to.
fn spoil_struct(param: &mut Field, spoil: impl Fn(&mut Vec<Field>)) {
    let Kind::In(Kind::Struct(fields)) = param.kind else { panic!("{param:?}") };
    let mut fields = fields.to_vec();
    spoil(&mut fields);
    param.kind = Kind::In(Box::leak(Kind::Struct(fields.leak()).into()));
}

#[test]
fn a_wrong_entry_is_caught() {
    const INT: Kind = Kind::Number(4, Style::Signed);
    const SIZE: Kind = Kind::Number(8, Style::Unsigned);
    let with = |name, at: usize, kind| spoilt(name, |params| params[at].kind = kind);
    let inside = |name, at: usize, spoil: &dyn Fn(&mut Vec<Field>)| {
        spoilt(name, |params| spoil_struct(&mut params[at], spoil))
    };
    let variant = |kind| {
        inside("hipCreateTextureObject", 1, &|fields| {
            let Kind::Union(size, variants) = fields[1].kind else { panic!() };
            let mut variants = variants.to_vec();
            variants[0].field.kind = kind;
            fields[1].kind = Kind::Union(size, variants.leak());
        })
    };
    let fill = "hipGraphMemsetNodeSetParams";
    for (found, words) in [
        (spoilt("hipMemcpy", |params| params.truncate(3)), "3 parameters, but is declared with 4"),
        (with("hipMalloc", 1, INT), "hipMalloc(size): it has 4 bytes, but is declared with 8"),
        (with("hipMalloc", 0, Kind::Out(&INT)), "hipMalloc(ptr): it has 4 bytes"),
        (with("hipMalloc", 1, Kind::Out(&SIZE)), "Out is declared as Integer"),
        (with("hipFree", 0, SIZE), "Number is declared as Pointer"),
        (with("hipTexRefSetMipmapLevelBias", 1, INT), "Number is declared as Float"),
        (with("hipLaunchKernel", 1, Kind::Address), "it has 8 bytes, but is declared with 12"),
        (inside(fill, 1, &|fields| fields.truncate(5)), "it has 40 bytes, but is declared with 48"),
        (
            inside(fill, 1, &|fields| fields.swap(1, 2)),
            "height: it lies at 8..16, but .elementSize at 8..12",
        ),
        (
            inside(fill, 1, &|fields| fields[4].kind = Kind::Reserved(4)),
            "it lacks .value, at 32..36",
        ),
        (variant(INT), "resource[array]: it lies at 8..12"),
        (variant(Kind::Repeated(&Kind::Address, 2)), "but nothing after .res.array at 16..64"),
    ] {
        assert!(found.contains(words), "{found:?} lacks {words:?}");
    }
    let entry = Function::named("hipDrvMemcpy3D").unwrap().spec;
    assert_ne!(differences(Abi::Rocm6, entry, &SYSTEM[entry.name]), [""; 0], "another ABI");
}
