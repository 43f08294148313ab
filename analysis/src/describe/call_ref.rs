//! A call as a report refers to it.

use hrr_format::{Error, Trace};
use serde::Serialize;

use super::{CallFormatter, FormattedCall, Launched};

/// A call's number with its text and its place in the program.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CallRef {
    pub call: u64,
    /// If the call launches a graph, the call that described the node in question. The function,
    /// text, site and stack are then those of the describing call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<u64>,
    pub function: String,
    pub text: String,
    pub site: Option<String>,
    pub stack: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launched: Option<Box<Launched>>,
}

impl CallRef {
    /// Holds only the number, until [`Self::fill_in`] fills in the rest.
    pub fn call(call: u64) -> Self {
        Self { call, ..Self::default() }
    }

    /// Refers to work that `call` ran and the call numbered `work` described.
    pub fn work(call: u64, work: u64) -> Self {
        Self { call, node: (work != call).then_some(work), ..Self::default() }
    }

    pub fn of(trace: &Trace, formatted: &FormattedCall) -> Self {
        let stack = super::site::stack(trace, formatted.stack);
        Self {
            function: formatted.function.clone(),
            text: formatted.brief(),
            site: formatted.site.clone(),
            range: formatted.range.clone(),
            stack,
            launched: formatted.launched.clone().map(Box::new),
            ..Self::call(formatted.call)
        }
    }

    /// Fills in the text of each of these, in one pass over the trace.
    pub fn fill_in<'a>(
        trace: &Trace,
        all: impl IntoIterator<Item = &'a mut Self>,
    ) -> Result<(), Error> {
        let all: Vec<_> = all.into_iter().collect();
        let formatted = CallFormatter::format_only(
            trace,
            all.iter().flat_map(|it| it.node.into_iter().chain([it.call])),
        )?;
        for named in all {
            let range = formatted.get(&named.call).and_then(|it| it.range.clone());
            if let Some(formatted) = formatted.get(&named.node.unwrap_or(named.call)) {
                *named = Self {
                    call: named.call,
                    node: named.node,
                    range,
                    ..Self::of(trace, formatted)
                };
            }
        }
        Ok(())
    }

    /// The call as a line of a report.
    pub fn headline(&self) -> &str {
        self.launched.as_ref().map_or(&self.text, |it| &it.headline)
    }

    /// The call as a sentence refers to it, such as "call 7".
    pub fn title(&self) -> String {
        let node = self.node.map_or(String::new(), |node| format!(" (its node from call {node})"));
        format!("call {}{node}", self.call)
    }
}
