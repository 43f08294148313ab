//! Every way by which a program reaches the runtime.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::build::make;
use crate::harness::{Lab, Output, TRACE, Target, root};

on!([rocm7, rocm6, nvidia]: from_python, plug_ins, before_and_after_main);
on!([system, rocm6]: symbols_look_as_without_hrr, bundled_under_each_soname, bundled_as_in_a_wheel,
    a_call_newer_than_the_table_is_named, functions_that_rocm_7_hands_out,
    calls_after_an_exception_are_recorded);

/// Builds a fixture of `ways_in/` that is plain C++.
fn plain(fixture: &str, flags: &[&str]) -> PathBuf {
    let source = root().join("fixtures/ways_in").join(fixture).with_extension("hip");
    let mut command = Command::new("c++");
    command.args(["-std=c++17", "-fPIC", "-xc++"]).arg(&source);
    // ROCm 6 must be able to bring its own, newer libstdc++.
    make(
        &source,
        command.args(["-xnone", "-Wl,--no-as-needed", "-ldl"]).args(flags).arg("-Wl,--as-needed"),
    )
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn runtime(target: Target) -> PathBuf {
    if target == Target::Nvidia {
        return "libcuda.so.1".into();
    }
    let in_prefix = target.prefix().map(|prefix| prefix.join("lib/libamdhip64.so.6"));
    in_prefix.or(target.runtime()).unwrap_or_else(|| {
        let asked = Output::of(Command::new("c++").arg("-print-file-name=libamdhip64.so"));
        fs::canonicalize(asked.stdout.trim_end()).unwrap()
    })
}

/// The offset of `wanted` in `bytes`, where it must occur exactly once.
pub fn place_of(wanted: &[u8], bytes: &[u8]) -> usize {
    let mut places = bytes.windows(wanted.len()).enumerate().filter(|(_, it)| *it == wanted);
    let (first, _) = places.next().unwrap();
    assert_eq!(places.next(), None);
    first
}

impl Lab {
    fn put(&self, name: &str, file: impl AsRef<Path>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::copy(file, self.path(name)).unwrap();
    }

    /// Puts a fixture here as a library with ROCm 7's name that depends on the target's runtime.
    fn put_layer(&self, fixture: &str, flags: &[&str]) -> PathBuf {
        let object = plain(fixture, &["-c"]);
        let shared = ["-shared", "-Wl,--no-as-needed,-soname,libamdhip64.so.7"];
        let layer = self.target.link(&object, &[&shared, flags].concat());
        self.put("libamdhip64.so.7", &layer);
        layer
    }

    /// Puts a fixture here as `./app`, linked with a layer that imitates ROCm 7.
    pub fn install_on_newer_runtime(&self, fixture: &str) {
        self.install_on_layer(fixture, "newer_runtime");
    }

    fn install_on_layer(&self, fixture: &str, layer: &str) {
        let layer = self.put_layer(layer, &[]);
        let flags = ["-Wl,--no-as-needed,-rpath,$ORIGIN", text(&layer)];
        self.put("app", self.target.link(&self.target.compile(fixture, "-c"), &flags));
    }

    /// Records a command that must pass its own checks, and deletes all but the trace and `lib`.
    pub fn capture_and_clear(&self, command: &[&str]) -> Output {
        let capture = ["capture", self.target.gpu(), "--"];
        let output = self.hrr(&[&capture, command].concat()).exits(0);
        assert!(output.stdout.ends_with("ok\n"));
        for entry in fs::read_dir(self.path("")).unwrap().map(Result::unwrap) {
            if entry.file_name() != TRACE && entry.file_name() != "lib" {
                fs::remove_file(entry.path())
                    .or_else(|_| fs::remove_dir_all(entry.path()))
                    .unwrap();
            }
        }
        output
    }

    /// The replay must compare this many readbacks, and find nothing left out.
    #[track_caller]
    pub fn verifies(&self, readbacks: u64) {
        assert_eq!(self.replay(&[], 0)["counts"]["readbacks"], readbacks);
    }

    fn calls_to(&self, function: &str) -> usize {
        self.calls().iter().filter(|call| call["function"] == function).count()
    }

    fn put_script(&self) {
        self.put("app.py", root().join("fixtures/ways_in/from_python.py"));
        self.put("scale.module", self.target.module("modules/scale"));
    }

    /// Copies the runtime into `lib/`, beside what it needs from its own folder.
    pub fn bundle_runtime(&self, name: &str) {
        self.put(&format!("lib/{name}"), runtime(self.target));
        let folder = self.target.prefix().map(|prefix| fs::read_dir(prefix.join("lib")).unwrap());
        for entry in folder.into_iter().flatten().map(Result::unwrap) {
            if !text(entry.file_name().as_ref()).starts_with("libamdhip64") {
                let link = self.path("lib").join(entry.file_name());
                std::os::unix::fs::symlink(entry.path(), link).unwrap();
            }
        }
    }

    /// Checks that the copy in `lib/` was recorded, and replays on it.
    fn replay_on_bundled(&self, name: &str) -> Value {
        assert!(self.info().to_string().contains(&format!("/lib/{name}\"")));
        self.hrr(&["replay", TRACE, "--gpu=soft", "--runtime=lib", "--json"]).exits(0).json()
    }

    /// Puts the plug-in and its libraries in `plugins/`, and returns the path where it was built.
    fn put_plug_in(&self, scratch: &str) -> PathBuf {
        let needed = plain("sibling", &["-shared", "-Wl,-soname,libneeded.so", scratch]);
        let plugin = if self.target == Target::Nvidia {
            let flags = "-shared -Xcompiler=-fPIC -Xlinker=-soname,libplugin.so,-rpath,$ORIGIN";
            let needed = format!("-Xlinker=--no-as-needed,{}", text(&needed));
            self.target.compile(&format!("ways_in/plugin {flags}"), &needed)
        } else {
            let flags = ["-shared", "-Wl,-soname,libplugin.so,-rpath,$ORIGIN", text(&needed)];
            self.target.link(&self.target.compile("ways_in/plugin -fPIC", "-c"), &flags)
        };
        self.put("plugins/libneeded.so", needed);
        self.put("plugins/libopened.so", plain("sibling", &["-shared", "-DVALUE=3"]));
        self.put("plugins/libplugin.so", &plugin);
        plugin
    }
}

fn from_python(target: Target) {
    let lab = Lab::new(target);
    lab.put_script();
    lab.capture_and_clear(&["python3", "app.py", text(&runtime(target))]);
    lab.verifies(1);
}

fn run_plug_in(target: Target, how: &str, flags: &[&str]) {
    let lab = Lab::new(target);
    lab.put_plug_in("-DSCRATCH=1");
    lab.put("app", plain("host", flags));
    lab.capture_and_clear(&["./app", how]);
    lab.verifies(6);
}

fn plug_ins(target: Target) {
    run_plug_in(target, "local", &[]);
    run_plug_in(target, "deep", &[]);
}

#[test]
fn a_plug_in_of_a_program_built_for_gprof() {
    run_plug_in(Target::System, "deep", &["-pg", "-rdynamic"]);
}

/// A linked library's constructors run before those of a preloaded one.
fn before_and_after_main(target: Target) {
    let lab = Lab::new(target);
    let plugin = lab.put_plug_in("-DSCRATCH=65536");
    let flags = [text(&plugin), "-Wl,--allow-shlib-undefined,-rpath,$ORIGIN/plugins"];
    lab.put("app", plain("host", &flags));
    lab.capture_and_clear(&["./app", "linked"]);
    lab.verifies(4);
}

fn symbols_look_as_without_hrr(target: Target) {
    for binding in ["-Wl,-z,lazy", "-Wl,-z,now,-z,relro"] {
        let lab = Lab::new(target);
        lab.put("app", target.link(&target.compile("ways_in/linked -fPIC", "-c"), &[binding]));
        let alone = Output::of(lab.program("./app").env("LD_PRELOAD", lab.software_gpu())).exits(0);
        assert!(alone.stdout.starts_with(if target == Target::System { "0 0" } else { "1 0" }));
        assert_eq!(lab.capture_and_clear(&["./app"]).stdout, alone.stdout);
        assert_eq!(lab.calls_to("hipMemset"), 1);
        lab.verifies(1);
    }
}

fn a_call_newer_than_the_table_is_named(target: Target) {
    let lab = Lab::new(target);
    lab.install_on_newer_runtime("ways_in/linked -fPIC");
    lab.capture_and_clear(&["./app"]);
    assert_eq!(["hipCallOfTheFuture", "hipDeviceSynchronize"].map(|it| lab.calls_to(it)), [1, 0]);
    assert!(lab.replay_text(&[]).exits(3).stdout.contains("hipCallOfTheFuture"));
}

fn calls_after_an_exception_are_recorded(target: Target) {
    let lab = Lab::new(target);
    lab.install_on_layer("ways_in/catching", "throwing_runtime");
    lab.capture_and_clear(&["./app"]);
    let counts = ["hipSetDevice", "hipGetLastError", "hipMemcpy"].map(|it| lab.calls_to(it));
    assert_eq!(counts, [3, 3, 2]);
    let report = lab.replay(&[], 3);
    assert_eq!(report["counts"]["readbacks"], 1);
    let [left_out] = &report["left_out"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(left_out["function"], "hipSetDevice");
    assert!(left_out["reason"].as_str().unwrap().contains("exception"));
}

/// Without start-up code the layer does not announce itself, so only `dlsym` can find it.
fn functions_that_rocm_7_hands_out(target: Target) {
    let lab = Lab::new(target);
    lab.put_layer("newer_runtime", &["-nostartfiles"]);
    lab.install("ways_in/handed_out");
    lab.capture_and_clear(&["./app"]);
    assert_eq!(lab.calls_to("hipMemcpy"), 4);
    let report = lab.replay_text(&["--json"]).json();
    assert_eq!((&report["counts"]["readbacks"], &report["differences"]), (&json!(3), &json!([])));
}

fn bundled_under_each_soname(target: Target) {
    let program = target.link(&target.compile("vector_add", "-c"), &["-Wl,-rpath,$ORIGIN/lib"]);
    for major in '4'..='7' {
        let (lab, name) = (Lab::new(target), format!("libamdhip64.so.{major}"));
        lab.put("app", &program);
        lab.bundle_runtime(&name);
        for file in [lab.path("app"), lab.path("lib").join(&name)] {
            let (mut bytes, stem) = (fs::read(&file).unwrap(), b"\0libamdhip64.so.");
            let at = place_of(stem, &bytes[..bytes.len().min(1 << 18)]);
            bytes[at + stem.len()] = major as u8;
            fs::write(file, bytes).unwrap();
        }
        lab.capture_and_clear(&["./app"]);
        assert_eq!(lab.replay_on_bundled(&name)["counts"]["readbacks"], 1);
    }
}

const MANGLED: &str = "libamdhip64-1a2b3c4d.so.6.3.42134";

fn bundled_as_in_a_wheel(target: Target) {
    let lab = Lab::new(target);
    lab.put_script();
    lab.bundle_runtime(MANGLED);
    lab.capture_and_clear(&["python3", "app.py", &format!("lib/{MANGLED}")]);
    assert_eq!(lab.replay_on_bundled(MANGLED)["counts"]["readbacks"], 1);
}

#[test]
fn a_second_copy_of_the_runtime_makes_the_trace_incomplete() {
    let lab = Lab::new(Target::System);
    lab.put_script();
    lab.bundle_runtime(MANGLED);
    let (first, second) = (runtime(lab.target), format!("lib/{MANGLED}"));
    lab.capture_and_clear(&["python3", "app.py", text(&first), &second]);
    assert!(lab.replay_text(&[]).exits(3).stdout.contains(&format!("second runtime, {second}")));
    assert_eq!(lab.calls_to("hipMalloc"), 1);
}
