//! Decides what to make of each readback that was not as recorded, by comparing it with two probes.

use std::collections::{BTreeMap, HashMap};

use hrr_analysis::Readback;
use hrr_api::Function;
use hrr_format::{CHUNK, Error, Flow, Payload, Trace};
use hrr_playback::{Event, Pass, ReadbackContext, returned_at};

use super::causes::Races;
use super::noise::Noise;
use super::numbers::{Numbers, type_of};
use super::options::Fill;
use super::report::{Cause, Difference, Excerpt, Finding, Gap, Tolerated};
use super::tolerance::{Limit, Tolerance};

const SHOWN_BYTES: usize = 16;
const EXCERPT: usize = 128;

// The reasons why a readback that differs proves nothing.
const RACED: &str =
    "its hash differs, but another stream may have been writing to the same allocation";
const EXPOSED: &str = "its bytes differ, but they may depend on a peer outside the set, with \
    which memory was shared; replay all of the run's traces together";
const SENT: &str =
    "the hash of what it sent differs, and a hash cannot tell whether that is within the tolerance";
const SENT_UNWRITTEN: &str =
    "the hash of what it sent differs, but that holds bytes which nothing wrote";
const HASH_OF_UNWRITTEN: &str = "its hash differs, but it holds bytes that nothing wrote, and a hash cannot \
    tell whether the rest are equal; capture without --digests-only";

#[derive(Clone, Copy)]
pub struct CompareOptions {
    /// How many replays there are: at least one.
    pub replays: usize,
    pub tolerance: Option<Tolerance>,
    /// See [`crate::process::Group::exposed_at`].
    pub exposed_at: Option<u64>,
    /// Whether a failure after a readback that differed is put down to that readback.
    pub may_diverge: bool,
}

/// A repeatable pass that was run to explain another.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    pass: &'a Pass,
    /// The pass finished with every status as recorded, so a readback that it does not list is
    /// equal.
    is_complete: bool,
}

impl<'a> Probe<'a> {
    pub fn new(pass: &'a Pass) -> Self {
        let failed = pass.events.iter().any(|event| matches!(event, Event::Status { .. }));
        Self { pass, is_complete: pass.finished().is_some() && !failed }
    }

