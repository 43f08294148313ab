//! The harness of the end-to-end tests. A [`Lab`] runs `hrr` in a temporary folder, on fixtures
//! that are built on demand.

pub mod build;
mod edit;
mod memo;
mod schema;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

pub use build::{Target, root};
pub use memo::Memo;
use serde_json::Value;
use tempfile::TempDir;

/// `on!([rocm7, nvidia]: f, g)` makes a test of each function for each target, named like
/// `f::rocm7`. The functions take a [`Target`].
macro_rules! on {
    ($targets:tt: $($test:ident),* $(,)?) => {$(
        mod $test {
            on!(@each super::$test, $targets);
        }
    )*};
    (@each $test:expr, [$($target:ident),*]) => { $(on!(@one $test, $target);)* };
    (@one $test:expr, main) => { on!(@test $test, main, MAIN,); };
    (@one $test:expr, rocm7) => { on!(@unpacked $test, rocm7, Rocm7); };
    (@one $test:expr, rocm64) => { on!(@unpacked $test, rocm64, LateRocm6); };
    (@unpacked $test:expr, $name:ident, $target:ident) => {
        on!(@test $test, $name, $target, #[cfg_attr(
            feature = "without-rocm7",
            ignore = "needs ROCm 7 and 6.4 from Debian, which ./do test could not set up"
        )]);
    };
    (@one $test:expr, system) => { on!(@test $test, system, System,); };
    (@one $test:expr, rocm6) => { on!(@test $test, rocm6, Rocm6,); };
    (@one $test:expr, nvidia) => {
        on!(@test $test, nvidia, Nvidia, #[ignore = "needs an NVIDIA GPU: ./do nvidia"]);
    };
    (@test $test:expr, $name:ident, $target:ident, $(#[$attribute:meta])?) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            $test($crate::harness::Target::$target);
        }
    };
}

/// The trace that [`Lab::capture`] writes.
pub const TRACE: &str = "trace.hrr";

/// The `hrr` under test.
pub fn binary() -> PathBuf {
    std::env::var_os("HRR_TEST_BINARY").map_or(env!("CARGO_BIN_EXE_hrr").into(), PathBuf::from)
}

/// How many times to repeat a test that depends on chance. `HRR_TEST_ROUNDS` overrides it.
pub fn rounds(by_default: usize) -> usize {
    std::env::var("HRR_TEST_ROUNDS").map_or(by_default, |rounds| rounds.parse().unwrap())
}

/// A Python that has NumPy: the one that `./do test` sets up, or else the system's, as on a machine
/// that has the ML frameworks installed.
pub fn python_with_numpy() -> PathBuf {
    Some(root().join("target/python/bin/python"))
        .filter(|own| own.exists())
        .unwrap_or("python3".into())
}

/// The result of a command that has finished.
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// The command's first argument, which selects the schema for its JSON.
    verb: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        // The test runner shows this only if the test fails.
        println!("$ {command:?}\n{stdout:.4000}{stderr:.4000}{}\n", output.status);
        let is_wrapped = Path::new(command.get_program()).ends_with(build::WITH_ROCM_7);
        let verb = command.get_args().nth(is_wrapped.into()).unwrap_or_default();
        let verb = verb.to_string_lossy().into();
        Self { status: output.status, stdout, stderr, verb }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code));
        self
    }

    /// Parses stdout, and validates it against `docs/schema.json`.
    pub fn json(&self) -> Value {
        let result = serde_json::from_str(&self.stdout).unwrap();
        schema::validate(&self.verb, &result);
        result
    }

    /// Asserts that the only output is one line from hrr on stderr, which contains all these words.
    #[track_caller]
    pub fn says_only(&self, words: &[&str]) {
        assert_eq!((self.stdout.as_str(), self.stderr.lines().count()), ("", 1));
        for word in ["hrr: "].iter().chain(words) {
            assert!(self.stderr.contains(word), "the message lacks {word:?}");
        }
    }
}

