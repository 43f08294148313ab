//! `hrr verify`: checks every byte of a trace, with no GPU.

use std::path::Path;

use hrr_api::Audit;
use hrr_format::{Damage, Error, Trace};
use serde::Serialize;
use serde_json::json;

use crate::args::Inspect;
use crate::output::{count, print_json, print_lines};
use crate::set::Set;

/// From the best to the worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    #[default]
    Intact,
    Incomplete,
    Damaged,
}

#[derive(Serialize)]
struct Malformed {
    call: u64,
    what: &'static str,
}

#[derive(Default, Serialize)]
struct Checked {
    path: String,
    verdict: Verdict,
    file_bytes: u64,
    /// Those before any damage.
    usable_calls: u64,
    damage: Vec<Damage>,
    /// The first call that contradicts itself.
    malformed: Option<Malformed>,
    missing: Vec<String>,
}

impl Checked {
    fn of(path: &Path, trace: &Trace) -> Result<Self, Error> {
        trace.examine()?;
        let (path, file_bytes, damage) =
            (path.display().to_string(), trace.file_size(), trace.damage());
        let mut checked = Self { path, file_bytes, damage, ..Self::default() };
        let mut audit = Audit::new(trace);
        for call in trace.calls() {
            match call.map(|call| {
                audit.check(&call).map_err(|what| Malformed { call: call.number, what })
            }) {
                Ok(Ok(())) => checked.usable_calls += 1,
                Ok(Err(malformed)) => {
                    checked.malformed = Some(malformed);
                    break;
                }
                Err(Error::Corrupt(damage)) => checked.damage.push(damage),
                Err(other) => return Err(other),
            }
        }
        match trace.why_cut_short() {
            Some(_) if trace.is_damaged() => {}
            Some(why) => checked.missing.push(why),
            None => match trace.check_unused() {
                Ok(damage) => checked.damage.extend(damage),
                Err(why) => checked.missing.push(why.into()),
            },
        }
        checked.verdict = match (
            checked.damage.is_empty() && checked.malformed.is_none(),
            checked.missing.is_empty(),
        ) {
            (false, _) => Verdict::Damaged,
            (true, false) => Verdict::Incomplete,
            (true, true) => Verdict::Intact,
        };
        Ok(checked)
    }

    fn lines(&self) -> Vec<String> {
        const SHOWN: usize = 8;
        let (path, calls) = (&self.path, count(self.usable_calls, "call"));
        let mut lines = vec![match self.verdict {
            Verdict::Intact => format!(
                "INTACT: {path}: {calls}, and all {} pass their checks",
                count(self.file_bytes, "byte")
            ),
            Verdict::Incomplete => format!("INCOMPLETE: {path}: no damage in its {calls}"),
            Verdict::Damaged if self.malformed.is_some() => {
                format!("DAMAGED: {path}: it cannot be replayed")
            }
            Verdict::Damaged => format!("DAMAGED: {path}: {calls} can still be used"),
        }];
        lines.extend(
            self.damage.iter().take(SHOWN).map(|it| format!("  at byte {}: {}", it.at, it.what)),
        );
        lines.extend((self.damage.len() > SHOWN).then(|| "  and more, which --json lists".into()));
        lines.extend(self.malformed.iter().map(|it| format!("  at call {}: {}", it.call, it.what)));
        lines.extend(self.missing.iter().map(|why| format!("  {why}")));
        lines.extend(
            (self.verdict == Verdict::Damaged).then(|| "  next: copy or capture it again".into()),
        );
        lines
    }
}

pub fn command(args: &Inspect) -> anyhow::Result<u8> {
    let set = Set::find(std::slice::from_ref(&args.trace))?;
    let mut all = Vec::new();
    for member in &set.members {
        let checked = Checked::of(&member.path, &member.trace);
        all.push(anyhow::Context::with_context(checked, || member.path.display().to_string())?);
    }
    let absent = set.absent_text().filter(|_| !set.is_single);
    let floor = absent.as_ref().map_or(Verdict::Intact, |_| Verdict::Incomplete);
    let verdict = all.iter().map(|checked| checked.verdict).fold(floor, Verdict::max);
    match (args.json, set.is_single) {
        (true, true) => print_json(&all[0]),
        (true, false) => {
            print_json(&json!({"verdict": verdict, "absent": set.absent, "members": all}))
        }
        (false, _) => print_lines(
            all.iter().flat_map(Checked::lines).chain(absent.map(|it| format!("INCOMPLETE: {it}"))),
        ),
    }?;
    Ok(match verdict {
        Verdict::Intact => 0,
        Verdict::Damaged => 1,
        Verdict::Incomplete => 3,
    })
}
