//! Finds the work that made the first NaN or infinity which the program read back.
//!
//! Correct programs are full of infinities, so the search starts from the results. It takes the
//! first readback that holds one, and replays with a look at every buffer of floats before and
//! after each piece of work. That is slow, so it looks only at a window of calls before the
//! readback, and widens the window if the trail leads out of it.

mod found;
mod peers;
mod trail;
mod window;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hrr_analysis::{CallRef, Readback, TypeSource, Typed};
use hrr_format::Trace;
use hrr_playback::{Census, Pass, Settings};

pub use found::{Contents, FirstNan, Harmless, NanSearch, Origin, OriginKind, PassedOver, Peer};
pub use peers::follow_to_peers;
use trail::{Label, is_only_minus};
use window::Window;

use super::findings::gaps;
use super::report::{Finding, Report};
use crate::error::{Error, Result};
use crate::process::{Runner, Started};

/// The first window reaches back over two readbacks, and between so many calls.
const FIRST_WINDOW: (u64, u64) = (64, 1 << 15);
/// How many times as long each further window is.
const GROWTH: u64 = 4;

/// A readback that holds a NaN or an infinity, in the recording or in a replay.
#[derive(Clone, Copy)]
struct Candidate {
    call: u64,
    typed: Typed,
    size: u64,
    recorded: Census,
}

/// Runs passes of a group, in which one member is searched.
struct Play<'a> {
    runner: &'a Runner<'a>,
    settings: &'a [Settings],
    member: usize,
    is_on_software_gpu: bool,
}

impl Play<'_> {
    fn pass(&self, change: &dyn Fn(Settings) -> Settings) -> Result<Pass> {
        let plain = |own: &Settings| Settings { guard: None, timing: false, ..own.clone() };
        let mut all: Vec<_> = self.settings.iter().map(plain).collect();
        all[self.member] = change(all[self.member].clone());
        // Peers may need a member's later calls.
        if all.len() > 1 {
            all.iter_mut().for_each(|own| own.stop_after = Some(u64::MAX));
        }
        let pass = self.runner.run(&all)?.swap_remove(self.member);
        Started::of(&pass)?;
        Ok(pass)
    }
}

/// The search in one trace.
struct Search<'a> {
    trace: &'a Trace,
    play: Play<'a>,
    readbacks: BTreeMap<u64, Readback>,
    result: NanSearch,
    /// The recorded NaNs that the replay did not give.
    lost: Vec<Candidate>,
    /// How many readbacks that may be of floats have only a hash.
    hashed: u64,
    /// What the pass that found the NaN says of the replay as a whole.
    report: Option<Report>,
}

