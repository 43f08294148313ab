//! Launches that a person can read, `hrr kernels`, and the code around a fault.

use serde_json::{Value, json};

use crate::harness::{Lab, TRACE, Target};

on!([main, system]: arguments_have_names_types_and_values, a_fault_shows_its_code_and_registers);
on!([main, nvidia]: a_launch_names_the_library_function_that_was_called);

const FIXTURE: &str = "special/arguments -g";

fn kernels(lab: &Lab, flags: &[&str]) -> Value {
    lab.hrr(&[&["kernels", "--json", TRACE], flags].concat()).exits(0).json()
}

fn launches_of(lab: &Lab, name: &str) -> Vec<Value> {
    let mut all = lab.calls();
    all.retain(|it| it["launched"]["kernel"].as_str().is_some_and(|it| it.contains(name)));
    all
}

fn arguments_have_names_types_and_values(target: Target) {
    let lab = Lab::with(target, FIXTURE, &[]);
    let call = &launches_of(&lab, "scale")[0];
    let field =
        |name| call["launched"]["arguments"].as_array().unwrap().iter().map(move |it| &it[name]);
    assert!(field("name").eq(["matrix", "factor", "shift", "unused"]));
    assert!(field("type").eq(["Matrix", "float", "int", "float const*"]));
    let strides = [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -11];
    let matrix = json!({"rows": 2, "columns": 4, "data": "buffer 1", "strides": strides, "is_transposed": true});
    assert!(field("value").eq(&[matrix, json!(0.5), json!(-3), Value::Null]));
    let bytes: Vec<_> = field("bytes").map(|it| it.as_str().unwrap()).collect();
    assert_eq!((bytes[0].len(), bytes[2]), (2 * 120, "fdffffff"));
    // The fields that there have always been keep their shape.
    assert_eq!(
        [&call["args"]["args"][0][8], &call["args"]["args"][2]],
        ["… 120 B in all", "0xfffffffd"]
    );
}

#[test]
fn without_debug_information_the_symbol_gives_the_types() {
    let lab = Lab::with(Target::MAIN, "special/arguments", &[]);
    let text = lab.hrr(&["dump", TRACE, "--kernel=scale", "--function=launch"]).exits(0).stdout;
    assert!(text.contains("0.5, ") && text.contains("-3, ") && text.contains("0xfffffffffffffff5"));
}

#[test]
fn a_long_name_is_short_in_text_and_whole_on_request() {
    let lab = Lab::with(Target::MAIN, FIXTURE, &[]);
    let call = &launches_of(&lab, "with_a_long_name")[0];
    let (whole, number) = (call["args"]["kernel"].as_str().unwrap(), call["call"].to_string());
    assert!(whole.ends_with("1000010>(int*)") && call["launched"]["kernel"] == whole);
    for command in [&["dump", TRACE, "--calls", &number][..], &["kernels", TRACE]] {
        let text = lab.hrr(command).exits(0).stdout;
        assert!(text.contains("with_a_long_name<…>") && !text.contains("1000010"));
    }
    for choice in [["--call", &number], ["--kernel", "WITH_A_LONG_NAME<…>"]] {
        assert!(
            lab.hrr(&[&["kernels", TRACE], &choice[..]].concat())
                .exits(0)
                .stdout
                .starts_with(whole)
        );
    }
}

