//! Looks for NaNs and infinities in the buffers of some work, before it runs and afterwards.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use super::Instrument;
use crate::protocol::{BeforeAndAfter, CensusTaker, Event, Floats, Journal, WorkId};
use crate::state::{State, Step};
use crate::sys::HostSlice;

/// How many bytes are copied at a time.
const PIECE: u64 = 4 << 20;

/// The software GPU's listener has no user data, so it finds the journal here.
static JOURNAL: OnceLock<&Journal> = OnceLock::new();

#[derive(Default)]
pub struct Inspector {
    /// The index of the first inspection whose work has not been passed.
    next: usize,
    /// While that work runs: what each of its buffers held before.
    before: Option<Vec<Option<CensusTaker>>>,
    is_watching: bool,
    piece: Vec<u8>,
}

/// # Safety
/// `text` must point to `len` readable bytes.
unsafe extern "C" fn listen(text: u64, len: u64) {
    // SAFETY: the caller vouches for the bytes.
    let text = unsafe { HostSlice::from_raw(text, len) }.to_text();
    JOURNAL.wait().write(&Event::Instruction(text));
}

impl Inspector {
    pub fn new(state: &State) -> Option<Self> {
        let settings = state.settings;
        if settings.watch_floats.is_some() {
            JOURNAL.get_or_init(|| state.journal);
            state.runtime.watch_floats(listen, false);
        }
        (settings.watch_floats.is_some() || !settings.inspections.is_empty()).then(Self::default)
    }

    fn count(
        &mut self,
        state: &State,
        &Floats { start, len, element, .. }: &Floats,
    ) -> Option<CensusTaker> {
        state.addresses.live(start).filter(|it| len <= it.end - start)?;
        let (actual, on_host) = (state.addresses.actual(start)?, state.addresses.host_slice(start));
        let (mut counter, len) = (CensusTaker::new(element), len - len % element.width() as u64);
        self.piece.resize(PIECE as usize, 0);
        for offset in (0..len).step_by(PIECE as usize) {
            let piece = &mut self.piece[..PIECE.min(len - offset) as usize];
            match on_host {
                Some((slice, _)) => slice.read(offset, piece),
                None => (state.runtime.download(actual + offset, piece) == 0).then_some(())?,
            }
            counter.add(piece);
        }
        Some(counter)
    }

    fn begin(&mut self, state: &mut State, work: WorkId) {
        let all = &state.settings.inspections;
        self.next += all[self.next..].iter().take_while(|it| it.work.call < work.call).count();
        let own = all.get(self.next).filter(|it| it.work == work);
        self.is_watching = state.settings.watch_floats == Some(work) && state.settle();
        if self.is_watching {
            state.runtime.watch_floats(listen, true);
        }
        if let Some(inspection) = own.filter(|_| state.settle()) {
            self.before = Some(inspection.buffers.iter().map(|it| self.count(state, it)).collect());
        }
        self.next += usize::from(own.is_some());
    }

    fn end(&mut self, state: &mut State) {
        if std::mem::take(&mut self.is_watching) {
            state.settle();
            state.runtime.watch_floats(listen, false);
        }
        let Some(before) = self.before.take().filter(|_| state.settle()) else { return };
        let index = self.next - 1;
        let outcomes =
            state.settings.inspections[index].buffers.iter().zip(before).map(|(buffer, before)| {
                let before = before?;
                let after = if buffer.may_write { Some(self.count(state, buffer)?) } else { None };
                let after = after.as_ref().unwrap_or(&before);
                Some(BeforeAndAfter {
                    before: before.census,
                    after: after.census,
                    kept: before.shared_with(after),
                })
            });
        state.journal.write(&Event::Inspected(index, outcomes.collect()));
    }
}

impl Instrument for Inspector {
    fn needs_slow_path(&self) -> bool {
        true
    }

    fn before(&mut self, state: &mut State, step: &Step) {
        self.begin(state, WorkId { call: step.call.number, node: None });
    }

    fn before_node(&mut self, state: &mut State, step: &Step, node: u64) {
        self.begin(state, WorkId { call: step.call.number, node: Some(node) });
    }

    fn after_node(&mut self, state: &mut State, _status: i32) {
        self.end(state);
    }

    fn after(&mut self, state: &mut State, _step: &Step) {
        self.end(state);
    }
}
