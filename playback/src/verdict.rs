//! From passes to a report. Where bytes differ, further passes with other fills find out why.

use std::collections::HashMap;

use hrr_format::{Error, Flow, Trace};

use crate::journal::{Circumstances, Event};
use crate::peers::returned_at;
use crate::{Cause, Difference, Finding, Gap, Pass, Report, Settings, Verdict};

/// Each new process lays out its address space anew, and may have the recorded addresses free.
const TRIES: u32 = 3;
const SHOWN_BYTES: usize = 16;

const EXPOSED: &str = "its bytes differ, but they may depend on a peer outside the set, with \
    which memory was shared; replay all of the run's traces together";

/// Judges the traces of one [`crate::Group`], each with its own settings. `run` plays one pass of
/// each at the same time, in processes of their own. An error means that the replay could not run.
pub fn judge(
    traces: &[&Trace],
    settings: &[Settings],
    exposed_at: Option<u64>,
    mut run: impl FnMut(&[Settings]) -> Result<Vec<Pass>, String>,
) -> Result<Vec<Report>, String> {
    let mut play = |settings: &[Settings]| play_with_retries(settings, &mut run);
    let passes = play(settings)?;
    passes.iter().try_for_each(|pass| started(pass).map(drop))?;

    let fill = settings[0].fill.unwrap_or(0);
    let fills = [fill, fill ^ 0x5A];
    let mut probes = [None, None];
    if let Some(&last) = passes.iter().filter_map(|pass| pass.readbacks.keys().last()).max() {
        // Peers may need a member's later calls.
        let stop_after = Some(if traces.len() == 1 { last } else { u64::MAX });
        let probe = |fill| {
            let own = |own: &Settings| Settings { fill, drain: true, stop_after, ..own.clone() };
            settings.iter().map(own).collect::<Vec<_>>()
        };
        let is_first_probe = settings[0].drain && settings[0].fill.is_some();
        probes[0] = (!is_first_probe).then(|| play(&probe(Some(fills[0])))).transpose()?;
        probes[1] = Some(play(&probe(Some(fills[1])))?);
    }
    let report = |(at, (trace, pass)): (usize, (&&Trace, &Pass))| {
        let probes = probes.each_ref().map(|all| all.as_ref().map_or(pass, |all| &all[at]));
        report(trace, pass, probes, fills, exposed_at)
    };
    traces.iter().zip(&passes).enumerate().map(report).collect()
}

/// The runtime's version and the device's name.
fn started(pass: &Pass) -> Result<(String, String), String> {
    match pass.events.first() {
        Some(Event::Started { runtime_version, device }) => {
            Ok((runtime_version.clone(), device.clone()))
        }
        _ => Err(format!(
            "the runtime did not start: its process {}; try another with --runtime",
            pass.ending
        )),
    }
}

fn report(
    trace: &Trace,
    pass: &Pass,
    probes: [&Pass; 2],
    fills: [u8; 2],
    exposed_at: Option<u64>,
) -> Result<Report, String> {
    let mut differences: Vec<_> = pass.events.iter().filter_map(status_difference).collect();
    let mut left_out = gaps(trace, pass);
    let mut weighed = Weighed::default();
    if !pass.readbacks.is_empty() {
        let (probes, first_left_out) =
            (probes.map(Probe::new), left_out.first().map(|gap| gap.first_call));
        let evidence = Evidence { trace, pass, probes, fills, first_left_out, exposed_at };
        weighed = evidence.weigh().map_err(|error| format!("the trace {error}"))?;
    }
    let (mut counts, cost) = pass.finished().map(|(a, b)| (a.clone(), b.clone())).unzip();
    if let Some(tally) = &mut counts {
        tally.bytes_never_written = weighed.never_written;
        tally.readbacks -= weighed.exposed.values().map(|gap| gap.count).sum::<u64>();
        tally.bytes_read_back -= weighed.exposed_bytes;
    }
    differences.extend(weighed.differences);
    left_out.extend(weighed.exposed.into_values());
    match (pass.finished(), &pass.stranded) {
        (Some(_), _) => {}
        (None, Some(reason)) => {
            let call = trace.calls().map_while(Result::ok).find(|it| it.number >= pass.last_call);
            let function = call.map(|call| trace.functions()[call.function].clone());
            let (function, reason) = (function.unwrap_or_default(), reason.clone());
            left_out.push(Gap { function, reason, count: 1, first_call: pass.last_call });
        }
        (None, None) => differences.push(Difference {
            call: pass.last_call,
            finding: Finding::Death { how: pass.ending.clone() },
        }),
    }
    differences.sort_by_key(|difference| difference.call);
    left_out.sort_by_key(|gap| gap.first_call);

    let missing = trace.missing();
    let verdict = match (differences.is_empty(), left_out.is_empty() && missing.is_empty()) {
        (false, _) => Verdict::Different,
        (true, false) => Verdict::Incomplete,
        (true, true) => Verdict::Verified,
    };
    let (runtime_version, device) = started(pass)?;
    Ok(Report { verdict, runtime_version, device, differences, left_out, missing, counts, cost })
}