impl Search<'_> {
    /// Reads each readback, and gives those that are not all finite.
    fn recorded_candidates(&mut self) -> Result<Vec<Candidate>> {
        let mut all = Vec::new();
        for (&call, Readback { payload, typed, .. }) in &self.readbacks {
            if typed.is_some_and(|it| !it.element.is_float()) {
                continue;
            } else if !self.trace.has_bytes(payload) {
                self.hashed += 1;
                continue;
            }
            let bytes = self.trace.read(payload).map_err(Error::UnreadableReadback)?;
            let Some(typed) = typed.or_else(|| Typed::guesses(&bytes).next()) else { continue };
            self.result.readbacks_searched += 1;
            self.result.readbacks_guessed += u64::from(typed.source == TypeSource::Guess);
            let recorded = Census::of(typed.element, &bytes);
            if recorded.non_finite() > 0 {
                all.push(Candidate { call, typed, size: payload.size(), recorded });
            }
        }
        Ok(all)
    }

    /// Follows each candidate back, until one is a fault.
    fn follow(&mut self, mut candidates: &[Candidate]) -> Result<()> {
        // How far the window reaches past its first candidate. It grows while all are harmless.
        let mut ahead = 0;
        let mut back = None;
        while let Some(first) = candidates.first().map(|it| it.call) {
            let before = self.readbacks.range(..first).nth_back(1).map_or(0, |(call, _)| *call);
            let len = back.unwrap_or((first - before).clamp(FIRST_WINDOW.0, FIRST_WINDOW.1));
            let within = &candidates[..candidates.partition_point(|it| it.call <= first + ahead)];
            let calls = first.saturating_sub(len).max(1)..=within[within.len() - 1].call;
            let window = Window::inspect(self.trace, calls.clone(), within, &self.play)?;
            back = None;
            for candidate in within {
                let result = window.results.get(&candidate.call).copied();
                let is_masked = |it: &Census| is_only_minus(it) && it.finite.is_some();
                let reason = match result {
                    None => {
                        self.lost.push(*candidate);
                        None
                    }
                    Some((_, Label::Constant(_))) => Some(Harmless::Mask),
                    Some((census, Label::Minus(_))) if is_masked(&census) => Some(Harmless::Mask),
                    Some((_, Label::Caught(_))) => Some(Harmless::LossScaler),
                    Some((_, Label::Earlier | Label::Minus(None))) => {
                        back = Some((candidate.call - calls.start()).max(1) * GROWTH);
                        break;
                    }
                    Some((census, Label::Made(Reverse(source)) | Label::Minus(Some(source)))) => {
                        let origin = window.origin(self.trace, source, census, &self.play)?;
                        self.report = Some(partial_report(self.trace, &window.pass)?);
                        return self.settle_on(candidate, Some(census), origin);
                    }
                    Some(_) => Some(Harmless::Stale),
                };
                self.result
                    .passed_over
                    .extend(reason.map(|reason| PassedOver { call: candidate.call, reason }));
                candidates = &candidates[1..];
            }
            if back.is_none() {
                ahead = len.max(ahead * 2);
            }
        }
        Ok(())
    }

    fn settle_on(
        &mut self,
        candidate: &Candidate,
        replayed: Option<Census>,
        origin: Option<Origin>,
    ) -> Result<()> {
        let mut readback = CallRef::call(candidate.call);
        CallRef::fill_in(self.trace, [&mut readback])?;
        self.result.found = Some(FirstNan {
            readback,
            result: Contents::new(
                candidate.typed,
                candidate.size,
                replayed.unwrap_or(candidate.recorded),
            ),
            is_recorded: candidate.recorded.non_finite() > 0,
            is_reproduced: replayed.is_some(),
            origin,
        });
        Ok(())
    }

    /// With the report of an ordinary replay: follows the NaNs that only the replay has, and decides
    /// on those that only the recording has.
    fn go_on(&mut self, report: &Report) -> Result<()> {
        let new = report.differences.iter().filter_map(|it| match &it.finding {
            Finding::Bytes { size, numbers: Some(numbers), .. }
                if numbers.became_non_finite > 0 =>
            {
                Some(Candidate {
                    call: it.call,
                    typed: numbers.typed,
                    size: *size,
                    recorded: Census::default(),
                })
            }
            _ => None,
        });
        let lost = std::mem::take(&mut self.lost);
        self.follow(&new.collect::<Vec<_>>())?;
        for candidate in lost {
            let differs = report.differences.iter().any(|it| it.call == candidate.call);
            if report.counts.is_some() && !differs {
                // The replay has excused those bytes, as nothing wrote them.
                self.result
                    .passed_over
                    .push(PassedOver { call: candidate.call, reason: Harmless::Stale });
            } else if self.result.found.is_none() {
                self.settle_on(&candidate, None, None)?;
            }
        }
        self.result.passed_over.sort_by_key(|it| it.call);
        Ok(())
    }
}

/// The report on a pass that stopped at a NaN, and whose readbacks were not judged.
fn partial_report(trace: &Trace, pass: &Pass) -> Result<Report> {
    let Started { runtime_version, device, notes } = Started::of(pass)?;
    Ok(Report {
        runtime_version: runtime_version.into(),
        device: device.into(),
        replays: 1,
        left_out: gaps(trace, pass),
        missing: trace.missing(),
        notes: notes.into(),
        ..Report::default()
    })
}

/// Searches each member of a group. `judge` gives the reports of an ordinary replay, which is left
/// out if each member has a recorded NaN that could be followed back.
pub fn search(
    runner: &Runner,
    settings: &[Settings],
    judge: impl FnOnce() -> Result<Vec<Report>>,
) -> Result<Vec<Report>> {
    let mut searches = Vec::new();
    for (member, trace) in runner.members.iter().map(|it| &it.trace).enumerate() {
        let is_on_software_gpu = settings[member].software_gpu.is_some();
        let play = Play { runner, settings, member, is_on_software_gpu };
        let (result, lost, hashed, report) = Default::default();
        let readbacks = hrr_analysis::readbacks(trace, u64::MAX)?;
        let mut search = Search { trace, play, readbacks, result, lost, hashed, report };
        let candidates = search.recorded_candidates()?;
        search.follow(&candidates)?;
        searches.push(search);
    }
    let mut reports = match searches.iter().map(|it| it.report.clone()).collect() {
        Some(reports) => reports,
        None => judge()?,
    };
    for (mut search, report) in searches.into_iter().zip(&mut reports) {
        if search.result.found.is_none() {
            search.go_on(report)?;
        }
        if search.hashed > 0 {
            report.missing.push(format!(
                "the bytes of {} of its readbacks, which were not searched for a NaN; capture without --digests-only",
                search.hashed
            ));
        }
        report.first_nan = Some(search.result);
    }
    Ok(reports)
}
