//! The source keeps the shape that `docs/architecture.md` describes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

use crate::harness::root;

const CRATES: [&str; 10] = [
    "analysis", "api", "capture", "cli", "engine", "format", "hsa", "playback", "python", "softgpu",
];

/// The Rust files at or under a path.
fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|it| *it == "rs").map(|_| path.into())),
    }
}

/// The tokens of some source, without its comments. Brackets are tokens too.
fn tokens(source: &str) -> Vec<String> {
    fn flatten(stream: TokenStream, into: &mut Vec<String>) {
        for token in stream {
            match token {
                TokenTree::Group(group) if group.to_string().starts_with("[doc =") => {}
                TokenTree::Group(group) => {
                    into.push("{".into());
                    flatten(group.stream(), into);
                    into.push("}".into());
                }
                other => into.push(other.to_string()),
            }
        }
    }
    let mut all = Vec::new();
    flatten(source.parse().unwrap(), &mut all);
    all
}

/// A file's source up to its unit tests, which may use any layer and spell any call.
fn without_tests(file: &Path) -> String {
    let is_test = |part: &std::ffi::OsStr| part == "tests" || part == "tests.rs";
    if file.strip_prefix(root()).unwrap().iter().any(is_test) {
        return String::new();
    }
    let source = fs::read_to_string(file).unwrap();
    source.split("#[cfg(test)]\nmod tests {").next().unwrap().into()
}

/// The names at the crate's root that some source uses. Its module lies `depth` below the root.
fn uses_from_root(source: &str, depth: usize) -> BTreeSet<String> {
    let (tokens, mut names) = (tokens(source), BTreeSet::new());
    let tokens: Vec<_> = tokens.iter().map(String::as_str).collect();
    let up_to_root = ["super", ":", ":"].repeat(depth);
    for at in 0..tokens.len() {
        let path = &tokens[at..];
        match path.strip_prefix(&["crate", ":", ":"]).or(path.strip_prefix(&up_to_root[..])) {
            Some(list @ ["{", ..]) => {
                let mut level = 0;
                for pair in list.windows(2) {
                    level += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
                    match (level, pair) {
                        (0, _) => break,
                        (1, ["{" | ",", name]) if *name != "}" => _ = names.insert((*name).into()),
                        _ => {}
                    }
                }
            }
            Some([name, ..]) => _ = names.insert((*name).into()),
            _ => {}
        }
    }
    names
}

/// The ways in which some source goes by a call's name or by the platform.
fn decisions_by_name(source: &str) -> Vec<String> {
    let tokens = tokens(source);
    let tokens: Vec<_> = tokens.iter().map(String::as_str).collect();
    let is_call = |literal: &str| {
        let name = literal.trim_start_matches(['b', 'c']).strip_prefix('"')?.strip_suffix('"')?;
        let is_word = name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        let is_known = hrr_api::Api::of_symbol(name.as_bytes()).is_some()
            || hrr_api::Function::named(name).is_some();
        (is_word && is_known).then_some(())
    };
    let found = (0..tokens.len()).filter_map(|at| match tokens[at..] {
        [kind @ ("Platform" | "Abi"), ":", ":", name, ..]
            if name.starts_with(char::is_uppercase) =>
        {
            Some(format!("{kind}::{name}"))
        }
        ["spec", ".", "name", ".", test @ ("contains" | "starts_with" | "ends_with"), ..] => {
            Some(format!("spec.name.{test}"))
        }
        ["spec", ".", "name", "=" | "!", "=", ..] => Some("spec.name ==".into()),
        [literal, ..] => is_call(literal).map(|()| literal.into()),
        [] => None,
    });
    found.collect()
}

#[test]
fn a_layer_uses_only_the_layers_below_it() {
    let mut faults = Vec::new();
    for name in CRATES {
        let src = root().join(name).join("src");
        let front =
            ["lib.rs", "main.rs"].iter().find_map(|it| fs::read_to_string(src.join(it)).ok());
        let front = front.unwrap();
        let rows = front.lines().filter_map(|line| line.strip_prefix("//! | `")?.split('`').next());
        let layers: Vec<_> = rows.collect();
        for file in sources(&src) {
            let module = file.strip_prefix(&src).unwrap().with_extension("");
            let module: Vec<_> = module.iter().filter(|part| *part != "mod").collect();
            let source = without_tests(&file);
            if module == ["lib"] || module == ["main"] || source.is_empty() {
                continue;
            }
            let Some(own) = layers.iter().position(|layer| module[0] == *layer) else {
                faults.push(format!("{} is in no layer of the crate's front page", file.display()));
                continue;
            };
            let used = uses_from_root(&source, module.len());
            let above = used.iter().filter(|name| !layers[own..].contains(&name.as_str()));
            faults.extend(above.map(|name| format!("{} uses crate::{name}", file.display())));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn only_the_table_goes_by_a_calls_name_or_by_the_platform() {
    // The software GPU is below the APIs, `hsa` makes up for what one of them lacks, and the self-test's
    // programs are HIP programs.
    let crates = CRATES.iter().filter(|name| !["api", "format", "hsa", "softgpu"].contains(name));
    let files = crates.flat_map(|name| sources(&root().join(name).join("src")));
    let files = files.filter(|file| !file.iter().any(|part| part == "self_test"));
    let found = files.map(|file| (decisions_by_name(&without_tests(&file)), file));
    let faults: Vec<_> = found.filter(|(found, _)| !found.is_empty()).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_checks_see_each_way_to_break_the_rules() {
    let source =
        "/// [`crate::Doc`]\nuse crate::{a::{B, c}, d,}; use super::own; use super::super::e::F;
        fn g() { crate::Thing::new(); m!($crate::h::I) }";
    assert!(uses_from_root(source, 2).iter().eq(["Thing", "a", "d", "e", "h"]));
    let source = r#"fn f() { g(Platform::Amd, Abi::of(x), c"cuInit", "hostSees", "call hipFree first");
        it.spec.name.contains("Graph") || it.spec.name == other }"#;
    let expected =
        ["Platform::Amd", "c\"cuInit\"", "\"hostSees\"", "spec.name.contains", "spec.name =="];
    assert_eq!(decisions_by_name(source), expected);
}
