//! This process's part in the run: its trace, and what it does if it cannot write one.

#[path = "../output/fork_gate.rs"]
pub mod fork;
#[path = "../interpose/wait.rs"]
mod ledger;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use hrr_api::is_registration;
use hrr_format::run::{DIGESTS_ONLY, Event};
use hrr_format::{ForkSnapshot, Keep, Origin, Platform, Process, Promise, Value, Writer, set};

use crate::hooks::Hook;
use crate::knowledge::Knowledge;
use crate::log::with_log;
use crate::runtime::Runtime;
use crate::window::Window;

/// The only environment variables that a trace stores.
const SETTINGS: &[&str] = &[
    "AMD_DIRECT_DISPATCH",
    "AMD_SERIALIZE_COPY",
    "AMD_SERIALIZE_KERNEL",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "GPU_MAX_HW_QUEUES",
    "HIP_LAUNCH_BLOCKING",
    "HIP_VISIBLE_DEVICES",
    "HRR_SOFTGPU_CHECKS",
    "HRR_SOFTGPU_DEVICES",
    "HRR_SOFTGPU_FILL",
    "HRR_SOFTGPU_LARGE_BAR",
    "HRR_SOFTGPU_SEED",
    "HSA_ENABLE_SDMA",
    "HSA_OVERRIDE_GFX_VERSION",
    "HSA_XNACK",
    "ROCR_VISIBLE_DEVICES",
];

pub struct Session {
    pub writer: Writer,
    pub runtime: &'static Runtime,
    pub known: &'static Knowledge,
    pub described: AtomicBool,
    pub readbacks: Keep,
    /// Set with `--backtraces`.
    pub stacks: Option<crate::stacks::Stacks>,
    pub has_checkpoints: bool,
    /// Set with `--all-code`.
    pub stores_all_code: bool,
    /// By module, the code objects that are not stored yet.
    pub promised_code: parking_lot::Mutex<HashMap<u64, Promise>>,
    pub markers: crate::markers::Markers,
    pub window: Option<Window>,
}

/// What belongs to one process. A forked child adds its own to the chain.
struct Life {
    /// The error says why this process records nothing.
    session: OnceLock<Result<&'static Session, String>>,
    /// The nearest ancestor that was being recorded.
    parent: Option<&'static Session>,
    fork_snapshot: Mutex<Option<ForkSnapshot>>,
    stopped: AtomicBool,
    reported: AtomicBool,
    /// It has done more than register kernels.
    used: AtomicBool,
    child: OnceLock<Box<Life>>,
}

impl Life {
    const fn new(parent: Option<&'static Session>, fork_snapshot: Option<ForkSnapshot>) -> Self {
        Self {
            session: OnceLock::new(),
            parent,
            fork_snapshot: Mutex::new(fork_snapshot),
            stopped: AtomicBool::new(false),
            reported: AtomicBool::new(false),
            used: AtomicBool::new(false),
            child: OnceLock::new(),
        }
    }