    /// What the pass read back, if it got that far.
    fn bytes(self, call: u64, recorded: &'a [u8]) -> Option<&'a [u8]> {
        self.pass.bytes(call).or(self.is_complete.then_some(recorded))
    }
}

/// The pass that is judged, and two probes that differ only in their fill.
pub struct Evidence<'a> {
    pub trace: &'a Trace,
    pub pass: &'a Pass,
    pub probes: [Probe<'a>; 2],
    pub fills: [u8; 2],
    pub options: CompareOptions,
    pub races: &'a Races,
    pub readbacks: &'a BTreeMap<u64, Readback>,
    pub noise: &'a Noise,
    pub is_stressed: bool,
}

/// Equal for two replays of a readback that are wrong in the same way.
pub type Fingerprint = blake3::Hash;

/// The readbacks of one pass that were not as recorded, sorted by what they amount to.
#[derive(Default)]
pub struct Readbacks {
    pub differences: Vec<Difference>,
    /// By call.
    pub fingerprints: HashMap<u64, Fingerprint>,
    pub tolerated: Vec<Tolerated>,
    /// How many bytes differ only because nothing wrote them.
    pub never_written: u64,
    /// The readbacks that prove nothing, and count as not compared, by function and reason.
    pub undecided: HashMap<(usize, &'static str), Gap>,
    pub undecided_bytes: u64,
}

enum Outcome {
    Equal,
    Tolerated(Tolerated),
    Differs(Finding, Fingerprint),
    Undecided(&'static str),
}

/// What the probes show of the bytes that differ.
#[derive(Default)]
struct ProbeResults {
    /// A byte is each probe's fill, so nothing wrote it.
    unwritten: bool,
    /// A byte differs between the probes.
    follows_fill: bool,
    wrong_in_probes: bool,
}

impl Evidence<'_> {
    /// `first_left_out` is the first call that the pass could not replay whole.
    pub fn compare(&self, first_left_out: Option<u64>) -> Result<Readbacks, Error> {
        let (mut readbacks, functions) = (Readbacks::default(), Function::all_of(self.trace));
        let start_ns = self.trace.header.process.origin.as_ref().map_or(0, |it| it.start_ns);
        for call in self.trace.calls() {
            let call = call?;
            let Some(&(_, context)) = self.pass.readbacks.get(&call.number) else { continue };
            let readback = call.data().iter().find(|data| data.flow == Flow::Readback);
            let Some(payload) = readback.and_then(|data| data.payload.as_ref()) else { continue };
            let (mut outcome, excused) = match self.trace.has_bytes(payload) {
                true => self.examine(call.number, &self.trace.read(payload)?, context),
                false => self.examine_hashes(call.number, payload, context)?,
            };
            let is_exposed =
                self.options.exposed_at.is_some_and(|at| at <= returned_at(start_ns, &call));
            if is_exposed && matches!(outcome, Outcome::Differs(..)) {
                outcome = Outcome::Undecided(EXPOSED);
            }
            if self.races.checkpoints.contains(&call.number)
                && matches!(outcome, Outcome::Differs(..))
            {
                outcome = Outcome::Undecided(RACED);
            }
            if functions[call.function].is_some_and(|it| it.is_exchange()) {
                outcome = match outcome {
                    Outcome::Differs(..) if self.options.tolerance.is_some() => {
                        Outcome::Undecided(SENT)
                    }
                    Outcome::Undecided(HASH_OF_UNWRITTEN) => Outcome::Undecided(SENT_UNWRITTEN),
                    other => other,
                };
            }
            match outcome {
                Outcome::Equal => {}
                Outcome::Tolerated(tolerated) => readbacks.tolerated.push(tolerated),
                Outcome::Differs(mut finding, fingerprint) => {
                    if let Some(left_out_call) = first_left_out.filter(|first| *first < call.number)
                        && let Some(cause) = finding.cause_mut()
                    {
                        *cause = Cause::AfterLeftOut { left_out_call };
                    }
                    readbacks.differences.push(Difference::new(call.number, finding));
                    readbacks.fingerprints.insert(call.number, fingerprint);
                }
                Outcome::Undecided(reason) => {
                    let gap =
                        readbacks.undecided.entry((call.function, reason)).or_insert_with(|| Gap {
                            function: self.trace.functions()[call.function].clone(),
                            reason: reason.into(),
                            count: 0,
                            first_call: call.number,
                        });
                    gap.count += 1;
                    readbacks.undecided_bytes += payload.size();
                    continue;
                }
            }
            readbacks.never_written += excused;
        }
        Ok(readbacks)
    }

    /// Fresh memory holds zeros or the software GPU's pattern. Anything else in the recording is
    /// either stale, or was written there, and then it is the replay that lacks a write.
    fn fresh(&self) -> [u8; 2] {
        let pattern = self.trace.header.process.settings.get("HRR_SOFTGPU_FILL");
        [0, pattern.and_then(|text| Fill::parse(text)?.0).unwrap_or(0)]
    }

