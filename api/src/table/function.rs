//! An entry of the table, and what can be said of its calls without their values.

use std::collections::HashMap;
use std::sync::LazyLock;

use hrr_format::Trace;

use crate::spec::{
    ContextSwitch, Direction, Effect, GraphEdit, HostRecordKind, Kind, Object, Shape, Signature,
    Step,
};
use crate::table::{Api, OwnCall, Spec, host};

/// The three ways to load a code object. Each has its own calls for finding a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ModuleKind {
    /// A fat binary that the compiler's start-up code registers.
    Registered,
    Module,
    Library,
}

impl ModuleKind {
    pub fn load(self) -> OwnCall {
        match self {
            Self::Registered => OwnCall::RegisterFatBinary,
            Self::Module => OwnCall::LoadModule,
            Self::Library => OwnCall::LoadLibrary,
        }
    }

    /// The call that finds a kernel by its name. A registered fat binary has none.
    pub fn find_kernel(self) -> Option<OwnCall> {
        match self {
            Self::Registered => None,
            Self::Module => Some(OwnCall::ModuleKernel),
            Self::Library => Some(OwnCall::LibraryKernel),
        }
    }
}

/// An entry point with one of these suffixes takes the null stream to mean the thread's own stream.
const PER_THREAD: [&str; 3] = ["_spt", "_ptds", "_ptsz"];