#[test]
fn kernels_are_listed_with_their_resources_and_their_code_is_saved() {
    let lab = Lab::with(Target::MAIN, FIXTURE, &[]);
    let all = kernels(&lab, &[]);
    let [_, scale] = &all["kernels"].as_array().unwrap()[..] else { panic!("{all:#}") };
    assert_eq!((&scale["launches"], &scale["targets"]), (&json!(3), &json!(["gfx90a"])));
    let resources = &scale["resources"];
    assert_eq!([&resources["shared_memory"], &resources["wave_size"]], [256, 64]);

    kernels(&lab, &["--kernel=scale", "-o", "scale.co"]);
    let notes =
        crate::harness::Output::of(lab.tool("llvm-readelf-22").args(["--notes", "scale.co"]));
    assert!(notes.stdout.contains(&format!(".vgpr_count:     {}\n", resources["vgprs"])));
    lab.replay(&["--replace-kernel=scale=scale.co"], 0);

    lab.hrr(&["kernels", TRACE, "-o", "scale.co"]).exits(2).says_only(&["--force"]);
    lab.hrr(&["kernels", TRACE, "--call=1"]).exits(2).says_only(&["call 1 runs no kernel"]);
    lab.hrr(&["kernels", TRACE, "--kernel=absent"]).exits(2).says_only(&["\"absent\""]);
    lab.hrr(&["pack", TRACE, "--no-data", "-o", "calls.hrr"]).exits(0);
    lab.hrr(&["kernels", "calls.hrr", "-o", "none.co"]).exits(2).says_only(&["has no code"]);
}

fn a_fault_shows_its_code_and_registers(target: Target) {
    let lab = Lab::new(target);
    lab.install(FIXTURE);
    assert!(lab.hrr(&["capture", "--gpu=soft", "./app", "stride"]).stderr.contains("  => 0x"));
    let fault = lab.replay(&[], 1)["differences"][0].take();
    let lines = |name: &str| {
        fault[name].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect::<Vec<_>>()
    };
    let (code, registers) = (lines("code"), lines("registers"));
    assert!(
        code.len() == 9 && code[6].starts_with("=> ") && code[6].contains("global_load_dword"),
        "{code:#?}"
    );
    let (name, value) = registers[0].split_once(" = ").unwrap();
    assert!(
        code[6].contains(name) && fault["runtime_said"].as_str().unwrap().contains(value),
        "{fault:#}"
    );
    assert_eq!(fault["culprit"]["launched"]["arguments"][0]["value"]["strides"][0], 1 << 24);
    let text = lab.replay_text(&[]).stdout;
    assert!(text.contains("strides: [16777216, ") && text.matches("scale").count() == 1, "{text}");
}

/// hrr knows a vendor's library by its file's name. `./do libraries` tries the real ones.
fn a_launch_names_the_library_function_that_was_called(target: Target) {
    let lab = Lab::new(target);
    let (name, built) = match target {
        Target::Nvidia => (
            "libcublas_like.so",
            target.compile("special/arguments -DLIBRARY -Xcompiler=-fPIC", "-shared"),
        ),
        _ => (
            "librocblas_like.so",
            target.link(&target.compile("special/arguments -DLIBRARY -fPIC", "-c"), &["-shared"]),
        ),
    };
    std::fs::copy(built, lab.path(name)).unwrap();
    lab.install("special/arguments");
    let program = ["./app", "library", &format!("./{name}")];
    for flags in [&[][..], &["--backtraces"]] {
        lab.hrr(&[&["capture", "--force", lab.gpu()], flags, &program].concat()).exits(0);
        let function = |call: &Value| call["launched"]["library_function"].clone();
        let own = launches_of(&lab, "negate");
        assert!(own.iter().map(function).eq(["vendor_negate"; 3]), "{own:#?}");
        assert_eq!(function(&launches_of(&lab, "scale")[0]), Value::Null);
        let exposes_stacks = lab.info()["exposes"].as_array().unwrap().contains(&json!("stacks"));
        assert_eq!([own[0].get("site").is_some(), exposes_stacks], [!flags.is_empty(); 2]);
    }
    let preloading = format!("LD_PRELOAD=$LD_PRELOAD:./{name} exec ./app");
    lab.hrr(&["capture", "--force", lab.gpu(), "sh", "-c", &preloading]).exits(0);
    assert_eq!(launches_of(&lab, "negate")[0]["launched"]["library_function"], "vendor_jump");
}
