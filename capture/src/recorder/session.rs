//! One process's recording, with the features that it owns.

use std::io;
use std::sync::Arc;

use hrr_api::{Api, HostRecord, is_registration};
use hrr_format::{ForkSnapshot, Value};
use parking_lot::RwLockReadGuard;

use super::EntryPoint;
use crate::features::backtraces::Backtraces;
use crate::features::blocks::BlockRecorder;
use crate::features::checkpoints::Checkpoints;
use crate::features::communicators::Communicators;
use crate::features::deferred_readback::DeferredReadback;
use crate::features::exchanges::Exchanges;
use crate::features::graph_edits::GraphEdits;
use crate::features::hidden_collectives::HiddenCollectives;
use crate::features::host_memory::HostMemory;
use crate::features::markers;
use crate::features::window::Window;
use crate::output::fork_gate::without_fork;
use crate::output::{ProcessTrace, settings, status};
use crate::state::{Recording, Runtime};
use crate::sys::python::Python;

/// A process has one for each API that it calls. They differ only in the runtime, and in the features
/// that need streams.
#[derive(Clone, Copy)]
pub struct Session {
    pub recording: Recording,
    pub inherited: &'static InheritedFeatures,
    pub backtraces: &'static Backtraces,
    /// Set with `--checkpoints`.
    pub checkpoints: Option<&'static Checkpoints>,
    pub blocks: &'static BlockRecorder,
    pub ranges: &'static markers::Ranges,
    pub window: Option<&'static Window>,
}

/// The features whose state describes the runtime's, and so passes to a forked child as that does.
#[derive(Default)]
pub struct InheritedFeatures {
    pub host_memory: HostMemory,
    pub deferred_readback: DeferredReadback,
    pub graph_edits: GraphEdits,
    pub communicators: Communicators,
    pub exchanges: Exchanges,
    pub hidden_collectives: HiddenCollectives,
}

/// Why a process's calls are in no trace.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NotRecorded {
    #[error("the trace's name was not passed on")]
    NoOutput,
    #[error("its runtime library has an unknown name")]
    UnknownRuntime,
    #[error("the trace could not be started: {0}")]
    CannotBegin(Arc<io::Error>),
    #[error("its parent's calls could not be copied: {0}")]
    CannotInherit(Arc<io::Error>),
    #[error("its parent's trace could not be read: {0}")]
    ParentUnreadable(Arc<io::Error>),
    #[error("its parent's recording had stopped")]
    ParentStopped,
    #[error("it was forked in the middle of another call")]
    ForkedInCall,
    #[error("a trace holds only the first platform that a process uses")]
    SecondPlatform,
}

