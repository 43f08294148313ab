//! The file that tells `hrr check` which findings to count and not report.
//!
//! Each line is a rule, `KIND:PATTERN`, in the manner of the sanitizers' suppression files.

use std::path::Path;

use hrr_analysis::{CheckReport, Finding, FindingKind, Suppressed};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::Error as UnknownKind;
use wildmatch::WildMatch;

use crate::error::{Error, Result, SuppressionProblem};

struct Rule {
    line: usize,
    text: String,
    /// `None` stands for any kind.
    kind: Option<FindingKind>,
    pattern: WildMatch,
}

impl Rule {
    fn parse(line: usize, text: &str) -> Result<Self, SuppressionProblem> {
        let (kind, pattern) = text.split_once(':').ok_or(SuppressionProblem::NoPattern(line))?;
        let (name, pattern) = (kind.trim().to_lowercase().replace([' ', '-'], "_"), pattern.trim());
        if pattern.is_empty() {
            return Err(SuppressionProblem::NoPattern(line));
        }
        let kind = (name != "*").then(|| FindingKind::deserialize(name.into_deserializer()));
        let kind = kind.transpose().map_err(|error: UnknownKind| {
            SuppressionProblem::UnknownKind(line, error.to_string().replace("variant", "kind"))
        })?;
        let pattern = WildMatch::new_case_insensitive(&format!("*{pattern}*"));
        Ok(Self { line, text: text.into(), kind, pattern })
    }

    fn matches(&self, finding: &Finding) -> bool {
        let calls = finding.other.iter().chain([&finding.at]);
        let mut texts = calls.flat_map(|it| {
            let launched =
                it.launched.iter().flat_map(|it| it.library_function.iter().chain([&it.kernel]));
            it.stack.iter().chain(&it.range).chain([&it.text]).chain(launched)
        });
        self.kind.is_none_or(|kind| kind == finding.kind)
            && texts.any(|it| self.pattern.matches(it))
    }
}

pub struct Suppressions(Vec<Rule>);

impl Suppressions {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || Self::parse(&encoding_rs::UTF_8.decode(&std::fs::read(path)?).0);
        parse().map_err(|problem| Error::BadSuppressions { path: path.into(), problem })
    }

    fn parse(text: &str) -> Result<Self, SuppressionProblem> {
        // A comment starts a line or follows a space. Marker ranges have names such as `step #3`.
        let lines = text.lines().flat_map(|line| line.trim_end().split('\r'));
        let rules = (1..).zip(lines.map(|line| line.split(" # ").next().unwrap_or(line).trim()));
        let rules = rules.filter(|(_, rule)| !rule.is_empty() && !rule.starts_with('#'));
        rules.map(|(line, rule)| Rule::parse(line, rule)).collect::<Result<_, _>>().map(Self)
    }

    /// Removes the findings that a rule matches, and counts each for the first rule that does.
    pub fn apply(&self, checked: &mut CheckReport) {
        let count = |it: &Rule| Suppressed { rule: it.text.clone(), line: it.line, findings: 0 };
        let mut counts: Vec<_> = self.0.iter().map(count).collect();
        checked.findings.retain(|finding| {
            let rule = self.0.iter().position(|rule| rule.matches(finding));
            rule.inspect(|at| counts[*at].findings += 1).is_none()
        });
        checked.suppressed = counts;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(text: &str) -> Vec<(usize, Option<FindingKind>, bool)> {
        let all = Suppressions::parse(text).unwrap().0.into_iter();
        all.map(|it| (it.line, it.kind, it.pattern.matches("ns::Gemm<float>(…)"))).collect()
    }

    #[test]
    fn a_file_means_the_same_however_it_was_typed() {
        let expected = [(2, Some(FindingKind::UseAfterFree), true), (4, None, false)];
        for text in [
            "# ours\nuse_after_free:ns::Gemm<*>\n\n*:other",
            "  #ours\r\nUSE AFTER FREE : NS::gemm  # known\r\n \t\r\n* :other\r\n\r\n",
            "\rUse-After-Free:gemm\r\r*:other\r",
        ] {
            assert_eq!(rules(text), expected, "{text:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        let problem = |text| Suppressions::parse(text).err().unwrap().to_string();
        assert!(problem("race:a\ngemm").starts_with("line 2 is not KIND:PATTERN"));
        assert!(problem("race: ").starts_with("line 1 is not KIND:PATTERN"));
        assert!(
            problem("races:a").starts_with("line 1: unknown kind `races`, expected one of `race`")
        );
    }
}
