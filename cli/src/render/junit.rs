//! A replay's results as JUnit XML, with a test case for each trace.

use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::destination::write_whole;
use crate::output::printable;
use crate::set::Set;
use crate::verdicts::{self, Outcome, Unread};
use crate::{COULD_NOT_RUN, report};

/// XML has no way to write these two.
fn text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn case(path: &Path, (status, verdict): (u8, &str), lines: &[String]) -> TestCase {
    let body = lines.iter().map(|line| text(line)).collect::<Vec<_>>().join("\n");
    let mut result = match status {
        0 => TestCaseStatus::success(),
        COULD_NOT_RUN => TestCaseStatus::non_success(NonSuccessKind::Error),
        _ => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    result
        .set_type(verdict)
        .set_message(body.lines().next().unwrap_or_default())
        .set_description(body.as_str());
    let mut case = TestCase::new(text(&path.to_string_lossy()), result);
    case.set_classname("hrr.replay");
    if status == 0 {
        case.set_system_out(body);
    }
    case
}

/// Removes older results, so that they cannot pass for this run's.
pub fn prepare(path: &Path) -> anyhow::Result<()> {
    if hrr_format::Trace::open(path).is_ok() {
        return Err(anyhow!("{} is a trace; give --junit the name of a new file", path.display()));
    }
    write_whole(path, true, |_| Ok(()))
        .map_err(|error| anyhow!(error.to_string().replace("with -o", "with --junit")))?;
    Ok(std::fs::remove_file(path)?)
}

pub fn write(
    path: &Path,
    set: &Set,
    outcomes: &[Outcome],
    unread: &[Unread],
) -> anyhow::Result<()> {
    let mut suite = TestSuite::new("hrr replay");
    for (member, outcome) in set.members.iter().zip(outcomes) {
        let lines = match outcome {
            Ok((settings, report)) => report::lines(&member.trace, &member.path, settings, report)?,
            Err(why) => vec![why.clone()],
        };
        let mut case =
            case(&member.path, (verdicts::status(outcome), verdicts::name(outcome)), &lines);
        outcome
            .iter()
            .flat_map(|(_, report)| &report.cost)
            .for_each(|cost| _ = case.set_time(Duration::from_secs_f64(cost.seconds)));
        suite.add_test_case(case);
    }
    suite.add_test_cases(unread.iter().map(|(path, why)| {
        case(path, (COULD_NOT_RUN, "could_not_run"), std::slice::from_ref(why))
    }));
    suite.add_test_cases(
        set.absent_text()
            .filter(|_| !set.is_single)
            .map(|absent| case("the whole set".as_ref(), (3, "incomplete"), &[absent])),
    );
    let mut report = Report::new("hrr");
    report.add_test_suite(suite);
    write_whole(path, true, |file| Ok(report.serialize(file)?))
}
