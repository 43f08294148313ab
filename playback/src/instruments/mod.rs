//! Optional work around calls, which the [`Settings`](crate::protocol::Settings) ask for.
//!
//! An instrument sees the calls and the [`State`], never the player, and writes what it finds to
//! the journal. To add one, implement [`Instrument`] in a file of this folder, list it in
//! [`Instruments::new`], and give it a setting and a journal event.

mod faults;
mod inspector;
mod launch_memory;
mod observer;
mod replacement;
mod snapshots;
mod timing;
mod trial;
mod waves;

use hrr_api::Allocation;

use crate::protocol::Event;
use crate::state::{State, Step};

/// For one call the hooks run in this order: `between_calls`, `before`, `just_before`, the runtime's
/// function, `just_after`, `new_memory`, `after`.
pub trait Instrument: Send {
    /// Whether the instrument must see every call. A call on the fast path runs no hook but
    /// `between_calls`. Only simple calls take that path, such as launches, event
    /// records and settings.
    fn needs_slow_path(&self) -> bool;

    /// The call with this number comes next. At the end of the trace the number is `u64::MAX`.
    fn between_calls(&mut self, _state: &mut State, _next: u64) {}

    /// The call will be replayed. Its payloads and arguments are not yet in place.
    fn before(&mut self, _state: &mut State, _step: &Step) {}

    /// The runtime's function is about to be called, so nothing comes between this hook's work and
    /// the call's on a stream. Replay does not call it where it places an allocation itself.
    fn just_before(&mut self, _state: &mut State, _step: &Step) {}

    /// The runtime's function has returned this status, and replay has queued nothing since.
    fn just_after(&mut self, _state: &mut State, _status: i32) {}

    /// One node of a graph that is taken apart is about to be issued. `step` launches the graph, and
    /// gets neither `just_before` nor `just_after`.
    fn before_node(&mut self, _state: &mut State, _step: &Step, _node: u64) {}

    /// That node has been issued, with this status.
    fn after_node(&mut self, _state: &mut State, _status: i32) {}

    /// The call has given the program an address. New memory is not filled yet.
    fn new_memory(&mut self, _state: &State, _memory: NewMemory) {}

    /// The program's own allocator has handed out a block, at this recorded address.
    fn new_block(&mut self, _state: &mut State, _at: u64, _size: u64) {}

    /// The player is done with the call. This follows every `before`, even if the call was left out.
    fn after(&mut self, _state: &mut State, _step: &Step) {}

    /// A recorded thread has no more calls, and its per-thread stream is about to go.
    fn thread_ends(&mut self, _state: &mut State) {}

    /// The pass is over, and every readback has been compared.
    fn finish(&mut self, _state: &mut State) {}
}

/// Where some recorded memory lies in the replay.
#[derive(Clone, Copy)]
pub struct NewMemory {
    /// The call that allocated it. `None` if the call only gave the address of memory that exists
    /// already, such as a variable.
    pub made_by: Option<u64>,
    pub recorded: Allocation,
    pub actual: u64,
}

impl NewMemory {
    fn event(self) -> Event {
        let Allocation { address: recorded, len, .. } = self.recorded;
        Event::Allocated { call: self.made_by.unwrap_or(0), start: self.actual, len, recorded }
    }
}

/// The instruments of one pass. An ordinary replay has none.
pub struct Instruments(Vec<Box<dyn Instrument>>);

impl Instruments {
    pub fn new(state: &State) -> Self {
        fn boxed(instrument: Option<impl Instrument + 'static>) -> Option<Box<dyn Instrument>> {
            Some(Box::new(instrument?))
        }
        waves::watch(state);
        let all = [
            boxed(trial::TrialRunner::new(state)),
            boxed(snapshots::Snapshotter::new(state)),
            boxed(faults::FaultIsolator::new(state)),
            boxed(inspector::Inspector::new(state)),
            boxed(launch_memory::LaunchSaver::new(state)),
            boxed(observer::Observer::new(state)),
            boxed(replacement::Replacer::new(state)),
            boxed(timing::Timer::new(state)),
        ];
        Self(all.into_iter().flatten().collect())
    }

    #[inline]
    pub fn need_slow_path(&self) -> bool {
        self.0.iter().any(|instrument| instrument.needs_slow_path())
    }

    /// In the order of [`Self::new`]. The hooks that follow a call go through them in reverse.
    #[inline]
    pub fn each(&mut self) -> impl DoubleEndedIterator<Item = &mut Box<dyn Instrument>> {
        self.0.iter_mut()
    }
}