    fn current() -> &'static Self {
        static FIRST: Life = Life::new(None, None);
        let mut life = &FIRST;
        while let Some(child) = life.child.get() {
            life = child;
        }
        life
    }

    fn session(&self) -> Option<&'static Session> {
        self.session.get()?.as_ref().ok().copied()
    }

    fn take_fork_snapshot(&self) -> Option<ForkSnapshot> {
        self.fork_snapshot.try_lock().ok()?.take()
    }

    /// Most children only run their parent's destructors, or ask about a runtime that a fork has
    /// made useless. That is no reason for a trace.
    fn is_idle_child(&self, hook: &Hook) -> bool {
        self.parent.is_some_and(|parent| {
            hook.name.starts_with("__hipUnregister")
                || is_query(hook) && parent.described.load(Relaxed)
        })
    }

    fn begin(&self, platform: Platform) -> Result<&'static Session, String> {
        let run = ledger::run();
        let output = run.output.as_ref().ok_or("the trace's name was not passed on")?;
        let runtime = match self.parent {
            Some(parent) => parent.runtime,
            None => Runtime::loaded(platform).ok_or("its runtime library has an unknown name")?,
        };
        let path = match run.is_preloaded_by_hand {
            true => create_in(output).inspect_err(|error| {
                let advice = "set HIP_HRR_CAPTURE_OUTPUT to another folder";
                eprintln!("hrr: cannot write a trace in {}: {error}; {advice}", output.display())
            }),
            false if run.take_ticket() => Ok(output.clone()),
            false => create_beside(output),
        };
        let process = this_process(runtime);
        let digests_only = run.id.ends_with(DIGESTS_ONLY);
        let writer = path
            .and_then(|path| Writer::begin(&path, process))
            .and_then(|it| run.has_all_code.then(|| it.note_all_code()).transpose().and(Ok(it)))
            .and_then(|it| digests_only.then(|| it.note_digests_only()).transpose().and(Ok(it)))
            .map_err(|error| format!("the trace could not be begun: {error}"))?;
        run.max_size.inspect(|bytes| writer.limit_to(*bytes));
        let (pid, start_ns) = (std::process::id(), writer.start_ns());
        run.tell(&Event::Began { pid, born: ledger::born(), start_ns });
        let known = self.parent.map_or_else(|| &*Box::leak(Box::default()), |parent| parent.known);
        // A runtime that was started before the fork may hold locks, so it is not asked again.
        let described = self.parent.is_some_and(|parent| parent.described.load(Relaxed)).into();
        let readbacks = if digests_only { Keep::Digests } else { Keep::Staged };
        let (stacks, has_checkpoints) =
            (run.has_backtraces.then(Default::default), run.has_checkpoints);
        let (markers, window) =
            (Default::default(), run.window.clone().map(|it| Window::new(it, run.signals())));
        let session = Session {
            writer,
            runtime,
            known,
            readbacks,
            described,
            stacks,
            has_checkpoints,
            stores_all_code: run.has_all_code,
            promised_code: Default::default(),
            markers,
            window,
        };
        let session = &*Box::leak(Box::new(session));
        // Of a runtime's state, only the registered kernels and variables survive a fork.
        let inherit = |from: ForkSnapshot| {
            let unused = self.parent.and_then(|parent| parent.promised_code.try_lock());
            let was_promised = |made: &[Value]| {
                unused.as_ref().is_some_and(|it| it.contains_key(&Value::nth(made, 0).number()))
            };
            let promised = with_log(session, |log| {
                from.pass_on(&session.writer, log, is_registration, was_promised)
            })?;
            let by_module =
                promised.into_iter().map(|(made, it)| (Value::nth(&made, 0).number(), it));
            session.promised_code.lock().extend(by_module);
            io::Result::Ok(())
        };
        if let Some(Err(error)) = self.take_fork_snapshot().map(inherit) {
            let _ = session.writer.remove();
            return Err(format!("its parent's calls could not be copied: {error}"));
        }
        if let Some(window) = &session.window {
            crate::log::note(
                session,
                "hostAwaitsWindow",
                &[Value::Number(window.kept())],
                Vec::new(),
            )
            .map_err(|error| format!("the trace could not be begun: {error}"))?;
        }
        if self.parent.is_none() {
            fork::at_exit(end_unattended);
        }
        Ok(session)
    }
}

fn is_query(hook: &Hook) -> bool {
    hook.function.is_some_and(|entry| entry.is_query())
}

impl Session {
    /// The session that records this call, if one does. It begins at the first call.
    pub fn for_call(hook: &Hook) -> Option<&'static Self> {
        let life = Life::current();
        let session = match life.session.get() {
            _ if life.stopped.load(Relaxed) => return None,
            Some(session) => session,
            None if life.is_idle_child(hook) => return None,
            None => fork::apart(|| life.session.get_or_init(|| life.begin(hook.platform))),
        };
        if !life.used.load(Relaxed) && !is_registration(&hook.name) {
            life.used.store(true, Relaxed);
            // After the program's own code, which counts for more.
            if let Ok(session) = session {
                crate::software_gpu::offer_files(|| this_process(session.runtime).command);
            }
        }
        let why = match session {
            Ok(session) if session.runtime.platform == hook.platform => return Some(session),
            Ok(_) => "a trace holds only the first platform that a process uses",
            Err(why) => why,
        };
        if !is_registration(&hook.name) && !is_query(hook) {
            report_missed(&format!("made GPU calls that were not recorded: {why}"));
        }
        None
    }

    /// Whether work is recorded now.
    #[inline]
    pub fn is_in_window(&self) -> bool {
        self.window.as_ref().is_none_or(Window::is_open)
    }

    pub fn is_past_window(&self) -> bool {
        self.window.as_ref().is_some_and(Window::is_over)
    }

    /// The number by which the trace names a hook's function. A forked child keeps the numbers.
    pub fn number_of(&self, hook: &Hook) -> io::Result<usize> {
        let first = || self.writer.function(&hook.name).map(|id| *hook.id.get_or_init(|| id));
        hook.id.get().map_or_else(|| fork::apart(first), |id| Ok(*id))
    }
}

/// An empty file, which `hrr capture` names when the run is over.
fn create_beside(output: &Path) -> io::Result<PathBuf> {
    create_first(&format!("pid{}", std::process::id()), |label| set::member(output, label))
}