/// Starts a watchdog. Unless the returned value is dropped in time, the watchdog names the current
/// test and ends the whole run. A hang would otherwise stall CI with no message.
fn watch(folder: PathBuf) -> Sender<()> {
    const LIMIT: Duration = Duration::from_secs(15 * 60);
    let ((alive, dropped), test) = (channel(), std::thread::current());
    std::thread::spawn(move || {
        if dropped.recv_timeout(LIMIT) == Err(RecvTimeoutError::Timeout) {
            let (test, folder) = (test.name().unwrap_or_default(), folder.display());
            let _ = writeln!(std::io::stderr(), "{test} hangs in {folder}");
            std::process::exit(101);
        }
    });
    alive
}

/// A temporary folder in which a test runs commands on one target. The folder is kept if the test
/// fails.
pub struct Lab {
    pub target: Target,
    folder: TempDir,
    environment: Vec<(&'static str, String)>,
    /// See [`Self::pose_as_a_real_gpu`].
    is_posing: bool,
    _watchdog: Sender<()>,
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.folder.disable_cleanup(std::thread::panicking());
    }
}

impl Lab {
    pub fn new(target: Target) -> Self {
        // The name has no space, because ROCm 6 cannot find the kernels of a program whose path has
        // one.
        let folder = tempfile::Builder::new().prefix("hrr-test-").tempdir().unwrap();
        let _watchdog = watch(folder.path().into());
        Self { target, folder, environment: Vec::new(), is_posing: false, _watchdog }
    }

    /// A lab that has the trace of a fixture. The trace is recorded once in a run of the tests and
    /// then copied, unless it is large or a set. [`Lab::capture`] always records.
    pub fn with(target: Target, fixture: &str, args: &[&str]) -> Self {
        static TRACES: Memo<Option<Vec<u8>>> = Memo::new();
        let lab = Self::new(target);
        let path = lab.path(TRACE);
        let kept = TRACES.get(format!("{target:?} {fixture} {args:?}"), || {
            lab.capture(fixture, args);
            std::fs::read(&path).ok().filter(|bytes| bytes.len() < 8 << 20)
        });
        match kept {
            _ if path.exists() => {}
            Some(bytes) => std::fs::write(path, bytes).unwrap(),
            None => lab.capture(fixture, args),
        }
        lab
    }

