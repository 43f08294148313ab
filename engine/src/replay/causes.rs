//! Tells a race from an unstable kernel, by passes in which one piece of work runs at a time.

use std::collections::HashSet;

use hrr_playback::{Pass, Settings, Stress};

use super::report::{Cause, Difference, Finding};

/// What the trace alone says of races.
#[derive(Default)]
pub struct Races {
    /// The earliest call in any.
    pub first: Option<u64>,
    /// The checkpoints that other streams' work may have overtaken.
    pub checkpoints: HashSet<u64>,
}

/// `probe` is the repeatable pass with the fill that `play` uses.
pub fn refine(
    differences: &mut [Difference],
    races: &Races,
    probe: &Pass,
    mut play: impl FnMut(&dyn Fn(Settings) -> Settings) -> Result<Pass, String>,
) -> Result<(), String> {
    let has_race = |call: u64| races.first.is_some_and(|first| first <= call);
    let open = differences.iter_mut().filter_map(|it| match &mut it.finding {
        Finding::Bytes { cause, .. } | Finding::Digest { cause, .. } => Some((it.call, cause)),
        _ => None,
    });
    let open = open.filter(|(call, cause)| match cause {
        Cause::ComputedFromUnwritten | Cause::NotWritten => true,
        Cause::Unstable | Cause::Repeatable => has_race(*call),
        _ => false,
    });
    let open: Vec<_> = open.collect();
    let Some(last) = open.iter().map(|(call, _)| *call).max() else { return Ok(()) };
    let in_turn = |own| Settings { serial: true, ..own };
    let [first, second] = [play(&in_turn)?, play(&in_turn)?];
    let stress = Some(Stress { seed: 0, round: 0 });
    let reversed = has_race(last)
        .then(|| play(&|own| Settings { stress, drain: false, ..in_turn(own) }))
        .transpose()?;
    if [&first, &second].into_iter().chain(&reversed).any(|pass| pass.finished().is_none()) {
        return Ok(());
    }
    for (call, cause) in open {
        let differs = |pass: &Pass| pass.bytes(call) != first.bytes(call);
        if differs(&second) {
            *cause = Cause::Unstable;
        } else if has_race(call)
            && (*cause == Cause::Unstable || differs(probe) || reversed.iter().any(differs))
        {
            *cause = Cause::Order;
        } else if differs(probe) {
            *cause = Cause::Unstable;
        }
    }
    Ok(())
}
