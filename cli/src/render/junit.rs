//! A replay's results as JUnit XML, with a test case for each trace.

use std::path::Path;
use std::time::Duration;

use hrr_engine::replay::{Results, Verdict};
use hrr_engine::{Error, Grade, Result};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::replay;
use super::words::absent;
use crate::terminal::{Line, printable};

/// Escapes as for a terminal, and replaces the two characters that XML has no way to write.
fn text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn case(path: &Path, verdict: Verdict, lines: &[String]) -> TestCase {
    let body = lines.iter().map(|line| text(line)).collect::<Vec<_>>().join("\n");
    let mut result = match verdict.grade() {
        Grade::Passed => TestCaseStatus::success(),
        Grade::CouldNotRun => TestCaseStatus::non_success(NonSuccessKind::Error),
        Grade::Incomplete | Grade::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    result
        .set_type(verdict.name())
        .set_message(body.lines().next().unwrap_or_default())
        .set_description(body.as_str());
    let mut case = TestCase::new(text(&path.to_string_lossy()), result);
    case.set_classname("hrr.replay");
    if verdict.grade() == Grade::Passed {
        case.set_system_out(body);
    }
    case
}

fn could_not_run(path: &Path, error: &Error) -> TestCase {
    case(path, Verdict::CouldNotRun, &[error.to_string()])
}

fn report(cases: Vec<TestCase>) -> Report {
    let mut suite = TestSuite::new("hrr replay");
    suite.add_test_cases(cases);
    let mut report = Report::new("hrr");
    report.add_test_suite(suite);
    report
}

/// For a replay that failed before it had any result.
pub fn of_error(path: &Path, error: &Error) -> Report {
    report(vec![could_not_run(path, error)])
}

pub fn of_results(Results { set, outcomes, unread }: &Results) -> Result<Report> {
    let mut cases = Vec::new();
    for (member, outcome) in set.members.iter().zip(outcomes) {
        cases.push(match outcome {
            Ok(replayed) => {
                let lines = replay::lines(&member.trace, &member.path, replayed)?;
                let lines: Vec<_> = lines.into_iter().map(Line::into_text).collect();
                let mut case = case(&member.path, replayed.report.verdict(), &lines);
                if let Some(cost) = &replayed.report.cost {
                    case.set_time(Duration::from_secs_f64(cost.seconds));
                }
                case
            }
            Err(error) => could_not_run(&member.path, error),
        });
    }
    cases.extend(unread.iter().map(|it| could_not_run(&it.path, &it.error)));
    if let Some(absent) = absent(&set.absent).filter(|_| set.is_incomplete()) {
        cases.push(case("the whole set".as_ref(), Verdict::Incomplete, &[absent]));
    }
    Ok(report(cases))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_incomplete_replay_fails_and_one_that_could_not_run_is_an_error() {
        let verdicts = [
            Verdict::WithinTolerance,
            Verdict::Incomplete,
            Verdict::Different,
            Verdict::CouldNotRun,
        ];
        let cases =
            verdicts.map(|verdict| case("a\u{ffff}.hrr".as_ref(), verdict, &["<\u{1b}>".into()]));
        let xml = report(cases.into()).to_string().unwrap();
        assert!(
            xml.contains(r#"tests="4""#)
                && xml.contains(r#"failures="2""#)
                && xml.contains(r#"errors="1""#)
        );
        assert!(xml.contains(r"&lt;\u{1b}&gt;") && !xml.contains('\u{ffff}'), "{xml}");
    }
}
