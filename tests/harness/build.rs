//! Builds fixtures with the real compilers, and caches them by the hash of their sources.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const WITH_ROCM_7: &str = "setup/with-rocm7";

/// The runtime that a test runs on. Every AMD target uses the software GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// ROCm 7 from Debian, with its own compiler. The other AMD targets use the system's compiler.
    Rocm7,
    /// ROCm 6.4, which is unpacked in the same folder as ROCm 7.
    LateRocm6,
    /// ROCm 6.3.3.
    Rocm6,
    /// ROCm 6.0.2, which wrongly rejects the copy in `fixtures/managed_copy_2d.hip`.
    EarlyRocm6,
    /// The distribution's HIP runtime, which is ROCm 5.
    System,
    Nvidia,
}

/// The root of the checkout. Cargo starts tests in `cli/`, and `./do nvidia` in the root itself.
pub fn root() -> PathBuf {
    let here = std::env::current_dir().unwrap();
    here.ancestors().find(|folder| folder.join("fixtures").is_dir()).unwrap().into()
}

/// The C++ compiler behind ROCm 7's `hipcc`, as a path that its commands see.
pub fn clang_of_rocm7() -> PathBuf {
    let folder = Target::Rocm7.command("hipconfig").arg("-l").output().unwrap().stdout;
    Path::new(String::from_utf8(folder).unwrap().trim()).join("clang++")
}

fn hash_with_includes(file: &Path, hash: &mut blake3::Hasher) {
    let bytes = std::fs::read(file).unwrap();
    hash.update(&bytes);
    for line in str::from_utf8(&bytes).unwrap_or_default().lines() {
        if let Some(header) =
            line.strip_prefix("#include \"").and_then(|rest| rest.split('"').next())
        {
            hash_with_includes(&file.with_file_name(header), hash);
        }
    }
}

/// Runs a compiler and returns the path of its output. The output is reused if the same command has
/// already been run on the same sources.
pub fn make(source: &Path, command: &mut Command) -> PathBuf {
    let built = root().join("target/fixtures");
    let mut hash = blake3::Hasher::new();
    hash_with_includes(source, &mut hash);
    let output =
        built.join(&hash.update(format!("{command:?}").as_bytes()).finalize().to_hex()[..20]);
    std::fs::create_dir_all(&built).unwrap();
    let lock = File::create(output.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !output.exists() {
        let unfinished = output.with_extension("part");
        let run = command.arg("-o").arg(&unfinished).output();
        let run = run
            .unwrap_or_else(|error| panic!("{command:?}: {error}; ./do test installs the tools"));
        assert!(run.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&run.stderr));
        std::fs::rename(unfinished, &output).unwrap();
    }
    output
}

impl Target {
    /// The target for tests that do not depend on the runtime's version.
    pub const MAIN: Self = if cfg!(feature = "without-rocm7") { Self::Rocm6 } else { Self::Rocm7 };

    /// Whether the target's programs run in the folder that `setup/unpack-rocm7` makes.
    fn is_unpacked(self) -> bool {
        matches!(self, Self::Rocm7 | Self::LateRocm6)
    }

    /// A command that sees this target's libraries and tools.
    pub fn command(self, program: impl AsRef<OsStr>) -> Command {
        if !self.is_unpacked() {
            return Command::new(program);
        }
        assert!(root().join("target/rocm/7").is_dir(), "ROCm 7 is missing; ./do test installs it");
        let mut command = Command::new(root().join(WITH_ROCM_7));
        command.env("PATH", "/usr/bin:/bin").arg(program);
        command
    }

    /// The value for `--runtime`, as a path that the target's commands see. `None` if hrr finds the
    /// runtime by itself.
    pub fn runtime(self) -> Option<PathBuf> {
        let unpacked = |major| format!("/usr/lib/x86_64-linux-gnu/libamdhip64.so.{major}").into();
        match self {
            Self::Rocm7 => Some(unpacked(7)),
            Self::LateRocm6 => Some(unpacked(6)),
            _ => self.prefix(),
        }
    }