    /// Compares a readback with its recorded bytes. Also counts the bytes that differ only because
    /// nothing wrote them.
    fn examine(&self, call: u64, recorded: &[u8], context: ReadbackContext) -> (Outcome, u64) {
        let replayed = self.pass.bytes(call).unwrap_or(recorded);
        let [first, second] = self.probes.map(|probe| probe.bytes(call, recorded));
        let probed = |at: usize| Some([first?[at], second?[at]]);
        let fresh = self.fresh();
        let (given, bounds) = match self.options.tolerance {
            Some(Tolerance::Given { element, bounds }) => (element, Some(bounds)),
            _ => (None, None),
        };
        let (measured, spread) = self.noise.0.get(&call).copied().unzip();
        let known = self.readbacks.get(&call).and_then(|it| it.typed);
        let typed =
            measured.map(|it| it.typed).or_else(|| type_of(known, given, [recorded, replayed]));
        let floats = typed.filter(|it| it.element.is_float());
        let limit = measured.or(floats.zip(bounds).map(|(typed, bounds)| Limit { typed, bounds }));
        let width = typed.map_or(1, |it| it.element.width());

        // A float is written whole, and a part of one that was computed from the fill may look like it.
        let unit = known.filter(|it| it.element.is_float()).map_or(1, |it| it.element.width());
        let is_unwritten =
            |at: usize| (at / unit * unit..).take(unit).all(|at| probed(at) == Some(self.fills));
        let is_excused = |at: usize| {
            is_unwritten(at) && (context.memory_reused || fresh.contains(&recorded[at]))
        };

        let (mut excused, mut differing, mut first_offset) = (0, 0, None);
        let (mut elements, mut largest_error, mut is_wrong) = (0, 0f64, Vec::new());
        let (mut seen, mut fingerprint) = (ProbeResults::default(), blake3::Hasher::new());
        for element in (0..recorded.len()).step_by(width).map(|start| start..start + width) {
            let unequal = element.clone().filter(|at| replayed[*at] != recorded[*at]);
            excused += unequal.clone().filter(|at| is_excused(*at)).count() as u64;
            let wrong = unequal.filter(|at| !is_excused(*at));
            let error = |limit: Limit, a: &[u8], b: &[u8]| {
                limit.error(&a[element.clone()], &b[element.clone()])
            };
            let differs = wrong.clone().next().is_some();
            let tolerated = limit.filter(|_| differs).and_then(|it| error(it, recorded, replayed));
            is_wrong.push(differs && tolerated.is_none());
            if let Some(error) = tolerated {
                (elements, largest_error) = (elements + 1, largest_error.max(error));
                continue;
            }
            // Noise alone makes replays differ from each other.
            let is_noise = |(it, (a, b))| error(it, a, b).is_some();
            let probes_agree = differs && measured.zip(first.zip(second)).is_some_and(is_noise);
            for at in wrong {
                differing += 1;
                first_offset.get_or_insert(at);
                if measured.is_none() {
                    fingerprint.update(&(at << 8 | usize::from(replayed[at])).to_le_bytes());
                }
                seen.unwritten |= is_unwritten(at);
                seen.follows_fill |= !probes_agree && probed(at).is_some_and(|[a, b]| a != b);
                seen.wrong_in_probes |= probed(at) != Some([recorded[at]; 2]);
            }
        }
        let size = recorded.len() as u64;
        let outcome = match first_offset {
            None => {
                limit.filter(|_| elements > 0).map_or(Outcome::Equal, |Limit { typed, .. }| {
                    let size = size - excused;
                    Outcome::Tolerated(Tolerated {
                        call,
                        size,
                        elements,
                        largest_error,
                        typed,
                        spread,
                    })
                })
            }
            Some(at) => {
                let shown = at / SHOWN_BYTES * SHOWN_BYTES
                    ..(at / SHOWN_BYTES * SHOWN_BYTES + EXCERPT).min(recorded.len());
                let wrong = (0..is_wrong.len()).filter(|at| is_wrong[*at]);
                let finding = Finding::Bytes {
                    numbers: typed
                        .and_then(|it| Numbers::of(it, [recorded, replayed], wrong))
                        .map(Box::new),
                    spread,
                    excerpt: Excerpt {
                        offset: shown.start as u64,
                        recorded: recorded[shown.clone()].into(),
                        replayed: replayed[shown].into(),
                    },
                    size,
                    differing,
                    first_offset: at as u64,
                    recorded: hexadecimal(&recorded[at..]),
                    replayed: hexadecimal(&replayed[at..]),
                    cause: self.cause(call, seen, context),
                };
                Outcome::Differs(finding, fingerprint.finalize())
            }
        };
        (outcome, excused)
    }