/// With no `hrr capture`, each process has a file in one folder.
fn create_in(folder: &Path) -> io::Result<PathBuf> {
    std::os::unix::fs::DirBuilderExt::mode(std::fs::DirBuilder::new().recursive(true), 0o700)
        .create(folder)?;
    create_first(&format!("pid-{}", std::process::id()), |label| {
        folder.join(format!("{label}.hrr"))
    })
}

fn create_first(label: &str, path_of: impl Fn(&str) -> PathBuf) -> io::Result<PathBuf> {
    let create = |label: String| {
        let path = path_of(&label);
        File::options().write(true).create_new(true).mode(0o600).open(&path).map(|_| path)
    };
    let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AlreadyExists;
    let made = set::variants(label).map(create).find(|made| !made.as_ref().is_err_and(is_taken));
    made.unwrap_or_else(|| Err(io::ErrorKind::AlreadyExists.into()))
}

fn this_process(runtime: &Runtime) -> Process {
    let setting = |name: &&str| Some((name.to_string(), std::env::var(name).ok()?));
    let runtime_path = runtime.path.to_string_lossy().into_owned();
    let run = ledger::run();
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Process {
        platform: runtime.platform,
        command: command_line(),
        pid: std::process::id(),
        started: SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs()),
        runtime_path: std::fs::canonicalize(&runtime_path)
            .map_or(runtime_path, |path| path.to_string_lossy().into_owned()),
        settings: SETTINGS.iter().filter_map(setting).collect(),
        hrr_version: env!("CARGO_PKG_VERSION").into(),
        origin: Some(Origin {
            run: run.id.trim_end_matches(DIGESTS_ONLY).into(),
            rank: run.rank.map(|rank| rank.number),
            clock: boot.trim().into(),
            start_ns: 0,
        }),
    }
}

fn command_line() -> Vec<String> {
    let bytes = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
}

/// A process that outlives `hrr capture` ends its own trace.
extern "C" fn end_unattended() {
    let life = Life::current();
    if let Some(session) = life.session().filter(|_| !ledger::run().is_attended()) {
        let _ = match life.used.load(Relaxed) {
            true => session.writer.end_unseen(),
            false => session.writer.remove(),
        };
    }
}

/// Runs in a new child, which has none of the trace's mappings. Unless `is_whole`, it may also
/// hold copies of taken locks.
pub fn forked(is_whole: bool) {
    let parent = Life::current();
    let fork_snapshot = match parent.session.get() {
        _ if !is_whole => Err("it was forked in the middle of another call".into()),
        _ if parent.stopped.load(Relaxed) => Err("its parent's recording had stopped".into()),
        Some(Ok(session)) => (session.writer.fork_snapshot().map(Some))
            .map_err(|error| format!("its parent's trace could not be read: {error}")),
        Some(Err(why)) => Err(why.clone()),
        None => Ok(parent.take_fork_snapshot()),
    };
    let ancestor = parent.session().or(parent.parent);
    let child = match fork_snapshot {
        Ok(fork_snapshot) => Life::new(ancestor, fork_snapshot),
        Err(why) => Life { session: Err(why).into(), ..Life::new(ancestor, None) },
    };
    let _ = parent.child.set(Box::new(child));
}

/// The session that is recording, if one has begun.
pub fn current() -> Option<&'static Session> {
    Life::current().session().filter(|session| records(session))
}

#[inline]
pub fn has_window() -> bool {
    ledger::run().window.is_some()
}

/// Whether blocks are worth their cost when the program does not declare them itself.
pub fn wants_blocks() -> bool {
    ledger::run().has_backtraces || ledger::run().has_checkpoints
}

/// False for the session of a parent.
pub fn is_current(session: &Session) -> bool {
    Life::current().session().is_some_and(|own| std::ptr::eq(own, session))
}

/// The same, and false once recording has stopped.
#[inline]
pub fn records(session: &Session) -> bool {
    is_current(session) && !Life::current().stopped.load(Relaxed)
}

/// Gives up recording, and says why in the trace.
pub fn stop(reason: &str) {
    let life = Life::current();
    if let (false, Some(session)) = (life.stopped.swap(true, Relaxed), life.session()) {
        session.writer.stop(reason);
    }
}

/// Tells `hrr capture`, once, that this process does something that is in no trace.
pub fn report_missed(what: &str) {
    if !Life::current().reported.swap(true, Relaxed) {
        let name = command_line().into_iter().next().unwrap_or_default();
        let line = format!(
            "process {} ({:.200}) {what}",
            std::process::id(),
            name.escape_debug().to_string()
        );
        ledger::run().tell(&Event::Missed(line));
    }
}

/// Tells `hrr capture`, if it is there.
pub fn tell(event: &Event) {
    ledger::run().tell(event);
}