/// An entry point that the table knows.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub spec: &'static Spec,
    /// The per-thread suffix of the exported name, or nothing.
    pub suffix: &'static str,
    /// `None` for a host record that any API may have.
    pub api: Option<&'static Api>,
}

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        static BY_NAME: LazyLock<HashMap<&str, Function>> = LazyLock::new(|| {
            let of_api =
                |api: &'static Api| api.specs().chain(api.records).map(move |it| (it, Some(api)));
            let all = Api::every().flat_map(of_api).chain(host::CALLS.iter().map(|it| (it, None)));
            all.map(|(spec, api)| (spec.name, Function { spec, suffix: "", api })).collect()
        });
        let suffix = PER_THREAD.into_iter().find(|suffix| name.ends_with(suffix)).unwrap_or("");
        Some(Self { suffix, ..*BY_NAME.get(name.strip_suffix(suffix)?)? })
    }

    /// See [`crate::Behaviour::orders_by_signals`].
    #[inline]
    pub fn orders_by_signals(&self) -> bool {
        self.api.is_some_and(|api| api.behaviour.orders_by_signals)
    }

    /// Whether capture leaves the function alone. Such a query may run callbacks, in which the program
    /// makes calls of its own.
    pub fn is_ignored(&self) -> bool {
        (self.orders_by_signals() || self.is_of_collectives())
            && matches!(self.spec.effects, [Effect::Query])
    }

    /// Whether the function is one of NCCL or RCCL.
    #[inline]
    pub fn is_of_collectives(&self) -> bool {
        self.api.is_some_and(Api::is_for_collectives)
    }

    /// What such a function does, unless a replay issues it or refuses it.
    pub fn step(&self) -> Option<Step> {
        let step = |it: &Effect| if let Effect::Communicates(it) = it { Some(*it) } else { None };
        self.spec.effects.iter().find_map(step)
    }

    /// Whether the entry records data that went between ranks. The program sees no such copy.
    pub fn is_exchange(&self) -> bool {
        matches!(self.spec.effects, [Effect::Host(_), Effect::Exchanges, ..])
    }

    /// The table's entry for each of a trace's functions, indexed by the trace's function numbers.
    pub fn all_of(trace: &Trace) -> Vec<Option<Self>> {
        trace.functions().iter().map(|name| Self::named(name)).collect()
    }

    pub fn is_per_thread(&self) -> bool {
        !self.suffix.is_empty()
    }

    /// The kind of host record, if this entry is one.
    pub fn host_record_kind(&self) -> Option<HostRecordKind> {
        if let [Effect::Host(act), ..] = self.spec.effects { Some(*act) } else { None }
    }

    pub fn is_checkpoint(&self) -> bool {
        matches!(self.spec.effects, [Effect::Host(_), Effect::Checkpoint, ..])
    }

    /// Whether the entry only annotates the run: a block, a type, a marker, a checkpoint, a note on a
    /// window, or a call whose data is in other records. A replay is the same without these.
    pub fn is_annotation(&self) -> bool {
        self.is_checkpoint()
            || self.step().is_some()
            || matches!(
                self.host_record_kind(),
                Some(
                    HostRecordKind::AllocatesBlock
                        | HostRecordKind::FreesBlock
                        | HostRecordKind::DeclaresType
                        | HostRecordKind::EntersRange
                        | HostRecordKind::LeavesRange
                        | HostRecordKind::Marks
                        | HostRecordKind::Exits
                        | HostRecordKind::ChangedSource
                        | HostRecordKind::Window
                        | HostRecordKind::KnowsRank
                        | HostRecordKind::StopsCollectives
                )
            )
    }

    pub fn is_query(&self) -> bool {
        matches!(self.spec.effects, [Effect::Query, ..])
    }

    /// Whether this is a query that succeeds only once the GPU has reached its events.
    pub fn needs_events_reached(&self) -> bool {
        self.has(|effect| matches!(effect, Effect::NeedsEventsReached))
    }

    pub fn has(&self, test: impl Fn(Effect) -> bool) -> bool {
        self.spec.effects.iter().copied().any(test)
    }

    fn has_param(&self, test: impl Fn(Kind) -> bool) -> bool {
        self.spec.params.iter().any(|param| test(param.kind))
    }

    /// The name, less its suffix, of the function that a replay calls for this one. A poll that
    /// said "done" is replayed as a wait, and some host records are replayed as a call.
    pub fn replayed_as(&self, runtime: &Api) -> &'static str {
        let own = |call| runtime.own_name(call).unwrap_or(self.spec.name);
        match self.spec.effects {
            [_, Effect::Exchanges, Effect::Copies(Shape::Linear { direction, .. }), ..] => {
                let is_sent = matches!(direction, Direction::ToHost);
                own(if is_sent { OwnCall::DownloadAsync } else { OwnCall::UploadAsync })
            }
            [Effect::Allocates { .. }] if self.is_of_collectives() => own(OwnCall::Allocate),
            [Effect::Frees(_)] if self.is_of_collectives() => own(OwnCall::Free),
            [Effect::Polls(other), ..] | [Effect::Host(HostRecordKind::ReplayedAs(other)), ..] => {
                other
            }
            _ => self.spec.name,
        }
    }

    /// Whether the call launches a kernel, a graph or a host function.
    pub fn is_launch(&self) -> bool {
        use Effect::*;
        let runs_function = self.has(|it| matches!(it, RunsOn(_)))
            && self.has_param(|it| matches!(it, Kind::Callback(Signature::Plain)));
        runs_function
            || self.has(|it| matches!(it, Launches | LaunchesAsConfigured | LaunchesGraph))
                && !self.has(|it| matches!(it, Configures))
    }

    /// Whether a second call with the same arguments changes nothing that the first did not.
    pub fn is_setter(&self) -> bool {
        use Effect::*;
        self.has(|it| {
            matches!(
                it,
                Sets | Selects(_)
                    | SelectsContext(ContextSwitch::Set)
                    | EditsGraph(GraphEdit::SetNode)
                    | Permits { .. }
            )
        })
    }

    /// Whether the handles that the call returns may be ones that the program already has.
    pub fn finds_handles(&self) -> bool {
        use Effect::*;
        self.has(|it| {
            matches!(
                it,
                Finds
                    | Names { .. }
                    | SameKernel(..)
                    | HandsOutArguments(_)
                    | SelectsContext(ContextSwitch::Pop)
            )
        })
    }

    pub fn context_switch(&self) -> Option<ContextSwitch> {
        let switch =
            |it: &Effect| if let Effect::SelectsContext(how) = it { Some(*how) } else { None };
        self.spec.effects.iter().find_map(switch)
    }

    /// Whether all that a context or a device holds may go with the call.
    pub fn may_end_context(&self) -> bool {
        self.has(|it| matches!(it, Effect::Resets | Effect::EndsContext))
    }

    /// Whether the call may change the device or context that its thread's later calls go to.
    pub fn may_change_context(&self) -> bool {
        use Effect::*;
        self.may_end_context()
            || self.has(|it| {
                matches!(it, Selects(_) | SelectsContext(_) | CreatesContext | Retains { .. })
            })
    }

    pub fn graph_edit(&self) -> Option<GraphEdit> {
        let edit = |it: &Effect| if let Effect::EditsGraph(edit) = it { Some(*edit) } else { None };
        self.spec.effects.iter().find_map(edit)
    }

    /// Whether the call makes a graph, or is given a graph, a node or an instantiated graph.
    pub fn uses_graph(&self) -> bool {
        use Object::{Executable, Graph, Node};
        self.has_param(|it| matches!(it, Kind::Handle(Graph | Node | Executable)))
            || self.has(|it| matches!(it, Effect::EditsGraph(_) | Effect::EndsCapture(_)))
    }

    /// Whether the call has anything to do with graphs, or with capturing a stream into one.
    pub fn concerns_graphs(&self) -> bool {
        self.uses_graph()
            || self.has_param(|it| matches!(it, Kind::Out(Kind::Handle(Object::Graph))))
            || self.has(|it| matches!(it, Effect::BeginsCapture(_) | Effect::AffectsGraphs))
    }

    /// Whether the work that the call queues, or the node that it describes, waits for its event.
    pub fn awaits_event(&self) -> bool {
        self.has(|it| matches!(it, Effect::AwaitsEvent | Effect::DescribesWait))
    }

    pub fn loads_code(&self) -> bool {
        self.has_param(|it| matches!(it, Kind::Image | Kind::WrappedImage | Kind::ImageFile))
    }

    /// For a call that loads a code object, or that gets a kernel from one: how it was loaded.
    pub fn module_kind(&self) -> ModuleKind {
        if self.has_param(|it| matches!(it, Kind::WrappedImage | Kind::Token(_))) {
            ModuleKind::Registered
        } else if self.spec.params.iter().any(|param| param.name == "library") {
            ModuleKind::Library
        } else {
            ModuleKind::Module
        }
    }

    /// If the call loads a code object from a file, the call that loads one from memory instead.
    pub fn loading_from_memory(&self) -> Option<OwnCall> {
        self.has_param(|it| matches!(it, Kind::ImageFile)).then(|| self.module_kind().load())
    }

    /// Whether the call fills a list with all the kernels of a module or a library.
    pub fn lists_kernels(&self) -> bool {
        self.has_param(|it| matches!(it, Kind::Filled(Kind::Handle(Object::Kernel))))
    }

    /// How many pointers the C declaration has after the entry's parameters. Registering a kernel
    /// takes five that no runtime reads.
    pub fn unlisted_params(&self) -> usize {
        if self.has_param(|it| matches!(it, Kind::Token(Object::Kernel))) { 5 } else { 0 }
    }
}