    /// [`Self::examine`] for a trace that has only a hash of each chunk. Bytes that nothing wrote
    /// can only be guessed to have held what fresh memory does.
    fn examine_hashes(
        &self,
        call: u64,
        payload: &Payload,
        context: ReadbackContext,
    ) -> Result<(Outcome, u64), Error> {
        let replayed = self.pass.bytes(call).unwrap_or_default();
        let (mut excused, mut first_offset, mut is_undecided) = (0, None, false);
        let (mut seen, mut fingerprint) = (ProbeResults::default(), blake3::Hasher::new());
        'chunks: for (chunk, start) in replayed.chunks(CHUNK).zip((0..).step_by(CHUNK)) {
            let matches = |bytes: &[u8]| self.trace.matches(payload, start as u64, bytes);
            if matches(chunk)? {
                continue;
            }
            // A probe that was right has left no bytes.
            let probed =
                self.probes.map(|it| it.pass.bytes(call).map(|all| &all[start..][..chunk.len()]));
            let is_unwritten = |at: usize| match probed {
                [Some(a), Some(b)] => [a[at], b[at]] == self.fills,
                [None, Some(b)] => {
                    self.probes[0].is_complete && b[at] == self.fills[1] && b[at] != chunk[at]
                }
                _ => false,
            };
            let with = |fresh: u8| -> Vec<u8> {
                (0..chunk.len())
                    .map(|at| if is_unwritten(at) { fresh } else { chunk[at] })
                    .collect()
            };
            for guess in self.fresh().map(with) {
                if matches(&guess)? {
                    excused += guess.iter().zip(chunk).filter(|(a, b)| a != b).count() as u64;
                    continue 'chunks;
                }
            }
            let follows_fill = match probed {
                [Some(a), Some(b)] => {
                    (0..chunk.len()).any(|at| a[at] != b[at] && !is_unwritten(at))
                }
                [None, None] => false,
                [Some(only), None] | [None, Some(only)] => !matches(only)?,
            };
            if !follows_fill && (0..chunk.len()).any(is_unwritten) {
                is_undecided = true;
                continue;
            }
            first_offset.get_or_insert(start as u64);
            fingerprint.update(&start.to_le_bytes()).update(&with(0));
            seen.follows_fill |= follows_fill;
            for bytes in probed.into_iter().flatten() {
                seen.wrong_in_probes |= !matches(bytes)?;
            }
        }
        let outcome = match first_offset {
            None if is_undecided => Outcome::Undecided(HASH_OF_UNWRITTEN),
            None => Outcome::Equal,
            Some(first_offset) => {
                let cause = self.cause(call, seen, context);
                Outcome::Differs(
                    Finding::Digest { size: payload.size(), first_offset, cause },
                    fingerprint.finalize(),
                )
            }
        };
        Ok((outcome, excused))
    }

    fn cause(&self, call: u64, seen: ProbeResults, context: ReadbackContext) -> Cause {
        match context.undrained {
            _ if self.probes.iter().any(|probe| probe.bytes(call, &[]).is_none()) => Cause::Unknown,
            _ if self.is_stressed && !seen.wrong_in_probes => Cause::Unstable,
            _ if seen.unwritten => Cause::NotWritten,
            _ if seen.follows_fill => Cause::ComputedFromUnwritten,
            _ if seen.wrong_in_probes => Cause::Repeatable,
            Some((null_stream_call, unordered_call)) => {
                Cause::Race { null_stream_call, unordered_call }
            }
            None => Cause::Unstable,
        }
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    let shown: Vec<_> = bytes.iter().take(SHOWN_BYTES).map(|byte| format!("{byte:02x}")).collect();
    shown.join(" ")
}
