//! Confirms possible races by running them.
//!
//! Each race gets a pass that swaps its two calls. If that changes nothing and one of them is a copy
//! or a fill, it may have written the bytes that were there already. A second pass then erases those
//! bytes, to see whether the other call reads them. See [`Trial`].

use hrr_analysis::{CallRef, CheckReport, FindingKind};
use hrr_api::{Function, Invocation};
use hrr_format::Trace;
use hrr_playback::{Event, Experiment, NoTrial, Pass, Settings, Trial};

use crate::error::Result;
use crate::files::Member;
use crate::frontend::Frontend;
use crate::process;
use crate::replay::Target;

/// Each race takes a pass or two.
const MOST_TRIED: usize = 100;

/// What a trial showed.
enum Outcome {
    /// The controls all gave one result, and the other runs all gave another.
    Differs,
    Same,
    /// Nothing, for this reason.
    Open(String),
}

/// Makes each possible race certain that a replay confirms. Each one's `why` gets what was seen.
pub fn confirm(
    frontend: &dyn Frontend,
    member: &Member,
    target: &Target,
    checked: &mut CheckReport,
) -> Result<()> {
    let plain = target.settings(frontend, &member.trace)?;
    let run = |trial: Trial| {
        let (calls, stop_after) = (trial.calls, Some(trial.calls[1]));
        let settings = Settings { trial: Some(trial), stop_after, ..plain.clone() };
        process::run_alone(frontend, member, settings).map(|pass| outcome(&pass, calls))
    };
    let races =
        checked.findings.iter_mut().filter(|it| it.kind == FindingKind::Race && !it.certain);
    for (nth, race) in races.enumerate() {
        let Some(earlier) = &race.other else { continue };
        let seen = match nth < MOST_TRIED {
            true => try_race(&member.trace, [earlier, &race.at], run)?,
            false => Err(format!("only the first {MOST_TRIED} possible races are tried")),
        };
        (race.certain, race.is_guess) = (seen.is_ok(), race.is_guess && seen.is_err());
        let seen = match seen {
            Ok(proof) => format!("confirmed by a replay: {proof}"),
            Err(reason) => format!("not confirmed: {reason}"),
        };
        race.why = Some(race.why.take().map_or(seen.clone(), |why| format!("{why}; {seen}")));
    }
    checked.findings.sort_by_key(|it| (!it.certain, it.kind));
    Ok(())
}

/// The proof that two calls race, or the reason why there is none.
fn try_race(
    trace: &Trace,
    sides: [&CallRef; 2],
    run: impl Fn(Trial) -> Result<Outcome>,
) -> Result<std::result::Result<String, String>> {
    let calls @ [earlier, later] = sides.map(|it| it.call);
    if earlier >= later {
        return Ok(Err("the runtime chooses the order of a graph's nodes".into()));
    }
    let nodes: Vec<_> = sides.iter().filter_map(|it| it.node).collect();
    let run = |experiment| run(Trial { calls, nodes: nodes.clone(), experiment });
    match run(Experiment::Swap)? {
        Outcome::Differs => {
            return Ok(Ok(format!(
                "the results change when call {later} runs before call {earlier}"
            )));
        }
        Outcome::Open(reason) => return Ok(Err(reason)),
        Outcome::Same => {}
    }
    if let Some(erase @ Experiment::Erase { writer, .. }) = erasure(trace, calls)?
        && let Outcome::Differs = run(erase)?
    {
        let reader = if writer == earlier { later } else { earlier };
        return Ok(Ok(format!(
            "the results of call {reader} depend on the bytes that call {writer} writes, though in this run it writes the same values again"
        )));
    }
    Ok(Err("both orders gave the same results in a replay".into()))
}

/// The erasure of what one of two calls is known to write, if that is one range.
fn erasure(trace: &Trace, calls: [u64; 2]) -> Result<Option<Experiment>> {
    let functions = Function::all_of(trace);
    for call in trace.calls().take(calls[1] as usize) {
        let call = call?;
        let function = functions[call.function].filter(|_| calls.contains(&call.number));
        let copy = function.and_then(|it| Invocation::of(it, &call).transfer());
        let rows = copy.filter(|it| it.to.base != 0).and_then(|it| it.rows(it.to, 1));
        if let Some([row]) = rows.as_deref() {
            let (start, len) = (row.start, row.end - row.start);
            return Ok(Some(Experiment::Erase { writer: call.number, start, len }));
        }
    }
    Ok(None)
}

fn outcome(pass: &Pass, calls: [u64; 2]) -> Outcome {
    let (mut controls, mut others) = (Vec::new(), Vec::new());
    for event in &pass.events {
        match *event {
            Event::TrialRun { is_control: true, hash } => controls.push(hash),
            Event::TrialRun { is_control: false, hash } => others.push(hash),
            Event::Status { call, .. } | Event::LeftOut { call, .. } if calls.contains(&call) => {
                return Outcome::Open(format!("call {call} could not be replayed"));
            }
            Event::NoTrial(why) => return Outcome::Open(obstacle(why, calls)),
            _ => {}
        }
    }
    let is_steady = |hashes: &[[u8; 32]]| hashes.windows(2).all(|it| it[0] == it[1]);
    if !is_steady(&controls) || !is_steady(&others) {
        Outcome::Open("the results change from run to run in one and the same order".into())
    } else if !others.is_empty() && others.first() == controls.first() {
        Outcome::Same
    } else if controls.len() + others.len() == Trial::RUNS.len() {
        Outcome::Differs
    } else {
        Outcome::Open(format!("the replay ended in call {}", pass.progress.call))
    }
}

fn obstacle(why: NoTrial, [earlier, _]: [u64; 2]) -> String {
    match why {
        NoTrial::Ordered(call) if call == earlier => format!("replay cannot delay call {earlier}"),
        NoTrial::Ordered(call) => format!("replay cannot delay call {earlier} beyond call {call}"),
        NoTrial::UnfinishedWork => "some work did not end without later calls".into(),
        NoTrial::Memory => "the memory of the two calls could not be saved and put back".into(),
    }
}