impl Session {
    /// Begins this process's trace. A forked child passes the session of its nearest ancestor that
    /// had one, and that session's trace as it was at the fork.
    pub fn begin(
        api: &'static Api,
        parent: Option<&'static Self>,
        fork_snapshot: Option<ForkSnapshot>,
    ) -> Result<&'static Self, NotRecorded> {
        let cannot_begin = |error: io::Error| NotRecorded::CannotBegin(error.into());
        let settings = settings();
        let output = settings.output.as_ref().ok_or(NotRecorded::NoOutput)?;
        let runtime = match parent {
            Some(parent) => parent.recording.runtime,
            None => Runtime::loaded(api).ok_or(NotRecorded::UnknownRuntime)?,
        };
        let trace = ProcessTrace::create(output, runtime.api.platform, runtime.path);
        let trace = leak(trace.map_err(cannot_begin)?);
        // A child keeps its parent's state. If the runtime had started before the fork, the child
        // then does not ask it to describe the device, which is as well: it may hold locks.
        let (state, inherited) = match parent {
            Some(parent) => (parent.recording.state, parent.inherited),
            None => (leak(Default::default()), leak(Default::default())),
        };
        if let Some(snapshot) = fork_snapshot
            && let Err(error) = inherit(trace, parent.map(|it| it.recording.trace), snapshot)
        {
            let _ = trace.writer.remove();
            return Err(NotRecorded::CannotInherit(error.into()));
        }
        let window = settings.window.clone().map(|it| Window::new(it, settings.signals_file()));
        if let Some(kept) = window.as_ref().map(Window::kept) {
            trace.add_host_record(HostRecord::AwaitsWindow { kept }).map_err(cannot_begin)?;
        }
        if settings.keeps_only_collectives {
            trace.add_host_record(HostRecord::KeepsOnlyCollectives).map_err(cannot_begin)?;
        }
        let is_cut_later = !settings.is_preloaded_by_hand && !settings.keeps_only_collectives;
        // A forked child must not ask the loader, whose lock another thread may have held at the fork.
        let has_python = || parent.map_or_else(Python::is_loaded, |it| it.window.is_some());
        let optional = || (is_cut_later && has_python()).then(Window::optional);
        status::start(trace);
        Ok(leak(Self {
            recording: Recording { trace, runtime, state },
            inherited,
            backtraces: leak(Backtraces::new(settings.backtraces)),
            checkpoints: checkpoints_for(runtime),
            blocks: leak(BlockRecorder::new(settings.checkpoints || window.is_some())),
            ranges: leak(markers::Ranges::default()),
            window: window.or_else(optional).map(leak),
        }))
    }

    /// The session for another API, which writes to the same trace.
    pub fn with_api(&self, api: &'static Api) -> Result<&'static Self, NotRecorded> {
        if api.platform != self.recording.runtime.api.platform {
            return Err(NotRecorded::SecondPlatform);
        }
        let runtime = Runtime::loaded(api).ok_or(NotRecorded::UnknownRuntime)?;
        let recording = Recording { runtime, ..self.recording };
        Ok(leak(Self { recording, checkpoints: checkpoints_for(runtime), ..*self }))
    }

    /// Before a call: opens or closes the window if that is due. The caller must keep the result until
    /// the call has been recorded.
    pub fn admit(&'static self, entry: &EntryPoint) -> Option<RwLockReadGuard<'static, ()>> {
        let window = self.window.filter(|it| !entry.is_query() && !it.is_closed())?;
        super::script_ranges::enter_waiting(self);
        let InheritedFeatures { host_memory, deferred_readback, communicators, .. } =
            self.inherited;
        Some(window.admit(
            &self.recording,
            (host_memory, deferred_readback),
            communicators.any(),
            entry.function,
        ))
    }

    /// The number by which the trace names a function.
    pub fn id_of(&self, entry: &EntryPoint) -> io::Result<usize> {
        let writer = &self.recording.trace.writer;
        let first = || writer.function(&entry.name).map(|id| *entry.id.get_or_init(|| id));
        entry.id.get().map_or_else(|| without_fork(first), |id| Ok(*id))
    }
}

fn checkpoints_for(runtime: &Runtime) -> Option<&'static Checkpoints> {
    (settings().checkpoints && runtime.api.is_main()).then(|| leak(Checkpoints::default()))
}

/// Callbacks and forked children refer to a session for as long as the process lives.
fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Copies a parent's registration calls into its child's trace. Of a runtime's state, only the
/// registered kernels and variables survive a fork.
fn inherit(
    trace: &'static ProcessTrace,
    parent: Option<&ProcessTrace>,
    snapshot: ForkSnapshot,
) -> io::Result<()> {
    let module_of = |outputs: &[Value]| Value::nth(outputs, 0).number();
    let unstored = parent.and_then(|parent| parent.promised_code.try_lock());
    let was_promised = |outputs: &[Value]| {
        unstored.as_ref().is_some_and(|it| it.contains_key(&module_of(outputs)))
    };
    let promised = trace
        .with_log(|log| snapshot.copy_into(&trace.writer, log, is_registration, was_promised))?;
    let by_module = promised.into_iter().map(|(outputs, promise)| (module_of(&outputs), promise));
    trace.promised_code.lock().extend(by_module);
    Ok(())
}