    pub fn gpu(self) -> &'static str {
        if self == Self::Nvidia { "--gpu=real" } else { "--gpu=soft" }
    }

    /// The lowest optimisation level at which the target's compiler makes correct code. Clang 17
    /// does not at `-O0`.
    pub fn unoptimised(self) -> &'static str {
        let version = self.command("hipcc").args(["--offload-arch=gfx90a", "--version"]).output();
        let is_17 = String::from_utf8_lossy(&version.unwrap().stdout).contains("clang version 17.");
        if is_17 { "-O1" } else { "-O0" }
    }

    pub fn per_thread_flag(self) -> &'static str {
        if self == Self::Nvidia {
            "--default-stream=per-thread"
        } else {
            "-fgpu-default-stream=per-thread"
        }
    }

    /// The folder of a ROCm version that is installed under `target/rocm`.
    pub fn prefix(self) -> Option<PathBuf> {
        let version = match self {
            Self::Rocm6 => "6.3.3",
            Self::EarlyRocm6 => "6.0.2",
            _ => return None,
        };
        let prefix = root().join("target/rocm").join(version);
        assert!(prefix.is_dir(), "ROCm {version} is missing; ./do test installs it");
        Some(prefix)
    }

    /// Compiles a fixture. Words after its name are flags for the compiler, and `step` is the flag
    /// that chooses the kind of output.
    pub fn compile(self, fixture: &str, step: &str) -> PathBuf {
        let mut words = fixture.split(' ');
        let source = root().join("fixtures").join(words.next().unwrap()).with_extension("hip");
        let architecture =
            if fixture.contains("--offload-arch") { "-w" } else { "--offload-arch=gfx90a" };
        // With fused multiply-adds turned off, the host and the device round alike.
        let (compiler, flags) = match self {
            Self::Nvidia => ("nvcc", ["-arch=native", "--fmad=false", "-x=cu"]),
            _ => ("hipcc", [architecture, "-ffp-contract=off", "-Wall"]),
        };
        let mut command =
            if self == Self::Rocm7 { self.command(compiler) } else { Command::new(compiler) };
        if ["long_job", "payload_ranges", "training/overflow"].iter().any(|it| fixture.contains(it))
            && self != Self::Nvidia
        {
            command.arg("-isystem").arg(root().join("target/cuda/nvidia/cu13/include"));
        }
        make(
            &source,
            command.args(["-std=c++17", "-O2"]).args(flags).args(words).arg(&source).arg(step),
        )
    }

    /// Builds a fixture as an executable.
    pub fn program(self, fixture: &str) -> PathBuf {
        if self == Self::Nvidia {
            return self.compile(fixture, "-lcuda");
        }
        self.link(&self.compile(fixture, "-c"), &[])
    }

    /// Links an object against an AMD target's runtime. The same object serves every ROCm version
    /// before 7.
    pub fn link(self, object: &Path, flags: &[&str]) -> PathBuf {
        let mut link = self.command("g++");
        link.arg(object).args(["-pthread", "-ldl", "-Wl,--allow-shlib-undefined"]).args(flags);
        match self.prefix().map(|prefix| prefix.join("lib")) {
            Some(folder) => link
                .arg(folder.join("libamdhip64.so.6"))
                .args(["-Xlinker", "-rpath", "-Xlinker"])
                .arg(folder),
            None if self == Self::LateRocm6 => link.arg("-l:libamdhip64.so.6"),
            None if self == Self::Rocm7 => link.args(["-lamdhip64", "-lhiprtc"]),
            None => link.arg("-lamdhip64"),
        };
        make(object, &mut link)
    }

    /// Builds a fixture as a code object that a program can load.
    pub fn module(self, fixture: &str) -> PathBuf {
        self.compile(fixture, if self == Self::Nvidia { "-fatbin" } else { "--genco" })
    }
}
