//! When a process's session begins, what a fork does to it, and how it ends.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, Once, OnceLock};

use hrr_api::{Api, is_registration, is_unregistration};
use hrr_format::ForkSnapshot;

use super::EntryPoint;
use super::session::{NotRecorded, Session};
use crate::output::{fork_gate, settings, status};
use crate::state::{Runtime, software_gpu};
use crate::sys::process::{PerProcess, on_exit, preserving_errno};

static PROCESS: PerProcess<Process> = PerProcess::new(Process::new(None, None));

struct Process {
    /// Set at the first call.
    session: OnceLock<Result<&'static Session, NotRecorded>>,
    /// By API, the sessions that began after that one.
    later: [OnceLock<Result<&'static Session, NotRecorded>>; Api::COUNT],
    /// The session of the nearest ancestor that had one.
    parent: Option<&'static Session>,
    /// That session's trace as it was at the fork, until this process's session takes it.
    fork_snapshot: Mutex<Option<ForkSnapshot>>,
    /// The process has done more than register kernels.
    has_used_gpu: AtomicBool,
}

impl Process {
    const fn new(parent: Option<&'static Session>, fork_snapshot: Option<ForkSnapshot>) -> Self {
        Self {
            session: OnceLock::new(),
            later: [const { OnceLock::new() }; Api::COUNT],
            parent,
            fork_snapshot: Mutex::new(fork_snapshot),
            has_used_gpu: AtomicBool::new(false),
        }
    }

    fn session(&self) -> Option<&'static Session> {
        self.session.get()?.as_ref().ok().copied()
    }

    fn later_session(
        &self,
        first: &Session,
        api: &'static Api,
    ) -> &Result<&'static Session, NotRecorded> {
        let slot = &self.later[api.index()];
        slot.get()
            .unwrap_or_else(|| fork_gate::without_fork(|| slot.get_or_init(|| first.with_api(api))))
    }

    fn take_fork_snapshot(&self) -> Option<ForkSnapshot> {
        self.fork_snapshot.try_lock().ok()?.take()
    }

    /// Whether this is a forked child, and the call is no reason to give it a trace. Most children
    /// only run their parent's destructors, or query a runtime that the fork has made useless.
    fn is_idle_child(&self, entry: &EntryPoint) -> bool {
        self.parent.is_some_and(|parent| {
            is_unregistration(&entry.name)
                || entry.is_query()
                    && Runtime::loaded(entry.api).unwrap_or(parent.recording.runtime).is_started()
        })
    }

    fn begin(&self, entry: &EntryPoint) -> Result<&'static Session, NotRecorded> {
        follow_forks();
        let session = Session::begin(entry.api, self.parent, self.take_fork_snapshot())?;
        if self.parent.is_none() {
            on_exit(end_unsupervised_trace);
        }
        Ok(session)
    }
}

/// The session that records a call of this function, if one does. It begins at the first call.
pub fn session_for(entry: &EntryPoint) -> Option<&'static Session> {
    let process = PROCESS.get();
    let session = match process.session.get() {
        _ if status::is_stopped() => return None,
        Some(session) => session,
        None if process.is_idle_child(entry) => return None,
        None => fork_gate::without_fork(|| process.session.get_or_init(|| process.begin(entry))),
    };
    if !process.has_used_gpu.load(Relaxed) && !is_registration(&entry.name) {
        process.has_used_gpu.store(true, Relaxed);
        // These are offered after the program's own code, which counts for more.
        if session.is_ok() {
            software_gpu::offer_command_line_files();
        }
    }
    let session = match session {
        Ok(first) if first.recording.runtime.api != entry.api => {
            process.later_session(first, entry.api)
        }
        first => first,
    };
    let why = match session {
        Ok(session) => return Some(session),
        Err(why) => why,
    };
    if !is_registration(&entry.name) && !entry.is_query() {
        status::report_missed(&format!("made GPU calls that were not recorded: {why}"));
    }
    None
}

/// This process's session, if it has begun and has not stopped. Of several, it is the main API's.
pub fn current_session() -> Option<&'static Session> {
    let process = PROCESS.get();
    let first = process.session().filter(|_| !status::is_stopped())?;
    let main =
        || process.later[Api::of(first.recording.runtime.api.platform).index()].get()?.clone().ok();
    Some(if first.recording.runtime.api.is_main() { first } else { main().unwrap_or(first) })
}

/// Installs the fork handlers, unless that is done. Capture's constructor does this, but another
/// library's constructor may make GPU calls before it.
pub fn follow_forks() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| fork_gate::install(in_forked_child));
}

extern "C" fn in_forked_child() {
    preserving_errno(|| {
        let (parent, is_consistent) = (PROCESS.get(), fork_gate::reset_in_child());
        let fork_snapshot = match parent.session.get() {
            _ if !is_consistent => Err(NotRecorded::ForkedInCall),
            _ if status::is_stopped() => Err(NotRecorded::ParentStopped),
            Some(Ok(session)) => (session.recording.trace.writer.fork_snapshot().map(Some))
                .map_err(|error| NotRecorded::ParentUnreadable(error.into())),
            Some(Err(why)) => Err(why.clone()),
            None => Ok(parent.take_fork_snapshot()),
        };
        let ancestor = parent.session().or(parent.parent);
        PROCESS.replace_in_child(match fork_snapshot {
            Ok(fork_snapshot) => Process::new(ancestor, fork_snapshot),
            Err(why) => Process { session: Err(why).into(), ..Process::new(ancestor, None) },
        });
        status::reset_in_child();
    })
}

/// `hrr capture` ends each trace, but a process that outlives it must end its own.
extern "C" fn end_unsupervised_trace() {
    let process = PROCESS.get();
    if let Some(session) = process.session().filter(|_| !settings().is_supervised()) {
        let writer = &session.recording.trace.writer;
        let _ = match process.has_used_gpu.load(Relaxed) {
            true => writer.end_unobserved(),
            false => writer.remove(),
        };
    }
}