fn play_with_retries(
    settings: &[Settings],
    run: &mut impl FnMut(&[Settings]) -> Result<Vec<Pass>, String>,
) -> Result<Vec<Pass>, String> {
    let mut attempt = 1;
    loop {
        let insisting = |own: &Settings| Settings { insist: attempt < TRIES, ..own.clone() };
        let passes = run(&settings.iter().map(insisting).collect::<Vec<_>>())?;
        let mut events = passes.iter().flat_map(|pass| &pass.events);
        match events.find(|event| matches!(event, Event::Refused(_) | Event::AddressesTaken)) {
            Some(Event::Refused(why)) => return Err(why.clone()),
            Some(_) => attempt += 1,
            None => return Ok(passes),
        }
    }
}

/// The calls that were left out, by function and reason, the earliest first.
fn gaps(trace: &Trace, pass: &Pass) -> Vec<Gap> {
    let mut gaps = HashMap::new();
    for event in &pass.events {
        if let Event::LeftOut { call, function, reason } = event {
            let gap = gaps.entry((function, reason)).or_insert_with(|| Gap {
                function: trace.functions()[*function].clone(),
                reason: reason.clone(),
                count: 0,
                first_call: *call,
            });
            gap.count += 1;
        }
    }
    let mut gaps: Vec<_> = gaps.into_values().collect();
    gaps.sort_by_key(|gap| gap.first_call);
    gaps
}

fn status_difference(event: &Event) -> Option<Difference> {
    let &Event::Status { call, recorded, replayed } = event else { return None };
    Some(Difference { call, finding: Finding::Status { recorded, replayed } })
}

/// A repeatable pass, played to explain another.
#[derive(Clone, Copy)]
struct Probe<'a> {
    pass: &'a Pass,
    /// It finished with every status as recorded, so its silence on a readback means "equal".
    sound: bool,
}

impl<'a> Probe<'a> {
    fn new(pass: &'a Pass) -> Self {
        let failed = pass.events.iter().any(|event| matches!(event, Event::Status { .. }));
        Self { pass, sound: pass.finished().is_some() && !failed }
    }

