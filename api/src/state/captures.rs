//! Whether any stream is being captured into a graph. While none is, hrr need not ask the runtime
//! whether a call is captured.

use crate::call::Invocation;
use crate::spec::Effect;

/// If `hipStreamEndCapture` returns one of these statuses, the capture goes on: the call came from
/// the wrong stream or thread.
const NOT_ENDED: [i32; 2] = [903, 908];

#[derive(Default)]
pub struct Captures(Vec<u64>);

impl Captures {
    /// Whether a call to end a capture has ended it, if it returns this status.
    pub fn ends_with(status: i32) -> bool {
        !NOT_ENDED.contains(&status)
    }

    pub fn follow(&mut self, call: Invocation, status: i32) {
        match *call.function.spec.effects {
            [Effect::BeginsCapture(at), ..] if status == 0 => {
                self.0.push(call.stream(call.number(at)))
            }
            [Effect::EndsCapture(at)] if Self::ends_with(status) => {
                let ended =
                    self.0.iter().position(|stream| *stream == call.stream(call.number(at)));
                ended.map(|ended| self.0.swap_remove(ended));
            }
            _ => {}
        }
    }

    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }
}
