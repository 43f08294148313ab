//! A result in the two forms in which the command prints it.

use hrr::render;
use hrr::terminal::{Line, printable};
use hrr_engine::Result;
use hrr_engine::replay::Results;
use pyo3::IntoPyObject;
use serde_json::Value;

/// JSON, and text that is safe to print.
#[derive(IntoPyObject)]
pub struct Report(String, String);

impl Report {
    pub fn new(json: &Value, lines: impl IntoIterator<Item = impl Into<Line>>) -> Self {
        let lines = lines.into_iter().map(|line| printable(&line.into().into_text()));
        Self(json.to_string(), lines.collect::<Vec<_>>().join("\n"))
    }

    /// For a single trace, a replay that could not run is an error.
    pub fn of_replays(mut results: Results) -> Result<Self> {
        if !results.set.is_single {
            return Ok(Self::new(
                &render::results::json(&results)?,
                render::results::lines(&results)?,
            ));
        }
        let (member, replayed) = (results.set.first(), results.outcomes.remove(0)?);
        let mut lines = render::replay::lines(&member.trace, &member.path, &replayed)?;
        lines
            .extend(render::messages::part_of_set(&results.set.absent).into_iter().map(Line::from));
        Ok(Self::new(&render::replay::json(&member.trace, &replayed.report)?, lines))
    }
}
