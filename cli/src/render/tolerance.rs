//! The rows of a replay's report that say what passed only within a tolerance.

use hrr_analysis::TypeSource;
use hrr_engine::replay::{Report, SPREAD_MULTIPLE, Spread, Tolerated};

use super::words::{count, type_words};

pub fn rows(report: &Report, row: &mut impl FnMut(&str, String)) {
    let all = &report.within_tolerance;
    let size = |it: &Tolerated| it.largest_error / it.spread.map_or(1.0, |it| it.spread);
    let worst = all.iter().max_by(|a, b| size(a).total_cmp(&size(b)));
    let Some((tolerance, worst)) = report.tolerance.as_ref().zip(worst) else { return };
    let readbacks = count(all.len() as u64, "readback");
    let (error, call) = (worst.largest_error, worst.call);
    match worst.spread {
        None => row(
            "tolerance",
            format!(
                "{readbacks} passed only within {tolerance}; the largest error is {error:.1e}, at call {call}"
            ),
        ),
        Some(Spread { spread, replays }) => {
            row(
                "tolerance",
                format!(
                    "{readbacks} passed only within {SPREAD_MULTIPLE} times their spread between replays"
                ),
            );
            row(
                "",
                format!(
                    "the nearest to that is call {call}: an error of {error:.1e}, and a spread of {spread:.1e} in {replays} replays"
                ),
            );
        }
    }
    let mut guessed = all.iter().filter(|it| it.typed.source == TypeSource::Guess);
    if let Some(first) = guessed.next() {
        let (number, words) = (1 + guessed.count(), type_words(first.typed));
        row(
            "",
            format!(
                "the type of {number} of them is not known; call {} was read as {words}",
                first.call
            ),
        );
    }
}