    /// What it read back, if it got that far.
    fn bytes(self, call: u64, recorded: &'a [u8]) -> Option<&'a [u8]> {
        self.pass.bytes(call).or(self.sound.then_some(recorded))
    }
}

/// The pass that is judged, and two repeatable ones that differ only in their fill.
struct Evidence<'a> {
    trace: &'a Trace,
    pass: &'a Pass,
    probes: [Probe<'a>; 2],
    fills: [u8; 2],
    first_left_out: Option<u64>,
    /// See [`crate::Group::exposed_at`].
    exposed_at: Option<u64>,
}

/// What became of the readbacks that were not as recorded.
#[derive(Default)]
struct Weighed {
    differences: Vec<Difference>,
    never_written: u64,
    /// By function. What an absent peer may have written proves nothing, and counts as not compared.
    exposed: HashMap<usize, Gap>,
    exposed_bytes: u64,
}

impl Evidence<'_> {
    fn weigh(&self) -> Result<Weighed, Error> {
        let mut weighed = Weighed::default();
        let start_ns = self.trace.header.process.origin.as_ref().map_or(0, |it| it.start_ns);
        for call in self.trace.calls() {
            let call = call?;
            let Some(&(_, circumstances)) = self.pass.readbacks.get(&call.number) else { continue };
            let readback = call.data().iter().find(|data| data.flow == Flow::Readback);
            let Some(payload) = readback.and_then(|data| data.payload.as_ref()) else { continue };
            let (finding, excused) =
                self.examine(call.number, &self.trace.read(payload)?, circumstances);
            let is_exposed = self.exposed_at.is_some_and(|at| at <= returned_at(start_ns, &call));
            if finding.is_some() && is_exposed {
                let gap = weighed.exposed.entry(call.function).or_insert_with(|| Gap {
                    function: self.trace.functions()[call.function].clone(),
                    reason: EXPOSED.into(),
                    count: 0,
                    first_call: call.number,
                });
                gap.count += 1;
                weighed.exposed_bytes += payload.size();
            } else {
                let difference = |finding| Difference { call: call.number, finding };
                weighed.differences.extend(finding.map(difference));
                weighed.never_written += excused;
            }
        }
        Ok(weighed)
    }

    fn examine(
        &self,
        call: u64,
        recorded: &[u8],
        circumstances: Circumstances,
    ) -> (Option<Finding>, u64) {
        let replayed = self.pass.bytes(call).unwrap_or(recorded);
        let [first, second] = self.probes.map(|probe| probe.bytes(call, recorded));
        let probed = |at: usize| Some([first?[at], second?[at]]);
        // Fresh memory holds zeros or the software GPU's pattern. Anything else in the recording is
        // either stale, or was written there, and then it is the replay that lacks a write.
        let pattern = self
            .trace
            .header
            .process
            .settings
            .get("HRR_SOFTGPU_FILL")
            .and_then(|text| crate::parse_byte(text));
        let may_be_unwritten =
            |byte: u8| circumstances.memory_reused || byte == 0 || Some(byte) == pattern;

        let (mut excused, mut differing, mut first_offset) = (0, 0, None);
        let (mut unwritten, mut follows_fill, mut right_in_probes) = (false, false, true);
        for at in (0..recorded.len()).filter(|at| replayed[*at] != recorded[*at]) {
            let holds_fill = probed(at) == Some(self.fills);
            if holds_fill && may_be_unwritten(recorded[at]) {
                excused += 1;
                continue;
            }
            differing += 1;
            first_offset.get_or_insert(at);
            unwritten |= holds_fill;
            follows_fill |= probed(at).is_some_and(|[a, b]| a != b);
            right_in_probes &= probed(at) == Some([recorded[at]; 2]);
        }
        let cause = match circumstances.undrained {
            _ if first.is_none() || second.is_none() => Cause::Unknown,
            _ if unwritten => Cause::NotWritten,
            _ if follows_fill => Cause::ComputedFromUnwritten,
            Some((null_stream_call, unordered_call)) if right_in_probes => {
                Cause::Race { null_stream_call, unordered_call }
            }
            None if right_in_probes => Cause::Unstable,
            _ => Cause::Repeatable,
        };
        let left_out = self.first_left_out.filter(|first| *first < call);
        let cause = left_out.map_or(cause, |left_out_call| Cause::AfterLeftOut { left_out_call });
        let finding = first_offset.map(|at| Finding::Bytes {
            size: recorded.len() as u64,
            differing,
            first_offset: at as u64,
            recorded: hexadecimal(&recorded[at..]),
            replayed: hexadecimal(&replayed[at..]),
            cause,
        });
        (finding, excused)
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    let shown: Vec<_> = bytes.iter().take(SHOWN_BYTES).map(|byte| format!("{byte:02x}")).collect();
    shown.join(" ")
}