    /// Sets an environment variable for all later commands.
    pub fn set(&mut self, variable: &'static str, value: impl Into<String>) {
        self.environment.push((variable, value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A command that runs in the lab's folder, on the target's runtime.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        self.in_folder(self.target.command(program.as_ref()))
    }

    /// A command that runs in the lab's folder, with the system's libraries whatever the target is.
    pub fn tool(&self, program: impl AsRef<Path>) -> Command {
        self.in_folder(Command::new(program.as_ref()))
    }

    fn in_folder(&self, mut command: Command) -> Command {
        command.current_dir(&self.folder).env("TMPDIR", self.folder.path()).env_remove("RUST_LOG");
        if self.target == Target::EarlyRocm6 {
            command.env("GLIBC_TUNABLES", "glibc.rtld.execstack=2"); // for glibc 2.41 and later
        }
        command.env("XDG_CACHE_HOME", root().join("target/cache")).envs(self.environment.clone());
        command
    }

    /// An `hrr` command that has not been started.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(binary());
        command.args(args);
        command
    }

    /// Runs `hrr` and waits for it.
    pub fn hrr(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args))
    }

    /// The path of the software GPU's library, as `hrr` unpacks it.
    pub fn software_gpu(&self) -> String {
        let shown =
            self.hrr(&["capture", "--gpu=soft", "-o", "none.hrr", "printenv", "LD_PRELOAD"]);
        shown.stdout.trim_end().rsplit(':').next().unwrap().into()
    }

    /// Installs the software GPU as if it were the real HSA runtime, so that `--gpu=real` exercises
    /// hrr's code for real AMD GPUs.
    pub fn pose_as_a_real_gpu(&mut self) {
        std::fs::create_dir(self.path("hsa")).unwrap();
        let library = self.path("hsa/libhsa-runtime64.so.1");
        std::fs::copy(self.software_gpu(), &library).unwrap();
        self.set("LD_PRELOAD", library.to_str().unwrap());
        self.is_posing = true;
    }

    pub fn gpu(&self) -> &'static str {
        if self.is_posing { "--gpu=real" } else { self.target.gpu() }
    }

    /// Builds a fixture and copies it into the lab as `./app`. Words after its name are flags for
    /// the compiler.
    pub fn install(&self, fixture: &str) {
        // `cp` makes the copy. If this process did, a child that another test forks could inherit
        // the open file, and `exec` refuses a file that is open for writing.
        assert!(
            self.tool("cp")
                .arg(self.target.program(fixture))
                .arg("app")
                .status()
                .unwrap()
                .success()
        );
        let (name, flags) = fixture.split_at(fixture.find(' ').unwrap_or(fixture.len()));
        if ["modules", "families/devices"].contains(&name) {
            let module = self.target.module(&format!("modules/scale{flags}"));
            std::fs::copy(module, self.path("scale.module")).unwrap();
        }
    }

    /// Records a fixture, which must pass its own checks. Then deletes the program, so that a
    /// replay cannot depend on it.
    pub fn capture(&self, fixture: &str, args: &[&str]) {
        self.capture_with(&[], fixture, args);
    }

    /// Like [`Self::capture`], with more flags for `hrr capture`.
    pub fn capture_with(&self, flags: &[&str], fixture: &str, args: &[&str]) {
        self.install(fixture);
        let capture = ["capture", "--force", self.gpu()];
        assert!(
            self.hrr(&[&capture, flags, &["./app"], args].concat())
                .exits(0)
                .stdout
                .ends_with("ok\n")
        );
        std::fs::remove_file(self.path("app")).unwrap();
        let _ = std::fs::remove_file(self.path("scale.module"));
    }

    /// Runs `hrr` with the flags that choose the target's device and runtime.
    pub fn on_device(&self, args: &[&str]) -> Output {
        let runtime = self.target.runtime().map(|path| format!("--runtime={}", path.display()));
        Output::of(self.command(args).arg(self.gpu()).args(runtime))
    }

    pub fn replay_text(&self, flags: &[&str]) -> Output {
        self.on_device(&[&["replay", TRACE], flags].concat())
    }

    /// The kind of each finding in a JSON report, followed by `?` if the finding is not certain.
    pub fn findings(report: &Value) -> Vec<String> {
        let name = |it: &Value| {
            format!(
                "{}{}",
                it["kind"].as_str().unwrap(),
                if it["certain"] == true { "" } else { "?" }
            )
        };
        report["findings"].as_array().unwrap().iter().map(name).collect()
    }

    /// Runs `hrr check` on the trace, asserts its exit code, and returns its JSON.
    #[track_caller]
    pub fn check(&self, flags: &[&str], exit: i32) -> Value {
        self.hrr(&[&["check", "--json", TRACE], flags].concat()).exits(exit).json()
    }

    /// Like [`Self::check`], but also runs the kernels on the software GPU to see what they access.
    #[track_caller]
    pub fn observe(&self, exit: i32) -> Value {
        self.on_device(&["check", "--json", TRACE]).exits(exit).json()
    }

    /// Replays the trace, asserts the exit code, and returns the JSON report.
    #[track_caller]
    pub fn replay(&self, flags: &[&str], exit: i32) -> Value {
        self.replay_text(&[flags, &["--json"]].concat()).exits(exit).json()
    }

    pub fn info(&self) -> Value {
        self.hrr(&["info", "--json", TRACE]).exits(0).json()
    }

    /// The trace's calls, as `hrr dump --json` lists them.
    pub fn calls(&self) -> Vec<Value> {
        serde_json::from_value(self.hrr(&["dump", "--json", TRACE]).exits(0).json()["calls"].take())
            .unwrap()
    }

    /// The number of the last call whose line in `hrr dump` has this text.
    pub fn last_call_with(&self, text: &str) -> u64 {
        let dump = self.hrr(&["dump", TRACE]).exits(0).stdout;
        let line = dump.lines().rfind(|line| line.contains(text)).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    }
}
