//! What the vendors declare. A compiler is given a probe for each function, and describes its type.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use hrr_api::{Api, exports};
use serde_json::Value;

use super::dwarf::{PROBE, Type, functions};
use crate::harness::root;

pub type Declared = BTreeMap<String, Type>;

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Compiles and links a file of this name and text, in a folder that `read` is then given.
fn compile<T>(name: &str, text: &str, compiler: &[&str], read: impl Fn(&Path) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    let step = |words: &[&str]| run(Command::new(words[0]).args(&words[1..]).current_dir(&folder));
    step(&[compiler, &["-g", name, "-o", "object"]].concat());
    step(&["gcc", "-shared", "-nostdlib", "object", "-o", "linked"]);
    read(folder.path())
}

fn probed(name: &str, text: &str, compiler: &[&str]) -> Declared {
    compile(name, text, compiler, |folder| functions(&folder.join("linked")))
}

fn is_call(name: &&str) -> bool {
    Api::of_symbol(name.as_bytes()).is_some()
}

/// As C, in which no function has overloads.
pub fn in_c(header: &str, flags: &[&str]) -> Declared {
    some_in_c(header, flags, is_call)
}

fn some_in_c(header: &str, flags: &[&str], is_call: fn(&&str) -> bool) -> Declared {
    let include = format!("#include <{header}>\n");
    let gcc = [&["gcc", "-c", "-w", "-aux-info", "prototypes"], flags].concat();
    let read = |folder: &Path| std::fs::read_to_string(folder.join("prototypes")).unwrap();
    let prototypes = compile("list.c", &include, &gcc, read);
    let names = prototypes.lines().filter_map(|line| {
        line.split_once("*/ extern ")?.1.split(" (").next()?.rsplit([' ', '*']).next()
    });
    let probes = names.filter(is_call).map(|name| format!("__typeof__({name}) *{PROBE}{name};\n"));
    probed("probes.c", &(include + &probes.collect::<String>()), &gcc)
}

/// The distribution's headers, and the exports with C++ linkage, whose names hold their parameters.
pub fn system_hip() -> Declared {
    let (header, platform) = ("hip/hip_runtime_api.h", "-D__HIP_PLATFORM_AMD__");
    let mut declared = in_c(header, &[platform]);
    let mut text = format!("#include <{header}>\n");
    for mangled in exports().into_iter().filter(|name| name.starts_with("_Z")) {
        let plain = run(Command::new("c++filt").arg(mangled));
        let (name, params) = plain.trim_end().split_once('(').unwrap();
        // ROCm 6 exports some of them under both names.
        let twin =
            Some(name).filter(|name| exports().contains(name) && !declared.contains_key(*name));
        for name in twin.into_iter().chain([mangled]) {
            text += &format!("hipError_t (*{PROBE}{name})({params};\n");
        }
    }
    declared.extend(probed("probes.cpp", &text, &["g++", "-c", "-w", platform]));
    declared
}

/// With the older and per-thread forms of each call, which the header otherwise hides.
pub fn cuda() -> Declared {
    let folder = root().join("target/cuda/nvidia/cu13/include");
    assert!(folder.is_dir(), "CUDA's headers are missing; ./do test installs them");
    in_c("cuda.h", &["-D__CUDA_API_VERSION_INTERNAL", "-I", folder.to_str().unwrap()])
}

/// The headers of ROCm 7, in a folder by themselves so that the system's C library goes with them.
pub fn hsa() -> Declared {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(
        root().join("target/rocm/7/usr/include/hsa"),
        folder.path().join("hsa"),
    )
    .unwrap();
    in_c("hsa/hsa_ext_amd.h", &["-I", folder.path().to_str().unwrap()])
}

fn is_of_collectives(name: &&str) -> bool {
    ["nccl", "rccl", "msccl"].iter().any(|start| name.starts_with(start))
}

/// RCCL's header from ROCm 7, with the system's headers of HIP.
pub fn rccl() -> Declared {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(
        root().join("target/rocm/7/usr/include/rccl/rccl.h"),
        folder.path().join("rccl.h"),
    )
    .unwrap();
    // It includes these only for a stream and for 16-bit floats, and they are C++.
    std::fs::create_dir(folder.path().join("hip")).unwrap();
    std::fs::write(folder.path().join("hip/hip_runtime.h"), "#include <hip/hip_runtime_api.h>\n")
        .unwrap();
    std::fs::write(folder.path().join("hip/hip_fp16.h"), "").unwrap();
    some_in_c(
        "rccl.h",
        &["-D__HIP_PLATFORM_AMD__", "-I", folder.path().to_str().unwrap()],
        is_of_collectives,
    )
}

/// NCCL's header from its wheel, with those of the toolkit that has `nvcc`.
pub fn nccl() -> Declared {
    let script = "import nvidia.nccl, pathlib, shutil
print(list(nvidia.nccl.__path__)[0], pathlib.Path(shutil.which('nvcc')).resolve().parents[1], sep='\\n')";
    let folders = run(Command::new("python3").args(["-c", script]));
    let flags: Vec<_> = folders.lines().map(|it| format!("-I{it}/include")).collect();
    some_in_c("nccl.h", &flags.iter().map(String::as_str).collect::<Vec<_>>(), is_of_collectives)
}

/// What bindgen made of the headers of one HIP release, for the crate `cubecl-hip-sys`.
pub fn bindings(release: &str) -> Declared {
    let mut cargo = Command::new(env!("CARGO"));
    let metadata =
        run(cargo.args(["metadata", "--locked", "--format-version=1"]).current_dir(root()));
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let package = packages.find(|package| package["name"] == "cubecl-hip-sys").unwrap();
    let file = PathBuf::from(package["manifest_path"].as_str().unwrap())
        .with_file_name(format!("src/bindings/bindings_{release}.rs"));

    let text = std::fs::read_to_string(file).unwrap();
    let names = text.split("pub fn ").filter_map(|rest| rest.split('(').next()).filter(is_call);
    let probes: String = names.map(|name| format!("let {PROBE}{name} = {name};\n")).collect();
    let rustc = ["rustc", "--edition=2021", "--crate-type=lib", "--emit=obj", "--cap-lints=allow"];
    // A variable is described only if some code follows it.
    let all = format!("#[no_mangle] pub fn all() {{\n{probes} std::hint::black_box(0); }}");
    probed("probes.rs", &(text + &all), &rustc)
}
